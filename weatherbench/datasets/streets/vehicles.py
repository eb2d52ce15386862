"""Meshes of cars, vans, trucks and buses. Each is at the origin and faces +z."""

from functools import cache
from typing import NamedTuple

from weatherbench.datasets.streets.geometry import (
    BACK,
    FRONT,
    LEFT,
    Faces,
    Interval,
    add_mirror_image,
    build_box,
    build_loft,
    build_panels,
    build_tube,
    make_centered_interval,
    repeat_interval,
)
from weatherbench.datasets.streets.meshes import Material, Mesh


class VehicleSpec(NamedTuple):
    """The class name and dimensions of a vehicle type."""

    label: str
    length: float
    width: float
    belt_height: float  # the height at which the windows begin
    height: float
    cabin_z: Interval  # at the belt line
    roof_z: Interval
    wheel_radius: float = 0.32
    window_count: int = 2  # on each side
    glazed_fraction: float = 1.0  # the fraction of the cabin's side, from the front, that has windows
    cargo_height: float = 0.0  # of a box behind the cabin


SEDAN = VehicleSpec("Car", 4.5, 1.8, 0.92, 1.43, (-1.6, 1.1), (-0.95, 0.35))
HATCHBACK = VehicleSpec("Car", 3.9, 1.74, 0.93, 1.48, (-1.85, 1.05), (-1.4, 0.3), 0.3)
STATION_WAGON = VehicleSpec("Car", 4.6, 1.8, 0.93, 1.48, (-2.2, 1.15), (-1.85, 0.4), window_count=3)
SUV = VehicleSpec("Car", 4.5, 1.9, 1.1, 1.72, (-2.15, 1.05), (-1.9, 0.45), 0.38, 3)
COUPE = VehicleSpec("Car", 4.3, 1.84, 0.84, 1.3, (-1.7, 0.85), (-0.75, 0.1), window_count=1)
CITY_CAR = VehicleSpec("Car", 3.3, 1.62, 0.92, 1.52, (-1.55, 1.05), (-1.3, 0.4), 0.28)
VAN = VehicleSpec("Van", 5.2, 2.0, 1.25, 2.25, (-2.52, 1.85), (-2.45, 1.15), 0.36, 1, 0.3)
TRUCK = VehicleSpec("Truck", 6.8, 2.25, 1.5, 2.5, (1.6, 3.28), (1.6, 3.0), 0.46, 1, cargo_height=3.2)
BUS = VehicleSpec("Bus", 10.0, 2.45, 1.4, 3.0, (-4.92, 4.9), (-4.88, 4.75), 0.48, 7)
CARS = (SEDAN, HATCHBACK, STATION_WAGON, SUV, COUPE, CITY_CAR)


@cache
def build_vehicle(spec: VehicleSpec) -> Mesh:
    """Return the mesh of a vehicle with the dimensions in `spec`."""
    half_width, half_length, belt_height, wheel_radius = (
        spec.width / 2,
        spec.length / 2,
        spec.belt_height,
        spec.wheel_radius,
    )
    cabin = build_box(
        make_centered_interval(half_width - 0.08),
        (belt_height - 0.08, spec.height),
        spec.cabin_z,
        make_centered_interval(half_width - 0.25),
        spec.roof_z,
    )
    lamp_y, bumper_y = (belt_height - 0.33, belt_height - 0.18), (0.7 * wheel_radius, 0.7 * wheel_radius + 0.16)
    front_z, rear_z = (half_length - 0.25, half_length + 0.02), (-half_length - 0.02, -half_length + 0.25)
    hubs = [(half_width, wheel_radius, 0.62 * half_length), (half_width, wheel_radius, -0.6 * half_length)]
    mirror = build_box(
        (half_width - 0.08, half_width + 0.1),
        (belt_height + 0.02, belt_height + 0.14),
        make_centered_interval(0.05, spec.cabin_z[1] - 0.35),
    )
    cargo = (
        [
            build_box(
                make_centered_interval(half_width + 0.04),
                (1.1, spec.cargo_height),
                (-half_length, spec.cabin_z[0] - 0.08),
            )
        ]
        if spec.cargo_height
        else []
    )
    return Mesh.from_parts(
        {
            Material.BODY: [_build_body(spec), cabin, add_mirror_image(mirror)],
            Material.CARGO: cargo,
            Material.GLASS: [
                *(build_panels(cabin[face], [(0.06, 0.94)], [(0.22, 0.9)], 0.01) for face in (FRONT, BACK)),
                add_mirror_image(
                    build_panels(
                        cabin[LEFT],
                        repeat_interval(spec.window_count, (0.05, 0.95), 0.03, spec.glazed_fraction - 0.04),
                        [(0.2, 0.88)],
                        0.01,
                    )
                ),
            ],
            Material.RUBBER: [
                *(
                    add_mirror_image(build_tube((x - 0.25, y, z), (x + 0.02, y, z), wheel_radius, vertex_count=12))
                    for x, y, z in hubs
                ),
                build_box(
                    make_centered_interval(half_width - 0.12), bumper_y, make_centered_interval(half_length + 0.03)
                ),
                build_box(make_centered_interval(0.4 * half_width), lamp_y, front_z),
            ],
            Material.CHROME: [
                *(
                    add_mirror_image(build_tube((x, y, z), (x + 0.03, y, z), 0.58 * wheel_radius, vertex_count=8))
                    for x, y, z in hubs
                ),
                build_box(
                    make_centered_interval(0.24),
                    make_centered_interval(0.055, bumper_y[1] + 0.04),
                    make_centered_interval(half_length + 0.04),
                ),
            ],
            Material.HEADLIGHT: [add_mirror_image(build_box((0.52 * half_width, half_width - 0.08), lamp_y, front_z))],
            Material.TAILLIGHT: [
                add_mirror_image(
                    build_box(
                        (0.52 * half_width, half_width - 0.06), make_centered_interval(0.07, belt_height - 0.2), rear_z
                    )
                )
            ],
        }
    )


def _build_body(spec: VehicleSpec) -> Faces:
    """Loft horizontal rings with chamfered corners, which narrow at the sill and the hood."""
    rings = []
    levels = (
        (0.65 * spec.wheel_radius, 0.06, 0),
        (0.5, 0, 0),
        (spec.belt_height - 0.12, 0, 0.05),
        (spec.belt_height, 0.08, 0.08),
    )
    for y, inset, hood_drop in levels:
        half_width, half_length = spec.width / 2 - inset, spec.length / 2 - inset
        right_half = [
            (half_width - 0.2, y - hood_drop, half_length),
            (half_width, y - hood_drop, half_length - 0.3),
            (half_width, y, 0.25 - half_length),
            (half_width - 0.15, y, -half_length),
        ]
        rings.append([*right_half, *((-x, y, z) for x, y, z in reversed(right_half))])
    return build_loft(rings)
