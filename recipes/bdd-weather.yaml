version: 1
description: Real rain, snow and night, four classes (BDD100K's validation images)
source: bdd100k
classes:
  person: {labels: [rider]}
  car: {}
  bus: {}
  truck: {}
protocol: coco
conditions:
  clear: {real: true, where: {weather: clear, timeofday: daytime}, limit: 400}
  rain-day: {real: true, where: {weather: rainy, timeofday: daytime}, limit: 400}
  snow-day: {real: true, where: {weather: snowy, timeofday: daytime}, limit: 400}
  clear-night: {real: true, where: {weather: clear, timeofday: night}, limit: 400}
  rain-night: {real: true, where: {weather: rainy, timeofday: night}, limit: 400}
  snow-night: {real: true, where: {weather: snowy, timeofday: night}, limit: 400}
