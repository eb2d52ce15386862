extends: yolov3
description: GDIP-YOLO, whose gated classical filters learn together with YOLOv3
preprocessor: {network: gdip}
weather: recipe
paper:
  weather_probability: 0.6667
cpu:
  preprocessor:
    settings: {width: 8, encoder_size: 128, latent: 64}
