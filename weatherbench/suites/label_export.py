"""A condition's labels in the formats that other tools read."""

from collections.abc import Iterator, Mapping

import msgspec
import numpy as np
import yaml

from weatherbench.ops.boxes import convert_xywh_to_cxcywh
from weatherbench.structures.ground_truth import AnnotationKind, GroundTruth
from weatherbench.suites.plan import SuitePlan

YOLO_CONFIG_FILE = "data.yaml"


def build_suite_label_files(plans: Mapping[str, SuitePlan]) -> dict[str, bytes]:
    """Return the content of every label file of `plans`, which are by split, by path within the suite."""
    files = {}
    if len(plans) > 1:
        files[YOLO_CONFIG_FILE] = _build_training_config(plans["test"], plans["train"])
    for split, plan in plans.items():
        for frames_key in plan.frames:
            for path, content in _iterate_label_files(plan, frames_key):
                files |= {f"{split}/{name}/{path}": content for name in plan.get_conditions_for_frames(frames_key)}
    return files


def _iterate_label_files(plan: SuitePlan, frames_key: str) -> Iterator[tuple[str, bytes]]:
    """Yield the path, within a condition's directory, and the content of each label file of the frames `frames_key`."""
    ground_truth = GroundTruth.from_frames(plan.frames[frames_key], plan.labelling)
    yield "annotations.json", msgspec.json.encode(build_coco_labels(ground_truth, plan.image_format))
    yield YOLO_CONFIG_FILE, _build_yolo_config(plan, ["images"], ["images"])
    row_offsets = np.searchsorted(ground_truth.image, np.arange(len(ground_truth.frames) + 1))
    for frame, start, end in zip(ground_truth.frames, row_offsets, row_offsets[1:], strict=False):
        # The YOLO format has no ignore regions.
        rows = [row for row in range(start, end) if ground_truth.kind[row] == AnnotationKind.OBJECT]
        boxes = convert_xywh_to_cxcywh(ground_truth.xywh[rows] / (*frame.size, *frame.size))
        lines = (
            f"{label} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n"
            for label, (x, y, width, height) in zip(ground_truth.label[rows].tolist(), boxes.tolist(), strict=True)
        )
        yield f"labels/{frame.id}.txt", "".join(lines).encode()


def _build_training_config(test_plan: SuitePlan, train_plan: SuitePlan) -> bytes:
    """Return one data.yaml for `yolo train` over all the training conditions."""
    shared_conditions = [name for name in train_plan.conditions if name in test_plan.conditions]
    train_directories = [f"train/{name}/images" for name in train_plan.conditions]
    val_directories = [f"test/{name}/images" for name in shared_conditions or test_plan.conditions]
    return _build_yolo_config(train_plan, train_directories, val_directories)


def _build_yolo_config(plan: SuitePlan, train_directories: list[str], val_directories: list[str]) -> bytes:
    """Return a data.yaml without `path`: Ultralytics then resolves paths against the file, so the suite can move."""
    config: dict[str, object] = {}
    for key, directories in (("train", train_directories), ("val", val_directories)):
        config[key] = directories[0] if len(directories) == 1 else directories
    config["names"] = dict(enumerate(plan.labelling.classes))
    return yaml.safe_dump(config, sort_keys=False).encode()


def build_coco_labels(ground_truth: GroundTruth, suffix: str) -> dict[str, object]:
    """Return `ground_truth` as COCO JSON, for image files with the extension `suffix`.

    Ignored boxes become crowd annotations, the only ignore regions that pycocotools supports.
    """
    images = [
        {"id": frame.number, "file_name": f"{frame.id}.{suffix}", **frame.size._asdict()}
        | ({"group": frame.group} if frame.group else {})
        for frame in ground_truth.frames
    ]
    category_ids = ground_truth.label_map.ids
    rows = zip(
        ground_truth.image.tolist(),
        ground_truth.label.tolist(),
        ground_truth.xywh.tolist(),
        ground_truth.kind.tolist(),
        strict=True,
    )
    annotations = [
        {
            "id": annotation_id,
            "image_id": ground_truth.frames[image_index].number,
            "category_id": category_ids[label],
            "bbox": xywh,
            "area": xywh[2] * xywh[3],
            "iscrowd": int(kind != AnnotationKind.OBJECT),
        }
        for annotation_id, (image_index, label, xywh, kind) in enumerate(rows, 1)
    ]
    categories = [
        {"id": category_id, "name": name} for category_id, name in zip(category_ids, ground_truth.classes, strict=True)
    ]
    return {"info": {}, "licenses": [], "images": images, "annotations": annotations, "categories": categories}
