"""The training data and licenses of weights."""

import dataclasses
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from weatherbench.errors import UserError
from weatherbench.methods.components import NO_WEIGHTS, LoadedComponent

DECLARED_PREFIX = "declared:"  # marks a user-declared image reference among `Provenance.keys`
FRAME_KEY = re.compile(r"[0-9a-f]{16}|(?P<dataset>[a-z][a-z0-9-]*)/[^/.]+")  # the forms of `Frame.keys`


class Provenance(Struct, frozen=True, kw_only=True):
    """The training data and licenses of weights. The defaults mean that nothing is known."""

    trained_on: str | None = None  # a description of the training data; None if any of it is unknown
    keys: tuple[str, ...] = ()  # the `Frame.keys` of the known training images, and declared references
    complete: bool = False  # whether `keys` covers all training images
    licences: tuple[str, ...] = ()

    @classmethod
    def merge(cls, provenances: list["Provenance"]) -> "Provenance":
        """Return the provenance of weights that derive from all of `provenances`."""
        descriptions = [provenance.trained_on for provenance in provenances]
        sources = [source for description in descriptions for source in (description or "").split("; ")]
        return cls(
            trained_on=None if None in descriptions else "; ".join(dict.fromkeys(filter(None, sources))),
            keys=tuple(sorted({key for provenance in provenances for key in provenance.keys})),
            complete=all(provenance.complete for provenance in provenances),
            licences=tuple(
                dict.fromkeys(license_name for provenance in provenances for license_name in provenance.licences)
            ),
        )

    def with_declaration(self, trained_on: str | None, ids: Collection[str] | None) -> "Provenance":
        """Return a copy with the user's description `trained_on` and image `ids`, unless it is complete already."""
        if isinstance(ids, str | Path):
            raise UserError(f"trained_ids must be a list of image ids, got the single value {str(ids)!r}.")
        if self.complete or (trained_on is None and ids is None):
            return self
        return replace(
            self,
            trained_on=trained_on or self.trained_on or f"{len(ids or ()):,} listed images",
            keys=tuple(sorted({*self.keys, *(f"{DECLARED_PREFIX}{reference}" for reference in ids or ())})),
            complete=bool(ids) or (ids is not None and trained_on == NO_WEIGHTS),
        )

    def attach_to(self, component: LoadedComponent) -> LoadedComponent:
        """Return a copy of `component` that records this training data."""
        return dataclasses.replace(
            component,
            info=replace(component.info, trained_on=self.trained_on),
            trained_keys=frozenset(self.keys) if self.keys or self.complete else None,
            keys_complete=self.complete,
        )


UNTRAINED_PROVENANCE = Provenance(trained_on="", complete=True)


def get_declared_references(keys: Iterable[str]) -> frozenset[str]:
    """Return the image references among `keys`, which are `Provenance.keys`, that a user declared with `trained_ids`.

    Older checkpoints store them without `DECLARED_PREFIX`.
    """
    return frozenset(key.removeprefix(DECLARED_PREFIX) for key in keys if not FRAME_KEY.fullmatch(key))
