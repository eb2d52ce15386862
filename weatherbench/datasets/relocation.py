"""Maps the paths in a label or configuration file, written on another machine or for another working directory."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from weatherbench.datasets.splits import get_split_role
from weatherbench.errors import UserError

_ABSOLUTE_PREFIX = re.compile(r"/|[A-Za-z]\w*:/")  # POSIX, a Windows drive, or a URL
_EXPORTER_PREFIX = re.compile(r"(\./)?(data|(.*/)?(upload|images)/\d+)")  # Darknet and CVAT; Label Studio


def normalize_separators(path: str) -> str:
    """Return `path` with forward slashes."""
    return path.replace("\\", "/")


def iterate_prefix_stripped_paths(paths: list[str], directory: Path) -> Iterator[list[str]]:
    """Yield `paths` without each removable prefix that all of them share, the shortest prefix first.

    A prefix is removable if it ends in the name of `directory`, is absolute, or is one that an exporter adds.
    Any other prefix, and one that ends in a split's name, may denote different images.
    """
    components = os.path.commonprefix(paths).split("/")[:-1]  # noqa: RUF071 (the partial component is dropped)
    for count, last_component in enumerate(components, 1):
        prefix = "/".join(components[:count])
        is_external_prefix = _ABSOLUTE_PREFIX.match(f"{prefix}/") or _EXPORTER_PREFIX.fullmatch(prefix)
        if last_component == directory.name or (is_external_prefix and not get_split_role(last_component)):
            yield [path[len(prefix) :].lstrip("/") for path in paths]


def is_portable_path(path: str) -> bool:
    """Return whether `path` is relative to its data set, without directories of a machine or of an exporter."""
    directory = path.rpartition("/")[0]
    return not (_ABSOLUTE_PREFIX.match(path) or path.startswith("../") or _EXPORTER_PREFIX.fullmatch(directory))


def resolve_paths(paths: list[str], directories: list[Path]) -> list[Path]:
    """Resolve all `paths` against one of `directories`: as written if any exists, else relocated into it.

    One rule applies to all of them, so a missing file stays missing and is never replaced by a similar one.
    If no rule finds a file, the paths are returned as written, under the first directory.
    """
    paths = [normalize_separators(path).rstrip("/") for path in paths]
    for directory in directories:
        if any((directory / path).exists() for path in paths):
            return [directory / path for path in paths]
    for directory in directories:
        for relocated_paths in iterate_prefix_stripped_paths(paths, directory):
            if any((directory / path).exists() for path in relocated_paths):
                return [directory / path for path in relocated_paths]
    return [directories[0] / path for path in paths]


def is_inside(path: Path, directory: Path) -> bool:
    """Return whether `path` is below `directory`. Symbolic links are not followed, so a link there counts as inside."""
    return Path(os.path.normpath(path)).is_relative_to(os.path.normpath(directory))


def reject_external_paths_with_local_copy(
    listing_path: Path, targets: Iterable[Path], root: Path, directories: Iterable[Path], hint: str = ""
) -> None:
    """Raise a UserError if the file `listing_path` leads outside the source `root` to something that it also has.

    The absolute paths in a copied data set still lead to the original, whose images and labels may differ.

    Args:
        listing_path: The list, label or configuration file.
        targets: The paths that it names.
        root: The source's directory.
        directories: The directories of the source into which `targets` may be relocated.
        hint: An additional remedy for the error message.
    """
    external_paths = [Path(os.path.normpath(target)) for target in targets if not is_inside(target, root)]
    for directory in directories:
        for relocated_paths in iterate_prefix_stripped_paths([path.as_posix() for path in external_paths], directory):
            for target, relocated_path in zip(external_paths, relocated_paths, strict=True):
                local_path = directory / relocated_path
                if local_path.exists() and target.exists() and not local_path.samefile(target):
                    raise build_local_copy_error(listing_path, target, local_path, hint)


def build_local_copy_error(listing_path: Path, target: Path, local_path: Path, hint: str = "") -> UserError:
    """Return the error for a file `listing_path` that names `target` although the source has `local_path`."""
    return UserError(
        f"{listing_path} leads to {target}, but the source has its own {local_path}. "
        f"Correct the file to read the source's images{hint}."
    )
