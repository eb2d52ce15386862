"""Sources as annotation tools export them. Above all, training images must never be scored as the test set."""

import json
import os
import shutil
import sys

import pytest

from tests.support import BLOCKS, make_scene, save_image, write_coco, write_text, write_voc, write_yolo
from weatherbench import UserError, generate, open_suite


def get_test_ids(source, **options):
    return [int(frame.id) for frame in open_suite("clear", source, **options).plan.frames_of("clear")]


def edit_json(path, mutate, target=None):
    mutate(content := json.loads(path.read_text()))
    return write_text(target or path, json.dumps(content))


@pytest.mark.parametrize("names", [("Main/train", "Main/valid"), ("Main/Train", "Main/Test"), ("train", "test")])
def test_voc_split_lists_accept_alternative_names(tmp_path, names):
    shutil.rmtree(write_voc(tmp_path) / "ImageSets")
    write_text(tmp_path / f"ImageSets/{names[0]}.txt", "000000\n000001\n000002")
    with pytest.raises(UserError, match="no test images"):
        get_test_ids(tmp_path)
    write_text(tmp_path / f"ImageSets/{names[1]}.txt", "000003")
    assert get_test_ids(tmp_path) == [3]


def test_yolo_splits_take_precedence_over_voc_xml_without_lists(tmp_path):
    shutil.rmtree(write_voc(write_yolo(tmp_path, 2)) / "ImageSets")
    assert get_test_ids(tmp_path) == [0, 1]


def test_coco_falls_back_to_val_when_test_is_unlabeled(tmp_path):
    train_path = write_coco(tmp_path).joinpath("annotations.json").rename(tmp_path / "train.json")

    def keep_last_image(content):
        content["images"] = content["images"][3:]
        content["annotations"] = [
            annotation | {"attributes": {"score": 0.9}} for annotation in content["annotations"][9:]
        ]
        content["images"][0]["video_id"] = None

    edit_json(train_path, keep_last_image, tmp_path / "val.json")
    edit_json(train_path, lambda content: content.pop("annotations"), tmp_path / "test.json")
    assert get_test_ids(tmp_path) == [3]
    shutil.copy(train_path, tmp_path / "my_val.json")
    with pytest.raises(UserError, match=r"Cannot tell which of my_val\.json, val\.json"):
        get_test_ids(tmp_path)


@pytest.mark.parametrize("parent", ["traffic", "Car"])
def test_roboflow_supercategory_is_not_a_class(tmp_path, parent):
    def add_parent(content):
        children = [category | {"supercategory": parent} for category in content["categories"]]
        content["categories"] = [{"id": 0, "name": parent, "supercategory": "none"}, *children]

    assert open_suite("clear", edit_json(write_coco(tmp_path) / "annotations.json", add_parent)).plan.labelling.ids == [
        10,
        20,
        30,
    ]


def test_recipe_classes_preserve_coco_category_ids(tmp_path):
    recipe = write_text("mine.yaml", "extends: clear\nclasses: [Cyclist, Car]")
    assert open_suite(recipe, write_coco(tmp_path / "data")).plan.labelling.ids == [30, 10]


@pytest.mark.parametrize("val", ["/content/drive/set/images/val", "val.txt"])
def test_yolo_relocates_paths_from_another_machine(tmp_path, val):
    write_text(write_yolo(tmp_path) / "data.yaml", f"val: {val}\nnames: [Car, Pedestrian, Cyclist]")
    write_text(tmp_path / "val.txt", "".join(f"data/images/val/{index:06d}.png\n" for index in range(4)))
    assert get_test_ids(tmp_path) == [0, 1, 2, 3]


def test_yolo_pose_rows_are_read_as_boxes(tmp_path):
    write_text(write_yolo(tmp_path) / "labels/val/000000.txt", "0 0.5 0.5 0.25 0.5 0.1 0.1 2 0.9 0.9 2")
    with pytest.raises(UserError, match="line 1"):
        get_test_ids(tmp_path)
    write_text(tmp_path / "data.yaml", (tmp_path / "data.yaml").read_text() + "kpt_shape: [2, 3]")
    assert open_suite("clear", tmp_path).plan.frames_of("clear")[0].boxes[0].xyxy == (60, 16, 100, 48)


def test_output_directories_are_excluded_from_the_source(cli, tmp_path_factory, tmp_path):
    for path in write_yolo(tmp_path_factory.mktemp("nested")).rglob("0*"):
        shutil.copy(path, tmp_path)
    write_text("classes.txt", "Car\nPedestrian\nCyclist")
    cli("eval", "--suite", "adverse", "--source", ".", "--detector", BLOCKS)
    cli("preview", "clear", "--source", ".")
    generate("clear", ".", "out/suite")
    assert get_test_ids(".") == [0, 1, 2, 3]


def test_kitti_archives_extracted_separately_are_recognized(kitti):
    for name in ("image_2", "label_2"):
        (kitti / f"data_object_{name}/training").mkdir(parents=True)
        (kitti / "training" / name).rename(kitti / f"data_object_{name}/training" / name)
    (kitti / "training").rmdir()
    assert get_test_ids(kitti) == [0, 1, 2, 3]


def test_ids_can_select_training_images(kitti):
    suite_directory = generate("clear", kitti, "out", split="all", ids=["000001", "000005"])
    assert [
        [frame.id for frame in open_suite(suite_directory, split=split).plan.frames_of("clear")]
        for split in ("test", "train")
    ] == [
        ["000001", "000005"],
        ["000004"],
    ]
    with pytest.raises(UserError, match="such as '000077'"):
        get_test_ids(kitti, ids=["000077"])


@pytest.mark.parametrize("suffix_bytes", [b"\xff\xd9", bytes(3000)])
def test_truncated_jpeg_with_padding_is_rejected(kitti, suffix_bytes):
    path = save_image(kitti / "training/image_2/000000.png", make_scene(0)[0], format="JPEG", quality=95)
    path.write_bytes(path.read_bytes()[:3000] + suffix_bytes)
    with pytest.raises(UserError, match=r"000000\.png is truncated"):
        list(open_suite("clear", kitti))


def test_jpeg_with_extraneous_bytes_is_decoded(kitti):
    path = save_image(kitti / "training/image_2/000000.png", make_scene(0)[0], format="JPEG")
    expected = next(iter(open_suite("clear", kitti))).image
    path.write_bytes(path.read_bytes()[:-2] + bytes(40) + b"\xff\xd9")
    assert (next(iter(open_suite("clear", kitti))).image == expected).all()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name themselves")
def test_non_unicode_file_name_is_rejected(tmp_path):
    save_image(write_yolo(tmp_path) / "images/val" / os.fsdecode(b"caf\xe9.png"), make_scene(0)[0])
    with pytest.raises(UserError, match="Rename it"):
        get_test_ids(tmp_path)
