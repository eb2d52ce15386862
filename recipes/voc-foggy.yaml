version: 1
description: Five VOC classes in IA-YOLO's fog (V_n_ts and V_f_ts)
source: voc
classes: [person, car, bus, bicycle, motorbike]
protocol: voc
image_format: jpg
conditions:
  clear: {images: with-objects}
  foggy:
    images: with-objects
    effect: haze
    severity: &betas {among: [0.05, 0.06, 0.07, 0.08, 0.09, 0.10, 0.11, 0.12, 0.13, 0.14]}
    published: voc-foggy-betas.csv  # each test image's level in V_f_ts (Liu et al., 2022)
training:
  clear: {images: with-objects}
  foggy: {images: with-objects, effect: haze, severity: *betas}
