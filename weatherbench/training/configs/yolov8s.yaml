extends: yolov8n
description: Ultralytics' YOLOv8s, trained on clear images
detector:
  settings: {architecture: yolov8s}
