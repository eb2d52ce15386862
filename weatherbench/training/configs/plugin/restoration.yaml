# The defaults for a user's network that learns as a restorer.
imgsz: 640
crop: 0
warmup_fraction: 0.03
final_lr_ratio: 0.01
paper:
  frozen: yolov8n
  epochs: 100
  batch_size: 16
  lr: 2.0e-4
cpu:
  frozen: yolov3
  max_pixels: 80000
  minutes: 5
  batch_size: 4
  lr: 3.0e-3
  ema_decay: 0.99
  max_val_images: 100
  val_count: 5
