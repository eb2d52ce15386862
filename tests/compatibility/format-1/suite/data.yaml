train: train/mixed/images
val: test/mixed/images
names:
  0: Car
  1: Pedestrian
  2: Cyclist
