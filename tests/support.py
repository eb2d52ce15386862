"""Small synthetic sources, in which each object is a block of its class's color, and a detector for them."""

import json
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from weatherbench.metrics.predictions import Predictions
from weatherbench.structures.ground_truth import GroundTruth
from weatherbench.structures.images import Size
from weatherbench.structures.label_map import ClassRule, LabelMap
from weatherbench.structures.samples import Annotation, Frame

CLASS_COLORS = {"Car": (230, 20, 20), "Pedestrian": (20, 230, 20), "Cyclist": (20, 20, 230)}


def make_scene(index):
    """Return the RGB image of scene `index`, and its (name, xyxy) boxes. Sizes differ between scenes."""
    rng = np.random.default_rng(index)
    image = rng.integers(60, 120, (64 + 8 * (index % 2), 160, 3), dtype=np.uint8)
    boxes = []
    for slot, (name, color) in enumerate(CLASS_COLORS.items()):
        left, top = 4 + 52 * slot + int(rng.integers(12)), 4 + int(rng.integers(12))
        right, bottom = left + 20 + int(rng.integers(12)), top + 42
        image[top:bottom, left:right] = color
        boxes.append((name, (left, top, right, bottom)))
    return image, boxes


def save_image(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path, **options)
    return path


def write_text(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def format_kitti_line(name, xyxy, truncation=0, occlusion=0):
    return f"{name} {truncation} {occlusion} 0 {' '.join(map(str, xyxy))} 1.5 1.6 4 3 1.5 4 0\n"


def write_kitti(root, test=4, train=2):
    ids = [f"{index:06d}" for index in range(test + train)]
    for index, image_id in enumerate(ids):
        image, boxes = make_scene(index)
        save_image(root / f"training/image_2/{image_id}.png", image)
        write_text(root / f"training/label_2/{image_id}.txt", "".join(format_kitti_line(*box) for box in boxes))
    write_text(root / "ImageSets/val.txt", "\n".join(ids[:test]))
    if train:
        write_text(root / "ImageSets/train.txt", "\n".join(ids[test:]))
    return root


def format_voc_xml(boxes, width, height):
    tags = ("xmin", "ymin", "xmax", "ymax")
    objects = "".join(
        f"<object>\n<name>{name}</name><difficult>0</difficult>\n<bndbox>"
        + "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(tags, xyxy, strict=True))
        + "</bndbox></object>\n"
        for name, xyxy in boxes
    )
    return f"<annotation>\n<size><width>{width}</width><height>{height}</height></size>\n{objects}</annotation>\n"


def write_voc(root, count=4):
    for index in range(count):
        image, boxes = make_scene(index)
        save_image(root / f"JPEGImages/{index:06d}.png", image)
        write_text(root / f"Annotations/{index:06d}.xml", format_voc_xml(boxes, *image.shape[1::-1]))
    write_text(root / "ImageSets/Main/test.txt", "".join(f"{index:06d}\n" for index in range(count)))
    return root


def write_yolo(root, count=4):
    for index in range(count):
        image, boxes = make_scene(index)
        height, width = image.shape[:2]
        save_image(root / f"images/val/{index:06d}.png", image)
        lines = (
            f"{list(CLASS_COLORS).index(name)} {(x0 + x1) / 2 / width} {(y0 + y1) / 2 / height} "
            f"{(x1 - x0) / width} {(y1 - y0) / height}\n"
            for name, (x0, y0, x1, y1) in boxes
        )
        write_text(root / f"labels/val/{index:06d}.txt", "".join(lines))
    write_text(root / "data.yaml", "val: images/val\nnames: [Car, Pedestrian, Cyclist]\n")
    return root


def write_coco(root, count=4):
    ids = {name: 10 * index for index, name in enumerate(CLASS_COLORS, 1)}
    content = {"images": [], "annotations": [], "categories": [{"id": i, "name": name} for name, i in ids.items()]}
    for index in range(count):
        image, boxes = make_scene(index)
        save_image(root / f"images/{index:06d}.png", image)
        size = {"width": image.shape[1], "height": image.shape[0]}
        content["images"].append({"id": 100 + index, "file_name": f"{index:06d}.png", **size})
        for name, (x0, y0, x1, y1) in boxes:
            box = {"bbox": [x0, y0, x1 - x0, y1 - y0], "category_id": ids[name]}
            content["annotations"].append({"id": len(content["annotations"]) + 1, "image_id": 100 + index, **box})
    write_text(root / "annotations.json", json.dumps(content, indent=1))
    return root


WRITERS = {"kitti": write_kitti, "voc": write_voc, "yolo": write_yolo, "coco": write_coco}


class Blocks:
    """Perfect on clear scenes, and blind in thick fog."""

    classes = ("Car", "Pedestrian", "Cyclist")
    trained_on = "nothing"

    def __call__(self, image):
        boxes, scores, labels = [], [], []
        for label in range(3):
            channel_margin = image[..., label].astype(int) - np.delete(image, label, axis=2).max(axis=2)
            _, _, stats, _ = cv2.connectedComponentsWithStats((channel_margin > 100).astype(np.uint8))
            for x, y, width, height, area in stats[1:]:
                boxes.append([x, y, x + width, y + height])
                scores.append(min(area / 2000, 1))
                labels.append(label)
        return boxes, scores, labels


BLOCKS = "tests.support:Blocks"


def make_ground_truth(images, label_map=None):
    """Build ground truth from `images`: for each, a list of annotations or of (name, xyxy)."""
    boxes = [tuple(box if isinstance(box, Annotation) else Annotation(*box) for box in image) for image in images]
    frames = [Frame(str(index), index, Size(2000, 2000), "", image_boxes) for index, image_boxes in enumerate(boxes)]
    names = sorted({box.name for image_boxes in boxes for box in image_boxes})
    return GroundTruth.from_frames(frames, label_map or LabelMap(classes=dict.fromkeys(names, ClassRule())))


def make_predictions(ground_truth, rows):
    """Build predictions from `rows` of (image index, class name, score, xyxy)."""
    xyxy = np.array([row[3] for row in rows], float).reshape(-1, 4)
    return Predictions(
        np.array([row[0] for row in rows], np.int64),
        np.array([ground_truth.classes.index(row[1]) for row in rows], np.int64),
        np.array([row[2] for row in rows], float),
        np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]]),
    )
