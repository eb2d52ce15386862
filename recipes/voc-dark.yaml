version: 1
description: Ten VOC classes in IA-YOLO's low light (V_n_ts, and a reconstruction of V_d_ts)
source: voc
classes: [bicycle, boat, bottle, bus, car, cat, chair, dog, motorbike, person]
protocol: voc
image_format: jpg
conditions: &both
  clear: {images: with-objects}
  dark: {images: with-objects, effect: dark, severity: {between: [0.5, 4]}}  # gamma 1.5 to 5
training: *both
