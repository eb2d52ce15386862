import re
from pathlib import Path
from unittest.mock import MagicMock

from tests.support import write_kitti

PAGE = Path(__file__).parents[2] / "docs/augmentation.md"


def test_examples_run(monkeypatch):
    """`test_ultralytics_trains_on_images_with_weather` covers the training run, whose weights are a download."""
    write_kitti(Path("my-kitti"))
    monkeypatch.setattr("ultralytics.YOLO", MagicMock())
    blocks = re.findall(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    assert blocks
    for block in blocks:
        exec(block, {})
