# As thick-weather.yaml, with the thickest fog sampled more often.
extends: kitti-adverse
name: kitti-adverse
training:
  fog-from-90: {effect: fog, severity: {between: [0.9, 1]}}
  fog-from-97: {effect: fog, severity: {between: [0.97, 1]}}
  fog-from-98: {effect: fog, severity: {between: [0.98, 1]}}
  fog-from-99: {effect: fog, severity: {between: [0.99, 1]}}
  fog-thickest: {effect: fog, severity: 1}
  rain-from-70: {effect: rain, severity: {between: [0.7, 1]}}
  snow-from-80: {effect: snow, severity: {between: [0.8, 1]}}
