"""Labels that state another size than their image has."""

from pathlib import Path

import numpy as np
import pytest

from tests.support import format_voc_xml, save_image, write_text
from weatherbench import open_suite
from weatherbench.errors import UserError

SMALL_BOX = (10, 10, 30, 20)


def write_source(stated_size, *boxes):
    """Write one 200 × 100 image for each of `boxes`."""
    for index, box in enumerate(boxes):
        save_image(Path(f"data/JPEGImages/{index}.png"), np.full((100, 200, 3), index, np.uint8))
        write_text(f"data/Annotations/{index}.xml", format_voc_xml([("car", box)], *stated_size))
    return "data"


def get_boxes(suite):
    return [frame.boxes[0].xyxy for frame in suite.plan.frames_of("clear")]


@pytest.mark.parametrize(
    ("stated_size", "box", "expected"),
    [
        ((400, 400), (200, 200, 380, 300), (100, 50, 190, 75)),
        ((100, 50), (120, 10, 180, 90), (120, 10, 180, 90)),
        ((100, 200), (120, 10, 180, 90), (120, 10, 180, 90)),
        ((0, 0), SMALL_BOX, SMALL_BOX),
        ((201, 99), SMALL_BOX, SMALL_BOX),
    ],
)
def test_boxes_use_the_only_size_that_fits(stated_size, box, expected):
    assert get_boxes(open_suite("clear", write_source(stated_size, box))) == [expected]


@pytest.mark.parametrize(
    ("stated_size", "box", "cause"),
    [
        ((100, 50), SMALL_BOX, "both"),
        ((100, 50), (10, 10, 102, 51), "both"),
        ((100, 50), (10, 10, 300, 20), "neither"),
        ((100, 200), (10, 10, 90, 190), "rotated"),
    ],
)
def test_undecidable_size_is_refused(stated_size, box, cause):
    with pytest.raises(UserError, match=f"{cause}.*--label-size"):
        open_suite("clear", write_source(stated_size, box))


def test_label_size_is_inferred_per_size_group_regardless_of_limit():
    source = write_source((400, 200), SMALL_BOX, (300, 100, 400, 200))
    assert get_boxes(open_suite("clear", source)) == [(5, 5, 15, 10), (150, 50, 200, 100)]
    assert get_boxes(open_suite("clear", source, limit=1)) == [(5, 5, 15, 10)]


def test_option_and_recipe_key_set_the_label_size(cli):
    source, recipe = write_source((100, 50), SMALL_BOX), write_text("recipe.yaml", "extends: clear\nlabel_size: stated")
    assert get_boxes(open_suite(recipe, source)) == [(20, 20, 60, 40)]
    cli("generate", recipe, "--source", source, "--label-size", "image", "--out", "out")
    assert get_boxes(open_suite("out")) == [SMALL_BOX]
    with pytest.raises(UserError, match="already written"):
        open_suite("out", label_size="stated")
