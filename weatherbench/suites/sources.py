"""Finds the sources that a recipe needs: at the user's paths, in the data directory, downloaded or built in."""

from collections.abc import Collection, Mapping
from pathlib import Path

from weatherbench.datasets.discovery import find_source, open_builtin_source
from weatherbench.datasets.downloads import download_dataset
from weatherbench.datasets.source import DatasetSource
from weatherbench.errors import UserError, get_by_name
from weatherbench.registry.datasets import get_dataset_entry
from weatherbench.suites.recipe import Recipe
from weatherbench.utils.paths import get_home_directory
from weatherbench.utils.progress import logger

SourcePaths = str | Path | Mapping[str, str | Path] | None
UNNAMED_SOURCE = "source"  # the name of the source of a recipe that names none


def get_source_name(recipe: Recipe, condition_source: str | None) -> str:
    """Return the name of the source of a condition of `recipe` whose `source` key is `condition_source`."""
    return condition_source or recipe.source or UNNAMED_SOURCE


def find_sources(
    recipe: Recipe, required_names: Collection[str], user_paths: SourcePaths, download: bool
) -> tuple[dict[str, DatasetSource], list[Path]]:
    """Open those of the sources `required_names` of `recipe` that are available. At least one must be.

    Args:
        recipe: The recipe that names the sources.
        required_names: The source names of the selected conditions.
        user_paths: The user's `source` argument. Other sources are looked up in the data directory.
        download: Whether to download the public data sets first.

    Returns:
        The sources by name, and the absolute paths of those on disk.
    """
    path_by_name = _normalize_user_paths(recipe, user_paths)
    sources, source_paths = {}, []
    for name in required_names:
        entry = get_dataset_entry(name)
        user_path = Path(path_by_name[name]).expanduser() if name in path_by_name else None
        path = user_path or get_home_directory() / name
        if download and entry.download:
            download_dataset(name, path)
        if entry.loader and not user_path:
            sources[name] = open_builtin_source(name)
        elif user_path or (name != UNNAMED_SOURCE and path.exists()):
            sources[name] = find_source(path)
            source_paths.append(path.resolve())
    for source in sources.values():
        logger.info("Source: %s (%s); %s.", source.root, source.format, source.split_note)
    if not sources:
        raise _build_missing_source_error(recipe, next(iter(required_names)))
    return sources, source_paths


def _normalize_user_paths(recipe: Recipe, user_paths: SourcePaths) -> Mapping[str, str | Path]:
    """Return `user_paths` by source name, after validating the names against `recipe`."""
    if user_paths is None:
        return {}
    conditions = (*recipe.conditions.values(), *recipe.training.values())
    source_names = dict.fromkeys(get_source_name(recipe, condition.source) for condition in conditions)
    if isinstance(user_paths, Mapping):
        for name in user_paths:
            get_by_name(f"source of {recipe.name}:", name, source_names)
        return user_paths
    if len(source_names) > 1:
        flags = " ".join(f"--source {name}=DIR" for name in source_names)
        raise UserError(f"{recipe.name} has several sources. Name each that you have: {flags}")
    return dict.fromkeys(source_names, user_paths)


def _build_missing_source_error(recipe: Recipe, name: str) -> UserError:
    if name == UNNAMED_SOURCE:
        return UserError(f"The recipe {recipe.name} applies to your own data. Give its directory with --source DIR.")
    message = f"{recipe.name} needs {name}, which is not in {get_home_directory() / name}. "
    message += "Give its directory with --source"
    if download := get_dataset_entry(name).download:
        command = f"weatherbench generate {recipe.name} --download"
        return UserError(f"{message}, or fetch it ({download.formatted_size}) with: {command}")
    return UserError(f"{message}.")
