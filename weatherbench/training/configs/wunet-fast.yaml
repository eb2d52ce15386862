description: Our own small restorer, which learns from the clear image and a frozen detector's features
preprocessor: {network: wunet-fast}
optimizer: muon
lr: 2.0e-3
weight_decay: 0.01
warmup_fraction: 0.03
final_lr_ratio: 0.01
max_grad_norm: 1
crop: 0.3
paper:  # it has no paper: the network is the same, and the run is longer
  frozen: yolov8n
  steps: 60000
  batch_size: 16
cpu:
  frozen: yolov3
  minutes: 5
  batch_size: 4
  max_val_images: 100
  val_count: 5
