"""The notes that accompany a record's scores.

Leaderboard pages contain these texts, and stored pages must keep verifying: see `leaderboards.page_checks`.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from weatherbench.analysis.comparison import MAX_LISTED_NAMES, describe_downscaling, format_names
from weatherbench.metrics.margins import MAX_SPARSE_GROUPS, MAX_SPARSE_OBJECTS
from weatherbench.reports.formatting import format_range
from weatherbench.runs.record import CLEAR, ConditionResult, Record
from weatherbench.runs.relative_scores import get_adverse_conditions, get_mpc_classes, get_sparse_classes, is_unpaired
from weatherbench.structures.method_info import ComponentInfo, InferenceSettings

NO_VERDICT_NOTE = "No verdict is not a tie: the test set is too small to decide, and the difference may be large."
MPC_EXPANSION = "mean performance under corruption"
MPC_DEFINITION = f"mPC, the {MPC_EXPANSION}, is the mean over the conditions other than clear."
RPC_DEFINITION = "rPC, the relative performance under corruption, is mPC as a percentage of clear."
UNPAIRED_NOTE = (
    "Where a condition shows other scenes than clear, its change from clear and rPC are unpaired: "
    "they measure the scenes as well as the weather."
)


class Note(NamedTuple):
    """A statement about a run's scores."""

    text: str
    is_warning: bool = False  # the scores mislead without it, so it is also printed on a sweep's plot


def build_record_notes(record: Record) -> Iterator[Note]:
    """Yield the notes that a reader needs in order to interpret the scores in `record`."""
    yield from map(Note, _describe_averaged_classes(record))
    if any(is_unpaired(record, name) for name in get_adverse_conditions(record)):
        yield Note(UNPAIRED_NOTE)
    yield from map(Note, _describe_sparse_record_classes(record))
    yield from map(Note, _describe_class_mapping(record))
    if sample_sizes := list(_describe_sample_sizes(record.conditions.values())):
        yield Note(f"Confidence intervals resample {'; '.join(sample_sizes)}.")
    if record.suite.split_note:
        yield build_split_note(record)
    if record.suite.depth:
        yield Note(f"Depth: {record.suite.depth}.")
    if record.partial:
        yield Note(f"Partial run: {'; '.join(record.partial)}.", is_warning=True)
    if overlap_count := record.test_images_trained_on:
        yield Note(f"WARNING: the weights were trained on {overlap_count:,} of these test images.", is_warning=True)
    yield from map(Note, _describe_components(record))
    yield from _build_inference_notes(record)


def build_split_note(record: Record) -> Note:
    """Return the note on how the test split of `record` was selected."""
    return Note(f"Split: {record.suite.split_note}.")


def describe_sparse_classes(classes: Collection[str]) -> str:
    """Return the sentence that names the sparse `classes`."""
    return (
        f"Too few objects (at most {MAX_SPARSE_OBJECTS}, or in at most {MAX_SPARSE_GROUPS} images or groups) "
        f"to measure: {format_names(classes)}."
    )


def describe_training_data(component: ComponentInfo) -> str:
    """Return a phrase that states the training data of `component`, and whether it has the reduced CPU size."""
    phrase = f"trained on {component.trained_on}" if component.trained_on else "training data unknown"
    return f"{phrase}, at CPU size" if component.config.get("size") == "cpu" else phrase


def _describe_averaged_classes(record: Record) -> Iterator[str]:
    class_sets = {frozenset(result.classes_averaged) for result in record.conditions.values()} - {frozenset()}
    if len(class_sets) == 1:
        (classes,) = class_sets
        names = format_names(classes) if len(classes) <= MAX_LISTED_NAMES else f"{len(classes)} classes"
        yield f"The mean is over {names}."
    elif class_sets:
        yield "The mean is over the classes that have objects in each condition."
        if CLEAR in record.conditions:
            yield "A change from clear is over the classes that have objects in both conditions."
        if record.scoring_version == 1:
            yield "The stored mPC and rPC mix these class sets. `score RUN` computes them over the shared classes."
        elif classes := get_mpc_classes(record) or frozenset():
            yield f"mPC is over the classes that have objects in every adverse condition: {format_names(classes)}."
            if record.rpc is not None and not classes <= set(record.conditions[CLEAR].classes_averaged):
                yield "rPC is over those of them that have objects in clear too."
        else:
            yield "There is no mPC or rPC, since no class has objects in every adverse condition."


def _describe_sparse_record_classes(record: Record) -> Iterator[str]:
    if sparse_classes := set().union(*map(get_sparse_classes, record.conditions.values())):
        yield describe_sparse_classes(sparse_classes)
        if record.scoring_version == 1:
            yield "The stored confidence intervals are too narrow for those classes. `score RUN` computes them again."


def _describe_class_mapping(record: Record) -> Iterator[str]:
    for excluded_class, similar_class in record.classes_left_out.items():
        yield (
            f"The detector has no {excluded_class} class: {excluded_class} is left out, "
            f"and a {similar_class} found on one is not a false positive."
        )
    class_map = record.method.class_map
    if aliases := [f"{source} as {target}" for source, target in class_map.items() if source != target]:
        yield f"The detector's classes count: {format_names(aliases)}."


def _describe_sample_sizes(results: Collection[ConditionResult]) -> Iterator[str]:
    if counts := [result.images for result in results if result.groups == result.images]:
        yield f"{format_range(counts)} images" if max(counts) > 1 else "1 image"
    group_counts = [result.groups for result in results if result.groups and result.groups < result.images]
    if counts := [count for count in group_counts if count > 1]:
        yield f"{format_range(counts)} groups of related images (drives, or copies)"
    if 1 in group_counts:
        yield "1 group of related images, which gives none"


def _describe_components(record: Record) -> Iterator[str]:
    for component in record.method.components:
        if component.trained_on != "nothing":
            license_clause = f" Terms: {component.licence}." if component.licence else ""
            yield f"{component.name}: {describe_training_data(component)}.{license_clause}"


def _build_inference_notes(record: Record) -> Iterator[Note]:
    defaults = InferenceSettings()
    inference = record.method.inference
    if inference and inference.precision != "float32":
        yield Note(f"Inference ran in {inference.precision}.")
    if inference and inference.imgsz and record.method.detector:
        nms_clause = f", with NMS at IoU {inference.nms_iou:g}" if inference.nms_iou is not None else ""
        yield Note(f"The detector sees {inference.imgsz} pixels on the long side{nms_clause}.")
    if downscaling := describe_downscaling(record):
        yield Note(downscaling, is_warning=True)
    if inference and inference.max_detections != defaults.max_detections:
        yield Note(f"At most {inference.max_detections:,} detections per image are kept.")
    if class_limit := record.protocol.max_detections_per_class:
        default_limit = record.protocol.entry.max_detections_per_class
        protocol_name = record.protocol.name.upper()
        yield Note(
            f"{protocol_name}'s cap of {default_limit} detections per class and image is raised to {class_limit:,}."
        )
    if inference and inference.conf != defaults.conf:
        yield Note(f"Scores of {inference.conf:g} or less were dropped.")
