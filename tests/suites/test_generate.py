import errno
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support import format_kitti_line, make_scene, save_image, write_kitti, write_text
from weatherbench import UserError, generate, open_suite, verify
from weatherbench.ops.png import decode_suite_png, encode_png
from weatherbench.utils.locks import lock_directory

CONDITIONS = [
    "clear",
    *(f"{effect}-{level}" for effect in ("fog", "rain", "snow") for level in ("low", "medium", "high")),
]


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in Path(directory).rglob("[!.]*")
        if path.is_file()
    }


def read_pixels(suite):
    return {(sample.condition, sample.frame.id): (sample.image.tobytes(), sample.clear.tobytes()) for sample in suite}


def test_directory_has_the_documented_layout(cli, kitti):
    boxes = [
        ("Car", (16, 8, 48, 40)),
        ("Van", (60, 8, 90, 40)),
        ("DontCare", (100, 0, 150, 30)),
        ("Tram", (0, 0, 5, 5)),
    ]
    write_text(kitti / "training/label_2/000000.txt", "".join(format_kitti_line(*box) for box in boxes))
    result = cli("generate", "kitti-adverse", "--source", kitti, "--out", "out")
    assert result.stdout == "out\n" and "ImageSets/val.txt" in result.stderr and "Tram (1)" in result.stderr
    assert sorted(path.name for path in Path("out/test").iterdir()) == sorted(CONDITIONS)

    directory = Path("out/test/rain-high")
    assert (directory / "labels/000000.txt").read_text() == "0 0.200000 0.375000 0.200000 0.500000\n"
    assert yaml.safe_load((directory / "data.yaml").read_text())["names"] == {0: "Car", 1: "Pedestrian", 2: "Cyclist"}
    annotations = [
        annotation
        for annotation in json.loads((directory / "annotations.json").read_text())["annotations"]
        if annotation["image_id"] == 0
    ]
    assert [(annotation["category_id"], annotation["iscrowd"]) for annotation in annotations] == [
        (1, 0),
        (1, 1),
        (1, 1),
        (2, 1),
        (3, 1),
    ]
    images = json.loads(Path("out/manifest.json").read_text())["images"]
    low, high = (images[f"test/rain-{level}/images/000000.png"] for level in ("low", "high"))
    assert (low["seed"], low["severity"], high["severity"]) == (high["seed"], 0.3333, 1)
    assert np.array_equal(Image.open("out/test/clear/images/000000.png"), make_scene(0)[0])


@given(st.integers(1, 70), st.integers(1, 70))
def test_encoded_png_round_trips_through_pillow(height, width):
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8)
    data = encode_png(image)
    Image.open(io.BytesIO(data)).verify()
    assert np.array_equal(Image.open(io.BytesIO(data)), image) and np.array_equal(decode_suite_png(data), image)


def test_pixels_do_not_depend_on_workers_order_or_subset(kitti):
    all_files = read_files(generate("kitti-adverse", kitti, "one", workers=1))
    write_text(kitti / "ImageSets/val.txt", "000003\n000002\n000001\n000000")
    assert read_files(generate("kitti-adverse", kitti, "four", workers=4)) == all_files
    subset_files = read_files(generate("kitti-adverse", kitti, "part", ids=["000002"], conditions=["snow-high"]))
    name = "test/snow-high/images/000002.png"
    assert subset_files[name] == all_files[name] != read_files(generate("kitti-adverse", kitti, "other", seed=1))[name]


@pytest.mark.parametrize("conditions", [None, ["fog-low"]])
@pytest.mark.parametrize("image_format", ["png", "jpg"])
def test_stored_suite_equals_synthetic_suite_without_its_source(kitti, image_format, conditions):
    (kitti / "training/image_2/000001.png").unlink()
    save_image(kitti / "training/image_2/000001.jpg", make_scene(1)[0])
    synthetic_suite = open_suite("kitti-adverse", kitti, image_format=image_format, conditions=conditions)
    expected = read_pixels(synthetic_suite)
    generate("kitti-adverse", kitti, "out", image_format=image_format, conditions=conditions)
    shutil.rmtree(kitti)
    stored_suite = open_suite(Path("out").rename("moved"))
    assert read_pixels(stored_suite) == expected and stored_suite.plan == synthetic_suite.plan


def test_fingerprint_depends_on_every_input_of_a_score(kitti, tmp_path):
    def compute_fingerprint(source=kitti, **options):
        return open_suite("kitti-adverse", source, **options).plan.compute_fingerprint()

    fingerprints = [
        compute_fingerprint(),
        compute_fingerprint(seed=1),
        compute_fingerprint(image_format="jpg"),
        compute_fingerprint(limit=3),
    ]
    assert compute_fingerprint(shutil.copytree(kitti, tmp_path / "copy")) == fingerprints[0]
    write_text(kitti / "training/label_2/000000.txt", "")
    fingerprints.append(compute_fingerprint())
    save_image(kitti / "training/image_2/000000.png", make_scene(2)[0])
    assert len({*fingerprints, compute_fingerprint()}) == 6


def test_split_all_adds_the_mixed_sets(kitti):
    manifest = json.loads((generate("kitti-adverse", kitti, "out", split="all") / "manifest.json").read_text())
    mixed = {"clear", "fog-mixed", "rain-mixed", "snow-mixed"}
    counts = {
        split: sum(len(list(Path("out", split, name, "images").iterdir())) for name in mixed)
        for split in ("train", "test")
    }
    assert counts == {"train": 4 * 2, "test": 4 * 4}
    severities = [image["severity"] for path, image in manifest["images"].items() if "mixed" in path]
    assert len(set(severities)) == 18 and 1 / 3 <= min(severities) < max(severities) <= 1
    assert open_suite("out").plan.compute_fingerprint() == open_suite("kitti-adverse", kitti).plan.compute_fingerprint()
    assert list(open_suite("out", conditions=["fog-mixed"]).plan.conditions) == ["fog-mixed"]
    assert set(open_suite("out", split="train").plan.conditions) == mixed


def test_verify_reports_invalid_files_and_generate_repairs_them(cli, kitti):
    all_files = read_files(generate("kitti-adverse", kitti, "out"))
    assert "is whole" in cli("verify", "out").stdout
    Path("out/test/fog-low/images/000001.png").unlink()
    shutil.copy("out/test/clear/images/000000.png", "out/test/snow-low/images/000000.png")
    write_text("out/test/clear/labels/000002.txt", "")
    extra = write_text("out/test/clear/images/stray.png", "")
    assert set(cli("verify", "out", fails=True).stdout.splitlines()) == {
        "missing: test/fog-low/images/000001.png",
        "changed: test/snow-low/images/000000.png",
        "changed: test/clear/labels/000002.txt",
        "extra: test/clear/images/stray.png",
    }
    with pytest.raises(UserError, match=r"000000\.png is changed"):
        list(open_suite("out"))
    extra.unlink()
    assert read_files(generate("kitti-adverse", kitti, "out")) == all_files


def test_edited_manifest_is_detected(kitti):
    path = generate("kitti-adverse", kitti, "out") / "manifest.json"
    original = path.read_text()
    write_text(path, original.replace('"name":"Car"', '"name":"Van"', 1))
    assert verify("out") == {"manifest.json": "changed"}
    write_text(path, original.replace('"schema_version":1', '"schema_version":2'))
    with pytest.raises(UserError, match="format version 2"):
        open_suite("out")


def test_killed_process_leaves_a_resumable_unfinished_suite(kitti):
    script = f"""
import os, pathlib, weatherbench
write_bytes, count = pathlib.Path.write_bytes, iter(range(1000))
def write_then_exit(path, data):
    if "images" in path.parts and next(count) == 25:
        write_bytes(path, data[:50])
        os._exit(9)
    return write_bytes(path, data)
pathlib.Path.write_bytes = write_then_exit
weatherbench.generate("kitti-adverse", {str(kitti)!r}, "out", workers=1)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    for open_function in (verify, open_suite):
        with pytest.raises(UserError, match="unfinished"):
            open_function("out")
    assert read_files(generate("kitti-adverse", kitti, "out")) == read_files(
        generate("kitti-adverse", kitti, "unbroken")
    )
    assert not list(Path("out").rglob("*.partial"))


def test_resume_after_full_disk_reuses_written_images(kitti, monkeypatch):
    write_bytes = Path.write_bytes

    def write_until_disk_is_full(path, data):
        if "images" in path.parts and len(list(Path("out").rglob("*.png"))) >= 25:
            write_bytes(path, data[:50])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, data)

    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space left"):
        patch.setattr(Path, "write_bytes", write_until_disk_is_full)
        generate("kitti-adverse", kitti, "out", workers=1)
    inode = Path("out/test/clear/images/000000.png").stat().st_ino
    assert verify(generate("kitti-adverse", kitti, "out")) == {}
    assert Path("out/test/clear/images/000000.png").stat().st_ino == inode


def test_free_space_is_checked_first(kitti, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(10**9, 10**9, 1000))
    with pytest.raises(UserError, match="needs about"):
        generate("kitti-adverse", kitti, "out")
    assert read_files("out") == {}


def test_directory_with_other_content_is_not_modified(kitti):
    write_text("notes/manifest.json", "{}"), write_text("thesis/draft.txt", "mine")
    generate("kitti-adverse", kitti, "seeded", seed=1), generate("kitti-adverse", kitti, "larger", split="all")
    for directory in ("notes", "thesis", "seeded", "larger", "thesis/draft.txt"):
        before = read_files(".")
        with pytest.raises(UserError):
            generate("kitti-adverse", kitti, directory)
        assert read_files(".") == before


def test_partial_suite_extends_to_the_full_suite(kitti):
    generate("kitti-adverse", kitti, "out", limit=2, conditions=["fog-low"])
    all_files = read_files(generate("kitti-adverse", kitti, "whole", split="all"))
    assert read_files(generate("kitti-adverse", kitti, "out", split="all")) == all_files


def test_locked_directory_is_rejected(kitti):
    with lock_directory(Path("out")), pytest.raises(UserError, match="Another weatherbench process"):
        generate("kitti-adverse", kitti, "out")


def test_a_source_without_training_images_is_valid(tmp_path):
    directory = generate("adverse", write_kitti(tmp_path / "data", train=0), "out", split="all")
    assert not (directory / "train").exists() and verify(directory) == {}


def test_preview_plots_boxes_for_each_condition(cli, kitti):
    cli("preview", "kitti-adverse", "--source", kitti, "--conditions", "clear,fog-high", "--out", "sheet.png")
    sheet = np.asarray(Image.open("sheet.png"))
    for row in np.array_split(sheet, 2):
        assert (row == (0, 230, 118)).all(axis=2).sum() > 1000


@pytest.mark.parametrize("command", [["generate", "adverse", "--source", "kitti"], ["--help"], ["list"]])
def test_only_evaluation_and_training_import_torch(kitti, command):
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "weatherbench", *command], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "torch" not in imported and ("numpy" in imported) == (command[0] == "generate")


def test_released_fingerprint_is_reproduced():
    """Stored suites, records and board rows are matched by it."""
    board = yaml.safe_load((Path(__file__).parents[2] / "leaderboards/streets-adverse/board.yaml").read_text())
    assert open_suite("streets-adverse").plan.compute_fingerprint() == board["fingerprint"]
