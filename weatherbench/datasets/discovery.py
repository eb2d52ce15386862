"""Opens a source: from its path, by detecting its format, or a built-in one by name."""

from importlib import import_module
from pathlib import Path

from weatherbench.datasets.formats.acdc import open_acdc_source
from weatherbench.datasets.formats.bdd100k import open_bdd100k_source
from weatherbench.datasets.formats.coco import open_coco_source
from weatherbench.datasets.formats.dawn import open_dawn_source
from weatherbench.datasets.formats.exdark import open_exdark_source
from weatherbench.datasets.formats.kitti import open_kitti_source
from weatherbench.datasets.formats.voc import open_voc_source
from weatherbench.datasets.formats.yolo import open_yolo_source
from weatherbench.datasets.listing import list_subdirectories
from weatherbench.datasets.registered_readers import open_registered_source
from weatherbench.datasets.source import DatasetSource
from weatherbench.errors import UserError
from weatherbench.registry.datasets import DATASETS
from weatherbench.utils.specs import parse_spec

# COCO comes before YOLO: if a directory contains both, only COCO has ignore regions.
# BDD100K is last, so that a converted copy beside its own label files is read in the converted format.
READERS = (
    open_kitti_source,
    open_exdark_source,
    open_dawn_source,
    open_acdc_source,
    open_voc_source,
    open_coco_source,
    open_yolo_source,
    open_bdd100k_source,
)
MAX_SEARCH_DEPTH = 2
MAX_DIRECTORIES_PER_LEVEL = 200


def find_source(path: Path, split: str | None = None) -> DatasetSource:
    """Return the data set at `path`, or the only one up to two directories below it.

    Args:
        path: A directory, a COCO JSON file, or a YOLO configuration file.
        split: The name or role (`test`, `val`, `train`, ...) of the split that becomes `splits["test"]`.
            By default that is the test split, else the validation split, else the only split.

    Raises:
        UserError: If there is not exactly one data set, or not exactly one split that matches `split`.
    """
    if not path.exists():
        raise UserError(f"The source {path} does not exist.")
    directories = [path.absolute()]
    for depth in range(MAX_SEARCH_DEPTH + 1):
        sources = [source for directory in directories if (source := _open_source(directory, split))]
        # A package's reader cannot take a path from a built-in one. Each call scans the installed packages.
        if depth == 0 and not sources and (source := open_registered_source(directories[0], split)):
            return source
        if len(sources) > 1:
            roots = ", ".join(str(source.root) for source in sources[:6])
            raise UserError(f"{path} contains several data sets: {roots}. Give one of them as --source.")
        if sources:
            return sources[0]
        children = [child for directory in directories for child in list_subdirectories(directory)]
        directories = children[:MAX_DIRECTORIES_PER_LEVEL]
    raise UserError(
        f"{path} contains no labeled data set. Supported formats: KITTI (training/label_2), VOC XML (Annotations), "
        "COCO JSON, YOLO (data.yaml, or images and labels), ExDark, DAWN, ACDC and BDD100K."
    )


def open_builtin_source(name: str) -> DatasetSource:
    """Return the built-in data set `name`, whose entry in `DATASETS` has a `loader`."""
    loader = parse_spec(DATASETS[name].loader)
    module = import_module(f"weatherbench.datasets.{loader.name}")
    source: DatasetSource = getattr(module, str(loader.argument))()
    return source


def _open_source(path: Path, split: str | None) -> DatasetSource | None:
    for open_format in READERS:
        if source := open_format(path, split):
            return source
    return None
