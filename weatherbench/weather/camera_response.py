"""Lookup tables between pixel levels and the light on a camera's sensor, as 16-bit integers.

The response is sRGB with a shoulder. A camera compresses highlights, so a white pixel stands for more light than sRGB
says. Restoring that light makes lamps spread into bright discs and trails when they are blurred.
"""

import numpy as np

from weatherbench.ops.srgb import LINEAR_BY_SRGB

MAX_LIGHT = 2**16 - 1
HIGHLIGHT_GAIN = 3  # the light of level 255, relative to sRGB's white
SHOULDER_EXPONENT = 3  # a steeper shoulder gives color fringes where one channel of a white surface is clipped
WHITE_LIGHT = MAX_LIGHT / HIGHLIGHT_GAIN

_linear = LINEAR_BY_SRGB.astype(np.float64)
_compression = 1 - (1 - 1 / HIGHLIGHT_GAIN) * _linear**SHOULDER_EXPONENT
LIGHT_BY_LEVEL = np.rint(WHITE_LIGHT * _linear / _compression).astype(np.uint16)
_midpoints = LIGHT_BY_LEVEL[:-1] + np.diff(LIGHT_BY_LEVEL) / 2
LEVEL_BY_LIGHT = np.searchsorted(_midpoints, np.arange(MAX_LIGHT + 1)).astype(np.uint8)
