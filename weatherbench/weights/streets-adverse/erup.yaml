extends: yolov3.yaml
description: A slim ERUP, trained through the demo's frozen detector
preprocessor:
  network: erup
  settings: {width: 8, encoder_size: 128, kernel_scale: 0.1}
detector: null
frozen: yolov3
weather: recipe
crop: 0
steps: 1200
lr: 1.0e-3
