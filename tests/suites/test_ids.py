"""Every option that takes ids resolves them in the same way."""

from pathlib import Path

import pytest

from tests.support import make_scene, save_image, write_kitti, write_text
from weatherbench import generate, open_suite
from weatherbench.datasets.ids import IdIndex
from weatherbench.errors import UserError

INDEX = IdIndex(
    [
        ("000012", Path("training/image_2/000012.png")),
        ("2008_000013", None),
        ("07", None),
        ("007", None),
        ("frame.v2", Path("images/frame.v2.jpg")),
        ("caf\u00e9", None),
        ("day_im1", Path("day/images/im1.png")),
        ("night_im1", Path("night/images/im1.png")),
        ("dusk_im2", None),
        ("41", Path("images/street.jpg")),
    ]
)


def get_ids(suite):
    return [frame.id for frame in suite.plan.frames_of("clear")]


def write_repeated_stems(root):
    for index, name in enumerate(("a/im1", "a/im2", "b/im1", "b/im2")):
        save_image(root / f"images/{name}.png", make_scene(index)[0])
        write_text(root / f"labels/{name}.txt", "0 0.5 0.5 0.2 0.2")
    write_text(root / "data.yaml", "val: images\nnames: [Car]")
    return root


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("000012", ["000012"]),
        (12, ["000012"]),
        ("000012.JPG", ["000012"]),
        ('"D:\\export\\JPEGImages\\000012.jpg"', ["000012"]),
        ("./labels/000012.txt", ["000012"]),
        ("/data/000012.png 4,5,60,70,0", ["000012"]),
        ("12.png", []),
        ("0000012", []),
        ("000013", []),
        ("07", ["07"]),
        ("7", ["007", "07"]),
        ("frame.v2.jpg", ["frame.v2"]),
        ("frame", []),
        ("cafe\u0301.png", ["caf\u00e9"]),
        ("/mnt/night/images/im1.png", ["night_im1"]),
        ("day/labels/im1.txt", ["day_im1"]),
        ("test/clear/images/day_im1.png", ["day_im1"]),
        ("im1.png", ["day_im1", "night_im1"]),
        ("dawn/images/im1.png", []),
        ("dusk/images/im2.png", ["dusk_im2"]),
        ("/elsewhere/street.jpg", ["41"]),
    ],
)
def test_reference_matches_expected_ids(reference, expected):
    assert INDEX.match_reference(reference) == expected


@pytest.mark.parametrize(
    ("references", "message"),
    [(["12", "99"], "'99'"), (["im1"], "matches 2 images"), ([], "no image"), ("12", "single value")],
)
def test_unresolvable_references_are_refused(references, message):
    with pytest.raises(UserError, match=message):
        INDEX.resolve_references(references)


def test_paths_select_the_same_images_from_source_and_stored_suite(cli, tmp_path):
    source = write_repeated_stems(tmp_path / "data")
    references = ["images/a/im2.png", "C:\\data\\images\\b\\im1.png"]
    cli(
        "generate",
        "clear",
        "--source",
        source,
        "--ids",
        write_text("ids.txt", "\r\n".join(references)),
        "--out",
        "part",
    )
    stored_suite = open_suite(generate("clear", source, "whole"), ids=references)
    assert get_ids(open_suite("part")) == get_ids(stored_suite) == ["a_im2", "b_im1"]


def test_equal_file_name_in_another_split_is_another_image(tmp_path):
    for index, name in enumerate(("train/1", "val/1", "train/2", "val/2")):
        save_image(tmp_path / f"data/images/{name}.png", make_scene(min(index, 2))[0])  # both 2.png are one image
        write_text(tmp_path / f"data/labels/{name}.txt", "0 0.5 0.5 0.2 0.2")
    write_text("data/data.yaml", "train: images/train\nval: images/val\nnames: [Car]")
    index = open_suite("clear", "data").build_id_index()
    assert index.match_all(["images/train/1.png", "images/train/2.png"]).ids == {"2"}


@pytest.mark.parametrize("is_stored", [False, True])
def test_withheld_ids_are_resolved_against_every_split(kitti, is_stored):
    arguments = [generate("clear", kitti, "out", split="all")] if is_stored else ["clear", kitti]
    assert get_ids(open_suite(*arguments, split="train", withheld_ids=["0", "image_2/000004.png"])) == ["000005"]
    with pytest.raises(UserError, match="'00004x'"):
        open_suite(*arguments, split="train", withheld_ids=["00004x"])


def test_recipe_tables_take_file_names_and_integers(kitti):
    write_text("groups.csv", "id,group\n0,a\n000001.png,a\nimage_2\\000002.png,b\n000003,b")
    write_text("levels.csv", "id,level\n1,0.25\n000004,0.75")  # 000004 is a training image
    text = "groups: groups.csv\nconditions: {fog: {effect: fog, severity: 0.5, published: levels.csv}}"
    plan = open_suite(write_text("recipe.yaml", text), kitti).plan
    assert [frame.group for frame in plan.frames_of("fog")] == list("aabb")
    assert list(plan.conditions["fog"].severity.values()) == [0.5, 0.25, 0.5, 0.5]
    for rows, message in (("00001x,0.25", "match no image"), ("1,0.25\n000001,0.3", "two values")):
        write_text("levels.csv", f"id,level\n{rows}")
        with pytest.raises(UserError, match=message):
            open_suite("recipe.yaml", kitti)


def test_plan_names_requested_conditions_without_images(tmp_path):
    sources = {"small": write_kitti(tmp_path / "small", 1, 0), "large": write_kitti(tmp_path / "large", 2, 0)}
    recipe = write_text("recipe.yaml", "conditions: {clear: {source: large}, real: {source: small, real: true}}")
    assert open_suite(recipe, {"large": sources["large"]}).plan.empty_conditions == ("real",)
    stored_suite = generate(recipe, sources, "out")
    assert open_suite(stored_suite).plan.empty_conditions == ()
    assert open_suite(stored_suite, ids=["000001"]).plan.empty_conditions == ("real",)
    partial = generate(recipe, sources, "partial", ids=["000001"])
    assert open_suite(partial).plan.empty_conditions == ("real",)
    assert open_suite(partial, conditions=["clear"]).plan.empty_conditions == ()
