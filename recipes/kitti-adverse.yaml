extends: adverse  # its ten conditions and its mixed sets
version: 1
description: KITTI under fog, rain and snow at three levels, after the WUNet paper
source: kitti
classes:
  Car: {ignore: [Van]}
  Pedestrian: {ignore: [Person_sitting]}
  Cyclist: {mistaken_for: Pedestrian}  # rider and bicycle as one box, which COCO has no class for
ignore: [DontCare]
protocol: coco
quality_size: [640, 200]
