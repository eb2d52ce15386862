extends: yolov3
description: ERUP-YOLO, whose BPW and KBL filters learn together with YOLOv3
preprocessor: {network: erup}
paper:
  weather: bpw
cpu:
  preprocessor:
    settings:
      width: 8
      encoder_size: 128
      kernel_scale: 0.012  # about 1/81; at 0.1 the encoder dies
      he_start: true
      encoder_norm: batch
  pixel_loss_weight: 1000  # without it and `encoder_norm`, the filters stay at the identity: see docs/readings.md
  weather: recipe
