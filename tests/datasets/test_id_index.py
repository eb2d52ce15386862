"""References with several file names, or with directories that contradict an image's path."""

import json
from pathlib import Path

import pytest

from tests.support import make_scene, save_image, write_text
from weatherbench import UserError, generate, open_suite, score, score_suite
from weatherbench.datasets.ids import IdIndex

INDEX = IdIndex((name, Path(f"/data/images/val/{name}.png")) for name in ("a", "b", "c d"))


@pytest.mark.parametrize(
    "line",
    [
        "a.png b.png c d.png",
        "val/a.png\tval/b.png val/c d.png",
        "a.png,b.png;c d.png",
        '["a.png", "b.png", "c d.png"]',
        "a.png 1,2,3,4,0 b.png 5,6,7,8,0 c d.png 1,2,3,4,0",
        "a.png labels/a.txt b.png c d.png",
    ],
)
def test_every_file_name_on_a_line_is_resolved(line):
    assert INDEX.resolve_references([line]) == INDEX.match_all([line]).ids == {"a", "b", "c d"}


def test_unknown_file_name_on_a_line_is_rejected():
    with pytest.raises(UserError, match=r"'x\.png'"):
        INDEX.resolve_references(["a.png x.png b.png"])


@pytest.mark.parametrize(
    ("path", "reference", "is_same_image"),
    [
        ("/data/images/val/a.png", "/other/set/train/a.png", False),
        ("/data/images/val/a.png", "test/images/a.png", False),
        ("/data/val2017/a.png", "train2017/a.png", False),
        ("/data/val/seq1/img1/a.png", "train/seq1/img1/a.png", False),
        ("/data/training/image_2/a.png", "testing/image_2/a.png", False),
        ("/data/training/image_2/a.png", "images/val/a.png", True),
        ("/data/images/val/a.png", "D:\\export\\valid\\images\\a.jpg", True),
        ("/data/images/val/a.png", "/content/uploads/a.png", True),
        ("/data/images/val/a.png", "suite/test/fog/images/a.png", True),
    ],
)
def test_strict_matching_rejects_paths_of_another_split(path, reference, is_same_image):
    index = IdIndex([("a", Path(path))])
    assert index.match_reference(reference, strict=True) == (["a"] if is_same_image else [])
    assert index.match_reference(reference) == ["a"]


def write_coco_file(path, file_names, image_ids=None):
    """Write a file that is valid as ground truth and as perfect results. Each image has a different box."""
    image_ids = image_ids or range(1, len(file_names) + 1)
    images = [{"id": image_id, "file_name": name} for image_id, name in zip(image_ids, file_names, strict=True)]
    annotations = [
        {"image_id": image_id, "category_id": 1, "bbox": [30 * index, 10, 20, 30], "score": 0.9}
        for index, image_id in enumerate(image_ids)
    ]
    content = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "car"}]}
    return write_text(path, json.dumps(content))


@pytest.mark.parametrize(
    ("stated_name", "result_name", "is_same_image"),
    [
        ("val/a.png", "train/a.png", False),
        ("day/a.png", "night/a.png", False),
        ("seq1/img1/a.png", "seq2/img1/a.png", False),
        ("day/a.png", "a.png", True),
        ("day/a.png", "/mnt/copy/day/images/a.png", True),
        ("set/val/a.png", "/mnt/copy/val/a.png", True),
        ("/home/user/set/a.png", "/mnt/copy/a.png", True),
    ],
)
def test_result_directories_must_agree_with_the_label_file(stated_name, result_name, is_same_image):
    paths = write_coco_file("labels.json", [stated_name]), write_coco_file("results.json", [result_name])
    if is_same_image:
        assert score(*paths).conditions["all"].map50 == 1
    else:
        with pytest.raises(UserError, match="is not among the images scored"):
            score(*paths)


NON_STEM_IDS = [
    (["seq1/1.jpg", "seq1/2.jpg", "seq2/1.jpg", "seq2/2.jpg"], None),
    (["seq1/1.png", "seq1/2.png", "seq2/1.png", "seq2/2.png"], [4, 3, 2, 1]),
    (["IMG_0.jpg", "IMG_1.jpg"], ["u0", "u1"]),
    (["1.jpg", "2.jpg", "3.jpg"], ["2", "3", "1"]),
]


@pytest.mark.parametrize(("file_names", "image_ids"), NON_STEM_IDS)
def test_results_match_by_file_name_when_ids_are_not_stems(file_names, image_ids):
    path = write_coco_file("data/labels.json", file_names, image_ids)
    assert score(path, path).conditions["all"].map50 == 1


@pytest.mark.parametrize(("file_names", "image_ids"), NON_STEM_IDS)
@pytest.mark.parametrize("is_stored", [False, True])
def test_suite_results_may_name_source_files_or_generated_files(file_names, image_ids, is_stored):
    write_coco_file("data/labels.json", file_names, image_ids)
    for index, name in enumerate(file_names):
        save_image(Path("data", name), make_scene(index)[0])
    suite = open_suite(generate("clear", "data", "suite")) if is_stored else open_suite("clear", "data")
    generated_names = [f"{image_id}.png" for image_id in image_ids or range(1, len(file_names) + 1)]
    for names in (file_names, generated_names, [f"suite/test/clear/images/{name}" for name in generated_names]):
        write_coco_file("results/clear.json", names, image_ids)
        assert score_suite(suite, "results", "external").record.conditions["clear"].map50 == 1


def test_suite_results_of_another_split_are_rejected():
    for index, split in enumerate(("train", "val")):
        save_image(Path(f"data/{split}/a.png"), make_scene(index)[0])
        write_coco_file(f"data/{split}/_annotations.coco.json", ["a.png"])
    write_coco_file("results/clear.json", ["train/a.png"])
    with pytest.raises(UserError, match="is not among the images scored"):
        score_suite(open_suite("clear", "data"), "results", "external")
