extends: yolov3
description: Ultralytics' YOLOv8n, trained on clear images
detector:
  network: ultralytics
  settings: {architecture: yolov8n}
paper:  # WUNet's paper
  imgsz: 640
  epochs: 200
  batch_size: 24
  optimizer: adam
  lr: 1.0e-3
  weight_decay: 0
