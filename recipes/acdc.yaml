version: 1
description: Real fog, night, rain and snow, seven classes (ACDC's validation images)
source: acdc
classes:
  person: {labels: [rider]}
  car: {}
  truck: {}
  bus: {}
  train: {}
  motorcycle: {}
  bicycle: {}
protocol: coco
conditions:
  acdc-fog: {real: true, where: {weather: fog}}
  acdc-night: {real: true, where: {weather: night}}
  acdc-rain: {real: true, where: {weather: rain}}
  acdc-snow: {real: true, where: {weather: snow}}
