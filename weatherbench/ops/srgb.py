"""Lookup tables between the 256 sRGB levels and linear intensity in [0, 1]."""

import numpy as np

STEPS = 2**14 - 1  # of linear light; near black, one is a fifth of a level

_levels = np.arange(256) / 255
_light = np.where(_levels <= 0.04045, _levels / 12.92, ((_levels + 0.055) / 1.055) ** 2.4)
_steps = np.arange(STEPS + 1) / STEPS
_encoded = np.where(_steps <= 0.0031308, 12.92 * _steps, 1.055 * _steps ** (1 / 2.4) - 0.055)

LINEAR_BY_SRGB = _light.astype(np.float32)
SRGB_BY_LINEAR_STEP = np.rint(255 * _encoded).astype(np.uint8)
