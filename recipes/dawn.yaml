version: 1
description: Real fog, rain, snow and sand, five classes (DAWN)
source: dawn
classes: [person, car, bus, bicycle, motorbike]
protocol: voc
conditions:
  dawn-fog: {real: true, subset: fog}
  dawn-rain: {real: true, subset: rain}
  dawn-snow: {real: true, subset: snow}
  dawn-sand: {real: true, subset: sand}
