extends: kitti-clear
version: 1
description: KITTI with 4, 7 and 10 stops less light on a noisy sensor, and in rain at night
conditions:
  night-low: {effect: night, severity: 4}
  night-medium: {effect: night, severity: 7}
  night-high: {effect: night, severity: 10}
  rain-at-night:
    effects:
      - {effect: rain, severity: 0.6667}
      - {effect: night, severity: 7}
training:
  night-mixed: {effect: night, severity: {between: [4, 10]}}
