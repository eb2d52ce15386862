version: 1
description: Real fog, five classes (RESIDE's RTTS)
source: rtts
classes: [person, car, bus, bicycle, motorbike]
protocol: voc
conditions:
  rtts: {real: true}
