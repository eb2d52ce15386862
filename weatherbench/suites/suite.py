"""A suite: a lazy map from a condition and an image id to a sample."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import product
from pathlib import Path

from weatherbench.datasets.ids import IdIndex
from weatherbench.errors import UserError, get_by_name
from weatherbench.structures.images import Image
from weatherbench.structures.samples import Frame, Sample
from weatherbench.suites.plan import SuitePlan


class Suite(ABC):
    """The images and labels that `plan` describes. Iterating yields every frame under every condition.

    An index selects a sample in the same order, so a suite is a map-style data set for a torch `DataLoader`.
    """

    source_paths: tuple[Path, ...] = ()  # absolute, as `find_source` takes them; empty for stored suites

    def __init__(self, plan: SuitePlan) -> None:
        self.plan = plan

    @property
    def runs_external_code(self) -> bool:
        """Whether loading an image can run a plug-in, a library's transform or a depth provider."""
        return False

    @abstractmethod
    def load_images(self, frame: Frame, conditions: Iterable[str]) -> tuple[Image, Iterator[Image]]:
        """Return the clear image of `frame`, and an iterator over its image under each of `conditions`."""

    def build_id_index(self) -> IdIndex:
        """Return the index that resolves user-given references to the ids of this suite's frames."""
        return self.plan.build_id_index()

    def with_decode_cache(self) -> "Suite":
        """Return an equivalent suite that may cache decoded images, for repeated passes."""
        return self

    def iterate_samples(self, frame: Frame, conditions: list[str]) -> Iterator[Sample]:
        """Yield `frame` under each of `conditions`, decoding its source image once. Thread-safe."""
        clear, images = self.load_images(frame, conditions)
        clear.flags.writeable = False
        for name, image in zip(conditions, images, strict=True):
            image.flags.writeable = False
            yield Sample(frame, name, image, None if self.plan.conditions[name].real else clear)

    def sample(self, condition: str, image_id: str) -> Sample:
        """Return the image `image_id` under `condition`."""
        frames = self._frames_by_id[get_by_name("condition", condition, self.plan.conditions).frames]
        if image_id not in frames:
            raise UserError(f"The condition {condition} has no image {image_id!r}.")
        return next(self.iterate_samples(frames[image_id], [condition]))

    def __iter__(self) -> Iterator[Sample]:
        for key, frames in self.plan.frames.items():
            for frame in frames:
                yield from self.iterate_samples(frame, self.plan.get_conditions_for_frames(key))

    def __getitem__(self, index: int) -> Sample:
        frame, condition = self._sample_keys[operator.index(index)]
        return next(self.iterate_samples(frame, [condition]))

    def __len__(self) -> int:
        return sum(len(self.plan.frames_of(name)) for name in self.plan.conditions)

    @cached_property
    def _sample_keys(self) -> list[tuple[Frame, str]]:
        conditions = {key: self.plan.get_conditions_for_frames(key) for key in self.plan.frames}
        return [pair for key, frames in self.plan.frames.items() for pair in product(frames, conditions[key])]

    @cached_property
    def _frames_by_id(self) -> dict[str, dict[str, Frame]]:
        return {key: {frame.id: frame for frame in frames} for key, frames in self.plan.frames.items()}
