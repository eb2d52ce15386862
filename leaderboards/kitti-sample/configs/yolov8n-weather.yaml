extends: yolov8n
description: The reference YOLOv8n, fine-tuned on weather
init: ../../../weights/weatherbench_weights/kitti-adverse/yolov8n.safetensors
weather: recipe
minutes: 15
lr: 1.0e-3
