"""A mesh is built once from faces and materials. A scene object is one instance of it, with sampled colors."""

from collections.abc import Iterable, Mapping
from enum import Enum
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from weatherbench.datasets.streets.geometry import Faces, build_yaw_rotation

Color = tuple[float, ...]


def parse_hex_colors(codes: str) -> list[Color]:
    """Return the RGB color, from 0 to 1, of each of the space-separated hexadecimal `codes`."""
    return [tuple(value / 255 for value in bytes.fromhex(code)) for code in codes.split()]


class Material(Enum):
    """A surface type: its candidate colors, its texture amplitude (grain), and its sky reflectance (gloss)."""

    ASPHALT = "5c5e63 6b6b6d 4e5157 747370", 0.22, 0
    MARKING = "e8e6dc dcdcd8", 0.25, 0
    SIDEWALK = "b0aaa0 a39f9b b5a08e 96989b", 0.18, 0
    CURB = "c9c5bc", 0.15, 0
    GRASS = "6a9444 7c9a48 5b873f 96a050", 0.45, 0
    SHADOW = "26272b", 0.2, 0
    WALL = "e3d3b4 c9785a a85a44 e8e2d6 d9b06c 9fb0b8 b9b4a8 d8a598 8f9c86 c4c9d1 8a6a58 e6c991", 0.12, 0
    TRIM = "f0ece2 dcd6c8 e8e8e8", 0.05, 0
    ROOF = "9a4a36 55565e 7a4a3c b5623e", 0.3, 0
    AWNING = "b23a35 2f6b52 2c4f80 d9a030 5a3550", 0, 0
    WINDOW = "26323e 2c3c4c 33383c", 0.5, 0.2
    BARK = "5a4636 6b5a48", 0.4, 0
    LEAVES = "4c8438 5f9440 3d7340 78a040 4c8438 5f9440 a8a03c c8842e", 0.8, 0
    METAL = "4a5058 7d848c 2f3d38", 0, 0.05
    BODY = "ececec c4c8cc 8a9096 2a2c30 b8242a 1f4fa0 1d2f52 e0b020 2e6a4c d8662a 6a1f2a 5aa0c8 d8cfb8", 0, 0.1
    CARGO = "ececec e0dcd0 c8402e 3a6ab0 e0b83a", 0.08, 0
    GLASS = "141c24", 0, 0.2
    RUBBER = "1b1b1e", 0, 0
    CHROME = "b8bcc2", 0, 0.1
    HEADLIGHT = "fffbe0", 0, 0.3
    TAILLIGHT = "ff2018", 0, 0.05
    SKIN = "f0c8a8 dca880 b87c54 8a5636 5e3a26", 0, 0
    HAIR = "241c18 4a3020 8a6030 d0b070 b0b0b0", 0, 0
    SHIRT = "d03030 2858b8 f0f0ec 28282e e8b820 2e8a58 e87028 8848a0 38a0b8 e080a0 8a6a48", 0.1, 0
    TROUSERS = "28385c 222226 3c5888 54545a b8a480 4a3a30", 0.1, 0
    BAG = "7a3028 283040 c89030 3c6048", 0, 0

    def __init__(self, codes: str, grain: float, gloss: float) -> None:
        self.surfaces = [(*color, grain, gloss) for color in parse_hex_colors(codes)]


class Mesh(NamedTuple):
    """Faces in object coordinates, each with a material."""

    faces: Faces
    materials: list[Material]
    material_indices: NDArray[np.intp]  # each face's index in `paints`

    @classmethod
    def from_parts(cls, parts: Mapping[Material, Iterable[Faces]]) -> "Mesh":
        """Merge `parts`, the solids of each material. Their order determines the order in which colors are sampled."""
        materials, face_arrays = [], []
        for material, solids in parts.items():
            if solid_list := list(solids):
                materials.append(material)
                face_arrays.append(np.concatenate(solid_list))
        material_indices = np.repeat(np.arange(len(materials)), [len(faces) for faces in face_arrays])
        return cls(np.concatenate(face_arrays), materials, material_indices)

    def instantiate(
        self, rng: Random, x: float, z: float, yaw_radians: float = 0, scale: float = 1, y: float = 0, label: str = ""
    ) -> "SceneObject":
        """Return a copy at (`x`, `y`, `z`) with one color per material sampled from `rng`.

        `yaw_radians` increases from +z towards +x. `label` is the class name, or empty for scenery.
        """
        faces = self.faces.reshape(-1, 3) @ (scale * build_yaw_rotation(yaw_radians)) + (x, y, z)
        surfaces = np.array([rng.choice(material.surfaces) for material in self.materials])
        return SceneObject(faces.reshape(-1, 4, 3), surfaces[self.material_indices], label)


class SceneObject(NamedTuple):
    """A mesh instance in world coordinates."""

    faces: Faces
    surfaces: NDArray[np.float64]  # shape (face_count, 5): red, green, blue, grain, gloss
    label: str  # empty for scenery
