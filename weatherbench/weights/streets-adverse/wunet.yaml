extends: yolov3.yaml
description: A slim WUNet, in front of the demo's frozen detector
preprocessor:
  network: wunet
  settings: {size: [384, 192], width: 8, depth: 3, residual: true}
detector: null
frozen: yolov3
weather: recipe
crop: 0
steps: 1800
batch_size: 4
lr: 5.0e-3
