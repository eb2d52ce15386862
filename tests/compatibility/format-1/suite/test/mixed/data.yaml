train: images
val: images
names:
  0: Car
  1: Pedestrian
  2: Cyclist
