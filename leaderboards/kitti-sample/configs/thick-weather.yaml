# kitti-adverse with its training weather shifted to the thick end. Each condition is sampled equally often.
extends: kitti-adverse
name: kitti-adverse
training:
  fog-from-80: {effect: fog, severity: {between: [0.8, 1]}}
  fog-from-90: {effect: fog, severity: {between: [0.9, 1]}}
  fog-from-95: {effect: fog, severity: {between: [0.95, 1]}}
  fog-from-98: {effect: fog, severity: {between: [0.98, 1]}}
  rain-from-70: {effect: rain, severity: {between: [0.7, 1]}}
  snow-from-70: {effect: snow, severity: {between: [0.7, 1]}}
