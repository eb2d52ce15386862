"""Lighting conditions: the sun, the sky and their colors."""

import math
from random import Random
from typing import NamedTuple

from weatherbench.datasets.streets.meshes import Color, parse_hex_colors

# Each preset has the colors of the sun, ambient light, zenith, horizon and clouds, the range of the sun's elevation in
# radians, and the range of the cloud cover.
LIGHTING_PRESETS = (
    (parse_hex_colors("9c9078 9aa0b0 3f7fd6 c4dcf0 ffffff"), (0.7, 1.2), (0.2, 0.55)),  # noon
    (parse_hex_colors("a8946c 949aac 4f8cd0 e0e4e0 fffaf0"), (0.5, 0.8), (0.2, 0.6)),  # morning
    (parse_hex_colors("c88c48 8c889c 5878b4 fcd0a0 ffdcc0"), (0.35, 0.55), (0.25, 0.6)),  # evening
    (parse_hex_colors("302e2a c4c6cc 909eb0 d4d8dc e4e6e8"), (0.7, 1.2), (0.6, 0.9)),  # overcast
    (parse_hex_colors("704830 787c98 34487c e8a888 c898a0"), (0.3, 0.45), (0.3, 0.6)),  # dusk
)


class Light(NamedTuple):
    """The lighting of one scene."""

    sun: Color
    ambient: Color
    zenith: Color
    horizon: Color
    cloud: Color
    direction: tuple[float, float, float]  # unit vector towards the sun
    cloud_cover: float
    cloud_offset: float  # into the noise texture

    @classmethod
    def sample(cls, rng: Random) -> "Light":
        """Sample a preset, an exposure, a sun direction and clouds from `rng`."""
        palette, elevation_range, cover_range = rng.choices(LIGHTING_PRESETS, (3, 3, 2, 1.5, 1))[0]
        exposure = rng.uniform(0.92, 1.1)
        sun, ambient, zenith, horizon, cloud = (tuple(exposure * value for value in color) for color in palette)
        elevation, azimuth = rng.uniform(*elevation_range), math.pi + rng.uniform(-2, 2)
        horizontal_length = math.cos(elevation)
        direction = horizontal_length * math.sin(azimuth), math.sin(elevation), horizontal_length * math.cos(azimuth)
        return cls(sun, ambient, zenith, horizon, cloud, direction, rng.uniform(*cover_range), rng.uniform(0, 256))
