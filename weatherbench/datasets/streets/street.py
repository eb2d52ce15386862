"""The static part of a scene: a straight road with one intersection, and its surroundings."""

import math
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

import numpy as np

from weatherbench.datasets.streets import scenery
from weatherbench.datasets.streets.geometry import (
    Faces,
    Interval,
    add_mirror_image,
    build_rectangle,
    make_centered_interval,
)
from weatherbench.datasets.streets.meshes import Material, Mesh, SceneObject

LANE_WIDTH = 3.2
PARKING_WIDTH = 2.1
SIDEWALK_WIDTH = 3.4
CURB_HEIGHT = 0.12
CROSS_ROAD_HALF_WIDTH = 3.6
STREET_LENGTH = 110.0
GROUND_EXTENT = 600.0


class Street(NamedTuple):
    """The road layout."""

    lane_count: int  # per direction
    has_parking: bool
    intersection_z: float  # of the cross road's center line

    @classmethod
    def sample(cls, rng: Random) -> "Street":
        """Sample a layout from `rng`."""
        intersection_z = rng.uniform(15, 28) if rng.random() < 0.5 else rng.uniform(45, 80)
        return cls(rng.choice((1, 1, 1, 2)), rng.random() < 0.55, intersection_z)

    @property
    def curb_offset(self) -> float:
        """The distance from the road's center line to each curb."""
        return self.lane_count * LANE_WIDTH + (PARKING_WIDTH if self.has_parking else 0.9)

    @property
    def crosswalk_z(self) -> float:
        """The z of the crosswalk's center line."""
        return self.intersection_z - CROSS_ROAD_HALF_WIDTH - 2

    def get_block_intervals(self, margin: float = 0, end: float = STREET_LENGTH) -> tuple[Interval, Interval]:
        """Return the z intervals before and after the intersection, at `margin` from the cross road and up to `end`."""
        near_edge = self.intersection_z - CROSS_ROAD_HALF_WIDTH - margin
        far_edge = self.intersection_z + CROSS_ROAD_HALF_WIDTH + margin
        return (-4, near_edge), (far_edge, end)


def sample_ground(street: Street, rng: Random) -> SceneObject:
    """Return the road, sidewalks and grass of `street`. Layers are 1 cm apart, which prevents z-fighting."""
    curb_offset = street.curb_offset
    parts: dict[Material, list[Faces]] = {
        Material.ASPHALT: [build_rectangle(make_centered_interval(GROUND_EXTENT), -0.01, (-4, GROUND_EXTENT))],
        Material.MARKING: list(_build_road_markings(street)),
    }
    for material, inset, y in (
        (Material.CURB, 0, CURB_HEIGHT - 0.01),
        (Material.SIDEWALK, 0.25, CURB_HEIGHT),
        (Material.GRASS, SIDEWALK_WIDTH, CURB_HEIGHT + 0.01),
    ):
        parts[material] = [
            add_mirror_image(build_rectangle((curb_offset + inset, GROUND_EXTENT), y, z))
            for z in street.get_block_intervals(inset, GROUND_EXTENT)
        ]
    for slab in list(parts[Material.CURB]):
        base = slab * (1, 0, 1)
        parts[Material.CURB] += [
            np.stack([slab[:, corner], slab[:, corner + 1], base[:, corner + 1], base[:, corner]], axis=1)
            for corner in (1, 2)
        ]
    return Mesh.from_parts(parts).instantiate(rng, 0, 0)


def _build_road_markings(street: Street) -> Iterator[Faces]:
    for start, end in street.get_block_intervals(4.5):
        yield add_mirror_image(
            build_rectangle(make_centered_interval(0.06, street.lane_count * LANE_WIDTH), 0, (start, end))
        )
        for lane in range(1 - street.lane_count, street.lane_count):
            for z in np.arange(start, end - 2.5, 6):
                yield build_rectangle(make_centered_interval(0.07, lane * LANE_WIDTH), 0, (z, z + 2.5))
    for x in np.arange(0.5, street.curb_offset - 0.4):
        yield add_mirror_image(
            build_rectangle(make_centered_interval(0.25, x), 0, make_centered_interval(1.4, street.crosswalk_z))
        )


def sample_surroundings(street: Street, rng: Random) -> Iterator[SceneObject]:
    """Yield the buildings, vegetation, street furniture and background of `street`, sampled from `rng`."""
    for x_sign in (-1, 1):
        street_heading = -x_sign * math.pi / 2
        for z_interval in street.get_block_intervals(SIDEWALK_WIDTH):
            sample_block = rng.choice([_sample_row_buildings] * 3 + [_sample_detached_houses] * 2 + [_sample_park])
            for mesh, setback, z, scale in sample_block(z_interval, rng):
                yield mesh.instantiate(
                    rng, x_sign * (street.curb_offset + SIDEWALK_WIDTH + setback), z, street_heading, scale
                )
        tree_probability = rng.choice((0, 0.4, 0.7))
        for start, end in street.get_block_intervals(1, 75):
            for z in _sample_positions((max(start, 7), end), (7, 12), rng):
                x = x_sign * (street.curb_offset + 0.5)
                if rng.random() < tree_probability:
                    mesh = scenery.build_tree(rng.randrange(1, scenery.TREE_VARIANT_COUNT))
                    yield mesh.instantiate(rng, x, z, rng.uniform(0, 6), rng.uniform(0.8, 1.1))
                else:
                    mesh, yaw_radians = rng.choice(
                        [(scenery.build_lamp(), street_heading)] * 3
                        + [(scenery.build_sign(), math.pi), (scenery.build_litter_bin(), 0)]
                    )
                    yield mesh.instantiate(rng, x, z, yaw_radians)
    for x in _sample_positions((-45, 45), (11, 22), rng):
        if rng.random() < 0.6:
            yield scenery.build_building(4, rng.choice((3, 5, 8)), "office").instantiate(
                rng, x, rng.uniform(130, 190), math.pi
            )
        else:
            yield scenery.build_tree(1).instantiate(rng, x, rng.uniform(115, 130), scale=2)
    for x in _sample_positions((-300, 300), (90, 170), rng):
        yield scenery.build_hill().instantiate(rng, x, rng.uniform(380, 480), scale=rng.uniform(0.8, 1.8))


_RoadsidePlacement = tuple[Mesh, float, float, float]
"""A mesh, its distance behind the sidewalk, its z and its scale."""


def _sample_row_buildings(z_interval: Interval, rng: Random) -> Iterator[_RoadsidePlacement]:
    z, end = z_interval
    while (max_bay_count := int((end - z) / scenery.BAY_WIDTH)) >= 2:
        bay_count = min(rng.randint(3, 5), max_bay_count)
        mesh = scenery.build_building(bay_count, rng.randint(2, 4), rng.choice(("house", "shop", "shop", "office")))
        yield mesh, rng.uniform(-0.3, 0), z + bay_count * scenery.BAY_WIDTH / 2, 1
        z += bay_count * scenery.BAY_WIDTH + 0.02


def _sample_detached_houses(z_interval: Interval, rng: Random) -> Iterator[_RoadsidePlacement]:
    for z in _sample_positions((z_interval[0] + 3, z_interval[1] - 4), (13, 17), rng):
        yield scenery.build_building(3, rng.randint(1, 2), "house"), rng.uniform(3, 5), z, 1
        yield scenery.build_bush(), 0.9, z + rng.uniform(-3, 3), rng.uniform(0.8, 1.3)
        if z + 7 < z_interval[1]:
            tree = scenery.build_tree(rng.randrange(scenery.TREE_VARIANT_COUNT))
            yield tree, rng.uniform(1.5, 4), z + 6.5, rng.uniform(0.8, 1.3)


def _sample_park(z_interval: Interval, rng: Random) -> Iterator[_RoadsidePlacement]:
    for z in _sample_positions(z_interval, (4, 9), rng):
        if rng.random() < 0.25:
            mesh = scenery.build_bush()
        else:
            mesh = scenery.build_tree(rng.randrange(scenery.TREE_VARIANT_COUNT))
        yield mesh, rng.uniform(1, 14), z, rng.uniform(0.9, 1.6)


def _sample_positions(interval: Interval, gap_range: Interval, rng: Random) -> Iterator[float]:
    position = interval[0] + rng.uniform(0, gap_range[0] / 2)
    while position < interval[1]:
        yield position
        position += rng.uniform(*gap_range)
