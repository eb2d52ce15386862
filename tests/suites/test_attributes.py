"""Conditions from the attributes of images: `where`, `ids`, `limit`, metadata files and `group_by`."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support import WRITERS, write_coco, write_text, write_yolo
from weatherbench import UserError, generate, open_suite
from weatherbench.datasets.attributes import read_metadata
from weatherbench.datasets.discovery import find_source
from weatherbench.suites.metadata import attach_metadata

TAGS = (
    "image,weather,time\n000000.png,clear,day\n000001.png,rain,dawn/dusk\n000002.png,rain,day\n000003.png,clear,day\n"
)
IDS_BY_WEATHER = {"clear": [0, 3], "rain": [1, 2]}


@pytest.fixture
def source():
    write_text("tags.csv", TAGS)
    return write_yolo(Path("source"))


def get_ids(suite):
    return {name: [int(frame.id) for frame in suite.plan.frames_of(name)] for name in suite.plan.conditions}


def group_by_weather(source, **options):
    return open_suite(source=source, **{"metadata": "tags.csv", "group_by": "weather", **options})


@pytest.mark.parametrize("write_source", WRITERS.values())
def test_metadata_groups_every_format(write_source):
    write_text("tags.csv", TAGS)
    suite = group_by_weather(write_source(Path("source")))
    assert get_ids(suite) == IDS_BY_WEATHER
    assert not suite.plan.partial
    assert all(sample.clear is None for sample in suite)


def test_several_attributes_join_their_values(source):
    suite = group_by_weather(source, group_by=["weather", "Time"])
    assert get_ids(suite) == {"clear-day": [0, 3], "rain-dawn-dusk": [1], "rain-day": [2]}
    renamed = group_by_weather(source, group_by="time,weather", clear_group="day-clear", limit=1)
    assert list(get_ids(renamed).items()) == [("clear", [0]), ("dawn-dusk-rain", [1]), ("day-rain", [2])]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TAGS.replace("\n", "\r\n"),
        "sep=;\n" + TAGS.replace(",", ";") + ";;\n",
        TAGS.replace(",", "\t"),
        TAGS.replace(",", ", ").replace("weather", "Weather").replace("rain", '"Rain"', 1),
        TAGS.replace("00000", "").replace(".png", ""),  # as a spreadsheet saves numeric ids
        TAGS.replace("00000", "images\\val\\00000"),
        "id,file_name,weather\n0,000001.png,rain\n1,000000.png,clear\n2,000003.png,clear\n3,000002.png,rain\n",
        "weather,image\nclear,000000.png\nrain,000001.png\nrain,000002.png\nclear,000003.png\n",
        TAGS + "000003.png,clear,day\ndeleted.png,fog,day\n",
    ],
)
def test_saved_variants_give_the_same_groups(source, text):
    write_text("tags.csv", text)
    assert get_ids(group_by_weather(source)) == IDS_BY_WEATHER


@given(st.lists(st.text('ab,;"é', min_size=1), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_metadata_reads_what_the_csv_module_writes(tmp_path_factory, values, delimiter):
    path = tmp_path_factory.getbasetemp() / "generated.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("id", "tag"), *enumerate(values)])
    assert read_metadata(path) == {str(index): {"tag": value} for index, value in enumerate(values)}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "expected a header"),
        ("My tags\n" + TAGS, {}, "expected a header"),
        (TAGS.partition("\n")[2], {}, "expected a header"),
        (",image,weather\n0,3,rain\n", {}, "may be a row index"),
        ("image,weather,Weather\n0,a,b\n", {}, "two columns are named 'weather'"),
        (TAGS + "000000.png,fog,day\n", {}, "line 6: '000000.png' has both"),
        (TAGS + "0,fog,day\n", {}, "gives image '000000' two values"),
        (TAGS + "x.png,fog,day,extra\n", {}, "line 6: expected an image and at most 2 values"),
        (TAGS + 'x.png,"fog\n', {}, "invalid CSV"),
        (TAGS.replace("000002", "00002x"), {}, "match no image, such as '00002x.png'"),
        ("image,weather\n0,a b\n1,a/b\n", {}, "both give the condition name a-b"),
        (TAGS, {"group_by": "wether"}, "Did you mean 'weather'"),
        ("image,weather\n0,fog\n", {"ids": ["0", "1"]}, "in any condition of adverse-by-weather, such as '000001'"),
        (TAGS, {"group_by": ","}, "at least one attribute"),
        (TAGS, {"metadata": None}, "--metadata FILE.csv"),
        (TAGS, {"clear_group": "sunny"}, "Choose from: clear, rain"),
        (TAGS, {"clear_group": "rain"}, "another condition is named clear"),
        (TAGS, {"suite": "adverse"}, "adverse has synthetic ones"),
    ],
)
def test_invalid_grouping_is_rejected(source, text, options, message):
    write_text("tags.csv", text)
    with pytest.raises(UserError, match=message):
        group_by_weather(source, **options)


def test_video_id_gives_the_bootstrap_group(source):
    write_text("tags.csv", "image,weather,video_id\n0,fog,a\n1,fog,a\n2,fog,b\n3,fog,\n")
    assert [frame.group for frame in group_by_weather(source).plan.frames_of("fog")] == ["a", "a", "b", ""]


def test_integer_first_column_is_an_attribute_beside_file_names(source):
    write_text("tags.csv", "video_id,image,weather\n" + "".join(f"{i // 2},00000{i}.png,fog\n" for i in range(4)))
    assert [frame.group for frame in group_by_weather(source).plan.frames_of("fog")] == ["0", "0", "1", "1"]


def test_images_without_a_value_make_the_suite_partial(source):
    write_text("tags.csv", "image,weather\n0,../../snow\n1,\n3,-5\n")
    suite = group_by_weather(source)
    assert get_ids(suite) == {"_-5": [3], "_..-..-snow": [0]}
    assert suite.plan.partial == ("the 2 of 4 images that have a value for weather",)


def test_paths_tell_equal_names_in_two_splits_apart(source):
    for kind in ("images", "labels"):
        shutil.copytree(source / kind / "val", source / kind / "train")
    write_text(source / "data.yaml", "train: images/train\n" + (source / "data.yaml").read_text())
    training_rows = "".join(f"train/00000{index}.png,fog,day\n" for index in range(4))
    write_text("tags.csv", TAGS.replace("00000", "val/00000") + training_rows)
    assert get_ids(group_by_weather(source)) == IDS_BY_WEATHER
    assert get_ids(group_by_weather(source, split="train")) == {"fog": [0, 1, 2, 3]}


def test_coco_images_have_attributes_that_metadata_overrides():
    source = write_coco(Path("source"))
    content = json.loads((source / "annotations.json").read_text())
    for image, weather in zip(content["images"], ["clear", "rain", "rain", "clear"], strict=True):
        image.update(weather=weather, attributes={"wet": weather == "rain"}, tags=["unused"])
    write_text(source / "annotations.json", json.dumps(content))
    assert get_ids(open_suite(source=source, group_by="weather")) == IDS_BY_WEATHER
    assert get_ids(open_suite(source=source, group_by="wet")) == {"false": [0, 3], "true": [1, 2]}
    write_text("tags.csv", "image_id,weather\n103,fog\n")
    assert get_ids(group_by_weather(source)) == {"clear": [0], "fog": [3], "rain": [1, 2]}


def test_a_number_that_is_a_coco_id_and_another_file_name_is_rejected():
    source = write_coco(Path("source"))
    content = json.loads((source / "annotations.json").read_text())
    for row in content["images"]:
        row["id"] -= 99
    for row in content["annotations"]:
        row["image_id"] -= 99
    write_text(source / "annotations.json", json.dumps(content))
    write_text("tags.csv", "image_id,weather\n1,fog\n")
    with pytest.raises(UserError, match="1 is the COCO id of '000000'"):
        group_by_weather(source)
    training_source = replace(find_source(source), splits={"train": find_source(source).splits["test"]})
    with pytest.raises(UserError, match="1 is the COCO id of '000000'"):
        attach_metadata({"": training_source}, "tags.csv")[""].splits["train"]()


def test_a_recipe_selects_with_where_ids_and_limit(source):
    write_text("recipes/tunnels.txt", "000003.png\n1\n")
    recipe = write_text(
        "recipes/tagged.yaml",
        """
metadata: ../tags.csv
conditions:
  clear: {where: {weather: clear}}
  rain-day: {real: true, where: {weather: rain, time: day}}
  first: {real: true, where: {weather: [rain, clear], time: day}, limit: 2}
  tunnels: {real: true, ids: tunnels.txt}
  wet-tunnels: {real: true, ids: tunnels.txt, where: {weather: rain}, limit: 1}
  fog: {effect: fog, severity: 1, where: {weather: clear}}
""",
    )
    expected = {"clear": [0, 3], "rain-day": [2], "first": [0, 2], "tunnels": [1, 3], "wet-tunnels": [1], "fog": [0, 3]}
    suite = open_suite(recipe, source)
    assert (get_ids(suite), suite.plan.partial) == (expected, ())
    assert suite.plan.conditions["fog"].frames == suite.plan.conditions["clear"].frames
    assert open_suite(generate(recipe, source, "out")).plan == suite.plan
    with pytest.raises(UserError, match="its group_by cannot be changed"):
        open_suite("out", group_by="weather")
    write_text("recipes/tunnels.txt", "7\n")
    with pytest.raises(UserError, match=r"tunnels\.txt names 1 that are not there"):
        open_suite(recipe, source)


def test_a_value_that_no_image_has_is_reported(source, cli):
    write_text("typo.yaml", "conditions: {clear: {}, wet: {real: true, where: {weather: rainy}}}")
    result = cli("generate", "typo.yaml", "--source", source, "--metadata", "tags.csv", "--out", "out")
    assert "No image has the weather 'rainy'. Values that occur: clear, rain." in result.stderr
    assert open_suite("out").plan.partial == ("no images for wet",)


def test_where_reports_images_without_the_attribute_once(source, cli):
    write_text("tags.csv", "image,weather\n0,clear\n1,rain\n2,\n")
    write_text("wet.yaml", "conditions: {clear: {where: {weather: clear}}, wet: {real: true, where: {weather: rain}}}")
    result = cli("generate", "wet.yaml", "--source", source, "--metadata", "tags.csv", "--out", "out")
    assert result.stderr.count("2 of 4 images, such as '000002', have no weather") == 1


@pytest.mark.parametrize("value", ["yes", "07"])
def test_value_that_yaml_converts_must_be_quoted(source, value):
    write_text("tags.csv", f"image,tag\n0,{value}\n1,other\n")
    template = "conditions:\n  clear:\n    where:\n      tag: [other, {}]"
    with pytest.raises(UserError, match="Quote the value in `where`"):
        open_suite(write_text("plain.yaml", template.format(value)), source, metadata="tags.csv")
    suite = open_suite(write_text("quoted.yaml", template.format(repr(value))), source, metadata="tags.csv")
    assert get_ids(suite) == {"clear": [0, 1]}
