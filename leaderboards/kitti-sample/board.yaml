description: Small-scale runs on 218 KITTI test frames, in front of the frozen reference YOLOv8n. They rank methods at one
  small budget, and do not reproduce the papers. docs/findings.md says what they show.
budgets:
  trained rows: 15 minutes each at CPU size, in bfloat16 on two cores of an AMD EPYC (Zen 4), on the same 755 frames and weather
  ERUP: the 2,757 steps that it takes in 15 minutes there, run on a Zen 5
  WUNet-fast, 55 minutes: 40 minutes more than the 15-minute row, with more of its weather at high severity
  WUNet-fast, 83 minutes: another 28 minutes, with more rain and snow
  WUNet-fast, 115 minutes: another 32 minutes, with more of the thickest fog
  the reference detector: about 55 minutes on two cores, on clear frames
labels:
  none: YOLOv8n alone
  yolov8n-weather: YOLOv8n, fine-tuned on weather
  clahe: CLAHE
  dark-channel: Dark channel prior
  zero-dce: Zero-DCE
  erup: ERUP
  gdip: GDIP
  mgdip: MGDIP
  ia-yolo: IA-YOLO
  wunet: WUNet
  wunet-hsv: WUNet in HSV
  wunet-crops: WUNet on crops
  wunet-hsv-crops: WUNet in HSV, on crops
  wunet-fast: WUNet-fast, 15 minutes
  wunet-fast-long: WUNet-fast, 55 minutes
  wunet-fast-longer: WUNet-fast, 83 minutes
  wunet-fast-longest: WUNet-fast, 115 minutes
recipe: kitti-adverse
version: 1
seed: 0
image_format: png
protocol: coco
iou: null
classes:
- Car
- Cyclist
- Pedestrian
images:
  clear: 218
  fog-low: 218
  fog-medium: 218
  fog-high: 218
  rain-low: 218
  rain-medium: 218
  rain-high: 218
  snow-low: 218
  snow-medium: 218
  snow-high: 218
fingerprint: 8fee107290e5ed8b20739e98b8c4be5c2b3b16af9816d3c5434444e1a0d062dd
