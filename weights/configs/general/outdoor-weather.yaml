version: 1
description: The training data of the packaged clearview, VOC's outdoor photographs under several models of each weather
source: voc
classes: [aeroplane, bicycle, boat, bus, car, horse, motorbike, train]
protocol: voc
conditions:
  clear: &clear {images: with-objects}
training:
  clear: *clear
  fog: {<<: *clear, effect: realistic-fog, severity: {between: [0.05, 1]}}
  sand: {<<: *clear, effect: realistic-sand, severity: {between: [0.05, 1]}}
  rain: {<<: *clear, effect: realistic-rain, severity: {between: [0.1, 1]}}
  snow: {<<: *clear, effect: realistic-snow, severity: {between: [0.1, 1]}}
  haze: {<<: *clear, effect: haze, severity: {between: [0.01, 0.14]}}
