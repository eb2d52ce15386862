"""Meshes of pedestrians and cyclists, 1.75 m tall. Each is at the origin and faces +z."""

import math
from functools import cache
from itertools import pairwise

import numpy as np

from weatherbench.datasets.streets.geometry import (
    Faces,
    add_mirror_image,
    build_box,
    build_circle,
    build_column,
    build_ellipsoid,
    build_loft,
    build_tube,
    make_centered_interval,
)
from weatherbench.datasets.streets.meshes import Material, Mesh

POSE_COUNT = 8  # per stride or pedal revolution
OUTFITS = ("plain", "coat", "backpack")
WHEEL_RADIUS = 0.34
LEG_BONE_LENGTH = 0.45

Point = tuple[float, float, float]


@cache
def build_pedestrian(pose: int, outfit: str) -> Mesh:
    """Return a pedestrian in phase `pose` of `POSE_COUNT`, wearing one of `OUTFITS`."""
    legs, arms = [], []
    for x_sign in (-1, 1):
        swing = x_sign * math.sin(math.tau * pose / POSE_COUNT)
        legs.append(
            [(0.09 * x_sign, 0.92, 0), (0.1 * x_sign, 0.5, 0.04 + 0.2 * swing), (0.11 * x_sign, 0.07, 0.34 * swing)]
        )
        arms.append(
            [(0.21 * x_sign, 1.42, 0), (0.26 * x_sign, 1.14, -0.12 * swing), (0.26 * x_sign, 0.9, 0.08 - 0.24 * swing)]
        )
    hem = (0.62, 0.23, 0.19) if outfit == "coat" else (0.88, 0.19, 0.13)
    torso = build_column([hem, (1.1, 0.17, 0.125), (1.4, 0.22, 0.135), (1.5, 0.1, 0.07)])
    parts = _build_body(torso, (0, 1.62, 0.015), legs, arms)
    if outfit == "backpack":
        parts[Material.BAG] = [
            build_box(
                make_centered_interval(0.15), (1.02, 1.44), (-0.3, -0.1), make_centered_interval(0.12), (-0.24, -0.1)
            )
        ]
    return Mesh.from_parts(parts)


@cache
def build_cyclist(pose: int, is_upright: bool) -> Mesh:
    """Return a cyclist in phase `pose` of `POSE_COUNT`, leaning forward unless `is_upright`."""
    crank, saddle, stem, handlebar = (0, 0.3, -0.1), (0, 0.92, -0.27), (0, 0.85, 0.38), (0, 1.04, 0.36)
    rear_hub, front_hub = (0, WHEEL_RADIUS, -0.54), (0, WHEEL_RADIUS, 0.54)
    y, z = (1.5, -0.1) if is_upright else (1.38, 0.1)  # of the shoulders
    legs, arms = [], []
    for x_sign in (-1, 1):
        angle = math.tau * pose / POSE_COUNT
        hip = (0.1 * x_sign, 0.98, saddle[2])
        foot = (
            0.14 * x_sign,
            crank[1] + 0.06 + 0.16 * x_sign * math.sin(angle),
            crank[2] + 0.16 * x_sign * math.cos(angle),
        )
        legs.append([hip, _compute_knee_position(hip, foot), foot])
        arms.append(
            [(0.2 * x_sign, y - 0.04, z), (0.27 * x_sign, y / 2 + 0.47, z / 2 + 0.15), (0.26 * x_sign, *handlebar[1:])]
        )
    torso = build_tube((0, 0.95, saddle[2]), (0, y, z), 0.13, 0.14, vertex_count=8) * (1.45, 1, 1)
    parts = _build_body(torso, (0, y + 0.15, z + 0.08), legs, arms)
    parts[Material.CARGO] = [build_ellipsoid((0, y + 0.24, z + 0.07), (0.13, 0.08, 0.16))]  # the helmet
    frame_tubes = [
        (crank, saddle),
        (crank, stem),
        (saddle, stem),
        (rear_hub, crank),
        (rear_hub, saddle),
        (front_hub, handlebar),
    ]
    parts[Material.BODY] = [build_tube(start, end, 0.028, vertex_count=4) for start, end in frame_tubes]
    parts[Material.RUBBER] += [
        _build_tire() + rear_hub,
        _build_tire() + front_hub,
        add_mirror_image(build_tube(handlebar, (0.3, *handlebar[1:]), 0.02, vertex_count=4)),
    ]
    return Mesh.from_parts(parts)


def _build_body(
    torso: Faces, head: Point, legs: list[list[Point]], arms: list[list[Point]]
) -> dict[Material, list[Faces]]:
    """Each of `legs` and `arms` lists three joints, from the torso outwards."""
    return {
        Material.SHIRT: [torso, *(bone for arm in arms for bone in _build_limb(arm, 0.062))],
        Material.TROUSERS: [bone for leg in legs for bone in _build_limb(leg, 0.098)],
        Material.SKIN: [
            build_ellipsoid(head, (0.1, 0.13, 0.11)),
            *(build_ellipsoid(arm[-1], 0.05, vertex_count=4) for arm in arms),
        ],
        Material.HAIR: [build_ellipsoid(np.add(head, (0, 0.04, -0.03)), (0.11, 0.105, 0.115))],
        Material.RUBBER: [
            build_box(make_centered_interval(0.055), (-0.07, 0.02), (-0.07, 0.17)) + leg[-1] for leg in legs
        ],
    }


def _build_limb(joints: list[Point], radius: float) -> list[Faces]:
    bones = zip(pairwise(joints), pairwise((radius, 0.8 * radius, 0.62 * radius)), strict=True)
    return [build_tube(*ends, *radii) for ends, radii in bones]


def _compute_knee_position(hip: Point, foot: Point) -> Point:
    """Solve two-bone inverse kinematics, with the knee in front of the line from `hip` to `foot`."""
    y_offset, z_offset = hip[1] - foot[1], foot[2] - hip[2]
    bend = math.sqrt(LEG_BONE_LENGTH**2 / (y_offset**2 + z_offset**2) - 0.25)
    return foot[0], hip[1] - y_offset / 2 + bend * z_offset, hip[2] + z_offset / 2 + bend * y_offset


def _build_tire() -> Faces:
    section = build_circle(4) * 0.032
    rim = build_circle(14)
    return build_loft(
        [
            [
                (x, (WHEEL_RADIUS - 0.032 + radial_offset) * y, (WHEEL_RADIUS - 0.032 + radial_offset) * z)
                for x, radial_offset in section
            ]
            for y, z in (*rim, rim[0])
        ]
    )
