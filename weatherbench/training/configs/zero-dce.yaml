extends: wunet
description: Zero-DCE, which learns to brighten without clear images, in front of a frozen detector
preprocessor: {network: zero-dce}
imgsz: 256
batch_size: 8
weight_decay: 1.0e-4
max_grad_norm: 0.1
paper:
  frozen: yolov3
  epochs: 200
  lr: 1.0e-4
cpu:
  preprocessor:
    settings: {width: 8}
  lr: 1.0e-3
