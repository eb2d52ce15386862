"""The mapping from labels to classes, and the matching of class names across data sets."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from msgspec import Struct, field
from msgspec.structs import replace

from weatherbench.errors import UserError, build_unknown_name_error

CLASS_ALIASES = (
    ("person", "people", "pedestrian"),
    ("motorbike", "motorcycle"),
    ("aeroplane", "airplane"),
    ("sofa", "couch"),
    ("tvmonitor", "tv"),
    ("diningtable", "table"),
)
_CANONICAL_NAMES = {name: names[0] for names in CLASS_ALIASES for name in names}


@lru_cache(1 << 16)
def normalize_class_name(name: str) -> str:
    """Return `name` in lower case, without spaces, underscores and hyphens."""
    return re.sub(r"[\s_-]", "", name).casefold()


@lru_cache(1 << 16)
def _resolve_alias(name: str) -> str:
    normalized_name = normalize_class_name(name)
    return _CANONICAL_NAMES.get(normalized_name, normalized_name)


def match_class_name(name: str, candidates: Iterable[str]) -> str | None:
    """Return the one of `candidates` that equals `name`: exactly, else after normalization, else as an alias."""
    names = list(candidates)
    if name in names:
        return name
    for get_key in (normalize_class_name, _resolve_alias):
        if (key := get_key(name)) in (keys := list(map(get_key, names))):
            return names[keys.index(key)]
    return None


def _contains_name(name: str, names: Iterable[str]) -> bool:
    return normalize_class_name(name) in map(normalize_class_name, names)


class ClassRule(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The labels that count as one class, or that are ignored for it."""

    labels: tuple[str, ...] = ()  # other labels that count as this class
    ignore: tuple[str, ...] = ()  # similar labels: a detection on one is neither a true nor a false positive
    mistaken_for: str | None = None  # a detector may lack this class; its boxes are then ignored for that one


class LabelMap(Struct, frozen=True, kw_only=True):
    """The classes to score, and how each source label maps to them."""

    classes: dict[str, ClassRule]
    ignore: tuple[str, ...] = ()  # labels that mark regions ignored for every class
    category_ids: dict[str, int] = field(default_factory=dict)  # in COCO files; by default 1, 2, ... in order
    left_out: tuple[str, ...] = ()  # classes that the detector lacks

    @property
    def ids(self) -> list[int]:
        """The COCO category id of each class."""
        return [self.category_ids.get(name, category_id) for category_id, name in enumerate(self.classes, 1)]

    @property
    def substitute_classes(self) -> dict[str, str]:
        """For each class that the detector lacks, the class for which its boxes are ignore regions."""
        return {name: str(self.classes[name].mistaken_for) for name in self.left_out}

    def get_class(self, label: str) -> str | None:
        """Return the class that `label`, or a detector's class of that name, counts as."""
        if label in self.classes:
            return label
        for name, rule in self.classes.items():
            if rule.labels and _contains_name(label, rule.labels):
                return name
        if self.get_ignoring_classes(label) or self.is_ignore_region(label):
            return None
        return match_class_name(label, self.classes)

    def get_ignoring_classes(self, label: str) -> list[str]:
        """Return the classes for which boxes with `label` are ignored."""
        return [name for name, rule in self.classes.items() if rule.ignore and _contains_name(label, rule.ignore)]

    def is_ignore_region(self, label: str) -> bool:
        """Return whether `label` marks a region that is ignored for every class."""
        return _contains_name(label, self.ignore)

    def adapt_to_detector(
        self, names: Iterable[str], class_map: Mapping[str, str], labels: Iterable[str] | None = None
    ) -> tuple["LabelMap", dict[str, str]]:
        """Return the label map for a detector with the classes `names`, and the suite class of each name.

        `class_map` overrides the matching by name. If the `labels` that occur are given, the detector can also lack a
        class that has no ground truth.
        """
        names = list(names)
        for detector_class, suite_class in class_map.items():
            if detector_class not in names:
                raise build_unknown_name_error("detector class in --class-map:", detector_class, names)
            if suite_class not in self.classes:
                raise build_unknown_name_error("suite class in --class-map:", suite_class, self.classes)
        suite_classes = {name: match for name in names if (match := class_map.get(name) or self.get_class(name))}
        missing_classes = [name for name in self.classes if name not in suite_classes.values()]
        optional_classes = [
            name for name in missing_classes if self.classes[name].mistaken_for in suite_classes.values()
        ]
        labeled_classes = set(self.classes if labels is None or not suite_classes else map(self.get_class, labels))
        if required_classes := [
            name for name in missing_classes if name in labeled_classes and name not in optional_classes
        ]:
            raise UserError(
                f"The detector has no class for {', '.join(required_classes)}.\n"
                f"  The suite's classes: {', '.join(self.classes)}\n"
                f"  The detector's classes: {', '.join(names)}\n"
                "Pair them with --class-map DETECTOR_CLASS=SUITE_CLASS,... or choose fewer classes in a recipe."
            )
        return replace(self, left_out=tuple(optional_classes)), suite_classes
