description: WUNet, a UNet that restores the clear image, in front of a frozen detector
preprocessor: {network: wunet}
crop: 0
paper:
  frozen: yolov8n
  epochs: 800  # the paper's 200 passes over a set that holds each frame four times
  batch_size: 24
  lr: 0.01
  flip: 0
cpu:
  preprocessor:
    settings: {width: 8, depth: 4, residual: true}
  frozen: yolov3
  minutes: 5
  batch_size: 4
  lr: 3.0e-3
  warmup_fraction: 0.03
  final_lr_ratio: 0.01
  ema_decay: 0.99
  max_val_images: 100
  val_count: 5
