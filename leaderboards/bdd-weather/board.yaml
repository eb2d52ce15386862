description: 2,155 of BDD100K's validation images in real clear weather, rain and snow, by day and by night, four classes.
  The rows are a COCO-trained detector, alone and behind preprocessors. Each condition shows other scenes.
recipe: bdd-weather
version: 1
seed: 0
image_format: png
protocol: coco
classes: [bus, car, person, truck]
images: {clear: 400, rain-day: 396, snow-day: 400, clear-night: 400, rain-night: 286, snow-night: 273}
fingerprint: 4a74b749ff87ba4618836d129c50714d901d5a70b57d2e8d298bbdb67249c6cb
