version: 1
description: Fog, rain and snow at three levels on any source, with its own classes
conditions:
  clear: {}
  fog-low: {effect: fog, severity: 0.3333}
  fog-medium: {effect: fog, severity: 0.6667}
  fog-high: {effect: fog, severity: 1}
  rain-low: {effect: rain, severity: 0.3333}
  rain-medium: {effect: rain, severity: 0.6667}
  rain-high: {effect: rain, severity: 1}
  snow-low: {effect: snow, severity: 0.3333}
  snow-medium: {effect: snow, severity: 0.6667}
  snow-high: {effect: snow, severity: 1}
training:
  clear: {}
  fog-mixed: {effect: fog, severity: {between: [0.3333, 1]}}
  rain-mixed: {effect: rain, severity: {between: [0.3333, 1]}}
  snow-mixed: {effect: snow, severity: {between: [0.3333, 1]}}
