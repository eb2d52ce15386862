version: 1
description: DAWN's real fog alone, five classes
source: dawn
classes: [person, car, bus, bicycle, motorbike]
protocol: voc
conditions:
  dawn-fog: {real: true, subset: fog}
