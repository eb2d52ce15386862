"""A small labeled source whose class names need escaping, and runs on it from synthetic predictions."""

import json
from pathlib import Path

import numpy as np

import weatherbench
from tests import support

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
NAMES_TO_ESCAPE = ["<script>", "=1+1", "a|b", "50%_x"]
IMAGE_COUNT = 24
RECIPE = """
conditions:
  clear: {}
  fog-low: {effect: fog, severity: 0.3}
  fog-high: {effect: fog, severity: 1}
"""


def write_source(directory):
    """Write a COCO source to `directory`. Each image has one box of each class, without overlap."""
    categories = [{"id": category_id, "name": name} for category_id, name in enumerate(NAMES_TO_ESCAPE, 1)]
    content = {"images": [], "annotations": [], "categories": categories}
    for image_id in range(IMAGE_COUNT):
        image = support.make_scene(image_id)[0]
        support.save_image(directory / f"images/{image_id:03d}.png", image)
        content["images"].append(
            {"id": image_id, "file_name": f"{image_id:03d}.png", "width": 160, "height": len(image)}
        )
        for label in range(4):
            box = {"image_id": image_id, "category_id": label + 1, "bbox": [4 + 38 * label, 8, 30, 44]}
            content["annotations"].append({"id": len(content["annotations"]) + 1, **box})
    support.write_text(directory / "annotations.json", json.dumps(content))
    return directory


def score_synthetic_run(suite, name, recall, out, seed=0, **options):
    """Return a run with about this `recall` in the first condition of `suite`, and less in each later one."""
    rng, predictions_directory = np.random.default_rng(seed), Path(f"{out}-predictions")
    for index, condition in enumerate(suite.plan.conditions):
        detections = []
        for frame in suite.plan.frames_of(condition):
            for box in frame.boxes:
                left, top, right, bottom = box.xyxy
                shift = rng.uniform(0, 5) if rng.random() < recall * (1 - 0.2 * index) else 25
                bbox = [left + shift, top, right - left, bottom - top]
                label = NAMES_TO_ESCAPE.index(box.name) + 1
                detections.append({"image_id": frame.number, "category_id": label, "bbox": bbox, "score": rng.random()})
        support.write_text(predictions_directory / f"{condition}.json", json.dumps(detections))
    return weatherbench.score_suite(suite, predictions_directory, name, out=out, **options)


def edit_json(path, mutate):
    content = json.loads(path.read_text())
    mutate(content)
    path.write_text(json.dumps(content))


def brighten_image(image):
    return np.clip(image.astype(int) + 20, 0, 255).astype(np.uint8)
