"""Resuming after edits, ownership of run directories, and declared training images."""

import json
import sys
from pathlib import Path

import pytest

from tests.support import BLOCKS, Blocks, make_scene, save_image, write_text, write_yolo
from weatherbench import UserError, evaluate, evaluate_all, generate, load_method, open_run, open_suite
from weatherbench.evaluation.store import ResultStore
from weatherbench.runs import store as runs

IMAGE_COUNT = 40
# The threshold matters for one image in the second batch, which resuming does not compute again.
DETECTOR = """
import json
from pathlib import Path
from tests.support import Blocks
{at_import}
class Detector(Blocks):
    def __call__(self, image):
        if image[0, 0, 0] == 33 and Path("interrupt").exists():
            raise KeyboardInterrupt
        if image[0, 0, 0] == 10:
            {in_call}
            if threshold > 0:
                return [], [], []
        return super().__call__(image)
"""


@pytest.fixture
def numbered_suite(tmp_path):
    """Equal scenes, each with its index in the first pixel."""
    source = write_yolo(tmp_path / "data", 1)
    for index in range(IMAGE_COUNT):
        image = make_scene(0)[0].copy()
        image[0, 0] = index
        save_image(source / f"images/val/{index:06d}.png", image)
        write_text(source / f"labels/val/{index:06d}.txt", (source / "labels/val/000000.txt").read_text())
    yield open_suite("clear", source)
    sys.modules.pop("thresholds", None)


def run_detector(suite, spec="detector.py:Detector", **options):
    return evaluate(suite, load_method(detector=spec), out="run", workers=1, **options)


def interrupt_detector(suite, at_import="threshold = 1", in_call="pass"):
    write_text("detector.py", DETECTOR.format(at_import=at_import, in_call=in_call))
    write_text("interrupt", "")
    with pytest.raises(KeyboardInterrupt):
        run_detector(suite)
    Path("interrupt").unlink()


def read_tree(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.mark.parametrize("is_edited", [False, True])
@pytest.mark.parametrize(
    ("at_import", "in_call"),
    [
        ("import thresholds", "threshold = thresholds.threshold"),
        ("", "from thresholds import threshold"),
        ("", "threshold = json.loads(Path('threshold.json').read_text())"),
    ],
    ids=["import", "lazy import", "data file"],
)
def test_run_resumes_only_if_its_dependencies_are_unchanged(numbered_suite, monkeypatch, at_import, in_call, is_edited):
    write_text("thresholds.py", "threshold = 1")
    write_text("threshold.json", "1")
    interrupt_detector(numbered_suite, at_import, in_call)
    if is_edited:
        write_text("thresholds.py", "threshold = 0.0")
        write_text("threshold.json", "0")
        for name, module in sys.modules.copy().items():  # as in a new process
            if name == "thresholds" or (name.startswith("weatherbench_plugin_") and hasattr(module, "thresholds")):
                del sys.modules[name]
    append_results, new_results = ResultStore.append_results, []

    def record_results(store, results, dependencies):
        new_results.extend(results)
        append_results(store, results, dependencies)

    monkeypatch.setattr(ResultStore, "append_results", record_results)
    images = run_detector(numbered_suite).predictions("clear").image
    assert (len(new_results), 10 in images) == ((IMAGE_COUNT, True) if is_edited else (8, False))


def test_unfinished_run_of_another_method_is_preserved(numbered_suite):
    interrupt_detector(numbered_suite)
    original_files = read_tree("run")
    with pytest.raises(UserError, match=r"unfinished run of detector\.py:Detector on clear"):
        run_detector(numbered_suite, BLOCKS)
    assert read_tree("run") == original_files


def test_file_added_to_an_unfinished_run_is_preserved(numbered_suite):
    interrupt_detector(numbered_suite)
    user_file = write_text("run/predictions/clear.json", "[1]")
    with pytest.raises(UserError, match="not a run"):
        run_detector(numbered_suite)
    assert user_file.read_text() == "[1]"


@pytest.mark.parametrize(
    "files",
    [
        {"unfinished.log": "", "predictions/mine.json": "[]"},
        {"unfinished.log": "to do"},
        {"record.json": "{}", "truth.json.gz": ""},
    ],
)
def test_users_files_with_a_runs_names_are_preserved(kitti, files):
    for name, text in files.items():
        write_text(f"run/{name}", text)
    original_files = read_tree("run")
    with pytest.raises(UserError, match="not a run"):
        run_detector(open_suite("clear", kitti), BLOCKS)
    assert read_tree("run") == original_files


def test_parent_of_several_runs_must_be_empty_or_hold_runs(kitti):
    suite = open_suite("clear", kitti)
    methods = [load_method(detector=BLOCKS, name=name) for name in "ab"]
    evaluate_all(suite, methods, out="both")
    write_text("both/notes.txt", "mine")
    evaluate_all(suite, methods, out="both")
    for directory, message in ((kitti, "not a run"), ("both/a", "holds one run")):
        original_files = read_tree(directory)
        with pytest.raises(UserError, match=message):
            evaluate_all(suite, methods, out=directory)
        assert read_tree(directory) == original_files


def test_earlier_run_is_not_moved_onto_a_users_file(kitti):
    suite = open_suite("clear", kitti)
    first_record = run_detector(suite, BLOCKS).record
    user_file = write_text("run/earlier/run/truth.json.gz", "mine")
    run_detector(suite, BLOCKS)
    assert (user_file.read_text(), open_run("run/earlier/run-2").record) == ("mine", first_record)


def test_run_interrupted_while_writing_its_files_can_be_repeated(kitti, monkeypatch):
    def raise_interrupt(*arguments, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(runs, "write_json", raise_interrupt)
        run_detector(open_suite("adverse", kitti, conditions=["clear", "fog-high"]), BLOCKS)
    run_detector(open_suite("adverse", kitti, conditions=["clear"]), BLOCKS)
    assert [path.name for path in Path("run/predictions").iterdir()] == ["clear.json"]


class UndeclaredDetector(Blocks):
    trained_on = None


@pytest.mark.parametrize("is_written", [False, True])
@pytest.mark.parametrize(
    ("references", "expected_count"),
    [
        (["/mnt/data/images/a/im1.png", r"images\b\im1.png", "b_im2"], 3),
        (["im1.png"], 2),
        (["images/a/im7.png"], 0),
        (["frame_000001.jpg"], None),
        (["1", "2", "3", "4"], None),
        ([], None),
    ],
)
def test_declared_training_images_are_counted_or_unknown(tmp_path, references, expected_count, is_written):
    for index, name in enumerate(["a/im1", "a/im2", "b/im1", "b/im2"]):
        save_image(tmp_path / f"data/images/{name}.png", make_scene(index)[0])
        write_text(f"data/labels/{name}.txt", "0 0.5 0.5 0.2 0.2")
    write_text("data/data.yaml", f"val: images\nnames: {json.dumps(Blocks.classes)}")
    suite = open_suite(generate("clear", "data", "suite")) if is_written else open_suite("clear", "data")
    method = load_method(detector=UndeclaredDetector(), trained_ids=references)
    assert evaluate(suite, method).record.test_images_trained_on == expected_count


@pytest.mark.parametrize(("reference", "expected_count"), [("images/train/harbor.png", 0), ("000999", None)])
def test_declared_list_is_checked_against_the_training_split(tmp_path, reference, expected_count):
    source = write_yolo(tmp_path / "data")
    save_image(source / "images/train/harbor.png", make_scene(9)[0])
    write_text(source / "labels/train/harbor.txt", "0 0.5 0.5 0.2 0.2")
    write_text(source / "data.yaml", "train: images/train\n" + (source / "data.yaml").read_text())
    method = load_method(detector=UndeclaredDetector(), trained_ids=[reference])
    assert evaluate(open_suite("clear", source), method).record.test_images_trained_on == expected_count
