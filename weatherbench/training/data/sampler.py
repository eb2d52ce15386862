"""The training examples of a suite, with synthetic weather that is resampled in each epoch."""

import copy
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from weatherbench.errors import UserError
from weatherbench.methods.preprocessors.filters.bpw import bpw_augment
from weatherbench.structures.images import Size
from weatherbench.structures.samples import Frame, Sample
from weatherbench.suites.plan import ConditionPlan, EffectLayer
from weatherbench.suites.suite import Suite
from weatherbench.training.config import TrainingConfig
from weatherbench.training.data.validation_split import split_validation_frames
from weatherbench.utils.hashing import derive_seed

DEFAULT_BPW_PROBABILITY = 2 / 3  # ERUP's paper states none; IA-YOLO and GDIP degrade this fraction of images
CANVAS_STRIDE = 32
CACHED_EPOCH_COUNT = 4

# The values of these labels determine the random streams.
VALIDATION_SEED_LABEL = "check"
EPOCH_SEED_LABEL = "epoch"
TARGET_EPOCH_SEED_LABEL = "target epoch"


class _Epoch(NamedTuple):
    frames: list[Frame]  # in sampling order
    suite: Suite


class TrainingSampler:
    """An infinite sequence of examples from `suite`, as `config` specifies.

    An example depends only on its index and the config, so any process can load it in any order.

    With `config.has_target_domain`, `frames` and `val_frames` are the source domain, and are rendered without weather.
    The second half of each batch comes from `target_domain_frames`, whose labels must not be used.
    """

    def __init__(self, suite: Suite, config: TrainingConfig) -> None:
        self.suite, self.config = suite.with_decode_cache(), config
        self._conditions_by_frame: dict[Frame, list[str]] = defaultdict(list)
        for name in suite.plan.conditions:
            for frame in suite.plan.frames_of(name):
                self._conditions_by_frame[frame].append(name)
        self.frames, self.val_frames = split_validation_frames(
            self._conditions_by_frame, config.val_fraction, config.max_val_images
        )
        self.target_domain_frames: list[Frame] = []
        if config.has_target_domain:
            self._separate_domains()
        self._get_epoch = lru_cache(CACHED_EPOCH_COUNT)(self._begin_epoch)

    def has_weather(self) -> bool:
        """Return whether a training frame has a condition with weather."""
        return bool(self._select_frames(self.frames, _has_weather))

    def has_image_pairs(self) -> bool:
        """Return whether some examples are a clear image with a synthetic degradation."""
        if self.config.weather == "none" or self.config.weather_probability == 0:
            return False
        predicate = _has_clear_image if self.config.weather == "bpw" else _has_synthetic_weather
        return bool(self._select_frames(self.frames, predicate))

    def require_weather(self) -> None:
        """Raise UserError unless a training frame has a condition with weather."""
        if not self.has_weather():
            raise UserError(
                f"{self.config.name} learns from weather, and the training conditions of {self.suite.plan.recipe} have "
                f"none: {', '.join(self.suite.plan.conditions)}. Use a recipe with weather under `training`."
            )

    def list_real_conditions(self) -> list[str]:
        """Return the names of the conditions of real weather, whose samples have no clear image."""
        return [name for name, condition in self.suite.plan.conditions.items() if condition.real]

    def require_clear_images(self, subject: str) -> None:
        """Raise UserError if a condition is real weather. `subject` names what needs the clear images."""
        if real_conditions := self.list_real_conditions():
            raise UserError(
                f"{subject} is trained on clear images, and the condition {real_conditions[0]} has none. "
                "Exclude it with --conditions."
            )

    def is_in_target_domain(self, example_index: int) -> bool:
        """Return whether the example `example_index` is in the unlabeled half of its batch, if there is one."""
        return example_index % self.config.batch_size >= self.config.domain_batch_size

    def get_frame(self, example_index: int) -> Frame:
        """Return the frame of the example `example_index`."""
        return self._locate_example(example_index)[1]

    def load_sample(self, example_index: int, generator: np.random.Generator) -> Sample:
        """Return the example `example_index`, in a condition that `generator` selects."""
        suite, frame = self._locate_example(example_index)
        return self._render_sample(suite, frame, generator, self.is_in_target_domain(example_index))

    def load_val_sample(self, frame: Frame) -> Sample:
        """Return the sample of the validation frame `frame`, which is the same at every validation."""
        generator = np.random.default_rng(derive_seed(VALIDATION_SEED_LABEL, frame.id))
        return self._render_sample(self.suite, frame, generator, is_target_domain=False)

    def _select_frames(self, frames: list[Frame], predicate: Callable[[ConditionPlan], bool]) -> list[Frame]:
        """Return those of `frames` that have a condition for which `predicate` is true."""
        names = {name for name, condition in self.suite.plan.conditions.items() if predicate(condition)}
        return [frame for frame in frames if not names.isdisjoint(self._conditions_by_frame[frame])]

    def _separate_domains(self) -> None:
        """Put the frames with weather in the target domain, and remove those of real weather from the source domain."""
        self.require_weather()
        self.target_domain_frames = self._select_frames(self.frames, _has_weather)
        real_frames = set(self._select_frames([*self.frames, *self.val_frames], lambda condition: condition.real))
        self.frames = [frame for frame in self.frames if frame not in real_frames]
        self.val_frames = [frame for frame in self.val_frames if frame not in real_frames]
        if not self.frames:
            raise UserError(
                f"{self.config.name} needs labeled clear images, and every training image of {self.suite.plan.recipe} "
                "is in a condition with `real: true`. Add a training condition of other images without it."
            )

    def _locate_example(self, example_index: int) -> tuple[Suite, Frame]:
        """Return the reseeded suite and the frame of the example `example_index`. Each domain has its own epochs."""
        is_target_domain, domain_batch_size = self.is_in_target_domain(example_index), self.config.domain_batch_size
        step, batch_index = divmod(example_index, self.config.batch_size)
        frame_count = len(self.target_domain_frames if is_target_domain else self.frames)
        epoch_index, frame_index = divmod(step * domain_batch_size + batch_index % domain_batch_size, frame_count)
        epoch = self._get_epoch(epoch_index, is_target_domain)
        return epoch.suite, epoch.frames[frame_index]

    def _begin_epoch(self, epoch: int, is_target_domain: bool) -> _Epoch:
        """Shuffle a domain's frames and reseed the suite for `epoch`. Reseeding has no effect on a stored suite."""
        frames = self.target_domain_frames if is_target_domain else self.frames
        seed = derive_seed(self.config.seed, TARGET_EPOCH_SEED_LABEL if is_target_domain else EPOCH_SEED_LABEL, epoch)
        generator, suite = np.random.default_rng(seed), copy.copy(self.suite)
        shuffled_frames = [frames[index] for index in generator.permutation(len(frames)).tolist()]
        conditions = {
            name: _shuffle_severities(condition, generator) for name, condition in suite.plan.conditions.items()
        }
        suite.plan = replace(suite.plan, seed=seed, conditions=conditions)
        return _Epoch(self._group_by_shape(shuffled_frames, epoch * len(frames)), suite)

    def _group_by_shape(self, frames: list[Frame], first_example_index: int) -> list[Frame]:
        """Reorder `frames`, which start at `first_example_index` of their domain, so that a batch has one canvas shape.

        Portrait and landscape frames in one batch would need a square canvas.
        """
        input_size = Size(self.config.imgsz, self.config.imgsz)
        ordered_frames: list[Frame] = []
        buckets: dict[Size, list[Frame]] = defaultdict(list)
        for frame in frames:
            bucket = buckets[frame.size.fit_within(input_size).round_up_to_stride(CANVAS_STRIDE)]
            bucket.append(frame)
            if (first_example_index + len(ordered_frames) + len(bucket)) % self.config.domain_batch_size == 0:
                ordered_frames += bucket
                bucket.clear()
        return ordered_frames + [frame for shape in sorted(buckets) for frame in buckets[shape]]

    def _render_sample(
        self, suite: Suite, frame: Frame, generator: np.random.Generator, is_target_domain: bool
    ) -> Sample:
        names = self._conditions_by_frame[frame]
        weather, probability = self.config.weather, self.config.weather_probability
        if self.config.has_target_domain:
            weather, probability = "recipe" if is_target_domain else "none", 1
        if weather == "recipe":
            if probability is not None:
                has_weather = generator.random() < probability
                names = [name for name in names if _has_weather(suite.plan.conditions[name]) == has_weather] or names
            return next(suite.iterate_samples(frame, [names[generator.integers(len(names))]]))
        image, _ = suite.load_images(frame, names[:1])
        clear_image = image if any(_has_clear_image(suite.plan.conditions[name]) for name in names) else None
        if probability is None:
            probability = DEFAULT_BPW_PROBABILITY
        if weather == "bpw" and generator.random() < probability:
            return Sample(frame, "bpw", bpw_augment(image, generator), clear_image)
        return Sample(frame, "clear", image, clear_image)


def _has_weather(condition: ConditionPlan) -> bool:
    return condition.real or condition.effect is not None


def _has_clear_image(condition: ConditionPlan) -> bool:
    return not condition.real


def _has_synthetic_weather(condition: ConditionPlan) -> bool:
    return _has_weather(condition) and _has_clear_image(condition)


def _shuffle_severities[Layer: EffectLayer](layer: Layer, generator: np.random.Generator) -> Layer:
    """Return `layer` with its per-image severities permuted among its images."""
    if isinstance(layer, ConditionPlan):
        layer = replace(layer, then=tuple(_shuffle_severities(next_layer, generator) for next_layer in layer.then))
    if not isinstance(layer.severity, dict):
        return layer
    severities = generator.permutation(list(layer.severity.values())).tolist()
    return replace(layer, severity=dict(zip(layer.severity, severities, strict=True)))
