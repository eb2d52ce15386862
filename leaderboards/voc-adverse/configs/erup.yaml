extends: plain.yaml
description: The same, end to end with ERUP's filters as `train erup` has them at CPU size
preprocessor:
  network: erup
  settings: {width: 8, encoder_size: 128, kernel_scale: 0.012, he_start: true, encoder_norm: batch}
pixel_loss_weight: 1000
