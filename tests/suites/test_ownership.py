"""`generate` never writes over, or into, what it did not write itself."""

import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest

from tests.support import write_text, write_yolo
from weatherbench import generate, open_suite, preview, verify
from weatherbench.errors import UserError
from weatherbench.utils.paths import get_home_directory


def read_tree():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_refused_without_writing(source, output_directory, message):
    before = read_tree()
    with pytest.raises(UserError, match=message):
        generate("adverse", source, output_directory, conditions=["clear", "fog-low"])
    assert read_tree() == before


@pytest.mark.parametrize("name", ["manifest.json", "unfinished.json", "unfinished.log"])
@pytest.mark.parametrize("content", ["[1]", '{"schema_version": 1}'])
def test_unrelated_file_with_a_reserved_name_is_kept(kitti, name, content):
    write_text(f"out/{name}", content)
    assert_refused_without_writing(kitti, "out", "not a suite")


@pytest.mark.parametrize("is_finished", [True, False])
@pytest.mark.parametrize(
    "name",
    ["test/clear/images/000003.png", "test/clear/labels/000003.txt", "test/fog-low/notes.txt", "test/clear/data.yaml"],
)
def test_user_file_in_a_partial_suite_is_kept(kitti, name, is_finished):
    generate("adverse", kitti, "out", conditions=["clear"], limit=1)
    if not is_finished:
        Path("out/manifest.json").rename("out/unfinished.json")
    write_text(f"out/{name}", "mine")
    assert_refused_without_writing(kitti, "out", r"not written by|has been edited")


@pytest.mark.parametrize("name", ["manifest.json", "unfinished.json", "unfinished.log"])
def test_reserved_name_beside_a_real_manifest_is_kept(kitti, name):
    generate("adverse", kitti, "out", conditions=["clear"])
    if name == "manifest.json":
        Path("out/manifest.json").rename("out/unfinished.json")
    write_text(f"out/{name}", "mine")
    assert_refused_without_writing(kitti, "out", name)


def test_restoring_a_changed_file_keeps_its_content(kitti):
    generate("clear", kitti, "out")
    write_text("out/test/clear/labels/000001.txt", "corrected by hand")
    draft = write_text("out/.draft.partial", "mine")
    assert verify(generate("clear", kitti, "out")) == {}
    assert [path.read_text() for path in (get_home_directory() / "replaced").rglob("000001.txt")] == [
        "corrected by hand"
    ]
    assert draft.exists()


def test_image_written_but_not_journaled_is_reused(kitti):
    full_suite = generate("clear", kitti, "whole")
    generate("clear", kitti, "out", limit=1)
    shutil.copy(full_suite / "test/clear/images/000002.png", "out/test/clear/images")
    assert verify(generate("clear", kitti, "out")) == {}


def test_output_inside_an_image_directory_is_refused(tmp_path):
    source = write_yolo(tmp_path / "data")
    for name in ("images/val/foggy", "images/foggy"):
        assert_refused_without_writing(source, source / name, "holds the source's images")
    assert verify(generate("clear", source, source / "suites/clear")) == {}


def test_resuming_after_a_dependency_changed_renders_every_image_again(kitti):
    # The canary has another size than the frames, so it does not show the edit.
    effect = """
from pathlib import Path
def fill(image, severity, seed):
    if image.shape[1] != 160:
        return image
    return image * 0 + int(Path("level.txt").read_text())
"""
    write_text("effect.py", effect), write_text("level.txt", "10")
    recipe = write_text("recipe.yaml", "conditions: {flat: {effect: 'effect.py:fill'}}")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("weatherbench.suites.writer.build_stored_image", Mock(side_effect=KeyboardInterrupt))
        generate(recipe, kitti, "out")
    write_text("level.txt", "200")
    assert {sample.image.max() for sample in open_suite(generate(recipe, kitti, "out"))} == {200}


@pytest.mark.parametrize("name", ["images/train/sheet.png", "images/val/plots/sheet.png"])
def test_preview_inside_any_image_directory_is_refused(tmp_path, name):
    source = write_yolo(tmp_path / "data")
    with pytest.raises(UserError, match="among the data set's images"):
        preview(open_suite("clear", source), source / name)
    assert not (source / name).exists()
