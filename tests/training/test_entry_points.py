"""Networks, effects and readers that an installed package registers."""

import subprocess
import sys

import numpy as np
import pytest

import weatherbench
from tests import support
from weatherbench.datasets.registered_readers import open_registered_source
from weatherbench.errors import UserError

PACKAGE_FILES = {
    "__init__.py": "from pathlib import Path\nPath(__file__).with_name('imported').touch()\n",
    "effects.py": "def invert(image, severity, seed):\n    return 255 - image\n",
    "networks.py": "from torch import nn\ndef build(size=1):\n    return nn.Conv2d(3, 3, size, padding='same')\n",
    "readers.py": """
from weatherbench.datasets.source import DatasetSource, SourceEntry, build_label_map
from weatherbench.structures.samples import Annotation

def open_boxes(root, split):
    if not (labels := root / "boxes.lst").is_file():
        return None
    def read_entries():
        rows = map(str.split, labels.read_text().splitlines())
        return [
            SourceEntry(name, root / f"{name}.png", labels, [Annotation("car", tuple(map(float, xyxy)))])
            for name, *xyxy in rows
        ]
    return DatasetSource(root, "box list", {"test": read_entries}, "all", lambda: build_label_map(["car"]), "coco")
""",
}
ENTRY_POINTS = """
[weatherbench.effects]
invert = storm.effects:invert
fog = storm.effects:invert

[weatherbench.networks]
stormnet = storm.networks:build
erup = storm.networks:build

[weatherbench.readers]
box-list = storm.readers:open_boxes
"""


def write_distribution(site_directory, name, entry_points):
    directory = site_directory / f"{name}-1.0.dist-info"
    support.write_text(directory / "METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    support.write_text(directory / "entry_points.txt", entry_points)


@pytest.fixture
def marker(tmp_path, monkeypatch):
    """Install the package `storm`, and return the file that importing it creates."""
    for name, text in PACKAGE_FILES.items():
        support.write_text(tmp_path / "site/storm" / name, text)
    write_distribution(tmp_path / "site", "storm", ENTRY_POINTS)
    monkeypatch.syspath_prepend(tmp_path / "site")
    yield tmp_path / "site/storm/imported"
    for name in [name for name in sys.modules if name.partition(".")[0] == "storm"]:
        del sys.modules[name]


def test_list_names_packages_and_conflicts_without_importing_them(cli, marker):
    output = cli("list").output
    assert output.count("From the package storm") == 2
    assert "storm registers 'fog' in effects, a built-in name" in output
    assert "storm registers 'erup' in networks, a built-in name" in output
    assert not marker.exists()


def test_help_does_not_scan_entry_points():
    code = (
        "import sys; from weatherbench.cli import main; main(['--help'], standalone_mode=False); "
        "sys.exit('importlib.metadata' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_registered_effect_runs_and_cannot_replace_a_built_in_one(marker, source, tmp_path):
    image = np.zeros((32, 32, 3), np.uint8)
    assert weatherbench.apply_effect("fog", image, 0.3).mean() < 250
    assert not marker.exists()
    recipe = support.write_text(tmp_path / "inverted.yaml", "conditions: {inverted: {effect: invert, severity: 1}}")
    suite = weatherbench.open_suite(recipe, source, limit=1)
    (sample,) = suite.iterate_samples(suite.plan.frames_of("inverted")[0], ["inverted"])
    assert np.array_equal(sample.image, 255 - sample.clear)


def test_two_packages_with_one_name_are_rejected(marker, tmp_path):
    write_distribution(tmp_path / "site", "hail", "[weatherbench.effects]\ninvert = hail:invert\n")
    with pytest.raises(UserError, match="hail and storm both register 'invert'"):
        weatherbench.apply_effect("invert", np.zeros((8, 8, 3), np.uint8), 1)


def test_registered_network_trains_and_is_imported_only_if_trained_or_named(train, marker, tmp_path, monkeypatch):
    train("erup", imgsz=32)
    assert not marker.exists()
    path = train("stormnet", preprocessor={"settings": {"size": 3}}, frozen="none", imgsz=32)
    options = {"detector": "none", "device": "cpu"}
    assert weatherbench.load_method("stormnet", recipe="dusk", **options).info.preprocessor.parameters == 84
    monkeypatch.setenv("WEATHERBENCH_HOME", str(tmp_path / "other-home"))
    with pytest.raises(UserError, match="never imports code"):
        weatherbench.load_method(weights=path, **options)
    assert weatherbench.load_method(preprocessor="stormnet", preprocessor_weights=path, **options).preprocessor


def test_registered_reader_opens_its_format(marker, source, tmp_path):
    assert open_registered_source(source, None) is None
    support.save_image(tmp_path / "data/first.png", np.zeros((40, 60, 3), np.uint8))
    support.write_text(tmp_path / "data/boxes.lst", "first 1 2 30 20\n")
    assert weatherbench.open_suite("clear", tmp_path / "data")[0].frame.boxes[0].xyxy == (1, 2, 30, 20)
