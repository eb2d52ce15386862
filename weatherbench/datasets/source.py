"""The descriptor of a data set that every reader returns."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from msgspec import Struct

from weatherbench.structures.images import Size
from weatherbench.structures.label_map import ClassRule, LabelMap
from weatherbench.structures.samples import Annotation


class SourceEntry(Struct, frozen=True):
    """One image as its source lists it. The image file has not been opened yet."""

    id: str
    image: Path | None  # None if the file is missing
    labels: Path
    boxes: list[Annotation]
    has_normalized_boxes: bool = False  # coordinates are fractions of the image's width and height
    stated_size: Size | None = None  # the image size according to the label file
    coco_id: int | None = None
    group: str = ""  # correlated images, such as the frames of one video, share a group
    subset: str = ""  # such as DAWN's weather
    stated_file_name: str = ""  # the image's path according to the label file, with forward slashes
    attributes: Mapping[str, str] = {}  # such as the weather, in the form of `format_attribute`


type SplitReaders = Mapping[str, Callable[[], list[SourceEntry]]]


class DatasetSource(Struct, frozen=True):
    """A labeled data set, whose entries are read on demand."""

    root: Path
    format: str  # for display only
    splits: SplitReaders  # "test", and "train" if there is one
    split_note: str  # how the splits were selected; stored in records
    build_label_map: Callable[[], LabelMap]  # returns the source's own classes
    protocol: str  # the default evaluation protocol
    dataset: str = ""  # the name of the public data set, if it is recognized
    lidar_directory: Path | None = None
    calibration_directory: Path | None = None
    # Whether its label map has ignore regions or category ids, which also apply when a recipe lists the classes.
    has_label_metadata: bool = False


def build_label_map(names: Iterable[str]) -> LabelMap:
    """Return a label map with one class for each of `names`, in that order, and default rules."""
    return LabelMap(classes=dict.fromkeys(names, ClassRule()))


def collect_label_names(splits: SplitReaders) -> list[str]:
    """Read all `splits`, and return the sorted, distinct names of their boxes."""
    names = set[str]()
    for read_entries in splits.values():
        names.update(box.name for entry in read_entries() for box in entry.boxes)
    return sorted(names)
