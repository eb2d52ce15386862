"""Computes a scene's annotations on the same sample grid as its image."""

import math
from bisect import bisect
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from weatherbench.datasets.streets.meshes import SceneObject
from weatherbench.datasets.streets.raster import NO_FACE, rasterize
from weatherbench.datasets.streets.scene import IMAGE_SIZE, SUPERSAMPLING_FACTOR, Camera, Scene
from weatherbench.structures.samples import Annotation

IGNORE_LABEL = "DontCare"
MIN_HEIGHT_PIXELS, MIN_WIDTH_PIXELS = 16, 4
MAX_OCCLUSION, MAX_TRUNCATION = 0.6, 0.5
OCCLUSION_THRESHOLDS = (0.1, 0.35)  # the occluded fractions at which KITTI's "partly" and "largely" begin


def compute_annotations(scene: Scene, face_indices: NDArray[np.int32]) -> Iterator[Annotation]:
    """Yield an annotation for each visible vehicle and person of `scene`, given its `Rendering.face_indices`."""
    first_face_index = 0
    for scene_object in scene.objects:
        if scene_object.label and (box := _annotate_object(scene_object, scene.camera, face_indices, first_face_index)):
            yield box
        first_face_index += len(scene_object.faces)


def _annotate_object(
    scene_object: SceneObject, camera: Camera, face_indices: NDArray[np.int32], first_face_index: int
) -> Annotation | None:
    """As in KITTI, the box includes occluded parts and is clipped to the image."""
    projected = camera.project(scene_object.faces)
    corners = (projected[..., :2] / projected[..., 2:]).reshape(-1, 2)
    min_corner, max_corner = corners.min(0), corners.max(0)
    clipped_corners = np.clip((min_corner, max_corner), 0, np.multiply(IMAGE_SIZE, SUPERSAMPLING_FACTOR))
    (left, top), (right, bottom) = clipped_corners[0].astype(int), np.ceil(clipped_corners[1]).astype(int)
    window = face_indices[top:bottom, left:right]
    end_face_index = first_face_index + len(scene_object.faces)
    visible_count = np.count_nonzero((window >= first_face_index) & (window < end_face_index))
    if not visible_count:
        return None

    silhouette = rasterize(projected - projected[..., 2:] * (left, top, 0), *window.shape).face_indices != NO_FACE
    rows, columns = top + np.flatnonzero(silhouette.any(1)), left + np.flatnonzero(silhouette.any(0))
    x0, y0, x1, y1 = (int(edge) / SUPERSAMPLING_FACTOR for edge in (columns[0], rows[0], columns[-1] + 1, rows[-1] + 1))
    occluded_fraction = 1 - visible_count / np.count_nonzero(silhouette)
    truncation = float(1 - np.prod(clipped_corners[1] - clipped_corners[0]) / np.prod(max_corner - min_corner))
    is_large_enough = y1 - y0 >= MIN_HEIGHT_PIXELS and x1 - x0 >= MIN_WIDTH_PIXELS
    is_evaluable = is_large_enough and occluded_fraction <= MAX_OCCLUSION and truncation <= MAX_TRUNCATION
    x, _, z = (scene_object.faces.min((0, 1)) + scene_object.faces.max((0, 1))) / 2 - camera.position
    return Annotation(
        scene_object.label if is_evaluable else IGNORE_LABEL,
        (x0, y0, x1, y1),
        occlusion=bisect(OCCLUSION_THRESHOLDS, occluded_fraction),
        truncation=round(truncation, 2),
        distance=round(math.hypot(x, z), 2),
    )
