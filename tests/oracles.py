"""Reference scorers that share no code with weatherbench."""

import contextlib
import io
from fractions import Fraction

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def compute_pycocotools_scores(labels, results):
    """Return pycocotools' mAP50-95, mAP50 and mAP75 of the COCO files `labels` and `results`."""
    with contextlib.redirect_stdout(io.StringIO()):
        ground_truth = COCO(str(labels))
        evaluation = COCOeval(ground_truth, ground_truth.loadRes(str(results)), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return list(evaluation.stats[:3])


def compute_reference_voc_ap(images, detections, iou_threshold, use_11_points):
    """Return the AP of one class by the VOC devkit's rules, in exact arithmetic on sets of pixels.

    Args:
        images: For each image, a list of (integer xyxy box with inclusive ends, is_difficult).
        detections: (image index, score, integer xyxy box) with distinct scores.
        iou_threshold: A `Fraction`.
        use_11_points: Whether to use VOC2007's 11-point interpolation instead of all points.
    """

    def list_pixels(box):
        return {(x, y) for x in range(box[0], box[2] + 1) for y in range(box[1], box[3] + 1)}

    object_count = sum(not is_difficult for annotations in images for _, is_difficult in annotations)
    matched_objects, false_positive_count, curve = set(), 0, []
    for image_index, _, box in sorted(detections, key=lambda detection: -detection[1]):
        pixels = list_pixels(box)
        annotation_pixels = [list_pixels(annotation_box) for annotation_box, _ in images[image_index]]
        ious = [Fraction(len(pixels & expected), len(pixels | expected)) for expected in annotation_pixels]
        if not ious or max(ious) < iou_threshold:
            false_positive_count += 1
        else:
            best_index = ious.index(max(ious))
            if images[image_index][best_index][1]:
                continue
            if (image_index, best_index) in matched_objects:
                false_positive_count += 1
            matched_objects.add((image_index, best_index))
        tp_count = len(matched_objects)
        curve.append((Fraction(tp_count, object_count), Fraction(tp_count, tp_count + false_positive_count)))

    if use_11_points:
        recalls = [Fraction(index, 10) for index in range(11)]
    else:
        recalls = [Fraction(index + 1, object_count) for index in range(object_count)]
    envelope = [max((precision for recall, precision in curve if recall >= minimum), default=0) for minimum in recalls]
    return float(sum(envelope) / len(recalls))
