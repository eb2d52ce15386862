description: The demo's plain detector, a slim YOLOv3 trained on clear streets
detector:
  network: yolov3
  settings: {widths: [8, 16, 32, 64, 96, 128], depths: [0, 0, 1, 1, 0], neck: [32, 48, 48], neck_pairs: 0}
fit_anchors: true
imgsz: 384
weather: none
steps: 3500
batch_size: 8
optimizer: adamw
lr: 3.0e-3
weight_decay: 0.01
warmup_fraction: 0.03
final_lr_ratio: 0.01
max_grad_norm: 100
ema_decay: 0.99
precision: bfloat16
max_val_images: 200
val_count: 5
licence: Apache-2.0
