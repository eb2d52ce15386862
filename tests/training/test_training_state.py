"""Latest weights per source, edited plug-ins, withheld images, and ownership of the output directory."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import weatherbench
from tests.support import make_scene, save_image, write_text, write_yolo
from tests.training.helpers import interrupt_at_step
from weatherbench import UserError
from weatherbench.methods.checkpoints import read_checkpoint
from weatherbench.methods.weights import find_weights
from weatherbench.training.engine import Trainer
from weatherbench.utils.paths import get_home_directory


def write_source(name, first_scene):
    """Two test and four training images. The ids are the same in each source, and the pixels are not."""
    source = write_yolo(Path(name), 2)
    for index in range(6):
        split, image = "val" if index < 2 else "train", make_scene(index)[0].copy()
        image[0, 0] = first_scene + index
        save_image(source / f"images/{split}/{index:06d}.png", image)
        write_text(source / f"labels/{split}/{index:06d}.txt", "0 0.5 0.5 0.2 0.2")
    write_text(source / "data.yaml", "train: images/train\n" + (source / "data.yaml").read_text())
    return source


def test_each_source_has_its_own_latest_weights(train, cli):
    sources = [write_source(name, 10 * index) for index, name in enumerate("abc")]
    paths = [train("yolov3", "adverse", source=source, steps=1) for source in sources[:2]]
    suites = [weatherbench.open_suite("adverse", source) for source in sources]
    assert [find_weights("yolov3", suite) for suite in suites] == [*paths, None]
    with pytest.raises(UserError, match="trained on another source"):
        weatherbench.load_method("yolov3", recipe=suites[2])
    with pytest.raises(UserError, match="on 2 sources"):
        find_weights("yolov3", "adverse")

    written = weatherbench.generate("adverse", sources[0], "written", conditions=["clear"])
    assert find_weights("yolov3", weatherbench.open_suite(written)) == paths[0]
    assert find_weights("yolov3", weatherbench.open_suite("adverse", sources[0].rename("moved"))) == paths[0]

    arguments = "eval", "--suite", "adverse", "--source", "moved", "--conditions", "clear", "--json"
    latest = json.loads(cli(*arguments, "--method", "yolov3").stdout)["method"]["detector"]["sha256"]
    records = json.loads(cli(*arguments, "--weights", paths[0], "--weights", paths[1]).stdout)
    assert [record["method"]["detector"]["sha256"] == latest for record in records] == [True, False]


def test_latest_weights_are_keyed_by_image_content(train):
    source = write_source("a", 0)
    train("yolov3", "adverse", source=source, steps=1)
    newer_path = train("yolov3", weatherbench.generate("adverse", source, "written", split="all"), steps=1, seed=1)
    assert find_weights("yolov3", weatherbench.open_suite("adverse", source)) == newer_path
    train("yolov3", "adverse", source=source, steps=1)
    assert find_weights("yolov3", weatherbench.open_suite("adverse", write_source("a", 10))) is None


def test_legacy_pointer_resolves_only_for_the_training_source(train):
    sources = write_source("a", 0), write_source("b", 10)
    path = train("yolov3", "adverse", source=sources[0], steps=1)
    shutil.rmtree(get_home_directory() / "latest")
    write_text(get_home_directory() / "latest/adverse/yolov3.txt", str(path))
    suites = [weatherbench.open_suite("adverse", source) for source in sources]
    assert [find_weights("yolov3", suite) for suite in (*suites, "adverse")] == [path, None, path]
    newer_path = train("yolov3", "adverse", source=sources[0], steps=1, seed=1)
    assert find_weights("yolov3", suites[0]) == find_weights("yolov3", "adverse") == newer_path


def test_training_does_not_resume_after_an_effects_module_is_edited(train, recipe, source, monkeypatch):
    write_text("dim.py", "def dim(image, severity, seed):\n    import dimming\n    return image // dimming.DIVISOR")
    write_text("dimming.py", "DIVISOR = 2")
    write_text("dim.yaml", f"extends: {recipe}\ntraining: {{dark: {{effect: 'dim.py:dim'}}}}")
    options = {"source": source, "weather": "recipe", "val_count": 2}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at_step(patch, 1)
        train("yolov3", "dim.yaml", out="run", **options)
    original_path = train("yolov3", "dim.yaml", **options)
    assert train("yolov3", "dim.yaml", **options) == original_path
    write_text("dimming.py", "DIVISOR = 10")
    del sys.modules["dimming"]
    with pytest.raises(UserError, match=r"dimming\.py has changed"):
        train("yolov3", "dim.yaml", out="run", **options)
    second_path = train("yolov3", "dim.yaml", **options)
    assert second_path.read_bytes() != original_path.read_bytes()
    write_text("dim.py", Path("dim.py").read_text() + "  # edited")
    assert train("yolov3", "dim.yaml", **options) != second_path


@pytest.mark.parametrize("is_open", [False, True])
def test_withheld_images_are_resolved_from_paths(train, is_open):
    source = write_source("a", 0)
    suite = weatherbench.open_suite("adverse", source, split="train")
    arguments = {"suite": suite} if is_open else {"suite": "adverse", "source": source}
    path = train("yolov3", ids=["images/train/000003.png", "000000.png"], steps=1, **arguments)
    keys = read_checkpoint(path).detector.metadata.origin.keys
    assert [frame.id for frame in suite.plan.frames_of("clear") if frame.keys[0] not in keys] == ["000003"]
    with pytest.raises(UserError, match="absent"):
        train("yolov3", ids=["000003", "absent"], **arguments)


@pytest.mark.parametrize("name", ["training.json", "weights.safetensors"])
def test_users_directory_is_left_unchanged(train, name):
    user_file = write_text(f"mine/{name}", '{"key": "mine", "config": {}}')
    for out in (user_file.parent, user_file):
        with pytest.raises(UserError, match="not a training run"):
            train("yolov3", out=out)
    assert [path.read_text() for path in user_file.parent.iterdir()] == ['{"key": "mine", "config": {}}']


def test_out_of_memory_gives_one_message(train, monkeypatch):
    def exhaust_memory(*arguments):
        raise RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)")

    monkeypatch.setattr(Trainer, "train_step", exhaust_memory)
    with pytest.raises(UserError, match=r"too little memory for training.*--batch-size"):
        train("yolov3")
