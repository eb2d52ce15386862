from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from weatherbench.utils.specs import Spec, parse_spec


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("clahe", Spec("clahe")),
        ("onnx:", Spec("onnx", "")),
        ("package.module:Detector", Spec("package.module", "Detector")),
        ("ultralytics:runs/12:30/best.pt", Spec("ultralytics", "runs/12:30/best.pt")),
        ("runs/12:30/model.py:Detector", Spec("runs/12:30/model.py", "Detector")),
        (r"onnx:C:\models\best.onnx", Spec("onnx", r"C:\models\best.onnx")),
        (r"C:\models\model.py:Detector", Spec(r"C:\models\model.py", "Detector")),
        (r"C:\models\best.safetensors", Spec(r"C:\models\best.safetensors")),
        ("m:Detector", Spec("m", "Detector")),
    ],
)
def test_spec_splits_into_name_and_argument(text, expected):
    assert parse_spec(text) == expected


@given(st.lists(st.sampled_from(["C", ":", "\\", "/", ".py", "@", "name"])).map("".join))
def test_spec_converts_back_to_its_text(text):
    assert str(parse_spec(text)) == text


def test_recipe_follows_the_at_sign():
    assert parse_spec("erup@kitti-adverse").split_recipe() == ("erup", "kitti-adverse")
    assert parse_spec("erup:me@host.safetensors").split_recipe() == ("erup", None)


def test_relative_paths_resolve_against_a_directory():
    assert parse_spec("model.py:Detector").resolve_name(Path("a")) == Spec(str(Path("a/model.py")), "Detector")
    assert parse_spec("maps:depth").resolve_argument(Path("a")) == Spec("maps", str(Path("a/depth")))
