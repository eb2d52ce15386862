"""Detection exports of annotation tools open with the expected images and boxes; ambiguous ones are rejected."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.support import format_kitti_line, format_voc_xml, save_image, write_kitti, write_text, write_voc
from weatherbench import UserError, open_suite
from weatherbench.datasets.discovery import find_source

IMAGE = np.zeros((40, 80, 3), np.uint8)
XYXY = (20, 10, 60, 30)
YOLO_ROW = "1 0.5 0.5 0.5 0.5\n"
XML = format_voc_xml([("truck", XYXY)], 80, 40)
KITTI_ROW = format_kitti_line("truck_trailer", XYXY)
CLASS_LIST = "bus\ntruck\n"
NAMES = "names: [bus, truck]\n"


def write_files(files, root=Path("export")):
    """Write each text of `files`; a value of None is an image."""
    for name, text in files.items():
        if text is None:
            save_image(root / name, IMAGE)
        else:
            write_text(root / name, text)
    return root.absolute()


def make_pair(image_stem, label_stem=None, text=YOLO_ROW, suffix=".txt"):
    return {f"{image_stem}.png": None, (label_stem or image_stem.replace("images/", "labels/")) + suffix: text}


def make_coco(*file_names):
    images = [{"id": index, "file_name": name, "width": 80, "height": 40} for index, name in enumerate(file_names)]
    boxes = [{"image_id": image["id"], "category_id": 0, "bbox": [20, 10, 40, 20]} for image in images]
    return json.dumps({"images": images, "categories": [{"id": 0, "name": "truck"}], "annotations": boxes})


def get_ids(path, split=None):
    return {role: [entry.id for entry in read()] for role, read in find_source(path, split).splits.items()}


def get_frames(path):
    return open_suite("clear", path).plan.frames_of("clear")


TRAIN_AND_VAL = make_pair("images/train/t") | make_pair("images/val/a")
ROBOFLOW = make_pair("train/images/t") | make_pair("valid/images/a")
ROBOFLOW_YAML = NAMES + "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
EXPORTS = {
    "label_studio_yolo": make_pair("images/a", text="7 0.5 0.5 0.5 0.5")
    | {
        "classes.txt": CLASS_LIST,
        "notes.json": '{"categories": [{"id": 2, "name": "bus"}, {"id": 7, "name": "truck"}], "info": {}}',
    },
    "label_studio_coco": {"images/a.png": None, "result.json": make_coco("images/a.png")},
    "label_studio_coco_upload": {"images/a.png": None, "result.json": make_coco("../../media/upload/3/a.png")},
    "label_studio_coco_windows": {"images/a.png": None, "result.json": make_coco("images\\3/a.png")},
    "label_studio_voc": make_pair("images/a", "Annotations/a", XML, ".xml"),
    "cvat_darknet": make_pair("obj_train_data/a")
    | {
        "obj.names": CLASS_LIST,
        "obj.data": "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\nbackup = backup/\n",
        "train.txt": "data/obj_train_data/a.png\n",
    },
    "cvat_darknet_subsets": make_pair("obj_Train_data/t")
    | make_pair("obj_Test_data/a")
    | {
        "obj.names": CLASS_LIST,
        "obj.data": "Train = data/Train.txt\nTest = data/Test.txt\nnames = data/obj.names\n",
        "Train.txt": "data/obj_Train_data/t.png\n",
        "Test.txt": "data/obj_Test_data/a.png\n",
    },
    "cvat_ultralytics": make_pair("images/Train/t")
    | make_pair("images/Validation/a")
    | {
        "data.yaml": NAMES + "Train: Train.txt\nValidation: Validation.txt\npath: .\n",
        "Train.txt": "data/images/Train/t.png\n",
        "Validation.txt": "data/images/Validation/a.png\n",
    },
    "cvat_ultralytics_default": make_pair("images/default/a")
    | {"data.yaml": NAMES + "default: default.txt\n", "default.txt": "images/default/a.png\n"},
    "cvat_coco": {"images/default/a.png": None, "annotations/instances_default.json": make_coco("a.png")},
    "cvat_coco_subsets": {
        "images/Train/t.png": None,
        "images/Test/a.png": None,
        "annotations/instances_Train.json": make_coco("t.png"),
        "annotations/instances_Test.json": make_coco("a.png"),
    },
    "cvat_voc": make_pair("JPEGImages/a", "Annotations/a", XML, ".xml") | {"ImageSets/Main/default.txt": "a\n"},
    "cvat_kitti": make_pair("default/image_2/a", "default/label_2/a", KITTI_ROW),
    "cvat_kitti_subsets": make_pair("training/image_2/t", "training/label_2/t", KITTI_ROW)
    | make_pair("validation/image_2/a", "validation/label_2/a", KITTI_ROW),
    "roboflow_ultralytics": ROBOFLOW | {"data.yaml": ROBOFLOW_YAML},
    "roboflow_api": ROBOFLOW | {"data.yaml": ROBOFLOW_YAML.replace("../", "Trucks-3/")},
    "roboflow_without_valid": make_pair("train/images/t") | make_pair("test/images/a") | {"data.yaml": ROBOFLOW_YAML},
    "roboflow_darknet": make_pair("train/t")
    | make_pair("valid/a")
    | {"train/_darknet.labels": CLASS_LIST, "valid/_darknet.labels": CLASS_LIST, "README.roboflow.txt": "Trucks"},
    "roboflow_coco": {
        "train/t.png": None,
        "valid/a.png": None,
        "train/_annotations.coco.json": make_coco("t.png"),
        "valid/_annotations.coco.json": make_coco("a.png"),
    },
    "roboflow_voc": make_pair("train/t", None, XML, ".xml") | make_pair("valid/a", None, XML, ".xml"),
    "fiftyone_yolov4": make_pair("data/a") | {"obj.names": CLASS_LIST, "images.txt": "data/a.png\n"},
    "fiftyone_yolov5": make_pair("images/train/t")
    | make_pair("images/validation/a")
    | {"dataset.yaml": NAMES + "path: /missing/export\ntrain: ./images/train/\nvalidation: ./images/validation/\n"},
    "fiftyone_coco": {"data/a.png": None, "labels.json": make_coco("a.png")},
    "fiftyone_voc": make_pair("data/a", "labels/a", XML, ".xml"),
    "fiftyone_kitti": make_pair("data/a", "labels/a", KITTI_ROW),
    "supervision": make_pair("images/a") | {"data.yaml": NAMES + "nc: 2\nlicense: N/A\n"},
    "yolo_lists_without_config": make_pair("images/t")
    | make_pair("images/a")
    | {"classes.txt": CLASS_LIST, "train.txt": "images/t.png\n", "val.txt": "images/a.png\n"},
    "voc_lists_with_years": make_pair("JPEGImages/t", "Annotations/t", XML, ".xml")
    | make_pair("JPEGImages/a", "Annotations/a", XML, ".xml")
    | {"ImageSets/train2020.txt": "t", "ImageSets/val2020.txt": "a", "ImageSets/truck_val2020.txt": "a  1"},
}


@pytest.mark.parametrize("name", EXPORTS)
def test_export_opens_with_its_test_image_and_box(name):
    root = write_files(EXPORTS[name])
    [frame] = get_frames(root)
    assert (frame.id, [(box.name[:5], box.xyxy) for box in frame.boxes]) == ("a", [("truck", XYXY)])
    has_training_image = any(path.endswith("/t.png") for path in EXPORTS[name])
    assert get_ids(root).get("train") == (["t"] if has_training_image else None)


@pytest.mark.parametrize(
    "text",
    [
        NAMES,
        NAMES + "train: images/train\nval: [images/val]\ntest:\n",
        NAMES + "train: images/train\nval: images/val\nvalidation: images/train\ntest_tiny: images/train\n",
        NAMES + "train: ../images/train\nval: ../images/val\n",
        NAMES + "path: ../datasets/export\ntrain: images/train\nval: images/val\n",
        NAMES + "path: images\ntrain: train\nval: val\n",
        NAMES + "train: C:\\sets\\old\\images\\train\nval: C:\\sets\\old\\images\\val\nproject: runs/detect\n",
        NAMES + "train: /content/x/images/train\nval: /content/x/images/val\ntest: /content/test/images\n",
        NAMES + "train: /content/x/images/train\nval: /content/x/images/val\ntest: images/test\n",
        NAMES + "train: export/images/train\nval: export/images/val\n",
        '{"names": {"0": "bus", "1": "truck"}, "nc": "2", "train": "images/train", "val": "images/val"}',
    ],
)
def test_yaml_forms_select_the_validation_split(text):
    root = write_files(TRAIN_AND_VAL | {"trucks.yml": text, "model.yaml": "nc: 2\nbackbone: []\n"})
    assert get_ids(root) == {"test": ["a"], "train": ["t"]}
    assert list(find_source(root).build_label_map().classes) == ["bus", "truck"]


@pytest.mark.parametrize(("text", "expected"), [("nc: 2", "class_1"), ("names: [30, 2.5]", "2.5")])
def test_yaml_class_names_match_ultralytics(text, expected):
    assert get_frames(write_files(TRAIN_AND_VAL | {"data.yaml": text}))[0].boxes[0].name == expected


@pytest.mark.parametrize("path", ["../../export", "export"])
def test_explicit_path_leads_outside_the_yaml_directory(path):
    write_files(TRAIN_AND_VAL)
    assert get_ids(write_text("configs/yolo/data.yaml", f"{NAMES}path: {path}\nval: images/val")) == {"test": ["a"]}


def test_roboflow_paths_never_resolve_to_an_export_in_the_parent_directory():
    write_files(make_pair("valid/images/old") | make_pair("test/images/older"), Path())
    assert get_ids(write_files(EXPORTS["roboflow_ultralytics"])) == {"test": ["a"], "train": ["t"]}


def test_copy_whose_path_names_the_original_is_ambiguous():
    original = write_files(make_pair("images/val/old"), Path("original"))
    root = write_files(TRAIN_AND_VAL | {"data.yaml": f"{NAMES}path: {original}\nval: images/val"})
    with pytest.raises(UserError, match="has its own"):
        find_source(root)
    assert get_ids(root / "data.yaml") == {"test": ["old"]}


YOLO_TRAIN = make_pair("images/train/t")
YOLO_HOLDOUT = YOLO_TRAIN | make_pair("images/holdout/a")
VOC_PAIRS = make_pair("JPEGImages/t", "Annotations/t", XML, ".xml") | {"ImageSets/Main/train.txt": "t"}
HOLDOUT_SOURCES = {
    "yaml": YOLO_HOLDOUT | {"data.yaml": NAMES + "train: images/train\nholdout: images/holdout"},
    "yolo_directories": YOLO_HOLDOUT | {"classes.txt": CLASS_LIST},
    "voc_directories": make_pair("train/t", None, XML, ".xml") | make_pair("holdout/a", None, XML, ".xml"),
    "voc_lists": VOC_PAIRS
    | make_pair("JPEGImages/a", "Annotations/a", XML, ".xml")
    | {"ImageSets/Main/holdout.txt": "a"},
    "kitti_directories": make_pair("train/image_2/t", "train/label_2/t", KITTI_ROW)
    | make_pair("holdout/image_2/a", "holdout/label_2/a", KITTI_ROW),
    "coco": {"train.json": make_coco("t.png"), "holdout.json": make_coco("a.png")},
}


@pytest.mark.parametrize("name", HOLDOUT_SOURCES)
def test_unknown_split_name_requires_explicit_selection(name):
    root = write_files(HOLDOUT_SOURCES[name])
    with pytest.raises(UserError, match="holdout"):
        find_source(root)
    assert get_ids(root, "holdout") == {"test": ["a"], "train": ["t"]}


INVALID_SOURCES = {
    "split 'val' has no labeled": YOLO_TRAIN
    | {"images/val/a.png": None, "data.yaml": NAMES + "train: images/train\nval: images/val"},
    "split 'holdout' has no labeled": YOLO_TRAIN | {"data.yaml": NAMES + "train: images/train\nholdout: images/x"},
    "split 'test' has no labeled": VOC_PAIRS | {"ImageSets/Main/test.txt": "a"},
    "split 'test.json' has no labeled": {"train.json": make_coco("t.png"), "test.json": make_coco()},
    "Add `val: images.val`": TRAIN_AND_VAL | {"data.yaml": NAMES + "train: images/train"},
    "no labeled images": TRAIN_AND_VAL | {"data.yaml": NAMES + "val: night/images/val"},
    "'val' has no labeled images": TRAIN_AND_VAL | {"data.yaml": NAMES + "train: images/train\nval: /fog/images/val"},
    "cannot find .*night": TRAIN_AND_VAL | {"data.yaml": NAMES + "val: [images/val, night/images/val]"},
    "Cannot read .*night": TRAIN_AND_VAL
    | make_pair("images/val/b")
    | {"data.yaml": NAMES + "val: val.txt", "val.txt": "images/val/a.png\nnight/images/val/b.png"},
    "Add `val: images.holdout`": YOLO_HOLDOUT | {"data.yaml": NAMES + "train: images/train"},
    "only training images": YOLO_HOLDOUT | {"data.yaml": NAMES + "train: images/train\nholdout: holdout"},
    "Write `test: test.images`": ROBOFLOW
    | make_pair("test/images/b")
    | {"data.yaml": NAMES + "train: train/images\nval: valid/images\ntest: /content/P-1/test/images"},
    "`nc` is 3": TRAIN_AND_VAL | {"data.yaml": NAMES + "nc: 3"},
    "different class names": EXPORTS["roboflow_darknet"] | {"valid/_darknet.labels": "truck\nbus\n"},
    "line 2: a blank line": make_pair("images/a") | {"classes.txt": "car\n\nbus\ntruck\n"},
    "line 1: a blank line": make_pair("images/a") | {"classes.txt": "\nbus\ntruck\n"},
    "differ in case": EXPORTS["supervision"] | make_pair("images/B", "labels/b"),
    "unsupported image suffix": EXPORTS["supervision"] | {"images/b.heic": ""},
    "with its images": {"labels/a.txt": YOLO_ROW, "classes.txt": CLASS_LIST},
    "CVAT's own format": {"images/a.png": None, "annotations.xml": "<annotations/>"},
    "'a', which is not there": {"images/a.png": None, "labels.json": make_coco("fog/a.png")},
    "'A', which is not there": {"images/a.png": None, "labels.json": make_coco("A.png")},
    "'b', which is not there": {"val/a.png": None, "images/b.png": None, "val.json": make_coco("a.png", "b.png")},
    "matches both": {"images/a.png": None, "data/a.png": "other content", "labels.json": make_coco("a.png")},
    "has the id 't'": VOC_PAIRS | {"ImageSets/Main/val.txt": "day/t.png\nnight/t.png"},
}


@pytest.mark.parametrize("message", INVALID_SOURCES)
def test_ambiguous_or_incomplete_source_is_rejected(message):
    with pytest.raises(UserError, match=message):
        get_frames(write_files(INVALID_SOURCES[message]))


def test_split_selects_by_name_or_role():
    root = write_files(ROBOFLOW | make_pair("test/images/b") | {"data.yaml": ROBOFLOW_YAML})
    assert [get_ids(root, split)["test"] for split in (None, "test", "val", "valid")] == [["b"], ["b"], ["a"], ["a"]]
    assert get_ids(root, "train") == {"test": ["t"]}
    with pytest.raises(UserError, match="Unknown split 'val2017'"):
        find_source(root, "val2017")


@pytest.mark.parametrize("directory", ["valid", "valid/images"])
def test_split_directory_opens_with_the_class_names_of_its_export(directory):
    root = write_files(ROBOFLOW | make_pair("test/images/b") | {"data.yaml": ROBOFLOW_YAML})
    assert [(frame.id, frame.boxes[0].name) for frame in get_frames(root / directory)] == [("a", "truck")]


@pytest.mark.parametrize("name", ["supervision", "fiftyone_coco", "fiftyone_voc", "fiftyone_kitti"])
def test_undivided_source_has_only_a_test_split(name):
    root = write_files(EXPORTS[name])
    assert get_ids(root, "test") == {"test": ["a"]}
    with pytest.raises(UserError, match="Unknown split 'val'"):
        find_source(root, "val")


def test_kitti_lists_never_mix_training_frames_into_the_test_split(tmp_path):
    root = write_kitti(tmp_path, test=1, train=1)
    assert get_ids(root, "train") == {"test": ["000001"]}
    (root / "ImageSets/val.txt").rename(root / "ImageSets/validation.txt")
    assert get_ids(root) == {"test": ["000000"], "train": ["000001"]}
    (root / "ImageSets/validation.txt").rename(root / "ImageSets/holdout.txt")
    with pytest.raises(UserError, match=r"no val\.txt"):
        find_source(root)


def test_cvat_kitti_has_no_distances_and_omits_empty_label_files():
    row = "truck 0.0 0 -1 20.0 10.0 60.0 30.0 -1 -1 -1 -1 -1 -1 -1 1.0\n"
    files = make_pair("default/image_2/a", "default/label_2/a", row)
    frames = get_frames(write_files(files | {"default/image_2/b.png": None, "label_colors.txt": "0 0 0 truck"}))
    assert [[box.distance for box in frame.boxes] for frame in frames] == [[None], []]


@pytest.mark.parametrize(
    "files",
    [
        make_pair("day/images/a")
        | make_pair("night/images/a")
        | {"data.yaml": NAMES + "val: [day/images, night/images]"},
        make_pair("images/day/a") | make_pair("images/night/a") | {"classes.txt": CLASS_LIST},
        make_pair("JPEGImages/day/a", "Annotations/day/a", XML, ".xml")
        | make_pair("JPEGImages/night/a", "Annotations/night/a", XML, ".xml")
        | {"ImageSets/Main/test.txt": "day/a\nnight/a"},
    ],
)
def test_stems_repeated_across_sequences_get_the_directory_as_prefix(files):
    assert [(frame.id, len(frame.boxes)) for frame in get_frames(write_files(files))] == [("day_a", 1), ("night_a", 1)]


def read_yolo_boxes(text, config=""):
    [frame] = get_frames(write_files(make_pair("images/a", text=text) | {"data.yaml": NAMES + config}))
    return [(box.name, box.xyxy) for box in frame.boxes]


def test_repeated_yolo_rows_count_once():
    text = YOLO_ROW + "0 .5 .5 .5 .5\n1 0.50 0.5 0.5 0.500\n" + YOLO_ROW
    assert read_yolo_boxes(text) == [("truck", XYXY), ("bus", XYXY)]


@pytest.mark.parametrize("text", ["1 .25 .25 .75 .25 .75 .75 .25 .75", "1 .5 .5 .75 .25 .75 .75 .25 .6 .3 .3"])
def test_polygon_counts_as_its_bounding_box(text):
    assert read_yolo_boxes(text) == [("truck", XYXY)]


@pytest.mark.parametrize(
    ("keypoints", "shape"),
    [(".7 .45 .8 .55", [2, 2]), (".7 .45 1 .8 .55 1", [2, 3]), (".7 .45 2 0 0 0 .8 .5 2", [3, 3])],
)
def test_pose_rows_need_a_matching_kpt_shape(keypoints, shape):
    text = f"1 .75 .5 .25 .25 {keypoints}"
    with pytest.raises(UserError, match="Declare `kpt_shape"):
        read_yolo_boxes(text)
    with pytest.raises(UserError, match="`kpt_shape` requires 56 numbers"):
        read_yolo_boxes(text, "kpt_shape: [17, 3]")
    assert read_yolo_boxes(text, f"kpt_shape: {shape}") == [("truck", (50, 15, 70, 25))]


def test_voc_annotations_are_not_confused_with_a_lowercase_directory(tmp_path):
    root = write_voc(tmp_path, 1)
    if (root / "annotations").exists():
        pytest.skip("needs a case-sensitive file system")
    shutil.copytree(root / "Annotations", root / "annotations")
    write_text(root / "annotations/000000.xml", XML)
    assert [box.name for box in get_frames(root)[0].boxes] == ["Car", "Pedestrian", "Cyclist"]


def test_exdark_follows_its_split_list():
    label = "% bbGt version=3\r\nPeople 20 10 40 20 0 0 0 0 0 0 0\r\n"
    files = {"imageclasslist.txt": "Name | Class | Light | In/Out | Train/Val/Test\r\n"}
    for code, name in enumerate(("t", "v", "a"), 1):
        files |= make_pair(f"ExDark/People/{name}", f"ExDark_Annno/People/{name}.png", label)
        files["imageclasslist.txt"] += f"{name}.PNG 11 2 1 {code}\r\n"
    root = write_files(files)
    [frame] = open_suite("exdark", root).plan.frames_of("exdark")
    assert (frame.id, [(box.name, box.xyxy) for box in frame.boxes]) == ("a", [("People", XYXY)])
    assert (get_ids(root), get_ids(root, "val")["test"]) == ({"test": ["a"], "train": ["t"]}, ["v"])
    write_text(root / "ExDark_Annno/Car/a.jpg.txt", label)
    with pytest.raises(UserError, match="label the same image"):
        find_source(root)


def test_trailing_blank_lines_in_a_class_list_are_ignored():
    [frame] = get_frames(write_files(make_pair("images/a") | {"classes.txt": CLASS_LIST + "\n \n"}))
    assert frame.boxes[0].name == "truck"


def test_saturated_overlay_does_not_hide_12_bit_data():
    root = write_files(EXPORTS["supervision"])
    pixels = np.full(IMAGE.shape, 4000, np.uint16)
    pixels[0, :20] = 65535
    cv2.imwrite(str(root / "images/a.png"), pixels)
    with pytest.raises(UserError, match="12-bit data"):
        get_frames(root)


def test_unlabeled_directory_beside_the_only_split_is_ignored():
    root = write_files(YOLO_TRAIN | {"images/previews/a.png": None, "data.yaml": NAMES + "train: images/train"})
    assert get_ids(root) == {"test": ["t"]}


@pytest.mark.parametrize("listing", ["list", "yaml", "coco"])
def test_copy_with_absolute_paths_into_the_original_is_rejected(listing):
    original = Path("original").absolute()
    image_path = f"{original}/images/val/a.png"
    listing_files = {
        "list": {"data.yaml": NAMES + "val: val.txt", "val.txt": image_path},
        "yaml": {"data.yaml": f"{NAMES}val: {original}/images/val"},
        "coco": {"val.json": make_coco(image_path)},
    }
    write_files(make_pair("images/val/a") | listing_files[listing], original)
    copy = Path(shutil.copytree(original, "copy"))
    assert [frame.id for frame in get_frames(original)] == ["a"]
    with pytest.raises(UserError, match="has its own"):
        get_frames(copy)
    shutil.rmtree(original)
    assert [frame.id for frame in get_frames(copy)] == ["a"]
