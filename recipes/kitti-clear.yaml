extends: clear
version: 1
description: KITTI unmodified, with its benchmark's three classes
source: kitti
classes:
  Car: {ignore: [Van]}
  Pedestrian: {ignore: [Person_sitting]}
  Cyclist: {mistaken_for: Pedestrian}
ignore: [DontCare]
protocol: coco
quality_size: [640, 200]
