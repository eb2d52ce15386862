import json
import shutil
import tarfile
from collections import Counter

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.support import (
    WRITERS,
    format_kitti_line,
    format_voc_xml,
    make_scene,
    save_image,
    write_coco,
    write_text,
    write_voc,
    write_yolo,
)
from weatherbench import UserError, generate, open_suite
from weatherbench.datasets.discovery import find_source
from weatherbench.datasets.splits import choose_splits
from weatherbench.registry.datasets import DATASETS
from weatherbench.suites.entries import list_entries, select_entries
from weatherbench.suites.recipe import load_recipe


def read_samples(source):
    """Return the pixels and boxes of each test image of `source`."""
    return [
        (sample.image.tobytes(), [(box.name, *box.xyxy) for box in sample.frame.boxes])
        for sample in open_suite("clear", source)
    ]


EXPECTED_SAMPLES = [
    (image.tobytes(), [(name, *xyxy) for name, xyxy in boxes]) for image, boxes in map(make_scene, range(4))
]


@pytest.fixture(params=WRITERS)
def source(request, tmp_path):
    return WRITERS[request.param](tmp_path / "data")


def list_text_files(root):
    return [path for path in root.rglob("*") if path.suffix in (".txt", ".xml", ".json", ".yaml")]


def get_first_image_path(root):
    return min(root.rglob("*.png"))


def test_every_format_yields_the_same_samples(source):
    assert read_samples(source) == EXPECTED_SAMPLES


def test_byte_order_marks_and_crlf_are_accepted(source):
    for path in list_text_files(source):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n\r\n") + b"\r\n")
    assert read_samples(source) == EXPECTED_SAMPLES


def test_uppercase_extensions_are_accepted(source):
    for path in [*source.rglob("0*.*")]:
        path.rename(path.with_suffix(path.suffix.upper()))
    assert read_samples(source) == EXPECTED_SAMPLES


def test_nested_directory_with_special_characters_and_hidden_files_is_read(source, tmp_path):
    (parent := tmp_path / "Données d'été").mkdir()
    moved = source.rename(parent / "jeu [1]")
    for directory in [path for path in moved.rglob("*") if path.is_dir()]:
        for metadata_name in ("._000000.png", "._000000.txt", ".DS_Store", "Thumbs.db"):
            (directory / metadata_name).write_bytes(b"\0\xff")
    assert read_samples(parent) == EXPECTED_SAMPLES


@pytest.mark.parametrize("encoding", ["rgba", "16-bit", "palette", "exif"])
def test_image_encodings_decode_to_rgb(source, encoding):
    path, image = get_first_image_path(source), make_scene(0)[0]
    if encoding == "rgba":
        save_image(path, np.dstack([image, np.full(image.shape[:2], 255, np.uint8)]))
    elif encoding == "16-bit":
        cv2.imwrite(str(path), image[..., ::-1].astype(np.uint16) * 257)
    elif encoding == "palette":
        (palette := Image.fromarray(image).quantize()).save(path)
        image = np.asarray(palette.convert("RGB"))
    else:
        (exif := Image.Exif())[0x0112] = 6
        save_image(path, np.rot90(image), exif=exif)
    assert read_samples(source)[0] == (image.tobytes(), EXPECTED_SAMPLES[0][1])


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_grayscale_images_decode_to_three_channels(kitti, scale):
    gray = make_scene(0)[0][..., 0]
    cv2.imwrite(str(get_first_image_path(kitti)), gray * scale)
    assert read_samples(kitti)[0][0] == np.dstack([gray] * 3).tobytes()


def test_exif_rotation_with_unrotated_stated_size_is_rejected(tmp_path):
    root = write_voc(tmp_path)
    (exif := Image.Exif())[0x0112] = 6
    save_image(get_first_image_path(root), make_scene(0)[0], exif=exif)
    with pytest.raises(UserError, match=r"000000\.png is rotated by its EXIF tag"):
        read_samples(root)


@pytest.mark.parametrize("size", [(0, 0), (999, 5), ("", "")])
def test_invalid_stated_size_is_ignored_and_boxes_are_clipped(tmp_path, size):
    write_text(write_voc(tmp_path) / "Annotations/000000.xml", format_voc_xml([("Car", (-3, 5, 161.5, 70))], *size))
    assert read_samples(tmp_path)[0][1] == [("Car", 0, 5, 160, 64)]


def test_empty_label_file_means_no_objects(kitti):
    write_text(kitti / "training/label_2/000000.txt", "")
    assert read_samples(kitti) == [(EXPECTED_SAMPLES[0][0], []), *EXPECTED_SAMPLES[1:]]


@pytest.mark.parametrize("format_name", ["PNG", "JPEG"])
@pytest.mark.parametrize("retained_fraction", [0, 0.002, 0.7])
def test_truncated_image_is_rejected(kitti, format_name, retained_fraction):
    data = save_image(get_first_image_path(kitti), make_scene(0)[0], format=format_name).read_bytes()
    get_first_image_path(kitti).write_bytes(data[: int(retained_fraction * len(data))])
    with pytest.raises(UserError, match=r"000000\.png is truncated"):
        read_samples(kitti)


@pytest.mark.parametrize("format_name", ["kitti", "voc", "coco"])
def test_missing_listed_image_is_rejected(tmp_path, format_name):
    get_first_image_path(WRITERS[format_name](tmp_path)).unlink()
    with pytest.raises(UserError, match="000000"):
        read_samples(tmp_path)


def test_yolo_split_note_reports_unpaired_files(tmp_path):
    get_first_image_path(write_yolo(tmp_path)).unlink()
    (tmp_path / "labels/val/000001.txt").unlink()
    note = find_source(tmp_path).split_note
    assert "1 test images have no label file" in note and "such as 000000.txt" in note


@pytest.mark.parametrize(
    ("format_name", "file", "text", "message"),
    [
        ("kitti", "training/label_2/000001.txt", "\nCar 0 0\n", r"000001\.txt, line 2: .* 15 fields"),
        (
            "kitti",
            "training/label_2/000001.txt",
            format_kitti_line("Car", (1, "nan", 3, 4)),
            "line 1: expected a number",
        ),
        ("kitti", "training/label_2/000001.txt", format_kitti_line("Car", (9, 2, 3, 4)), "line 1: .* negative"),
        ("kitti", "training/label_2/000001.txt", format_kitti_line("Car", (900, 2, 950, 4)), "wholly outside"),
        ("kitti", "ImageSets/val.txt", "000000\n../../etc\n", r"val\.txt, line 2"),
        ("voc", "Annotations/000001.xml", "<annotation>\n<object>", r"000001\.xml is not valid XML.*line 2"),
        (
            "voc",
            "Annotations/000001.xml",
            format_voc_xml([("a", (1, 2, 3, 4)), ("b", (1, "x", 3, 4))], 1, 1),
            "line 6.*'x'",
        ),
        ("yolo", "labels/val/000001.txt", "0 .5 .5 .1 .1\n7 .5 .5 .1 .1", "line 2: class 7"),
        ("yolo", "labels/val/000001.txt", "0 50 30 10 10", "line 1: .*not pixels"),
        ("yolo", "labels/val/000001.txt", "0 .5 .5 .1 .1 .9", "line 1: .*not 6 numbers"),
        ("yolo", "data.yaml", "names: [a\nval: x", r"data\.yaml, line \d: not valid YAML"),
        ("coco", "annotations.json", '{"annotations": [],\n"images": [NaN]}', r"annotations\.json, line 2"),
    ],
)
def test_malformed_label_error_names_file_and_line(tmp_path, format_name, file, text, message):
    write_text(WRITERS[format_name](tmp_path) / file, text)
    with pytest.raises(UserError, match=message):
        read_samples(tmp_path)


@pytest.mark.filterwarnings("ignore:Image size")
def test_box_count_and_image_size_limits_are_enforced(kitti):
    write_text(label := kitti / "training/label_2/000000.txt", format_kitti_line("Car", (1, 2, 3, 4)) * 100_001)
    with pytest.raises(UserError, match="more than 100,000 boxes"):
        read_samples(kitti)
    write_text(label, "")
    for size in ((20_000, 10), (10_000, 10_000), (16_000, 16_000)):
        Image.new("1", size).save(get_first_image_path(kitti))
        with pytest.raises(UserError, match="past the limit"):
            read_samples(kitti)


@pytest.mark.parametrize("name", ["../../escape", "/tmp/escape", "..\\escape", "C:escape"])
def test_ids_with_path_components_are_rejected(tmp_path, name):
    path = write_coco(tmp_path / "data", 1) / "annotations.json"
    write_text(path, path.read_text().replace(": 100", ": " + json.dumps(name)))
    with pytest.raises(UserError, match="is not a valid file name"):
        generate("clear", path, "out")
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_coco_publisher_layout_preserves_image_and_category_ids(tmp_path):
    root = write_coco(tmp_path / "coco")
    (root / "images").rename(root / "val2017")
    write_text(root / "annotations/captions_val2017.json", '{"annotations": []}')
    (root / "annotations.json").rename(root / "annotations/instances_val2017.json")
    plan = open_suite("clear", root).plan
    assert ([frame.number for frame in plan.frames_of("clear")], plan.labelling.ids) == (
        [100, 101, 102, 103],
        [10, 20, 30],
    )


def test_yolo_reads_roboflow_export_and_directories_without_config(tmp_path):
    yolo_root = write_yolo(tmp_path / "plain")
    for split in ("train", "valid"):
        for format_name in ("images", "labels"):
            shutil.copytree(yolo_root / format_name / "val", tmp_path / "export" / split / format_name)
    names = "names: {0: Car, 1: Pedestrian, 2: Cyclist}\ndownload: touch pwned\n"
    write_text(
        tmp_path / "export/data.yaml", f"path: /gone\ntrain: ../train/images\nval: ../valid/images\ntest: ../x\n{names}"
    )
    assert read_samples(tmp_path / "export") == EXPECTED_SAMPLES
    (yolo_root / "data.yaml").unlink()
    with pytest.raises(UserError, match=r"classes\.txt"):
        read_samples(yolo_root)
    write_text(yolo_root / "classes.txt", "Car\nPedestrian\nCyclist\n")
    assert read_samples(yolo_root) == EXPECTED_SAMPLES


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("train val trainval test", "test trainval"),
        ("train val trainval", "val train"),
        ("val trainval", "val"),
        ("Train Validation", "Validation Train"),
        ("latest_train.json val.json", "val.json latest_train.json"),
        ("train valid test", "test train"),
        ("instances_train2017.json instances_val2017.json", "instances_val2017.json instances_train2017.json"),
        ("anything", "anything"),
    ],
)
def test_test_and_training_splits_are_disjoint(names, expected):
    assert list(choose_splits(names.split()).values()) == expected.split()


def test_directory_must_contain_exactly_one_dataset(tmp_path):
    with pytest.raises(UserError, match="contains no labeled data set"):
        find_source(tmp_path)
    write_voc(tmp_path / "a"), write_yolo(tmp_path / "b")
    with pytest.raises(UserError, match="several data sets"):
        find_source(tmp_path)


def extract_archive(real_data_directory, name, target):
    with tarfile.open(real_data_directory / "data/lists" / name) as archive:
        archive.extractall(target, filter="data")


def test_complete_kitti_uses_the_builtin_split_and_ignores_its_lists(real_data_directory, tmp_path):
    extract_archive(real_data_directory, "kitti-all-labels.tar.gz", tmp_path)
    labels = next(tmp_path.rglob("label_2"))
    write_text(labels.parent.parent / "ImageSets/val.txt", "000000\n")
    dataset = find_source(tmp_path)
    test, train = dataset.splits["test"](), dataset.splits["train"]()
    assert [entry.id for entry in test] == (real_data_directory / "data/lists/kitti-test-782.txt").read_text().split()
    assert (len(train), len({entry.group for entry in test})) == (6699, 49)
    assert {entry.group for entry in test}.isdisjoint(entry.group for entry in train)


def test_kitti_sample_uses_its_lists_and_groups_frames_by_drive(real_data_directory):
    frames = open_suite("kitti-adverse", real_data_directory / "data/kitti").plan.frames_of("clear")
    assert (len(frames), len({frame.group for frame in frames})) == (218, 12)


def test_custom_data_in_kitti_format_has_no_kitti_groups_or_classes(kitti):
    write_text(kitti / "training/label_2/000000.txt", format_kitti_line("forklift", (1, 2, 30, 40)))
    plan = open_suite("clear", kitti).plan
    assert "forklift" in plan.labelling.classes
    assert {frame.group for frame in plan.frames_of("clear")} == {""}


def test_voc_sets_have_the_published_counts(real_data_directory, tmp_path):
    extract_archive(real_data_directory, "voc-all-annotations.tar.gz", tmp_path)
    dataset, counts = find_source(tmp_path), {}
    for recipe in map(load_recipe, ("voc-foggy", "voc-dark")):
        for split in ("test", "train"):
            entries = select_entries(
                list_entries(dataset, split), recipe.conditions["clear"], recipe.build_label_map(), {}
            )
            boxes = [
                box for entry in entries for box in entry.boxes if box.name in recipe.classes and not box.difficult
            ]
            counts[recipe.name, split] = len(entries), len(boxes)
    assert list(counts.values()) == [(2734, 6604), (8111, 19461), (3760, 8939), (12334, 29135)]


def test_real_weather_samples_have_the_expected_box_counts(real_data_directory):
    def get_frames(name):
        return [
            frame
            for frames in open_suite(name, real_data_directory / "data" / name).plan.frames.values()
            for frame in frames
        ]

    for frame in get_frames("rtts"):
        xml = (real_data_directory / f"data/rtts/RTTS/Annotations/{frame.id}.xml").read_text()
        assert len(frame.boxes) == xml.count("<object>") > 0
    dawn = get_frames("dawn")
    yolo = Counter(
        line.split()[0]
        for path in (real_data_directory / "data/dawn").rglob("*.txt")
        for line in path.read_text().splitlines()
    )
    names = Counter(box.name for frame in dawn for box in frame.boxes)
    assert (len(dawn), names["car"], names["motorcycle"]) == (201, yolo["3"], yolo["4"])


def write_voc_pair(image_path, label_path, name="car", credit=""):
    save_image(image_path, make_scene(0)[0])
    xml = format_voc_xml([(name, (1, 2, 30, 40))], 160, 64)
    write_text(label_path, xml.replace("</annotation>", f"{credit}</annotation>"))


def test_dawn_reads_each_weather_as_a_subset(tmp_path):
    write_voc_pair(tmp_path / "Fog/Fog/foggy-1.png", tmp_path / "Fog/Fog/Fog_PASCAL_VOC/foggy-1.xml")
    write_voc_pair(tmp_path / "Sand/dust-1.png", tmp_path / "Sand/Sand_PASCAL_VOC/dust-1.xml", "bus")
    dataset = find_source(tmp_path)
    entries = dataset.splits["test"]()
    assert (dataset.dataset, list(dataset.splits)) == ("dawn", ["test"])
    assert [(entry.id, entry.subset) for entry in entries] == [("foggy-1", "fog"), ("dust-1", "sand")]
    assert [box.xyxy for entry in entries for box in entry.boxes] == [(1, 2, 30, 40)] * 2
    assert list(dataset.build_label_map().classes) == ["bus", "car"]


def test_rtts_is_recognized_by_its_directory_name(tmp_path):
    write_voc(tmp_path / "RTTS")
    assert find_source(tmp_path).dataset == "rtts"
    assert read_samples(tmp_path) == EXPECTED_SAMPLES


def test_vocdevkit_trains_on_both_years_and_has_all_voc_classes(tmp_path):
    credit = "<source><annotation>PASCAL VOC2007</annotation></source>"
    for year, split, image_id in [(2007, "test", "000001"), (2007, "trainval", "000005"), (2012, "trainval", "2008_1")]:
        root = tmp_path / f"VOCdevkit/VOC{year}"
        write_voc_pair(root / f"JPEGImages/{image_id}.png", root / f"Annotations/{image_id}.xml", credit=credit)
        write_text(root / f"ImageSets/Main/{split}.txt", image_id)
    dataset = find_source(tmp_path)
    ids = {role: [entry.id for entry in read_entries()] for role, read_entries in dataset.splits.items()}
    assert ids == {"test": ["000001"], "train": ["000005", "2008_1"]}
    assert dataset.split_note == "test: test.txt, train: trainval.txt of VOC2007 and VOC2012"
    assert (dataset.dataset, tuple(dataset.build_label_map().classes)) == ("voc", DATASETS["voc"].classes)


def test_complete_kitti_splits_are_disjoint_by_drive(tmp_path):
    (label_directory := tmp_path / "training/label_2").mkdir(parents=True)
    for index in range(7481):
        (label_directory / f"{index:06d}.txt").touch()
    dataset = find_source(tmp_path)
    test_entries, training_entries = dataset.splits["test"](), dataset.splits["train"]()
    assert (dataset.dataset, len(test_entries), len(training_entries)) == ("kitti", 782, 6699)
    assert {entry.group for entry in test_entries}.isdisjoint(entry.group for entry in training_entries)


@pytest.mark.parametrize("name", DATASETS)
def test_default_recipe_of_each_dataset_exists(name):
    assert load_recipe(DATASETS[name].default_recipe).name == DATASETS[name].default_recipe
