description: Our own restorer for real weather, which learns from clear images alone and serves any detector
preprocessor: {network: clearview}
frozen: none
imgsz: 128
batch_size: 8
optimizer: muon
lr: 2.0e-3
weight_decay: 0.01
warmup_fraction: 0.03
final_lr_ratio: 0.01
max_grad_norm: 1
paper:  # it has no paper: the network is the same, and the run is longer
  steps: 60000
  batch_size: 16
cpu:
  minutes: 5
  max_val_images: 100
  val_count: 5
