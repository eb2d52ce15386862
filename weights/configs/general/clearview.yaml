extends: clearview
description: clearview, trained on outdoor-weather.yaml
steps: 3500
max_val_images: 200
val_count: 4
