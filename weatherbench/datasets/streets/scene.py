"""Samples a scene deterministically from a seed."""

from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from weatherbench.datasets.streets.geometry import Faces, build_yaw_rotation
from weatherbench.datasets.streets.light import Light
from weatherbench.datasets.streets.meshes import SceneObject
from weatherbench.datasets.streets.street import LANE_WIDTH, Street, sample_ground, sample_surroundings
from weatherbench.datasets.streets.traffic import sample_traffic
from weatherbench.structures.images import Size

IMAGE_SIZE = Size(384, 192)
SUPERSAMPLING_FACTOR = 2  # samples per pixel along each axis
FOCAL_LENGTH_PIXELS = 350.0  # a horizontal field of view of 57 degrees


class Camera(NamedTuple):
    """A pinhole camera. `yaw_radians` increases from +z towards +x."""

    position: tuple[float, float, float]
    yaw_radians: float
    horizon_row: float

    @property
    def projection_matrix(self) -> NDArray[np.float64]:
        """The matrix that maps an offset from the camera to (column · depth, row · depth, depth), in samples."""
        intrinsics = np.array(
            [(FOCAL_LENGTH_PIXELS, 0, 0), (0, -FOCAL_LENGTH_PIXELS, 0), (IMAGE_SIZE.width / 2, self.horizon_row, 1)]
        )
        return build_yaw_rotation(-self.yaw_radians) @ (intrinsics * (SUPERSAMPLING_FACTOR, SUPERSAMPLING_FACTOR, 1))

    def project(self, faces: Faces) -> Faces:
        """Return `faces` in homogeneous sample coordinates."""
        return ((faces.reshape(-1, 3) - self.position) @ self.projection_matrix).reshape(faces.shape)


class Scene(NamedTuple):
    """The input of the renderer."""

    objects: list[SceneObject]  # the ground comes first
    camera: Camera
    light: Light


def sample_scene(seed: int) -> Scene:
    """Return the scene that `seed` determines."""
    rng = Random(seed)
    street = Street.sample(rng)
    x = (rng.randrange(street.lane_count) + rng.uniform(0.1, 0.6)) * LANE_WIDTH
    camera = Camera(
        (x, rng.uniform(1.55, 2.1), 0.0), rng.uniform(-0.2, 0.16), rng.uniform(0.5, 0.58) * IMAGE_SIZE.height
    )
    objects = [sample_ground(street, rng), *sample_traffic(street, rng), *sample_surroundings(street, rng)]
    return Scene(objects, camera, Light.sample(rng))
