description: Synthetic blocks.
budgets:
  all: no training
recipe: frozen
version: 3
seed: 7
image_format: jpg
protocol: ia-yolo
iou: 0.6
classes:
- Car
- Pedestrian
images:
  coco-real: 3
  clear: 3
  dark: 3
  stack: 3
  voc-fog: 3
fingerprint: 781a133a1f8fa686dff1278e11b4f21479202cc4602d44308fa06ee1bf5fc43f
