"""The caps on the number of detections, which are raised where an image holds more objects than they allow."""

from collections.abc import Iterable

from msgspec.structs import replace

from weatherbench.metrics.protocols import ScoringProtocol
from weatherbench.structures.ground_truth import AnnotationKind, GroundTruth


def compute_detection_cap(cap: int, object_count: int) -> int:
    """Return `cap` if it allows `object_count` detections, else twice `object_count`, rounded up to a hundred.

    The margin keeps false positives from displacing true positives.
    """
    return cap if object_count <= cap else -(-2 * object_count // 100) * 100


def raise_matching_cap(protocol: ScoringProtocol, ground_truths: Iterable[GroundTruth]) -> ScoringProtocol:
    """Return `protocol` with the cap on detections per class and image that the densest image in `ground_truths` needs.

    The result equals `find_protocol`'s unless the protocol has a cap and an image has more objects of one class.
    """
    default_cap = protocol.entry.max_detections_per_class
    if default_cap is None:
        return protocol
    max_object_count = 0
    for ground_truth in ground_truths:
        object_counts = ground_truth.count_per_image(ground_truth.kind <= AnnotationKind.DIFFICULT)
        max_object_count = max(max_object_count, int(object_counts.count.max(initial=0)))
    cap = compute_detection_cap(default_cap, max_object_count)
    return replace(protocol, max_detections_per_class=None if cap == default_cap else cap)
