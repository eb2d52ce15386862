"""A z-buffer rasterizer for convex quadrilaterals."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from weatherbench.datasets.streets.geometry import Faces
from weatherbench.utils.jit import compile_kernel

NO_FACE = -1


class Raster(NamedTuple):
    """Per-sample buffers of shape (row_count, column_count)."""

    face_indices: NDArray[np.int32]  # of the nearest face, or NO_FACE
    proximity: NDArray[np.float32]  # the z-buffer; larger is nearer


def rasterize(faces: Faces, row_count: int, column_count: int, heights: NDArray[np.float64] | None = None) -> Raster:
    """Find the nearest of `faces` at each sample of a grid of `row_count` by `column_count`.

    Corners are homogeneous: (column · w, row · w, w). Proximity is 1 / w or, for a view from above,
    `heights` / w, where `heights` has one value per corner.
    """
    raster = Raster(
        np.full((row_count, column_count), NO_FACE, np.int32), np.zeros((row_count, column_count), np.float32)
    )
    _fill_raster(faces, np.ones(faces.shape[:2]) if heights is None else heights, *raster)
    return raster


@compile_kernel
def _fill_raster(
    faces: Faces, values: NDArray[np.float64], face_indices: NDArray[np.int32], proximity: NDArray[np.float32]
) -> None:
    """Edges are lines in homogeneous coordinates, so a face that passes behind the camera needs no clipping."""
    row_count, column_count = face_indices.shape
    edges = np.empty((5, 3))  # the four sides, and the diagonal from corner 2 to corner 0
    for index in range(len(faces)):
        face = faces[index]
        top, bottom, left, right, corners_behind = math.inf, -math.inf, math.inf, -math.inf, 0
        for corner in range(4):
            if face[corner, 2] > 1e-6:
                x, y = face[corner, 0] / face[corner, 2], face[corner, 1] / face[corner, 2]
                top, bottom, left, right = min(top, y), max(bottom, y), min(left, x), max(right, x)
            else:
                corners_behind += 1
        if 0 < corners_behind < 4:
            top, bottom, left, right = 0.0, row_count, 0.0, column_count
        if right < 0 or left > column_count or bottom < 0 or top > row_count:
            continue

        for edge in range(5):
            start, end = (edge, (edge + 1) % 4) if edge < 4 else (2, 0)
            for axis in range(3):
                j, k = (axis + 1) % 3, (axis + 2) % 3
                edges[edge, axis] = face[start, j] * face[end, k] - face[start, k] * face[end, j]
        determinant = edges[0, 0] * face[2, 0] + edges[0, 1] * face[2, 1] + edges[0, 2] * face[2, 2]
        if abs(determinant) < 1e-9:
            continue
        a, b, c = values[index, 0] / determinant, values[index, 1] / determinant, values[index, 2] / determinant
        column_slope = a * edges[1, 0] + b * edges[4, 0] + c * edges[0, 0]
        row_slope = a * edges[1, 1] + b * edges[4, 1] + c * edges[0, 1]
        constant = a * edges[1, 2] + b * edges[4, 2] + c * edges[0, 2]

        for row in range(int(max(top + 0.5, 0.0)), int(min(bottom + 0.5, row_count))):
            span_start, span_end = max(left, 0.0), min(right, column_count)
            for edge in range(4):
                slope, offset = edges[edge, 0], edges[edge, 1] * (row + 0.5) + edges[edge, 2]
                if slope * determinant > 0:
                    span_start = max(span_start, -offset / slope)
                elif slope * determinant < 0:
                    span_end = min(span_end, -offset / slope)
                elif offset * determinant < 0:
                    span_end = 0.0
            if span_start < span_end:
                row_intercept, y = column_slope / 2 + row_slope * (row + 0.5) + constant, np.uint32(row)
                for column in range(int(span_start + 0.5), int(span_end + 0.5)):
                    pixel = y, np.uint32(column)  # unsigned, to skip the check for negative indices
                    value, previous_value = np.float32(row_intercept + column_slope * column), proximity[pixel]
                    face_indices[pixel] = index if value > previous_value else face_indices[pixel]
                    proximity[pixel] = max(value, previous_value)
