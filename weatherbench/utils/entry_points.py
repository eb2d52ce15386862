"""The networks, effects and readers that installed packages register through entry points."""

import logging
import sys
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

from weatherbench.errors import UserError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

logger = logging.getLogger(__name__)  # `--help` imports this module, and `utils.progress` is slow to import

type EntryPointKind = Literal["networks", "effects", "readers"]


def find_entry_points(kind: EntryPointKind, built_in_names: Collection[str] = ()) -> Mapping[str, "EntryPoint"]:
    """Return the entry points of the group `weatherbench.<kind>`, sorted by name, without importing them.

    One that has a name in `built_in_names` is skipped with a warning. Two of the same name raise UserError.
    """
    return _index_entry_points(kind, frozenset(built_in_names), tuple(sys.path))


@lru_cache(16)
def _index_entry_points(
    kind: EntryPointKind, built_in_names: frozenset[str], search_path: tuple[str, ...]
) -> Mapping[str, "EntryPoint"]:
    """Cached by `search_path`, since a scan reads the metadata of every installed package."""
    from importlib.metadata import entry_points  # its import alone would slow every command

    entries: dict[str, EntryPoint] = {}
    for entry in sorted(entry_points(group=f"weatherbench.{kind}"), key=lambda entry: entry.name):
        if entry.name in built_in_names:
            package = get_package_name(entry)
            logger.warning("%s registers %r in %s, a built-in name. It is ignored.", package, entry.name, kind)
        elif entries.setdefault(entry.name, entry).value != entry.value:
            packages = " and ".join(sorted(map(get_package_name, (entries[entry.name], entry))))
            raise UserError(f"{packages} both register {entry.name!r} in weatherbench.{kind}. Uninstall one of them.")
    return entries


def get_package_name(entry: "EntryPoint") -> str:
    """Return the name of the distribution that registers `entry`."""
    return entry.dist.name if entry.dist else entry.module
