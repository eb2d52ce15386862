version: 1
description: Real fog, rain, snow and sand as one condition, five classes (DAWN)
source: dawn
classes: [person, car, bus, bicycle, motorbike]
protocol: voc
duplicates: dawn-duplicates.csv
conditions:
  dawn: {real: true}
