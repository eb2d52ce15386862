"""Plans a recipe's condition: loads and validates its effects, and samples each image's severity."""

from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import asdict

from weatherbench.datasets.parsing import parse_numbers
from weatherbench.datasets.source import DatasetSource, SourceEntry
from weatherbench.errors import UserError
from weatherbench.structures.samples import Frame
from weatherbench.suites.canary import compute_canary
from weatherbench.suites.entries import resolve_image_table
from weatherbench.suites.plan import ConditionPlan, EffectLayer
from weatherbench.suites.recipe import ConditionRecipe, LayerRecipe, RandomSeverity
from weatherbench.utils.hashing import derive_seed
from weatherbench.utils.serialization import read_id_table
from weatherbench.weather.effects import find_effect

PublishedTables = Mapping[str, Mapping[str, str]]
"""The severities by image id of each `published` file, by the file's path."""

_DEFAULT_EXTERNAL_SEVERITY = 1.0


def read_published_tables(
    condition: ConditionRecipe, entries: list[SourceEntry], sources: Mapping[str, DatasetSource]
) -> PublishedTables:
    """Return the `published` tables of `condition`, keyed by the ids of `entries`, which belong to `sources`."""
    paths = {layer.published for layer in condition.layers if layer.published}
    return {path: resolve_image_table(read_id_table(Path(path)), path, entries, sources) for path in paths}


def plan_condition(
    name: str,
    condition: ConditionRecipe,
    frames_key: str,
    frames: list[Frame],
    seed: int,
    published_tables: PublishedTables,
) -> ConditionPlan:
    """Return the plan of `condition`, called `name`, on `frames`, whose key in the suite's plan is `frames_key`.

    Random severities are derived from `seed`, except where `published_tables` fixes them.
    """
    if not condition.layers:
        return ConditionPlan(frames=frames_key, real=condition.real)
    first_layer, *later_layers = (
        _plan_layer(name, layer, frames, seed, published_tables) for layer in condition.layers
    )
    return ConditionPlan(frames=frames_key, real=condition.real, then=tuple(later_layers), **asdict(first_layer))


def _plan_layer(
    condition_name: str, layer: LayerRecipe, frames: list[Frame], seed: int, published_tables: PublishedTables
) -> EffectLayer:
    assert layer.effect
    effect = find_effect(layer.effect, layer.options)
    if not effect.entry.takes_severity and layer.severity is not None:
        raise UserError(f"The condition {condition_name}: {effect.name} takes its own `options`, not a severity.")
    if layer.severity is None and not effect.entry.is_external:
        raise UserError(
            f"The condition {condition_name} needs a `severity` for {effect.name}, {effect.format_severity_range()}."
        )
    if effect.entry.needs_depth and not all(frame.depth for frame in frames):
        raise UserError(f"The effect {effect.name} needs depth. Set a depth source, such as --depth lidar.")

    setting = _DEFAULT_EXTERNAL_SEVERITY if layer.severity is None else layer.severity
    stated_severities = list(setting.between or setting.among) if isinstance(setting, RandomSeverity) else [setting]
    severity: float | dict[str, float] = stated_severities[0]
    all_severities = set(stated_severities)
    if isinstance(setting, RandomSeverity) or layer.published:
        published_table = published_tables[layer.published] if layer.published else {}
        severity = {}
        for frame in frames:
            text = published_table.get(frame.id, str(_sample_severity(setting, seed, effect.name, frame.id)))
            severity[frame.id] = parse_numbers([text], f"{layer.published}, {frame.id}")[0]
        all_severities.update(severity.values())
    for value in all_severities:
        effect.check_severity(value)
    return EffectLayer(
        effect=effect.name,
        effect_version=effect.version,
        options=layer.options,
        severity=severity,
        highest=max(stated_severities),
        canary=compute_canary(effect, max(stated_severities)),
    )


def _sample_severity(setting: float | RandomSeverity, seed: int, effect_name: str, image_id: str) -> float:
    if isinstance(setting, RandomSeverity):
        return setting.compute_quantile(derive_seed(seed, "severity", effect_name, image_id) / 2**53)
    return setting
