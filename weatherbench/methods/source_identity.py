"""Decides whether trained weights and a suite come from the same source, also after the source has moved."""

from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from weatherbench.methods.provenance import FRAME_KEY
from weatherbench.structures.samples import Frame
from weatherbench.suites.source_images import list_source_entries, read_image_key
from weatherbench.suites.sources import UNNAMED_SOURCE
from weatherbench.suites.suite import Suite
from weatherbench.utils.hashing import hash_json

SAMPLE_SIZE = 32  # images hashed per split: the first by id, which `--limit` keeps too
NO_MATCH, SAME_TEST_IMAGES, SAME_TRAINING_IMAGES, SAME_SOURCE = range(4)


class SourceIdentity(Struct, frozen=True, kw_only=True):
    """The identifiers of a suite's source data. An empty field is unknown."""

    names: frozenset[str] = frozenset()  # the recipe's names for the sources
    datasets: frozenset[str] = frozenset()  # the public data sets among them
    paths: frozenset[str] = frozenset()
    training_keys: frozenset[str] = frozenset()  # content hashes of some images
    test_keys: frozenset[str] = frozenset()

    @property
    def key(self) -> str:
        """A file name that differs between sources."""
        return hash_json(sorted(self.datasets | self.paths | self.training_keys))[:16]


def identify_source(suite: Suite) -> SourceIdentity:
    """Return the identity of the source of `suite`. Hashes up to `SAMPLE_SIZE` files of each split."""
    frames = [frame for frame_list in suite.plan.frames.values() for frame in frame_list]
    names = frozenset(key.partition("-")[0] for key in suite.plan.frames)
    if all(frame.dataset for frame in frames):
        return SourceIdentity(names=names, datasets=frozenset(frame.dataset for frame in frames))
    keys = {}
    for split in ("train", "test"):
        entries = sorted(list_source_entries(suite, split), key=lambda entry: entry.id)[:SAMPLE_SIZE]
        if split == suite.plan.split:
            entries += frames[:SAMPLE_SIZE]
        keys[split] = frozenset(
            filter(None, (entry.keys[0] if isinstance(entry, Frame) else read_image_key(entry) for entry in entries))
        )
    paths = frozenset(str(path.resolve()) for path in suite.source_paths)
    return SourceIdentity(names=names, paths=paths, training_keys=keys["train"], test_keys=keys["test"])


def infer_source(frame_keys: Iterable[str]) -> SourceIdentity:
    """Return the identity of the source whose training images have these `Frame.keys`."""
    keys = frozenset(frame_keys)
    datasets = frozenset(match["dataset"] for key in keys if (match := FRAME_KEY.fullmatch(key)) and match["dataset"])
    return SourceIdentity(names=datasets or frozenset([UNNAMED_SOURCE]), datasets=datasets, training_keys=keys)


def rate_source_match(trained: SourceIdentity, requested: SourceIdentity) -> int:
    """Return how strong the evidence is that weights from `trained` are meant for `requested`: `NO_MATCH` or higher."""
    shares_images = trained.training_keys & requested.training_keys or trained.test_keys & requested.test_keys
    if (trained.paths & requested.paths and shares_images) or trained.datasets & requested.datasets:
        return SAME_SOURCE
    if trained.training_keys & requested.training_keys:
        return SAME_TRAINING_IMAGES
    if trained.test_keys & requested.test_keys and not requested.training_keys:
        return SAME_TEST_IMAGES
    # A recipe with several sources can train on one and test on another.
    if trained.names.isdisjoint(requested.names) and UNNAMED_SOURCE not in trained.names | requested.names:
        return SAME_TEST_IMAGES
    return NO_MATCH


def is_superseded(earlier: SourceIdentity, later: SourceIdentity) -> bool:
    """Return whether weights from `later` replace those from `earlier` as the latest.

    Two existing directories with the same images are different sources, since their labels can differ.
    """
    rating = rate_source_match(earlier, later)
    is_other_directory = bool(later.paths) and any(Path(path).exists() for path in earlier.paths)
    return rating == SAME_SOURCE or (rating == SAME_TRAINING_IMAGES and not is_other_directory)
