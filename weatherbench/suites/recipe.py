"""The recipe file: its schema, and `extends`."""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from weatherbench.datasets.attributes import AttributeValue
from weatherbench.depth.sources import has_directory_argument
from weatherbench.errors import UserError, get_by_name
from weatherbench.registry.protocols import PROTOCOLS
from weatherbench.registry.resources import list_recipe_files
from weatherbench.structures.label_map import ClassRule, LabelMap
from weatherbench.utils.serialization import convert_to_type
from weatherbench.utils.specs import parse_spec
from weatherbench.utils.yaml_inheritance import read_inheritance_chain

ImageFormat = Literal["png", "jpg"]
EdgeLength = Annotated[int, Meta(ge=1, le=16_384)]
CONDITION_NAME = re.compile(r"\w[\w.+-]{0,63}")
MAX_LAYER_COUNT = 16
CLEAR = "clear"  # the condition that changes and rPC are measured from


class RandomSeverity(Struct, frozen=True, forbid_unknown_fields=True):
    """A uniform distribution of severities, over the interval `between` or the values `among`."""

    between: tuple[float, float] | None = None
    among: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if bool(self.between) == bool(self.among):
            raise ValueError("Give either `between: [low, high]` or `among: [a, b, ...]`")

    def compute_quantile(self, probability: float) -> float:
        """Return the severity at the cumulative `probability`, in [0, 1)."""
        if self.between:
            return round(self.between[0] + probability * (self.between[1] - self.between[0]), 4)
        return self.among[int(probability * len(self.among))]


class LayerRecipe(Struct, frozen=True, forbid_unknown_fields=True):
    """One effect of a condition."""

    effect: str | None = None
    severity: float | RandomSeverity | None = None
    published: str | None = None  # a CSV file of severities that particular images must have
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.effect is None and (self.severity is not None or self.options or self.published):
            raise ValueError("A severity or options need an `effect`")


class ConditionRecipe(LayerRecipe, frozen=True):
    """One condition: its images, and either one effect or a stack of `effects`."""

    effects: Annotated[tuple[LayerRecipe, ...], Meta(max_length=MAX_LAYER_COUNT)] = ()  # in rendering order
    source: str | None = None
    subset: str = ""
    images: Literal["all", "with-objects"] = "all"
    where: dict[str, AttributeValue | list[AttributeValue]] = field(default_factory=dict)  # a list allows any of them
    ids: str | None = None  # a text file that lists the images to select
    limit: Annotated[int, Meta(ge=1)] | None = None  # the first of the selected images, by id
    real: bool = False  # real weather, which has no clear reference

    def __post_init__(self) -> None:
        LayerRecipe.__post_init__(self)
        if self.effects and (self.effect or not all(layer.effect for layer in self.effects)):
            raise ValueError("Give either one `effect`, or `effects` that each name an `effect`")

    @property
    def has_selectors(self) -> bool:
        """Whether any of `where`, `ids` and `limit` is set."""
        return bool(self.where or self.ids or self.limit)

    @property
    def layers(self) -> tuple[LayerRecipe, ...]:
        """All layers in rendering order."""
        return (self,) if self.effect else self.effects

    @property
    def effect_specs(self) -> list[str]:
        """The spec of each layer's effect."""
        return [layer.effect for layer in self.layers if layer.effect]


class Recipe(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A recipe file, merged with those that it extends."""

    name: str
    version: int = 1
    description: str = ""
    source: str | None = None  # a public data set; without one, any source
    classes: list[str] | dict[str, ClassRule | None] | None = None  # by default the source's own
    ignore: tuple[str, ...] | None = None
    groups: str | None = None  # a CSV file of the group, such as the drive, of each image
    duplicates: str | None = None  # like `groups`, but it lists only the images that have a copy
    metadata: str | None = None  # a CSV file of the attributes of each image
    protocol: str | None = None
    quality_size: tuple[EdgeLength, EdgeLength] | None = None
    image_format: ImageFormat = "png"
    label_size: Literal["stated", "image"] | None = None  # which size the boxes refer to, where the two differ
    pixel_range: float | tuple[float, float] | None = None  # of source images with more than 8 bits per channel
    depth: str | None = None
    field_of_view: Annotated[float, Meta(ge=0, lt=180)] | None = None
    conditions: dict[str, ConditionRecipe]
    training: dict[str, ConditionRecipe] = field(default_factory=dict)

    def build_label_map(self) -> LabelMap | None:
        """Return the label map of `classes`, or None if the recipe uses its source's classes."""
        if self.classes is None:
            return None
        rules = self.classes if isinstance(self.classes, dict) else dict.fromkeys(self.classes)
        return LabelMap(classes={name: rule or ClassRule() for name, rule in rules.items()})


def load_recipe(recipe: str | Path) -> Recipe:
    """Load and validate `recipe`, the name of a built-in recipe or the path of a YAML file."""
    merged_keys: dict[str, Any] = {}
    for path, file_keys in read_inheritance_chain("recipe", recipe, list_recipe_files()):
        merged_keys = _merge_keys(merged_keys, path, file_keys)
    loaded_recipe = convert_to_type(merged_keys, Recipe, path)
    _validate_recipe(loaded_recipe, path)
    return loaded_recipe


def _validate_recipe(recipe: Recipe, path: Path) -> None:
    if not recipe.conditions:
        raise UserError(f"{path}: `conditions` is empty, but needs at least one condition.")
    if recipe.classes in ([], {}):
        raise UserError(f"{path}: `classes` is empty, but needs at least one class.")
    names = {*recipe.conditions, *recipe.training}
    lowercase_counts = Counter(name.lower() for name in names)
    for name in names:
        if not CONDITION_NAME.fullmatch(name) or lowercase_counts[name.lower()] > 1:
            raise UserError(f"{path}: the condition {name!r} needs a name of its own, of letters, digits and - _ . +")
    for name, condition in recipe.conditions.items():
        if not condition.layers and not condition.real and name != CLEAR:  # it would be scored as adverse weather
            raise UserError(f"{path}: the condition {name} has no effect. Name it `clear`, or mark it `real: true`.")
    if recipe.protocol:
        get_by_name(f"protocol in {path}:", recipe.protocol, PROTOCOLS)


def _merge_keys(base_keys: dict[str, Any], path: Path, file_keys: dict[str, Any]) -> dict[str, Any]:
    """Override `base_keys` with `file_keys`, read from `path`. Conditions merge by name, and `null` removes one."""
    uninherited_defaults = {"name": path.stem, "version": 1, "description": ""}
    merged_keys = {**base_keys, **uninherited_defaults, **_resolve_paths(file_keys, path.parent)}
    for section in ("conditions", "training"):
        if isinstance(file_keys.get(section), dict):
            inherited = base_keys.get(section, {})
            overrides = {name: _resolve_paths(value, path.parent) for name, value in file_keys[section].items()}
            merged_keys[section] = {
                name: value or {}
                for name, value in {**inherited, **overrides}.items()
                if value is not None or name not in inherited
            }
    return merged_keys


def _resolve_paths(settings: Any, directory: Path) -> Any:
    """Return the unvalidated recipe, condition or layer `settings` with its paths resolved against `directory`."""
    if not isinstance(settings, dict):
        return settings
    directory = directory.absolute()
    resolved_settings = dict(settings)
    for key in ("published", "groups", "duplicates", "metadata", "ids"):
        if settings.get(key):
            resolved_settings[key] = str(directory / str(settings[key]))
    for key in ("effect", "depth"):
        spec = parse_spec(str(settings.get(key)))
        if spec.is_python_file and spec.argument is not None:
            resolved_settings[key] = str(spec.resolve_name(directory))
        elif key == "depth" and has_directory_argument(spec, directory):
            resolved_settings[key] = str(spec.resolve_argument(directory))
    if isinstance(settings.get("effects"), list):
        resolved_settings["effects"] = [_resolve_paths(layer, directory) for layer in settings["effects"]]
    return resolved_settings
