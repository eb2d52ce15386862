"""Combines a recipe's classes with its source's labels."""

from collections import Counter

from msgspec.structs import replace

from weatherbench.datasets.source import DatasetSource, SourceEntry
from weatherbench.errors import UserError
from weatherbench.structures.label_map import LabelMap
from weatherbench.suites.recipe import Recipe
from weatherbench.utils.progress import logger


def build_label_map(recipe: Recipe, source: DatasetSource) -> LabelMap:
    """Return the classes of `recipe`, or else those of `source`, with the source's ignore regions and category ids."""
    recipe_map = recipe.build_label_map()
    source_map = source.build_label_map() if recipe_map is None or source.has_label_metadata else recipe_map
    label_map = recipe_map or source_map
    if label_map.classes.keys() <= source_map.category_ids.keys():
        label_map = replace(label_map, category_ids={name: source_map.category_ids[name] for name in label_map.classes})
    if not label_map.classes:
        raise UserError(f"{source.root} labels no objects.")
    return replace(label_map, ignore=source_map.ignore if recipe.ignore is None else recipe.ignore)


def check_label_coverage(entries: list[SourceEntry], label_map: LabelMap, source: DatasetSource) -> None:
    """Log the labels in `entries`, of `source`, that `label_map` does not use. Raise a UserError if none is a class."""
    label_counts = Counter(box.name for entry in entries for box in entry.boxes)
    if label_counts and not any(map(label_map.get_class, label_counts)):
        raise UserError(
            f"{source.root} labels none of the recipe's classes.\n"
            f"  The recipe's classes: {', '.join(label_map.classes)}\n  The source's labels: {', '.join(label_counts)}"
        )
    unused_labels = [
        f"{name} ({count:,})"
        for name, count in label_counts.most_common()
        if not (label_map.get_class(name) or label_map.get_ignoring_classes(name) or label_map.is_ignore_region(name))
    ]
    if unused_labels:
        logger.info("Labels outside the recipe's classes count as background: %s.", ", ".join(unused_labels))
