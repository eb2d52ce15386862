extends: voc-foggy
version: 1
description: Five VOC classes in IA-YOLO's fog and in its low light
conditions: &dark
  dark: {images: with-objects, effect: dark, severity: {between: [0.5, 4]}}  # gamma 1.5 to 5
training: *dark
