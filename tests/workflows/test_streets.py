import math
from collections import Counter
from random import Random

import numpy as np
import pytest

import weatherbench
from weatherbench.datasets.streets import source
from weatherbench.datasets.streets.geometry import build_box, build_rectangle
from weatherbench.datasets.streets.labels import IGNORE_LABEL, compute_annotations
from weatherbench.datasets.streets.light import Light
from weatherbench.datasets.streets.meshes import Material, Mesh
from weatherbench.datasets.streets.raster import NO_FACE, rasterize
from weatherbench.datasets.streets.render import render_scene
from weatherbench.datasets.streets.scene import IMAGE_SIZE, SUPERSAMPLING_FACTOR, Camera, Scene, sample_scene
from weatherbench.suites.factory import get_default_suite
from weatherbench.suites.recipe import load_recipe
from weatherbench.utils.hashing import hash_bytes, hash_json
from weatherbench.utils.paths import get_home_directory

GOLDEN_HASHES = {1: "a6e75b2f79d502c4"}  # by version


def build_board(x, height, z, name=""):
    """Return a vertical rectangle that faces the camera."""
    return Mesh.from_parts({Material.WALL: [build_box(x, (0, height), (z, z + 1e-4))]}).instantiate(
        Random(0), 0, 0, label=name
    )


def build_scene(*objects, sun=(0.0, 1.0, 0.0)):
    """The camera is 2 m high with the horizon on row 100, so 1 m at a depth of 10 m is 35 pixels."""
    ground = Mesh.from_parts({Material.SHADOW: [build_rectangle((-99, 99), 0, (-9, 99))]}).instantiate(Random(0), 0, 0)
    return Scene([ground, *objects], Camera((0.0, 2.0, 0.0), 0, 100), Light.sample(Random(0))._replace(direction=sun))


def annotate_scene(scene):
    return list(compute_annotations(scene, render_scene(scene).face_indices))


def test_box_matches_pinhole_projection():
    (box,) = annotate_scene(build_scene(build_board((1, 3), 1, 10, "Car")))
    assert (box.name, box.xyxy, box.occlusion, box.truncation) == ("Car", (227, 135, 297, 170), 0, 0)
    assert box.distance == pytest.approx(math.hypot(2, 10), abs=0.01)


@pytest.mark.parametrize(
    ("occluded_fraction", "name", "level"), [(0.05, "Car", 0), (0.2, "Car", 1), (0.5, "Car", 2), (0.7, IGNORE_LABEL, 2)]
)
def test_box_includes_occluded_parts(occluded_fraction, name, level):
    (box,) = annotate_scene(build_scene(build_board((0, 2), 1, 10, "Car"), build_board((-1, occluded_fraction), 3, 5)))
    assert (box.name, box.occlusion, box.xyxy) == (name, level, (192, 135, 262, 170))


@pytest.mark.parametrize(("truncation", "name"), [(0.25, "Car"), (0.75, IGNORE_LABEL)])
def test_truncation_is_the_fraction_outside_the_image(truncation, name):
    right = 192 / 35 + 2 * truncation
    (box,) = annotate_scene(build_scene(build_board((right - 2, right), 1, 10, "Car")))
    assert (box.name, box.truncation, box.xyxy[2]) == (name, truncation, IMAGE_SIZE.width)


def test_small_objects_are_ignored_and_invisible_objects_are_unlabeled():
    small, occluded, out_of_view = (
        build_board((-3, -1), 1, 30, "Car"),
        build_board((1, 2), 1, 10, "Car"),
        build_board((20, 22), 1, 10, "Car"),
    )
    assert [
        box.name for box in annotate_scene(build_scene(small, occluded, out_of_view, build_board((0, 2), 3, 5)))
    ] == [IGNORE_LABEL]


def test_shadow_extends_opposite_to_the_sun_direction():
    sun, wall = (0.0, 0.6, 0.8), build_board((-1, 1), 1.5, 12)
    is_shadowed = render_scene(build_scene(wall, sun=sun)).image.sum(2) < render_scene(build_scene(sun=sun)).image.sum(
        2
    )
    rows = np.flatnonzero(is_shadowed[:, 192])
    assert (rows[0], rows[-1]) == pytest.approx((100 + 700 / 12, 100 + 700 / 10), abs=2)


def test_face_that_extends_behind_the_camera_is_rasterized():
    face_indices = render_scene(build_scene()).face_indices
    assert (face_indices[SUPERSAMPLING_FACTOR * 108 :] == 0).all()
    assert (face_indices[: SUPERSAMPLING_FACTOR * 107] == NO_FACE).all()


@pytest.mark.parametrize("seed", range(6))
def test_annotations_match_full_image_masks(seed):
    scene = sample_scene(seed)
    face_indices = render_scene(scene).face_indices
    object_by_face = np.repeat(
        np.arange(len(scene.objects)), [len(scene_object.faces) for scene_object in scene.objects]
    )
    object_indices = np.where(face_indices == NO_FACE, NO_FACE, object_by_face[face_indices])
    visible_indices = [
        index
        for index, scene_object in enumerate(scene.objects)
        if scene_object.label and (object_indices == index).any()
    ]
    assert visible_indices
    for index, box in zip(visible_indices, compute_annotations(scene, face_indices), strict=True):
        silhouette = (
            rasterize(scene.camera.project(scene.objects[index].faces), *face_indices.shape).face_indices != NO_FACE
        )
        rows, columns = np.nonzero(silhouette)
        assert [SUPERSAMPLING_FACTOR * edge for edge in box.xyxy] == [
            columns.min(),
            rows.min(),
            columns.max() + 1,
            rows.max() + 1,
        ]
        occluded_fraction = 1 - (object_indices == index).sum() / silhouette.sum()
        assert box.occlusion == np.digitize(occluded_fraction, [0.1, 0.35])
        assert box.name == IGNORE_LABEL or (box.name == scene.objects[index].label and occluded_fraction <= 0.6)


def test_test_split_matches_golden_hash():
    """New pixels or labels need a new VERSION, a new version of the recipe, and new packaged weights."""
    frames = weatherbench.open_suite("streets-adverse").plan.frames_of("clear")
    assert hash_json(frames)[:16] == GOLDEN_HASHES[source.VERSION]
    assert load_recipe("streets-adverse").version == source.VERSION
    counts = Counter(box.name for frame in frames for box in frame.boxes)
    assert min(counts[name] for name in ("Car", "Pedestrian", "Cyclist", IGNORE_LABEL)) > 40


def test_split_seeds_are_disjoint():
    assert not set(source.SCENE_SEEDS["test"]) & set(source.SCENE_SEEDS["train"])


@pytest.mark.parametrize("split", ["test", "train"])
def test_cached_files_match_rendered_pixels_and_annotations(small_street_splits, split):
    suite = weatherbench.open_suite("streets-adverse", split=split)
    scene = sample_scene(seed := source.SCENE_SEEDS[split][1])
    sample = suite.sample("clear", f"{seed:06}")
    assert np.array_equal(sample.image, render_scene(scene).image)
    assert list(sample.frame.boxes) == annotate_scene(scene)
    assert [path.name for path in get_home_directory().glob("streets-*/*")] == [split]


def test_only_missing_files_are_rendered_again(small_street_splits):
    weatherbench.open_suite("streets-adverse")
    existing_file, *_, deleted_file = sorted(get_home_directory().rglob("*.bmp"))
    expected = existing_file.stat().st_ino, hash_bytes(deleted_file.read_bytes())
    deleted_file.unlink()
    weatherbench.open_suite("streets-adverse")
    assert (existing_file.stat().st_ino, hash_bytes(deleted_file.read_bytes())) == expected


def test_commands_need_no_source(small_street_splits, cli):
    cli("preview", "streets-adverse")
    assert get_default_suite(None) == "streets-adverse"
    cli("generate", "streets-adverse", "--split", "all", "--conditions", "clear,fog-mixed", "--out", "suite")
    cli("verify", "suite")
    assert get_default_suite(None).name == "suite"


def test_explicit_source_overrides_the_builtin_source(kitti):
    assert weatherbench.open_suite("streets-adverse", kitti).plan.frames_of("clear")[0].size != IMAGE_SIZE
    assert not list(get_home_directory().glob("streets-*"))
