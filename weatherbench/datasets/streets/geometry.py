"""Geometric primitives, as arrays of convex quadrilateral faces."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

Faces = NDArray[np.float64]
"""Shape (face_count, 4, 3). A triangle repeats its last corner."""

Interval = tuple[float, float]
FRONT, LEFT, BACK, RIGHT = range(4)  # indices of a box's side faces; FRONT faces +z


def build_loft(rings: ArrayLike) -> Faces:
    """Return the faces that connect consecutive `rings`, of shape (ring_count, even vertex_count, 3), and two caps."""
    points = np.asarray(rings, np.float64)
    next_points = np.roll(points, -1, axis=1)
    side_faces = np.stack([points[:-1], next_points[:-1], next_points[1:], points[1:]], axis=2).reshape(-1, 4, 3)
    cap_indices = [(0, corner, corner + 1, corner + 2) for corner in range(1, points.shape[1] - 2, 2)]
    return np.concatenate([side_faces, points[-1][cap_indices], points[0][cap_indices]])


def build_rectangle(x: Interval, y: float, z: Interval) -> Faces:
    """Return one horizontal face at height `y` that spans the intervals `x` and `z`."""
    return np.array([[(x[1], y, z[1]), (x[0], y, z[1]), (x[0], y, z[0]), (x[1], y, z[0])]], np.float64)


def build_box(
    x: Interval, y: Interval, z: Interval, top_x: Interval | None = None, top_z: Interval | None = None
) -> Faces:
    """Return a box that spans `x`, `y` and `z`. `top_x` and `top_z` give its top face other intervals."""
    return build_loft([build_rectangle(x, y[0], z)[0], build_rectangle(top_x or x, y[1], top_z or z)[0]])


def build_tube(
    start: ArrayLike, end: ArrayLike, radius: float, end_radius: float | None = None, vertex_count: int = 6
) -> Faces:
    """Return a prism from `start` to `end` that tapers from `radius` to `end_radius`."""
    axis = np.subtract(end, start, dtype=np.float64)
    radial_axis = _normalize_vector(np.cross(axis, (0, 1, 0) if abs(_normalize_vector(axis)[0]) > 0.9 else (1, 0, 0)))
    ring = build_circle(vertex_count) @ np.stack([radial_axis, _normalize_vector(np.cross(axis, radial_axis))])
    return build_loft([np.add(start, radius * ring), np.add(end, (end_radius or radius) * ring)])


def build_column(levels: Sequence[tuple[float, float, float]], vertex_count: int = 8) -> Faces:
    """Return a vertical solid with elliptical cross sections. Each of `levels` is (y, x radius, z radius)."""
    return build_loft(
        [np.insert(build_circle(vertex_count) * (x_radius, z_radius), 1, y, axis=1) for y, x_radius, z_radius in levels]
    )


def build_ellipsoid(center: ArrayLike, radius: ArrayLike, vertex_count: int = 6) -> Faces:
    """Return an ellipsoid around `center`. `radius` is a scalar or one value per axis."""
    levels = [(math.sin(angle), math.cos(angle), math.cos(angle)) for angle in (-1.2, -0.4, 0.4, 1.2)]
    return build_column(levels, vertex_count) * np.asarray(radius) + np.asarray(center)


def build_panels(face: Faces, columns: Sequence[Interval], rows: Sequence[Interval], offset: float) -> Faces:
    """Return a grid of rectangles at `offset` outside `face`, one side of a box, of shape (4, 3).

    `columns` and `rows` are intervals in fractions of that face's width and height.
    """
    corners = [[(a, low), (b, low), (b, high), (a, high)] for low, high in rows for a, b in columns]
    u, v = np.split(np.array(corners), 2, axis=2)
    normal = _normalize_vector(np.cross(face[3] - face[0], face[1] - face[0]))
    return (1 - v) * ((1 - u) * face[0] + u * face[1]) + v * ((1 - u) * face[3] + u * face[2]) + offset * normal


def make_centered_interval(half_length: float, center: float = 0) -> Interval:
    """Return the interval that extends `half_length` to each side of `center`."""
    return center - half_length, center + half_length


def repeat_interval(count: int, fractions: Interval, start: float = 0, stop: float = 1) -> list[Interval]:
    """Divide `start` to `stop` into `count` equal cells, and return the interval `fractions` of each."""
    step = (stop - start) / count
    return [(start + step * (cell + fractions[0]), start + step * (cell + fractions[1])) for cell in range(count)]


def add_mirror_image(faces: Faces) -> Faces:
    """Return `faces` followed by their reflection in the plane x = 0."""
    return np.concatenate([faces, faces * (-1, 1, 1)])


def build_circle(point_count: int) -> NDArray[np.float64]:
    """Return `point_count` evenly spaced points on the unit circle, of shape (point_count, 2)."""
    angles = np.arange(point_count) * math.tau / point_count
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


def build_yaw_rotation(angle: float) -> NDArray[np.float64]:
    """Return the matrix `rotation` for which `points @ rotation` rotates +z towards +x by `angle` radians."""
    sine, cosine = math.sin(angle), math.cos(angle)
    return np.array([(cosine, 0, -sine), (0, 1, 0), (sine, 0, cosine)])


def _normalize_vector(vector: NDArray[np.number]) -> NDArray[np.floating]:
    return np.divide(vector, math.hypot(*vector))
