version: 1
description: The ERUP paper's Table 3, five classes over clear VOC, ExDark, RTTS and DAWN
source: voc
classes: [person, car, bus, bicycle, motorbike]
protocol: voc
conditions:
  clear: {images: with-objects}
  exdark: {real: true, source: exdark}
  rtts: {real: true, source: rtts}
  dawn-sand: {real: true, source: dawn, subset: sand}
  dawn-rain: {real: true, source: dawn, subset: rain}
  dawn-fog: {real: true, source: dawn, subset: fog}
  dawn-snow: {real: true, source: dawn, subset: snow}
training:
  clear: {images: with-objects}
