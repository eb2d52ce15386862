description: >-
  The 782 KITTI test frames, clear and in fog, rain and snow at three levels. It needs the whole of KITTI's object
  detection set.
recipe: kitti-adverse
version: 1
seed: 0
image_format: png
protocol: coco
classes: [Car, Pedestrian, Cyclist]
images:
  clear: 782
  fog-low: 782
  fog-medium: 782
  fog-high: 782
  rain-low: 782
  rain-medium: 782
  rain-high: 782
  snow-low: 782
  snow-medium: 782
  snow-high: 782
