# As thick-weather.yaml, with rain and snow sampled more often.
extends: kitti-adverse
name: kitti-adverse
training:
  fog-from-90: {effect: fog, severity: {between: [0.9, 1]}}
  fog-from-95: {effect: fog, severity: {between: [0.95, 1]}}
  fog-from-98: {effect: fog, severity: {between: [0.98, 1]}}
  rain-from-50: {effect: rain, severity: {between: [0.5, 1]}}
  rain-from-70: {effect: rain, severity: {between: [0.7, 1]}}
  snow-from-60: {effect: snow, severity: {between: [0.6, 1]}}
  snow-from-85: {effect: snow, severity: {between: [0.85, 1]}}
