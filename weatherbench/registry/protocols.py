"""The scoring protocols. To add one, add an entry to `PROTOCOLS` and, if it needs one, a matcher in `metrics`."""

from collections.abc import Mapping
from math import fsum
from typing import NamedTuple, Protocol


class StoredScores(Protocol):
    """The part of a record's `ConditionResult` that every sub-metric can rely on."""

    @property
    def levels(self) -> Mapping[str, Mapping[str, float | None]]: ...


class SubMetric(NamedTuple):
    """A score that a protocol reports beside its primary metric."""

    key: str  # its CSV column, and its field in a result or its key in the result's `levels`
    label: str  # the title of its report table
    terminal_label: str | None  # its column in the summary of one run; None omits it there
    averaged_variants: tuple[str, ...] = ()  # if any, the mean of their mAPs is stored in the result's field `key`

    def get_value(self, result: StoredScores) -> float | None:
        """Return this metric in a condition's `result` as a fraction of 1, or None if `result` does not have it."""
        if self.averaged_variants:
            value: float | None = getattr(result, self.key)
            return value
        class_aps = [ap for ap in result.levels.get(self.key, {}).values() if ap is not None]
        return fsum(class_aps) / len(class_aps) if class_aps else None


class ProtocolEntry(NamedTuple):
    """The definition of one protocol. A variant is one of the matchings that it makes: an IoU threshold or a level."""

    summary: str
    matching: str  # the name of the matcher in records
    matcher: str  # `module:function`; see `weatherbench.metrics.matcher.Matcher`
    recall_points: int | None  # None integrates over all recalls
    iou: float | None = 0.5  # None if each class has its own threshold
    keeps_difficult: bool = True
    score_threshold: float | None = None
    max_detections_per_class: int | None = None  # in one image; raised for denser images
    primary_metric: str = "mAP{iou_percent:g}"  # a format string for the label of a record's `map50`
    primary_variant: str = "{iou:.2f}"  # a format string for the variant that `map50` is computed from
    levels: tuple[str, ...] = ()  # the variants whose AP per class is stored in a result's `levels`, in that order
    sub_metrics: tuple[SubMetric, ...] = ()
    breakdown_protocol: str | None = None  # replaces this protocol in breakdowns by distance and size


_VOC_MATCHER = "weatherbench.metrics.iou_matchers:match_voc"

PROTOCOLS = {
    "coco": ProtocolEntry(
        summary="pycocotools' matching and 101 recall points; also mAP50-95",
        matching="coco",
        matcher="weatherbench.metrics.iou_matchers:match_coco",
        recall_points=101,
        max_detections_per_class=100,
        sub_metrics=(
            SubMetric("map75", "mAP75", None, ("0.75",)),
            SubMetric("map50_95", "mAP50-95", "mAP50-95", tuple(f"0.{percent}" for percent in range(50, 100, 5))),
        ),
    ),
    "voc": ProtocolEntry(
        summary="All-point AP, +1 pixel sizes, difficult boxes ignored",
        matching="voc",
        matcher=_VOC_MATCHER,
        recall_points=None,
    ),
    "voc07": ProtocolEntry(summary="voc with 11 recall points", matching="voc", matcher=_VOC_MATCHER, recall_points=11),
    "ia-yolo": ProtocolEntry(
        summary="voc with difficult boxes deleted, and scores of 0.3 or less dropped",
        matching="voc",
        matcher=_VOC_MATCHER,
        recall_points=None,
        keeps_difficult=False,
        score_threshold=0.3,
    ),
    "kitti": ProtocolEntry(
        summary="The KITTI devkit's 2D AP at 40 recall points: easy, moderate and hard",
        matching="kitti",
        matcher="weatherbench.metrics.kitti_matcher:match_kitti",
        recall_points=40,
        iou=None,
        primary_metric="moderate mAP",
        primary_variant="moderate",
        levels=("easy", "moderate", "hard"),
        sub_metrics=(SubMetric("easy", "easy mAP", "easy"), SubMetric("hard", "hard mAP", "hard")),
        # The levels already filter by box height, and the moderate level excludes distant objects.
        breakdown_protocol="coco",
    ),
}

SUB_METRICS = tuple(dict.fromkeys(metric for entry in PROTOCOLS.values() for metric in entry.sub_metrics))
"""The sub-metrics of all protocols, in the order of their columns and tables."""
