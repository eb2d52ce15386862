"""The training config: its schema, its two sizes, and `extends`. This module does not import torch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict, get_args

from msgspec import Meta, Struct, field
from msgspec.structs import fields, replace

from weatherbench.errors import UserError, get_by_name
from weatherbench.methods.network_specs import get_object_name, is_plugin_network
from weatherbench.registry.resources import CONFIG_DIRECTORY, list_config_files
from weatherbench.utils.paths import slugify
from weatherbench.utils.progress import logger
from weatherbench.utils.serialization import convert_to_type, parse_exponent_numbers
from weatherbench.utils.specs import parse_spec
from weatherbench.utils.yaml_inheritance import read_inheritance_chain

SizeName = Literal["paper", "cpu"]
WeatherMode = Literal["recipe", "bpw", "none"]
OptimizerName = Literal["sgd", "adam", "adamw", "muon"]
ObjectiveName = Literal["restoration", "detection"]
LossName = Literal["l1", "mse", "charbonnier", "ssim"]
TrainingPrecision = Literal["auto", "float32", "float16", "bfloat16"]
PositiveInt = Annotated[int, Meta(ge=1)]
PositiveFloat = Annotated[float, Meta(gt=0, le=1e9)]
InputSize = Annotated[int, Meta(ge=32, le=8192)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
FractionBelowOne = Annotated[float, Meta(ge=0, lt=1)]

NON_RECIPE_WEATHER_MODES = ("none", "bpw")  # the modes that apply none of the recipe's effects
PLUGIN_KEYS = ("objective", "loss")  # None for a built-in network, and then neither hashed nor recorded
# Hashes and records omit these keys while they have their defaults.
OPTIONAL_KEYS = (
    "frozen_layers",
    "frozen_batch_norm",
    "domain_loss_weight",
    "restoration_loss_weight",
    "pixel_loss_weight",
    "stop_on_stall",
)
DURATION_KEYS = ("epochs", "steps", "minutes")
WEIGHTS_SUFFIXES = (".safetensors", ".pt", ".pth")
PRETRAINED_DARKNET = "darknet53.c2ns_in1k"  # a timm model
BACKBONE_SETTINGS = frozenset({"backbone", "widths", "depths"})  # of YOLOv3, which without them has Darknet-53

# The keys of version 0.1.0, with their replacements. Configs reject them; stored checkpoints and records contain them.
RENAMED_KEYS = {
    "rate": "lr",
    "preprocessor_rate": "preprocessor_lr",
    "optimiser": "optimizer",
    "average": "ema_decay",
    "warm_up": "warmup_fraction",
    "final_share": "final_lr_ratio",
    "clip": "max_grad_norm",
    "held_out": "val_fraction",
    "most_held_out": "max_val_images",
    "checks": "val_count",
    "most_pixels": "max_pixels",
    "sides": "multiscale_sizes",
    "degraded": "weather_probability",
}


class NetworkConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """A network's registered name or the spec of a user's network, and the keyword arguments of its constructor."""

    network: str
    settings: dict[str, Any] = field(default_factory=dict)


class TrainingConfig(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The settings of a training run. docs/training.md explains each key.

    The fields but `compile`, and their order, enter `compute_run_key`, which decides whether a run can be resumed.
    """

    name: str
    description: str = ""
    size: SizeName

    preprocessor: NetworkConfig | None = None
    detector: NetworkConfig | None = None
    frozen: str | None = None
    init: str | None = None
    pretrained: bool = False
    frozen_layers: tuple[str, ...] = ()
    frozen_batch_norm: bool = False
    fit_anchors: bool = False
    objective: ObjectiveName | None = None
    loss: LossName | Literal["own"] | Annotated[dict[LossName, PositiveFloat], Meta(min_length=1)] | None = None
    domain_loss_weight: PositiveFloat | None = None
    restoration_loss_weight: PositiveFloat | None = None
    pixel_loss_weight: PositiveFloat | None = None

    weather: WeatherMode = "recipe"
    weather_probability: Fraction | None = None
    imgsz: InputSize = 448
    max_pixels: PositiveInt | None = None
    multiscale_sizes: tuple[InputSize, ...] = ()
    flip: Fraction = 0.5
    crop: Fraction = 0.5

    epochs: PositiveFloat | None = None
    steps: PositiveInt | None = None
    minutes: PositiveFloat | None = None
    batch_size: PositiveInt = 8
    optimizer: OptimizerName = "adam"
    lr: PositiveFloat = 1e-3
    preprocessor_lr: PositiveFloat | None = None
    final_lr_ratio: Fraction = 1.0
    warmup_fraction: FractionBelowOne = 0.0
    momentum: FractionBelowOne = 0.9
    weight_decay: Fraction = 0.0
    max_grad_norm: PositiveFloat | None = None
    ema_decay: FractionBelowOne = 0.0
    precision: TrainingPrecision = "auto"
    compile: bool = False
    stop_on_stall: bool | None = None  # None stops only a run that cannot be healthy
    seed: Annotated[int, Meta(ge=0)] = 0

    val_fraction: Annotated[float, Meta(ge=0, le=0.5)] = 0.1
    max_val_images: PositiveInt = 500
    val_count: PositiveInt = 20

    licence: str | None = None

    def __post_init__(self) -> None:
        if not (self.epochs or self.steps or self.minutes):
            raise ValueError("The run's length is missing: set `epochs`, `steps` or `minutes`")
        if not self.preprocessor and (self.frozen or not self.detector):
            raise ValueError("There is nothing to train: set `preprocessor`, or set `detector` without `frozen`")
        if self.name != slugify(self.name) or self.name == "none":
            raise ValueError(f"name must consist of letters, digits and - _ . +, and not be `none`, got {self.name!r}")
        if self.loss and self.objective != "restoration":
            raise ValueError("`loss` applies only to your own network with `objective: restoration`")
        if (self.frozen_layers or self.frozen_batch_norm) and not self.detector:
            raise ValueError("`frozen_layers` and `frozen_batch_norm` apply only to a config with a `detector`")
        if self.domain_loss_weight or self.restoration_loss_weight:
            self._validate_auxiliary_loss()

    def _validate_auxiliary_loss(self) -> None:
        if self.domain_loss_weight and self.restoration_loss_weight:
            raise ValueError("`domain_loss_weight` and `restoration_loss_weight` exclude each other: set one to null")
        key = "domain_loss_weight" if self.domain_loss_weight else "restoration_loss_weight"
        if self.preprocessor or not self.detector or self.detector.network != "yolov3":
            raise ValueError(f"`{key}` applies only to the detector network yolov3, without a `preprocessor`")
        if self.weather != "recipe":
            raise ValueError(f"`{key}` needs `weather: recipe`, got {self.weather}")
        if self.restoration_loss_weight and self.weather_probability == 0:
            raise ValueError(f"`{key}` needs weather, got `weather_probability: 0`")
        if self.has_target_domain and self.weather_probability is not None:
            raise ValueError(f"With `{key}`, half of each batch has weather: set `weather_probability` to null")
        if self.has_target_domain and self.batch_size % 2:
            raise ValueError(f"With `{key}`, batch_size must be even, got {self.batch_size}")

    @property
    def has_target_domain(self) -> bool:
        """Whether the first half of each batch is clear and labeled, and the second has weather and no labels."""
        return self.domain_loss_weight is not None

    @property
    def domain_batch_size(self) -> int:
        """The number of examples of each domain in a batch. Without a target domain, it is `batch_size`."""
        return self.batch_size // 2 if self.has_target_domain else self.batch_size

    @property
    def has_plugin_network(self) -> bool:
        """Whether the preprocessor is a user's network."""
        return self.preprocessor is not None and is_plugin_network(self.preprocessor.network)


class ConfigOverrides(TypedDict, total=False):
    """The keys of `TrainingConfig` that `train` accepts as keyword arguments."""

    name: str
    description: str
    preprocessor: dict[str, Any] | None
    detector: dict[str, Any] | None
    frozen: str | None
    init: str | None
    pretrained: bool | Literal["auto"]
    frozen_layers: Sequence[str]
    frozen_batch_norm: bool
    fit_anchors: bool
    objective: ObjectiveName | None
    loss: LossName | Literal["own"] | Mapping[LossName, float] | None
    domain_loss_weight: float | None
    restoration_loss_weight: float | None
    pixel_loss_weight: float | None
    weather: WeatherMode
    weather_probability: float | None
    imgsz: int
    max_pixels: int | None
    multiscale_sizes: Sequence[int]
    flip: float
    crop: float
    epochs: float | None
    steps: int | None
    minutes: float | None
    batch_size: int
    optimizer: OptimizerName
    lr: float
    preprocessor_lr: float | None
    final_lr_ratio: float
    warmup_fraction: float
    momentum: float
    weight_decay: float
    max_grad_norm: float | None
    ema_decay: float
    precision: TrainingPrecision
    compile: bool
    stop_on_stall: bool | None
    seed: int
    val_fraction: float
    max_val_images: int
    val_count: int
    licence: str | None


def load_config(config: str | Path, size: str, overrides: Mapping[str, Any] | None = None) -> TrainingConfig:
    """Load `config`, a built-in method's name, a YAML file or a user's network, with the files that it extends.

    `size` selects the section `paper` or `cpu` of each file. `overrides` take precedence over all files.
    """
    get_by_name("size", size, dict.fromkeys(get_args(SizeName)))
    overrides = overrides or {}
    _reject_renamed_keys(overrides, config)
    if not str(config).lower().endswith((".yaml", ".yml")) and is_plugin_network(str(config)):
        name = slugify(get_object_name(str(config)))
        chain = [(Path(f"{name}.yaml"), {"preprocessor": {"network": str(config)}})]
    else:
        chain = read_inheritance_chain("method", config, list_config_files())
    merged = _merge_chain(chain, size, overrides)
    if _has_plugin_network(merged):
        objective = merged.get("objective") or ("detection" if merged.get("detector") else "restoration")
        get_by_name("objective", str(objective), dict.fromkeys(get_args(ObjectiveName)))
        if not chain[0][0].is_relative_to(CONFIG_DIRECTORY):
            defaults_path = CONFIG_DIRECTORY / "plugin" / f"{objective}.yaml"
            defaults = read_inheritance_chain("method", defaults_path, list_config_files())
            merged = _merge_chain([*defaults, *chain], size, overrides)
        merged["objective"] = objective
        merged["preprocessor"] = parse_exponent_numbers(merged["preprocessor"])
    elif merged.get("loss"):
        raise UserError(f"{config}: `loss` applies only to your own network. A built-in network has its paper's loss.")
    is_automatic = merged.get("pretrained") == "auto"
    if is_automatic:
        del merged["pretrained"]
    loaded_config = convert_to_type(merged | {"size": size}, TrainingConfig, config)
    is_end_to_end = loaded_config.preprocessor and loaded_config.detector and not loaded_config.frozen
    if not is_end_to_end or loaded_config.weather == "none":  # so that no record names a loss that was not used
        loaded_config = replace(loaded_config, pixel_loss_weight=None)
    loads_weights = loaded_config.init or loaded_config.frozen
    if loaded_config.pretrained or (is_automatic and not loads_weights):
        return _select_pretrained_darknet(loaded_config)
    return loaded_config


def _select_pretrained_darknet(config: TrainingConfig) -> TrainingConfig:
    """Return `config` with timm's pretrained Darknet-53 if its detector is a YOLOv3 on the default backbone.

    The built-in Darknet cannot take those weights, which need another activation slope and a normalized input.
    """
    detector = config.detector
    if not detector or detector.network != "yolov3" or not BACKBONE_SETTINGS.isdisjoint(detector.settings):
        return config
    settings = detector.settings | {"backbone": PRETRAINED_DARKNET}
    return replace(config, pretrained=True, detector=replace(detector, settings=settings))


def _has_plugin_network(layer: Mapping[str, Any]) -> bool:
    preprocessor = layer.get("preprocessor")
    network = preprocessor.get("network") if isinstance(preprocessor, dict) else None
    return isinstance(network, str) and is_plugin_network(network)


def _merge_chain(
    chain: Sequence[tuple[Path, Mapping[str, Any]]], size: str, overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the keys for `size` of the files in `chain`, from the root ancestor down, and then `overrides`."""
    merged: dict[str, Any] = {}
    for path, keys in chain:
        content = dict(keys)
        sections = {name: content.pop(name, None) or {} for name in get_args(SizeName)}
        if "size" in content:
            raise UserError(f"{path}: `size` is not a config key. --size selects the section `paper` or `cpu`.")
        if not isinstance(sections[size], dict):
            raise UserError(f"{path}: `{size}` must be a mapping with the keys of one size, got {sections[size]!r}.")
        merged |= {"name": slugify(path.stem), "description": ""}
        for layer in (content, sections[size]):
            _reject_renamed_keys(layer, path)
            merged = merge_config_layer(merged, _resolve_paths(layer, path.parent))
            _warn_of_unused_settings(layer, merged, path)
    if "lr" in overrides:  # --lr applies to every network
        merged.pop("preprocessor_lr", None)
    merged = merge_config_layer(merged, overrides)
    _warn_of_unused_settings(overrides, merged, "The argument `detector`")
    return merged


def _warn_of_unused_settings(layer: Mapping[str, Any], merged: Mapping[str, Any], location: str | Path) -> None:
    """Log a warning if `layer` shapes the built-in Darknet, and `merged`, which includes it, has another backbone."""
    match layer, merged:
        case {"detector": {"settings": dict(settings)}}, {"detector": {"settings": {"backbone": backbone}}}:
            if backbone != "darknet" and ("widths" in settings or "depths" in settings):
                logger.warning("%s: `widths` and `depths` have no effect on the backbone %s.", location, backbone)


def omit_default_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values`, the fields of a config, without those of `OPTIONAL_KEYS` that have their defaults."""
    defaults = {entry.name: entry.default for entry in fields(TrainingConfig) if entry.name in OPTIONAL_KEYS}
    return {key: value for key, value in values.items() if key not in defaults or value != defaults[key]}


def upgrade_stored_config(training: Mapping[str, Any]) -> dict[str, Any]:
    """Return `training`, a config from a checkpoint or record of any version, with the current key names."""
    upgraded = {RENAMED_KEYS.get(key, key): value for key, value in training.items()}
    if "started_from" in upgraded:
        upgraded["started_from"] = upgrade_stored_config(upgraded["started_from"])
    return upgraded


def _reject_renamed_keys(layer: Mapping[str, Any], location: str | Path) -> None:
    if messages := [f"`{key}` was renamed to `{RENAMED_KEYS[key]}`" for key in layer if key in RENAMED_KEYS]:
        raise UserError(f"{location}: {'; '.join(messages)}.")


def merge_config_layer(base: dict[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` updated with `layer`, without the inherited keys that conflict. Network settings are merged."""
    conflicting_keys: list[str] = []
    if any(key in layer for key in DURATION_KEYS):
        conflicting_keys += DURATION_KEYS
    if "imgsz" in layer:
        conflicting_keys += ["max_pixels", "multiscale_sizes"]
    merged = {key: value for key, value in base.items() if key not in conflicting_keys} | dict(layer)
    for role in ("preprocessor", "detector"):
        inherited, override = base.get(role), layer.get(role)
        if not (isinstance(inherited, dict) and isinstance(override, dict)):
            continue
        if override.get("network") in (None, inherited.get("network")):
            merged[role] = inherited | override
            if isinstance(inherited.get("settings"), dict) and isinstance(override.get("settings"), dict):
                merged[role]["settings"] = inherited["settings"] | override["settings"]
        elif role == "preprocessor" and "pixel_loss_weight" not in layer:
            merged.pop("pixel_loss_weight", None)  # it belongs to the replaced network
    return merged


def _resolve_paths(layer: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Return `layer` with the paths of weights files and of a network's file resolved against `directory`."""
    resolved = dict(layer)
    for key in ("frozen", "init"):
        value = layer.get(key)
        if isinstance(value, str) and value.endswith(WEIGHTS_SUFFIXES):
            spec = parse_spec(value)
            spec = spec.resolve_name(directory) if spec.argument is None else spec.resolve_argument(directory)
            resolved[key] = str(spec)
    if _has_plugin_network(layer) and (spec := parse_spec(layer["preprocessor"]["network"])).is_python_file:
        resolved["preprocessor"] = layer["preprocessor"] | {"network": str(spec.resolve_name(directory))}
    return resolved
