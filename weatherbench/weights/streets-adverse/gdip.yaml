extends: erup.yaml
description: A slim GDIP, trained through the demo's frozen detector
preprocessor:
  network: gdip
  settings: {width: 8, encoder_size: 128, latent: 64}
steps: 600
