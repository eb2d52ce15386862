version: 1
description: Real low light, ten classes (ExDark's test split)
source: exdark
classes: [bicycle, boat, bottle, bus, car, cat, chair, dog, motorbike, person]
protocol: voc
conditions:
  exdark: {real: true}
