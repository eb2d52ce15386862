extends: kitti-clear
version: 1
description: KITTI in fog of six visibilities in metres, rendered from its lidar's depth
depth: lidar
conditions:
  fog-600m: {effect: visibility, severity: 600}
  fog-300m: {effect: visibility, severity: 300}
  fog-150m: {effect: visibility, severity: 150}
  fog-75m: {effect: visibility, severity: 75}
  fog-40m: {effect: visibility, severity: 40}
  fog-20m: {effect: visibility, severity: 20}
training:
  fog-mixed: {effect: visibility, severity: {among: [600, 300, 150, 75, 40, 20]}}
