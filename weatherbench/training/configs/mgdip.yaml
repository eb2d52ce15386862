extends: gdip
description: MGDIP-YOLO, with five GDIP blocks in series
preprocessor: {network: mgdip}
cpu:
  preprocessor:
    settings: {width: 8, encoder_size: 128, latent: 64}
