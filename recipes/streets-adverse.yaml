extends: adverse  # its ten conditions and its mixed sets
version: 1
description: Built-in synthetic street scenes under fog, rain and snow at three levels
source: streets
classes:
  Car: {ignore: [Van, Truck, Bus]}
  Pedestrian:
  Cyclist: {mistaken_for: Pedestrian}  # rider and bicycle as one box, which COCO has no class for
ignore: [DontCare]  # objects too small or too occluded to score
protocol: coco
