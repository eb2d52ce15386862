version: 1
description: Drops on the lens, glare, motion blur and defocus at three levels on any source, with its own classes
conditions:
  clear: {}
  lens-drops-low: {effect: lens-drops, severity: 0.3333}
  lens-drops-medium: {effect: lens-drops, severity: 0.6667}
  lens-drops-high: {effect: lens-drops, severity: 1}
  glare-low: {effect: glare, severity: 0.3333}
  glare-medium: {effect: glare, severity: 0.6667}
  glare-high: {effect: glare, severity: 1}
  motion-blur-low: {effect: motion-blur, severity: 0.3333}
  motion-blur-medium: {effect: motion-blur, severity: 0.6667}
  motion-blur-high: {effect: motion-blur, severity: 1}
  defocus-low: {effect: defocus, severity: 0.3333}
  defocus-medium: {effect: defocus, severity: 0.6667}
  defocus-high: {effect: defocus, severity: 1}
training:
  clear: {}
  lens-drops-mixed: {effect: lens-drops, severity: {between: [0.3333, 1]}}
  glare-mixed: {effect: glare, severity: {between: [0.3333, 1]}}
  motion-blur-mixed: {effect: motion-blur, severity: {between: [0.3333, 1]}}
  defocus-mixed: {effect: defocus, severity: {between: [0.3333, 1]}}
