"""Meshes of buildings, vegetation and street furniture. Each is at the origin and faces +z."""

from functools import cache
from random import Random

from weatherbench.datasets.streets.geometry import (
    FRONT,
    LEFT,
    RIGHT,
    Faces,
    Interval,
    build_box,
    build_column,
    build_ellipsoid,
    build_panels,
    build_tube,
    make_centered_interval,
    repeat_interval,
)
from weatherbench.datasets.streets.meshes import Material, Mesh

BAY_WIDTH, FLOOR_HEIGHT, BUILDING_DEPTH = 2.8, 3.1, 9.0
TREE_VARIANT_COUNT = 8


@cache
def build_building(bay_count: int, floor_count: int, style: str) -> Mesh:
    """Return a building of `bay_count` by `floor_count` windows, with its facade at z = 0.

    `style` is `house` (a pitched roof), `shop` (awnings) or `office` (wide windows).
    """
    half_width, height = bay_count * BAY_WIDTH / 2, floor_count * FLOOR_HEIGHT
    walls = build_box(make_centered_interval(half_width), (0, height), (-BUILDING_DEPTH, 0))
    window_x, window_y = ((0.05, 0.95), (0.3, 0.85)) if style == "office" else ((0.3, 0.7), (0.3, 0.8))
    parts: dict[Material, list[Faces]] = {Material.WALL: [walls], Material.TRIM: [], Material.WINDOW: []}
    for face, count in ((FRONT, bay_count), (LEFT, 3), (RIGHT, 3)):
        for material, margin, offset in ((Material.TRIM, 0.04, 0.02), (Material.WINDOW, 0, 0.04)):
            rows = repeat_interval(floor_count, _widen_interval(window_y, margin))
            parts[material].append(
                build_panels(walls[face], repeat_interval(count, _widen_interval(window_x, margin)), rows, offset)
            )
    eaves = make_centered_interval(half_width + 0.15), (-BUILDING_DEPTH - 0.3, 0.3)
    parts[Material.TRIM].append(build_box(eaves[0], (height - 0.1, height + 0.2), eaves[1]))
    parts[Material.SIDEWALK] = [
        build_box(make_centered_interval(half_width + 0.03), (0, 0.55), (-BUILDING_DEPTH, 0.05))
    ]
    if style == "house":
        ridge = make_centered_interval(half_width - 1.5), make_centered_interval(0.05, -BUILDING_DEPTH / 2)
        parts[Material.ROOF] = [build_box(eaves[0], (height + 0.2, height + 3), eaves[1], *ridge)]
        parts[Material.AWNING] = [
            build_box(make_centered_interval(0.7, BAY_WIDTH / 2 - half_width), (0, 2.65), (0, 0.08))
        ]  # the door
    if style == "shop":
        shop_fronts = repeat_interval(bay_count, (0.08, 0.92), -half_width, half_width)
        parts[Material.WINDOW] += [build_box(interval, (0.6, 2.7), (0, 0.07)) for interval in shop_fronts]
        parts[Material.AWNING] = [
            build_box(interval, (2.6, 3.25), (0, 1.1), top_z=(0, 0.1)) for interval in shop_fronts
        ]
    return Mesh.from_parts(parts)


@cache
def build_tree(variant: int) -> Mesh:
    """Return a conifer for `variant` 0, else a broadleaf tree with `variant` as its seed."""
    rng = Random(variant)
    if variant == 0:
        radii = [1.7 - 0.33 * tier for tier in range(4)]
        crown = [
            build_column([(2.2 + 1.1 * tier, radius, radius), (4.2 + tier, 0.05, 0.05)])
            for tier, radius in enumerate(radii)
        ]
    else:
        crown = [build_ellipsoid((0, 4.6, 0), (1.5, 1.7, 1.5), 8)]
        for _ in range(7):
            center = rng.uniform(-1.3, 1.3), rng.uniform(3.4, 5.6), rng.uniform(-1.3, 1.3)
            crown.append(build_ellipsoid(center, rng.uniform(0.7, 1.15)))
    return Mesh.from_parts({Material.BARK: [build_tube((0, 0, 0), (0, 3.6, 0), 0.19, 0.11)], Material.LEAVES: crown})


@cache
def build_bush() -> Mesh:
    """Return a bush about 3 m wide."""
    return Mesh.from_parts(
        {Material.LEAVES: [build_ellipsoid((x, 0.4, 0), (0.8, 0.75 - 0.2 * abs(x), 0.7)) for x in (-0.9, 0, 0.8)]}
    )


@cache
def build_hill() -> Mesh:
    """Return a background hill, 22 m high."""
    return Mesh.from_parts({Material.GRASS: [build_column([(0, 110, 70), (11, 70, 45), (19, 35, 22), (22, 8, 5)], 12)]})


@cache
def build_lamp() -> Mesh:
    """Return a street lamp."""
    post = [build_tube((0, 0, 0), (0, 5.6, 0), 0.08, 0.05), build_tube((0, 5.6, 0), (0, 6, 1.3), 0.045, vertex_count=4)]
    return Mesh.from_parts(
        {Material.METAL: post, Material.TRIM: [build_box(make_centered_interval(0.14), (5.9, 6.05), (1.1, 1.8))]}
    )


@cache
def build_sign() -> Mesh:
    """Return a round traffic sign."""
    return Mesh.from_parts(
        {
            Material.METAL: [build_tube((0, 0, 0), (0, 2.7, 0), 0.04, vertex_count=4)],
            Material.AWNING: [build_tube((0, 2.5, 0.05), (0, 2.5, 0.07), 0.34, vertex_count=10)],
            Material.TRIM: [build_tube((0, 2.5, 0.07), (0, 2.5, 0.09), 0.21, vertex_count=10)],
        }
    )


@cache
def build_litter_bin() -> Mesh:
    """Return a litter bin."""
    return Mesh.from_parts({Material.METAL: [build_column([(0, 0.22, 0.22), (0.85, 0.27, 0.27), (0.98, 0.15, 0.15)])]})


def _widen_interval(interval: Interval, margin: float) -> Interval:
    return interval[0] - margin, interval[1] + margin
