"""Runs the examples of docs/real-weather.md on a synthetic YOLO data set."""

import re
from pathlib import Path

import numpy as np
from PIL import Image

from tests.support import write_text, write_yolo
from tests.test_docs import read_page, run_examples

WEATHERS = ("clear", "rain", "night")


def get_header(text, column):
    return next(line for line in text.splitlines() if line.startswith("condition") and column in line).split()


def test_one_command_gives_scores_and_error_types_by_tag(cli):
    source = write_yolo(Path("my-data"), count=9)
    paths = sorted(source.glob("images/val/*"))
    write_text("tags.csv", "image,weather\n" + "".join(f"{p.name},{WEATHERS[i % 3]}\n" for i, p in enumerate(paths)))
    for path in paths[2::3]:  # night hides the cars, which are in the left third
        image = np.array(Image.open(path))
        image[:, :52] = 0
        Image.fromarray(image).save(path)
    write_text("detect.py", "from tests.support import Blocks\n\nclass Detector(Blocks):\n    pass\n")

    output = run_examples(cli, "real-weather")[0]

    score_row, error_row = re.findall(r"^night .*", output, re.MULTILINE)
    assert re.match(r"night +3 +66\.7 .* -33\.3 +-[\d.]+ to ", score_row)
    assert error_row.split()[:4] == ["night", "66.7", "33.3", "0.0"]
    page = read_page("real-weather.md")
    assert get_header(output, "missed") == get_header(page, "missed")
    assert get_header(output, "unpaired change")[:9] == get_header(page, "unpaired change")[:9]
