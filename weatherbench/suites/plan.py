"""The plan of one split of a suite: everything but its pixels. Manifests store it, and fingerprints hash it."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from weatherbench.datasets.ids import IdIndex
from weatherbench.errors import UserError, get_by_name
from weatherbench.structures.images import Size
from weatherbench.structures.label_map import LabelMap
from weatherbench.structures.samples import Frame
from weatherbench.suites.recipe import ImageFormat
from weatherbench.utils.hashing import derive_seed, hash_json

# The stored form of a condition subset in `SuitePlan.partial`, and the pattern that decodes it.
_CONDITION_SUBSET_NOTE = "{} of {} conditions"
_CONDITION_SUBSET_PATTERN = re.compile(_CONDITION_SUBSET_NOTE.format(r"\d+", r"\d+"))


class EffectLayer(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One effect of a condition."""

    effect: str | None = None
    effect_version: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    severity: float | dict[str, float] = 0.0  # a constant, or a value by image id
    highest: float = 0.0  # the highest severity that the recipe allows, at which the canary is rendered
    canary: tuple[float, ...] = ()

    def get_severity(self, frame: Frame) -> float:
        """Return the severity at which this layer is rendered on `frame`."""
        return self.severity[frame.id] if isinstance(self.severity, dict) else self.severity


class ConditionPlan(EffectLayer, frozen=True, kw_only=True):
    """One condition. The inherited fields describe its first layer."""

    frames: str  # a key of SuitePlan.frames
    then: tuple[EffectLayer, ...] = ()  # the later layers, in rendering order
    real: bool = False
    mixed: bool = False  # a training condition rendered on test frames; scored only on request

    @property
    def layers(self) -> tuple[EffectLayer, ...]:
        """All layers in rendering order; empty for a condition without an effect."""
        return (self, *self.then) if self.effect else ()

    @property
    def canaries(self) -> tuple[float, ...]:
        """The concatenated canaries of all layers."""
        return tuple(value for layer in self.layers for value in layer.canary)


class SuitePlan(Struct, frozen=True, kw_only=True):
    """The conditions, frames and classes of one split. Its field names are stored in manifests."""

    recipe: str
    version: int
    split: str
    split_note: str
    seed: int
    image_format: ImageFormat
    protocol: str
    quality_size: Size | None
    labelling: LabelMap
    conditions: dict[str, ConditionPlan]
    frames: dict[str, list[Frame]]  # each list sorted by id, and shared by the conditions that use it
    partial: tuple[str, ...] = ()  # notes on what is omitted from the recipe
    depth: str | None = None  # a description of the frames' depth source
    image_paths: dict[str, str] = field(default_factory=dict)  # by id, for ids that differ from their file's stem
    empty_conditions: tuple[str, ...] = ()  # requested, explicitly or by default, but dropped for having no images
    base_recipe: str = ""  # if the conditions come from attributes: the recipe that gives the other settings

    @property
    def image_subset_notes(self) -> tuple[str, ...]:
        """The notes of `partial` that concern images, which still apply if the conditions are replaced."""
        return tuple(note for note in self.partial if not _CONDITION_SUBSET_PATTERN.fullmatch(note))

    def list_images(self) -> list[tuple[str, Path | None]]:
        """Return each frame's id, with its path within the source if the id is not the file's stem."""
        paths = {image_id: Path(path) for image_id, path in self.image_paths.items()}
        return [(frame.id, paths.get(frame.id)) for frames in self.frames.values() for frame in frames]

    def build_id_index(self) -> IdIndex:
        """Return the index that resolves user-given references to the ids of these frames."""
        return IdIndex(self.list_images())

    def exclude_ids(self, ids: set[str]) -> "SuitePlan":
        """Return this plan without the frames that have these exact `ids`."""
        remaining_ids = {image_id for image_id, _ in self.list_images()} - ids
        if not remaining_ids:
            raise UserError(f"The list of ids to withhold names every {self.split} image.")
        return self.select(None, None, remaining_ids)

    def frames_of(self, condition: str) -> list[Frame]:
        """Return the frames of `condition`, sorted by id."""
        return self.frames[self.conditions[condition].frames]

    def get_conditions_for_frames(self, frames_key: str) -> list[str]:
        """Return the names of the conditions on the frames `frames_key`."""
        return [name for name, condition in self.conditions.items() if condition.frames == frames_key]

    def derive_effect_seed(self, condition: str, frame: Frame, layer_index: int = 0) -> int:
        """Return the seed of layer `layer_index` of `condition` on `frame`.

        It is independent of the severity, of the other images, and of the other effects in the stack.
        """
        *earlier_effects, effect = (layer.effect for layer in self.conditions[condition].layers[: layer_index + 1])
        # A repeated effect repeats its name, so that each occurrence has its own seed.
        effect_names = [effect] * (1 + earlier_effects.count(effect))
        return derive_image_seed(self.seed, effect_names, frame.id)

    def compute_condition_fingerprints(self) -> dict[str, str]:
        """Return a hash of each condition's source files, labels, classes and effect parameters, by name."""
        frame_hashes = {key: hash_json(frames) for key, frames in self.frames.items()}
        fingerprints = {}
        for name, condition in self.conditions.items():
            effect_parameters: list[object] = []
            for layer in condition.layers:
                severities = [layer.get_severity(frame) for frame in self.frames_of(name)]
                effect_parameters += [layer.effect, layer.effect_version, layer.options, severities, self.seed]
            pixels = (frame_hashes[condition.frames], effect_parameters or None, condition.real, self.image_format)
            fingerprints[name] = hash_json(pixels, list(self.labelling.classes), self.labelling, self.quality_size)
        return fingerprints

    def compute_fingerprint(self) -> str:
        """Return the hash that identifies this split. Mixed conditions count only if there are no others."""
        fingerprints = self.compute_condition_fingerprints()
        scored_fingerprints = {name: value for name, value in fingerprints.items() if not self.conditions[name].mixed}
        return hash_json(self.recipe, self.version, self.seed, self.split, scored_fingerprints or fingerprints)

    def select(self, conditions: Collection[str] | None, limit: int | None, ids: Collection[str] | None) -> "SuitePlan":
        """Return the subset with `conditions` (by default, the unmixed ones) on at most `limit` of the images `ids`."""
        default_names = [name for name, condition in self.conditions.items() if not condition.mixed]
        names, condition_notes = select_conditions(self.conditions, default_names, conditions)
        used_keys = {self.conditions[name].frames for name in names}
        used_frames = {key: frames for key, frames in self.frames.items() if key in used_keys}
        if ids is not None:
            ids = replace(self, frames=used_frames).build_id_index().resolve_references(ids)
        available_ids = {key: [frame.id for frame in frames] for key, frames in used_frames.items()}
        selected_ids, image_notes = select_ids(available_ids, limit, ids)
        selected_frames = {
            key: [frame for frame in frames if frame.id in selected_ids[key]]
            for key, frames in used_frames.items()
            if selected_ids[key]
        }
        selected_conditions = {
            name: self.conditions[name] for name in names if self.conditions[name].frames in selected_frames
        }
        empty_conditions = [name for name in names if name not in selected_conditions]
        if not conditions:
            empty_conditions += self.empty_conditions
        return replace(
            self,
            conditions=selected_conditions,
            frames=selected_frames,
            partial=(*self.partial, *condition_notes, *image_notes),
            empty_conditions=tuple(empty_conditions),
        )


def select_conditions(
    available_names: Iterable[str], default_names: list[str], requested_names: Collection[str] | None
) -> tuple[list[str], list[str]]:
    """Return `requested_names`, or else `default_names`, in the order of `available_names`.

    The second result holds a note for `SuitePlan.partial` if any of `default_names` is omitted.
    """
    names = dict.fromkeys(available_names)
    for name in requested_names or ():
        get_by_name("condition", name, names)
    selected_names = [name for name in names if name in (requested_names or default_names)]
    selected_count = len(set(default_names) & set(selected_names))
    if selected_count < len(default_names):
        return selected_names, [_CONDITION_SUBSET_NOTE.format(selected_count, len(default_names))]
    return selected_names, []


def select_ids(
    available_ids: dict[str, list[str]], limit: int | None, references: Collection[str] | None
) -> tuple[dict[str, set[str]], list[str]]:
    """Return, for each sorted list of `available_ids`, the first `limit` ids that `references` denote.

    None means no restriction. The second result holds a note for `SuitePlan.partial` if any id is omitted.
    """
    if limit is not None and limit < 1:
        raise UserError(f"The limit must be at least 1, not {limit}.")
    candidate_ids = available_ids
    if references is not None:
        index = IdIndex((image_id, None) for ids in available_ids.values() for image_id in ids)
        requested_ids = index.resolve_references(references)
        candidate_ids = {
            key: [image_id for image_id in ids if image_id in requested_ids] for key, ids in available_ids.items()
        }
    selected_ids = {key: set(ids[:limit]) for key, ids in candidate_ids.items()}
    selected_count, total_count = sum(map(len, selected_ids.values())), sum(map(len, available_ids.values()))
    if selected_count < total_count:
        return selected_ids, [f"{selected_count:,} of {total_count:,} images"]
    return selected_ids, []


def derive_image_seed(seed: int, effect_names: list[str | None], image_id: str) -> int:
    """Return the 31-bit seed with which the last of `effect_names` renders the image `image_id`, under `seed`."""
    return derive_seed(seed, *effect_names, image_id) >> 22
