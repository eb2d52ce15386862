"""Projects KITTI's Velodyne scans into the image of its left color camera."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from weatherbench.datasets.parsing import parse_numbers
from weatherbench.depth.camera import PinholeCamera
from weatherbench.errors import UserError
from weatherbench.structures.images import DistanceMap, Size
from weatherbench.utils.serialization import read_lines

MATRIX_SHAPES = {"P2": (3, 4), "R0_rect": (3, 3), "Tr_velo_to_cam": (3, 4)}
BYTES_PER_POINT = 16  # x, y, z and reflectance, as float32
MIN_DEPTH = 0.5  # meters
NEIGHBORHOOD_RADII = 5, 3  # rows and columns: about the spacing of beams, and of one beam's returns
OCCLUSION_DEPTH_RATIO = 1.25  # a return this many times deeper than its neighbors is occluded


@dataclass(frozen=True)
class Calibration:
    """The camera intrinsics and the lidar-to-image projection of one frame."""

    camera: PinholeCamera
    projection: NDArray[np.float64]  # 3 × 4, from the lidar's coordinates to (column, row, 1) · depth


def read_calibration(path: Path) -> Calibration:
    """Read the calibration file `path` of KITTI's object detection set."""
    matrices = {}
    for location, line in read_lines(path):
        name, _, text = line.partition(":")
        if shape := MATRIX_SHAPES.get(name.strip()):
            if len(values := parse_numbers(text.split(), location)) != shape[0] * shape[1]:
                raise UserError(f"{location}: {name} has {shape[0] * shape[1]} numbers, not {len(values)}.")
            matrices[name.strip()] = matrix = np.eye(4)
            matrix[:3, : shape[1]] = np.reshape(values, shape)
    if missing_names := [name for name in MATRIX_SHAPES if name not in matrices]:
        raise UserError(f"{path} is not a calibration file of KITTI's object set: it has no {missing_names[0]}.")
    camera_matrix, rectification, lidar_to_camera = (matrices[name] for name in MATRIX_SHAPES)
    if camera_matrix[0, 0] <= 0:
        raise UserError(f"{path}: the focal length in P2 must be above 0, got {camera_matrix[0, 0]:g}.")
    camera = PinholeCamera(float(camera_matrix[0, 0]), float(camera_matrix[0, 2]), float(camera_matrix[1, 2]))
    return Calibration(camera, (camera_matrix @ rectification @ lidar_to_camera)[:3])


def project_scan(scan: bytes, path: Path, calibration: Calibration, size: Size) -> DistanceMap:
    """Project `scan`, the content of the file `path`, with `calibration` into an image of `size`.

    Returns the depth in meters of the nearest return in each pixel, and 0 where there is none.
    """
    if len(scan) % BYTES_PER_POINT:
        raise UserError(f"{path} is truncated or not a KITTI scan: {len(scan)} bytes is not a multiple of 16.")
    points = np.frombuffer(scan, "<f4").reshape(-1, 4)
    x, y, z = points[np.isfinite(points).all(axis=1), :3].T.astype(np.float64)
    # Not a matrix product, because BLAS rounds differently between machines.
    u, v, depth = (a * x + b * y + c * z + d for a, b, c, d in calibration.projection)
    is_in_front = depth > MIN_DEPTH
    depth = depth[is_in_front]
    columns, rows = np.rint(u[is_in_front] / depth), np.rint(v[is_in_front] / depth)
    is_in_image = (columns >= 0) & (columns < size.width) & (rows >= 0) & (rows < size.height)
    if not is_in_image.any():
        raise UserError(f"No point of {path} falls in its image. Check that the calibration belongs to that frame.")
    min_depths = np.full((size.height, size.width), np.inf, np.float32)
    pixel_indices = rows[is_in_image].astype(np.intp), columns[is_in_image].astype(np.intp)
    np.minimum.at(min_depths, pixel_indices, depth[is_in_image].astype(np.float32))
    return np.where(np.isinf(min_depths), np.float32(0), min_depths)


def remove_occluded_points(sparse: DistanceMap) -> DistanceMap:
    """Return the depth map `sparse` with 0 in place of the returns that the camera cannot see.

    The lidar is mounted above and behind the camera, so it sees past the edges of near objects. Such a return has much
    nearer neighbors above it and on both sides.
    """
    y_radius, x_radius = NEIGHBORHOOD_RADII
    depths = np.where(sparse > 0, sparse, np.float32(np.inf))
    upper_kernel, lateral_kernel = (
        np.ones((y_radius + 1, 2 * x_radius + 1), np.uint8),
        np.ones((2 * y_radius + 1, x_radius + 1), np.uint8),
    )
    is_nearer_above, is_nearer_left, is_nearer_right = (
        cv2.erode(depths, kernel, anchor=anchor) < sparse / OCCLUSION_DEPTH_RATIO
        for kernel, anchor in (
            (upper_kernel, (x_radius, y_radius)),
            (lateral_kernel, (x_radius, y_radius)),
            (lateral_kernel, (0, y_radius)),
        )
    )
    return np.where(is_nearer_above & is_nearer_left & is_nearer_right, np.float32(0), sparse)
