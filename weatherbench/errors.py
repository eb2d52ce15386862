"""The exception for invalid input, and helpers that raise it."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


class UserError(Exception):
    """Invalid input. The message names the file, the cause and the fix. The command line prints no traceback."""


def build_unknown_name_error(kind: str, name: str, valid_names: Iterable[str]) -> UserError:
    """Return the error for a `name` of this `kind` that is not in `valid_names`, with the closest match as a hint."""
    names = list(valid_names)
    close_matches = get_close_matches(name, names, n=1)
    hint = f" Did you mean {close_matches[0]!r}?" if close_matches else ""
    return UserError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names)}.")


def get_by_name[T](kind: str, name: str, table: Mapping[str, T]) -> T:
    """Return `table[name]`, or raise a `UserError` that calls the name a `kind` and lists the valid names."""
    if name not in table:
        raise build_unknown_name_error(kind, name, table)
    return table[name]


def import_extra(module: str, extra: str) -> ModuleType:
    """Import the optional `module`, or raise a `UserError` that names the `extra` to install."""
    try:
        return import_module(module)
    except ImportError as error:
        raise UserError(
            f'Cannot import {module} ({error}). In a clone of weatherbench, run: pip install ".[{extra}]"'
        ) from error
