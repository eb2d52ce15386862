description: The demo's small networks on synthetic street scenes. It says nothing about real roads, and does not
  rank the papers' methods. The demo command makes these runs again.
budgets:
  packaged rows: 3 to 5 minutes each on one or two cores; the preprocessors share one frozen detector
labels:
  yolov3: YOLOv3 alone
  erup: ERUP
  gdip: GDIP
  wunet: WUNet
recipe: streets-adverse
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
  clear: 60
  fog-low: 60
  fog-medium: 60
  fog-high: 60
  rain-low: 60
  rain-medium: 60
  rain-high: 60
  snow-low: 60
  snow-medium: 60
  snow-high: 60
fingerprint: 8d9d5426075a38aa1be549b9d76023fe4b6a62aab14da7f4ea914ed93597dae9
