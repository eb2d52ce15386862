extends: kitti-clear
version: 1
description: KITTI under albumentations' fog, rain and snow at their defaults, as a second generator
conditions:
  fog: {effect: "albumentations:RandomFog"}
  rain: {effect: "albumentations:RandomRain"}
  snow: {effect: "albumentations:RandomSnow"}
