extends: wunet-hsv-crops
frozen: ../../../weights/weatherbench_weights/kitti-adverse/yolov8n.safetensors
minutes: 15
