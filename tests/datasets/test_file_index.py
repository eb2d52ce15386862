"""Opening a source with the file index equals opening it without, whatever has happened to the files or the index."""

import gc
import logging
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import cv2
import msgspec
import numpy as np
import pytest

import weatherbench
from tests import support
from weatherbench import open_suite
from weatherbench.datasets import file_index, file_signatures
from weatherbench.datasets.file_index import INDEX_DIRECTORY_NAME, read_indexed_files
from weatherbench.datasets.file_signatures import MIN_FILE_AGE_NS, find_reliable_devices
from weatherbench.errors import UserError
from weatherbench.utils.paths import get_home_directory

RECIPE = "version: 1\nconditions:\n  clear: {}\n"
PACKAGE_DIRECTORY = Path(weatherbench.__file__).parent
# Opens a source as the fixture `_index_new_files` does, and prints its fingerprint.
OPEN_SCRIPT = """
import os, sys
from weatherbench import open_suite
from weatherbench.datasets import file_index, file_signatures

file_signatures.MIN_FILE_AGE_NS = 0
file_index.find_reliable_devices = lambda: {os.stat(sys.argv[1]).st_dev}
print(open_suite("recipe.yaml", sys.argv[1]).plan.compute_fingerprint())
"""


def write_dawn(root):
    support.write_voc(root)
    (root / "JPEGImages").rename(root / "Fog")
    (root / "Annotations").rename(root / "Fog/Fog_PASCAL_VOC")
    return root


def write_exdark(root):
    for index in range(4):
        support.save_image(root / f"ExDark/Car/{index:06d}.png", support.make_scene(index)[0])
        support.write_text(root / f"ExDark_Annno/Car/{index:06d}.png.txt", f"% bbGt\nCar 1{index} 12 23 14\n")
    support.write_text(root / "imageclasslist.txt", "".join(f"{index:06d}.png 5 1 1 3\n" for index in range(4)))
    return root


SOURCE_WRITERS = [
    support.write_voc,
    support.write_kitti,
    support.write_yolo,
    support.write_coco,
    write_dawn,
    write_exdark,
]


@pytest.fixture(autouse=True)
def _index_new_files(tmp_path, monkeypatch, caplog):
    """Index files of any age on the temporary file system. `wait_for_clock_tick` replaces the minimum age."""
    monkeypatch.setattr(file_signatures, "MIN_FILE_AGE_NS", 0)
    monkeypatch.setattr(file_index, "find_reliable_devices", lambda: {tmp_path.stat().st_dev})
    support.write_text(tmp_path / "recipe.yaml", RECIPE)
    caplog.set_level(logging.INFO, "weatherbench")


@pytest.fixture
def read_paths(monkeypatch):
    """The paths of the files that were read."""
    paths, read_bytes = [], Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: paths.append(path) or read_bytes(path))
    return paths


@pytest.fixture
def open_and_compare(caplog, monkeypatch):
    """Opens a source with the index disabled and then enabled, and returns the common plan or error message."""

    def open_source(source, options):
        caplog.clear()
        try:
            suite = open_suite("recipe.yaml", source, **options)
        except UserError as error:
            return str(error), caplog.messages
        return (
            suite.plan,
            caplog.messages,
            msgspec.json.encode(suite.plan),
            suite.plan.compute_fingerprint(),
            suite.paths,
        )

    def compare_results(source, **options):
        with monkeypatch.context() as patch:
            patch.setattr(file_index, "_load_rows", lambda *_: {})
            patch.setattr(file_index, "_save_rows", lambda *_: None)
            expected = open_source(source, options)
        assert open_source(source, options) == expected
        wait_for_clock_tick()
        return expected[0]

    return compare_results


def wait_for_clock_tick():
    """Return once a write gets a later ctime than every earlier write."""
    probe = Path("clock-probe")
    probe.touch()
    start_time = probe.stat().st_ctime_ns
    while probe.stat().st_ctime_ns == start_time:
        probe.touch()


def list_index_files():
    return sorted((get_home_directory() / INDEX_DIRECTORY_NAME).glob("*"))


def read_content(path: Path) -> bytes:
    return path.read_bytes()


def write_preserving_mtime(path, data):
    status = path.stat()
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def replace_file(path, data):
    status = path.stat()
    Path("replacement").write_bytes(data)
    os.utime("replacement", ns=(status.st_atime_ns, status.st_mtime_ns))
    Path("replacement").replace(path)


def link_file(path, target):
    path.unlink(missing_ok=True)
    path.symlink_to(target)


def freeze_ctime(monkeypatch, ctime_ns):
    """Simulate a file system on which every file has the ctime `ctime_ns`."""

    def read_status(path):
        status = os.stat(path)  # noqa: PTH116
        fields = {name: getattr(status, name) for name in ("st_dev", "st_ino", "st_size", "st_mtime_ns")}
        return SimpleNamespace(**fields, st_ctime_ns=ctime_ns)

    monkeypatch.setattr(file_signatures, "os", SimpleNamespace(stat=read_status))


def start_open_process(source, package_parent=PACKAGE_DIRECTORY.parent):
    environment = os.environ | {"PYTHONPATH": str(package_parent)}
    return subprocess.Popen(
        [sys.executable, "-c", OPEN_SCRIPT, source], stdout=subprocess.PIPE, text=True, env=environment
    )


def read_fingerprint(process):
    output, _ = process.communicate()
    assert process.returncode == 0
    return output.strip()


@pytest.mark.parametrize("write_source", SOURCE_WRITERS)
def test_second_open_skips_unchanged_files_and_leaves_the_source_unmodified(tmp_path, write_source, read_paths):
    source = write_source(tmp_path / "source")
    source_paths, files = set(source.rglob("*")), set(source.rglob("000002.*"))
    open_suite("recipe.yaml", source)
    assert files and files <= set(read_paths)
    read_paths.clear()
    open_suite("recipe.yaml", source)
    assert files.isdisjoint(read_paths)
    assert set(source.rglob("*")) == source_paths and list_index_files()
    assert gc.isenabled()


@pytest.mark.parametrize("edit_file", [write_preserving_mtime, replace_file])
def test_edit_that_keeps_size_and_mtime_invalidates(tmp_path, edit_file):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    assert read_indexed_files(read_content, [path]) == [b"old"] and list_index_files()
    wait_for_clock_tick()
    edit_file(path, b"new")
    assert read_indexed_files(read_content, [path]) == [b"new"]


def test_inode_invalidates_if_all_timestamps_are_equal(tmp_path, monkeypatch):
    freeze_ctime(monkeypatch, 1)
    path = tmp_path / "file"
    path.write_bytes(b"old")
    assert read_indexed_files(read_content, [path]) == [b"old"] and list_index_files()
    replace_file(path, b"new")
    assert read_indexed_files(read_content, [path]) == [b"new"]


@pytest.mark.parametrize("age_seconds", [-3600, 0, 2, 40])
def test_edit_within_timestamp_granularity_invalidates(tmp_path, monkeypatch, age_seconds):
    monkeypatch.setattr(file_signatures, "MIN_FILE_AGE_NS", MIN_FILE_AGE_NS)
    freeze_ctime(monkeypatch, time.time_ns() - age_seconds * 10**9)
    path = tmp_path / "file"
    path.write_bytes(b"old")
    read_indexed_files(read_content, [path])
    write_preserving_mtime(path, b"new")
    monkeypatch.setattr(file_index, "time", SimpleNamespace(time_ns=lambda: time.time_ns() + 10**14))
    assert read_indexed_files(read_content, [path]) == [b"new"] and list_index_files()


@pytest.mark.parametrize(
    ("file_systems", "is_indexed"),
    [
        ({"mount": "ext4"}, True),
        ({".": "nfs4", "mount": "xfs"}, True),
        ({"mount": "xfs", ".": "nfs4"}, False),
        ({"absent": "ext4"}, False),
        *(({"mount": name}, False) for name in ("vfat", "exfat", "NTFS", "fuse.sshfs", "nfs4", "cifs", "tmpfs")),
    ],
)
def test_only_file_systems_with_a_reliable_ctime_are_indexed(tmp_path, monkeypatch, file_systems, is_indexed):
    partitions = [SimpleNamespace(mountpoint=str(tmp_path / path), fstype=name) for path, name in file_systems.items()]
    monkeypatch.setattr(file_signatures.psutil, "disk_partitions", lambda **_: partitions)
    monkeypatch.setattr(file_index, "find_reliable_devices", find_reliable_devices)
    path = tmp_path / "mount/file"
    support.write_text(path, "old")
    assert read_indexed_files(read_content, [path]) == [b"old"]
    assert bool(list_index_files()) == is_indexed


def test_retargeted_and_replaced_symlinks_invalidate(tmp_path, monkeypatch):
    freeze_ctime(monkeypatch, 1)
    for name in "ab":
        support.write_text(tmp_path / name / "file", name)
        os.utime(tmp_path / name / "file", ns=(1, 1))
    file_link, directory_link = tmp_path / "file-link", tmp_path / "directory-link"
    for name in "aba":
        link_file(file_link, tmp_path / name / "file")
        link_file(directory_link, tmp_path / name)
        assert read_indexed_files(read_content, [file_link, directory_link / "file"]) == [name.encode()] * 2
    replace_file(file_link, b"c")
    assert read_indexed_files(read_content, [file_link]) == [b"c"]
    link_file(file_link, tmp_path / "absent")
    with pytest.raises(FileNotFoundError):
        read_indexed_files(read_content, [file_link])


def test_symlink_retargeted_during_the_read_is_not_indexed(tmp_path):
    for name in "ab":
        support.write_text(tmp_path / name, name)
    link = tmp_path / "link"

    def map_after_retargeting(function, paths):
        link_file(link, tmp_path / "b")
        return map(function, paths)

    link_file(link, tmp_path / "a")
    assert read_indexed_files(read_content, [link], map_function=map_after_retargeting) == [b"b"]
    link_file(link, tmp_path / "a")
    assert read_indexed_files(read_content, [link]) == [b"a"]


def test_added_removed_and_renamed_files(tmp_path, open_and_compare):
    source = support.write_yolo(tmp_path / "source")
    images, labels = source / "images/val", source / "labels/val"
    support.write_text(labels / "000002.txt", "0 0.5 0.5 0.2 0.2\n")
    open_and_compare(source)
    shutil.copy(images / "000000.png", images / "000009.png")
    (images / "000001.png").unlink()
    (labels / "000002.txt").replace(labels / "000003.txt")
    box_counts = {frame.id: len(frame.boxes) for frame in open_and_compare(source).frames_of("clear")}
    assert box_counts == {"000000": 3, "000002": 0, "000003": 1, "000009": 0}


def test_label_size_and_pixel_range_apply_to_indexed_files(tmp_path, open_and_compare):
    source = tmp_path / "source"
    support.write_text(source / "a.xml", support.format_voc_xml([("car", (2, 2, 20, 20))], 128, 128))
    cv2.imwrite(str(source / "a.png"), np.full((64, 64, 3), 4000, np.uint16))
    for _ in range(2):
        for label_size, pixel_range, right in (("stated", 4095, 10), ("image", 65535, 20)):
            [frame] = open_and_compare(source, label_size=label_size, pixel_range=pixel_range).frames_of("clear")
            assert (frame.boxes[0].xyxy[2], frame.pixel_range) == (right, (0, pixel_range))
        assert "--pixel-range" in open_and_compare(source, label_size="image")
        assert "--label-size" in open_and_compare(source, pixel_range=4095)


def test_yolo_configuration_applies_to_indexed_labels(tmp_path, open_and_compare):
    source = support.write_yolo(tmp_path / "source", count=1)
    support.write_text(source / "labels/val/000000.txt", "0 0.5 0.5 0.2 0.2 0.5 0.5 2\n")
    for name in ("Car", "Bus"):
        support.write_text(source / "data.yaml", f"val: images/val\nnames: [{name}]\nkpt_shape: [1, 3]\n")
        assert open_and_compare(source).frames_of("clear")[0].boxes[0].name == name
    support.write_text(source / "data.yaml", "val: images/val\nnames: [Car]\n")
    assert "kpt_shape" in open_and_compare(source)


@pytest.mark.parametrize(("truncation", "occlusion"), [("0.00", 0), ("-0.0", 1), ("1e-320", 2), ("0.1", "1e30")])
def test_extreme_label_values_keep_the_fingerprint(kitti, open_and_compare, truncation, occlusion):
    label = support.format_kitti_line("Car", (1, 2, 30, 40)).split()
    support.write_text(
        kitti / "training/label_2/000000.txt", " ".join([label[0], truncation, str(occlusion), *label[3:]])
    )
    for _ in range(2):
        assert open_and_compare(kitti).frames_of("clear")[0].boxes[0].truncation == float(truncation)


def test_changed_reader_code_invalidates_under_the_same_version(tmp_path):
    source = support.write_voc(tmp_path / "source")
    original_fingerprint = open_suite("recipe.yaml", source).plan.compute_fingerprint()
    package = shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "copy/weatherbench", ignore=shutil.ignore_patterns("*.pyc"))
    assert file_index.hash_reader_code(package) == file_index.hash_reader_code(PACKAGE_DIRECTORY)
    reader = package / "datasets/formats/voc.py"
    reader.write_bytes(reader.read_bytes().replace(b'"0": False', b'"0":  True'))
    assert read_fingerprint(start_open_process(source, package.parent)) != original_fingerprint


@pytest.mark.parametrize(
    "corrupt_data",
    [lambda data: b"", lambda data: data[:-1], lambda data: data + b"\0", lambda data: data.replace(b"old", b"odd")],
)
def test_corrupt_index_is_rebuilt(tmp_path, corrupt_data):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    read_indexed_files(read_content, [path])
    [index_path] = list_index_files()
    data = index_path.read_bytes()
    assert b"old" in msgspec.msgpack.decode(data[32:])[bytes(path)]
    index_path.write_bytes(corrupt_data(data))
    assert read_indexed_files(read_content, [path]) == [b"old"]
    assert index_path.read_bytes() == data


def test_concurrent_processes_leave_a_valid_index(tmp_path, read_paths):
    source = support.write_voc(tmp_path / "source")
    processes = [start_open_process(source) for _ in range(3)]
    fingerprints = {read_fingerprint(process) for process in processes}
    assert fingerprints == {open_suite("recipe.yaml", source).plan.compute_fingerprint()}
    assert len(list_index_files()) == 2 and set(source.rglob("000002.*")).isdisjoint(read_paths)


def test_stale_concurrent_writer_cannot_restore_old_content(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    read_indexed_files(read_content, [path])
    [index_path] = list_index_files()
    stale_data = index_path.read_bytes()
    wait_for_clock_tick()
    write_preserving_mtime(path, b"new")
    read_indexed_files(read_content, [path])
    index_path.write_bytes(stale_data)
    assert read_indexed_files(read_content, [path]) == [b"new"]


def test_read_only_data_directory_is_used_but_not_updated(tmp_path, monkeypatch, read_paths):
    indexed_path, new_path = tmp_path / "a", tmp_path / "b"
    for path in (indexed_path, new_path):
        path.write_text(path.name)
    read_indexed_files(read_content, [indexed_path])
    read_paths.clear()

    def deny_write(*_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(Path, "write_bytes", deny_write)  # permission bits do not restrict root
    monkeypatch.setattr(os, "utime", deny_write)
    assert read_indexed_files(read_content, [indexed_path, new_path]) == [b"a", b"b"]
    assert indexed_path not in read_paths


def test_data_directory_that_cannot_be_created_is_ignored(tmp_path, kitti, monkeypatch, open_and_compare):
    monkeypatch.setenv("WEATHERBENCH_HOME", str(tmp_path / "recipe.yaml/home"))
    assert len(open_and_compare(kitti).frames_of("clear")) == 4


def test_rows_of_renamed_files_are_dropped(tmp_path):
    path, index_sizes = tmp_path / "file", []
    path.write_bytes(b"x" * 1000)
    for index in range(5):
        path = path.rename(tmp_path / str(index))
        read_indexed_files(read_content, [path])
        index_sizes += [index_path.stat().st_size for index_path in list_index_files()]
    assert len(index_sizes) == 5 and max(index_sizes) < 2000


@pytest.mark.parametrize(("limit_name", "limit"), [("MAX_INDEX_FILE_COUNT", 2), ("MAX_INDEX_BYTES", 25_000)])
def test_least_recently_used_index_is_evicted(tmp_path, monkeypatch, read_paths, limit_name, limit):
    monkeypatch.setattr(file_index, limit_name, limit)
    for name in "abc":
        support.write_text(tmp_path / name / "file", name * 10_000)
    for name in "abacab":
        read_indexed_files(read_content, [tmp_path / name / "file"])
        wait_for_clock_tick()
    assert [path.parent.name for path in read_paths if path.name == "file"] == list("abcb")
    assert len(list_index_files()) == 2


def test_undetected_image_edit_is_refused_and_clears_the_index(kitti, monkeypatch):
    monkeypatch.setattr(file_index, "read_signature", lambda *_: (1, 1, 1, 1, 1))
    open_suite("recipe.yaml", kitti)
    shutil.copy(kitti / "training/image_2/000001.png", kitti / "training/image_2/000000.png")
    with pytest.raises(UserError, match="changed while it was in use"):
        list(open_suite("recipe.yaml", kitti))
    assert len(list(open_suite("recipe.yaml", kitti))) == 4


def apply_random_edit(generator, files, original_data):
    """Apply one random edit to one of `files`, or restore the `original_data` of all that differ from it."""
    path = generator.choice(files)
    sibling = generator.choice([file for file in files if file.suffix == path.suffix])
    edit = generator.choice(["digit", "digit", "copy", "replace", "link", "rename", "truncate", "delete", "add"])
    if not (path.exists() and sibling.exists()) or generator.random() < 0.4:
        for file, data in original_data.items():
            if not file.exists() or file.read_bytes() != data:
                file.unlink(missing_ok=True)
                file.write_bytes(data)
            file.with_stem("added").unlink(missing_ok=True)
    data = bytearray(original_data[path])
    if edit == "digit":
        data[generator.choice([index for index, byte in enumerate(data) if byte in b"0123456789"])] ^= 1
        write_preserving_mtime(path, data)
    elif edit == "copy":
        write_preserving_mtime(path, original_data[sibling])
    elif edit == "replace":
        replace_file(path, original_data[sibling])
    elif edit == "link":
        link_file(path, sibling)
    elif edit == "rename":
        sibling.replace(path)
    elif edit == "truncate":
        write_preserving_mtime(path, data[: generator.choice([0, len(data) // 2])])
    elif edit == "delete":
        path.unlink()
    else:
        path.with_stem("added").write_bytes(data)


@pytest.mark.parametrize("write_source", SOURCE_WRITERS)
def test_indexed_open_equals_fresh_open_after_random_edits(tmp_path, write_source, open_and_compare):
    generator = random.Random(write_source.__name__)
    source = write_source(tmp_path / "source")
    original_data = {path: path.read_bytes() for path in sorted(source.rglob("*.*"))}
    fingerprints, messages = set(), set()
    for _ in range(60):
        options = generator.choice([{}, {}, {"limit": 2}, {"label_size": "stated"}, {"pixel_range": 4095}])
        if isinstance(result := open_and_compare(source, **options), str):
            messages.add(result)
        else:
            fingerprints.add(result.compute_fingerprint())
        apply_random_edit(generator, list(original_data), original_data)
    assert len(fingerprints) > 5 and len(messages) > 2


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject a file name that is not UTF-8")
def test_source_path_that_is_not_utf8_opens(monkeypatch):
    monkeypatch.setattr(logging.getLogger("weatherbench"), "disabled", True)  # xdist cannot send the logged path
    source = support.write_yolo(Path(os.fsdecode(b"donn\xe9es")))
    recipe = support.write_text("latin.yaml", RECIPE)
    assert [len(open_suite(recipe, source)) for _ in range(2)] == [4, 4]
