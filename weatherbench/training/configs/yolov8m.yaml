extends: yolov8n
description: Ultralytics' YOLOv8m, trained on clear images
detector:
  settings: {architecture: yolov8m}
