"""Places vehicles, cyclists and pedestrians on a street without overlaps."""

import math
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

from weatherbench.datasets.streets import people, vehicles
from weatherbench.datasets.streets.geometry import build_rectangle, make_centered_interval
from weatherbench.datasets.streets.meshes import Material, Mesh, SceneObject
from weatherbench.datasets.streets.street import CROSS_ROAD_HALF_WIDTH, CURB_HEIGHT, LANE_WIDTH, PARKING_WIDTH, Street

MIN_CAMERA_DISTANCE = 4.5  # along z
MOVING_VEHICLE_SPECS = (*vehicles.CARS * 4, vehicles.VAN, vehicles.VAN, vehicles.TRUCK, vehicles.BUS)
MAX_NEAR_INTERSECTION_Z = 30.0


class _Placement(NamedTuple):
    x: float
    z: float
    yaw_radians: float
    y: float = 0


class _OccupancyMap:
    def __init__(self) -> None:
        self.footprints: list[tuple[float, float, float, float]] = []  # x, z, half_x, half_z

    def try_reserve(self, placement: _Placement, width: float, length: float) -> bool:
        """Reserve a footprint of `width` by `length` at `placement` if it is free, and return whether it was."""
        sine, cosine = abs(math.sin(placement.yaw_radians)), abs(math.cos(placement.yaw_radians))
        half_x, half_z = (width * cosine + length * sine) / 2, (width * sine + length * cosine) / 2
        overlaps = any(
            abs(placement.x - x) < half_x + other_half_x and abs(placement.z - z) < half_z + other_half_z
            for x, z, other_half_x, other_half_z in self.footprints
        )
        if overlaps or placement.z - half_z < MIN_CAMERA_DISTANCE:
            return False
        self.footprints.append((placement.x, placement.z, half_x, half_z))
        return True


def sample_traffic(street: Street, rng: Random) -> Iterator[SceneObject]:
    """Yield the road users of `street`, and a shadow under each vehicle, sampled from `rng`."""
    occupancy = _OccupancyMap()
    for placement in _sample_cyclist_placements(street, rng):
        if occupancy.try_reserve(placement, 0.8, 2):
            mesh = people.build_cyclist(rng.randrange(people.POSE_COUNT), rng.random() < 0.5)
            yield mesh.instantiate(rng, *placement[:3], rng.uniform(0.94, 1.06), label="Cyclist")
    for placement in _sample_pedestrian_placements(street, rng):
        if occupancy.try_reserve(placement, 0.7, 0.7):
            mesh = people.build_pedestrian(rng.randrange(people.POSE_COUNT), rng.choice(people.OUTFITS))
            yield mesh.instantiate(rng, *placement[:3], rng.uniform(0.88, 1.08), placement.y, "Pedestrian")
    for placement, is_parked in _sample_vehicle_placements(street, rng):
        spec = rng.choice(vehicles.CARS if is_parked else MOVING_VEHICLE_SPECS)
        if occupancy.try_reserve(placement, spec.width + 0.2, spec.length + 0.8):
            scale = rng.uniform(0.95, 1.05)
            shadow = build_rectangle(
                make_centered_interval(spec.width / 2), 0.01, make_centered_interval(spec.length / 2 - 0.1)
            )
            yield Mesh.from_parts({Material.SHADOW: [shadow]}).instantiate(rng, *placement[:3], scale)
            yield vehicles.build_vehicle(spec).instantiate(rng, *placement[:3], scale, label=spec.label)


def _sample_on_main_road(direction: int, offset: float, z: float, max_heading_jitter: float, rng: Random) -> _Placement:
    """Traffic is right-hand: `direction` is 1 along +z, and -1 for oncoming traffic."""
    lane_heading = math.pi if direction < 0 else 0.0
    return _Placement(direction * offset, z, lane_heading + rng.uniform(-max_heading_jitter, max_heading_jitter))


def _sample_on_cross_road(street: Street, offset: float, max_x: float, rng: Random) -> _Placement:
    direction = rng.choice((-1, 1))
    return _Placement(
        rng.uniform(-max_x, max_x),
        street.intersection_z - direction * offset,
        direction * math.pi / 2 + rng.uniform(-0.3, 0.3),
    )


def _sample_cyclist_placements(street: Street, rng: Random) -> Iterator[_Placement]:
    for _ in range(rng.choice((0, 1, 1, 2, 2, 3))):
        if street.intersection_z < MAX_NEAR_INTERSECTION_Z and rng.random() < 0.45:
            yield _sample_on_cross_road(street, CROSS_ROAD_HALF_WIDTH - 0.7, 7, rng)
        else:
            offset = street.lane_count * LANE_WIDTH - rng.uniform(0, 1)
            yield _sample_on_main_road(rng.choice((-1, 1, 1)), offset, rng.uniform(7, 24), 0.4, rng)


def _sample_pedestrian_placements(street: Street, rng: Random) -> Iterator[_Placement]:
    for _ in range(rng.randint(1, 5)):
        x, z = rng.choice((-1, 1, 1)) * (street.curb_offset + rng.uniform(1, 2.6)), rng.uniform(9, 27)
        yaw_radians = rng.choice((0, math.pi)) + rng.uniform(-0.8, 0.8)
        yield _Placement(
            x, z, yaw_radians, CURB_HEIGHT if abs(z - street.intersection_z) > CROSS_ROAD_HALF_WIDTH else 0
        )
    uses_crosswalk = street.intersection_z < MAX_NEAR_INTERSECTION_Z
    for _ in range(rng.randint(0, 3 if uses_crosswalk else 1)):
        z = street.crosswalk_z + rng.uniform(-1.2, 1.2) if uses_crosswalk else rng.uniform(8, 22)
        yield _Placement(
            rng.uniform(-1, 1) * (street.curb_offset - 0.4), z, rng.choice((-1, 1)) * rng.uniform(1.2, 1.9)
        )


def _sample_vehicle_placements(street: Street, rng: Random) -> Iterator[tuple[_Placement, bool]]:
    """Yield each placement, and whether the vehicle there is parked."""
    for _ in range(rng.randint(0, 2)):
        yield _sample_on_cross_road(street, CROSS_ROAD_HALF_WIDTH / 2, 11, rng), False
    for _ in range(rng.randint(1, 3 + street.lane_count)):
        offset = (rng.randrange(street.lane_count) + rng.uniform(0.42, 0.58)) * LANE_WIDTH
        yield _sample_on_main_road(rng.choice((-1, 1)), offset, rng.uniform(8, 38), 0.06, rng), False
    parked_count = rng.randint(2, 6)  # sampled even without parking, since later samples depend on the state of `rng`
    if not street.has_parking:
        return
    for _ in range(parked_count):
        z = rng.uniform(7, 40)
        if abs(z - street.intersection_z + 1.5) > CROSS_ROAD_HALF_WIDTH + 4:
            yield _sample_on_main_road(rng.choice((-1, 1)), street.curb_offset - PARKING_WIDTH / 2, z, 0.03, rng), True
