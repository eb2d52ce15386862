version: 1
description: DAWN's real fog with cars and pedestrians alone, for detectors of KITTI's classes
source: dawn
classes:
  Car: {ignore: [bus, truck]}
  Pedestrian: {labels: [person]}
protocol: coco
conditions:
  dawn-fog: {real: true, subset: fog}
