"""Finds trained weights: in a file, among those that the user has trained, or in the package."""

from collections.abc import Set
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from msgspec import Struct

from weatherbench.errors import UserError, build_unknown_name_error
from weatherbench.methods.checkpoints import CHECKPOINT_SUFFIX, Checkpoint, read_checkpoint, read_training_keys
from weatherbench.methods.external_weights import CHECKPOINT_READERS, read_state_dict_checkpoint
from weatherbench.methods.preprocessors.networks import PREPROCESSOR_NETWORKS
from weatherbench.methods.source_identity import (
    SourceIdentity,
    identify_source,
    infer_source,
    is_superseded,
    rate_source_match,
)
from weatherbench.registry.datasets import DATASETS, DatasetEntry, get_dataset_entry
from weatherbench.registry.resources import (
    PACKAGED_WEIGHTS_DIRECTORY,
    WEIGHTS_PACKAGE_NAME,
    list_config_files,
    list_recipe_files,
)
from weatherbench.suites.recipe import load_recipe
from weatherbench.suites.suite import Suite
from weatherbench.utils.atomic_write import write_atomic
from weatherbench.utils.paths import get_home_directory, slugify
from weatherbench.utils.progress import logger
from weatherbench.utils.serialization import read_json, read_text, write_json
from weatherbench.utils.specs import parse_spec

MODEL_CARD_FILE = "README.md"
GENERAL_DIRECTORY = "general"  # of the packaged weights that serve every recipe
GENERAL_METHODS = ("clearview",)  # the names in that directory, for when the package is not installed


class _LatestWeights(Struct):
    path: str
    source: SourceIdentity


def register_latest_weights(name: str, suite: Suite | str, path: Path) -> None:
    """Make `path` the latest weights of the method `name` for the recipe and source of `suite`.

    Given a recipe's name in place of a suite, the source is inferred from the checkpoint when it is looked up.
    """
    directory = get_home_directory() / "latest" / slugify(_get_recipe_name(suite))
    if isinstance(suite, str):
        write_atomic(directory / f"{slugify(name)}.txt", str(path.resolve()))
        return
    source = identify_source(suite)
    new_pointer = directory / slugify(name) / f"{source.key}.json"
    write_json(new_pointer, _LatestWeights(str(path.resolve()), source))
    for pointer, entry in _read_latest_weights(name, _get_recipe_name(suite)).items():
        if pointer != new_pointer and is_superseded(entry.source, source):
            pointer.unlink(missing_ok=True)


def list_method_names() -> list[str]:
    """Return the names of the built-in methods and of those that the user has trained."""
    pointers = [*get_home_directory().glob("latest/*/*.txt"), *get_home_directory().glob("latest/*/*/*.json")]
    trained_names = (pointer.stem if pointer.suffix == ".txt" else pointer.parent.name for pointer in pointers)
    return list(dict.fromkeys([*list_config_files(), *sorted(trained_names)]))


def find_weights(name: str, suite: Suite | str) -> Path | None:
    """Return the user's latest weights of `name` for the recipe and source of `suite`, else the packaged ones.

    Given a recipe's name in place of a suite, any source matches. Raises UserError if several sources fit.
    """
    recipe = _get_recipe_name(suite)
    entries = []
    for entry in _read_latest_weights(name, recipe).values():
        if Path(entry.path).is_file():
            entries.append(entry)
        else:
            logger.warning("Your latest weights of %s, %s, are no longer there.", name, entry.path)
    if entries and not isinstance(suite, str):
        source = identify_source(suite)
        ratings = [rate_source_match(entry.source, source) for entry in entries]
        entries = [entry for entry, rating in zip(entries, ratings, strict=True) if 0 < rating == max(ratings)]
    paths = list(dict.fromkeys(Path(entry.path) for entry in entries))
    if len(paths) > 1:
        raise UserError(
            f"{name} has been trained for {recipe} on {len(paths)} sources. Choose a checkpoint with --weights, or as "
            f"{name}:FILE:" + "".join(f"\n  {path}" for path in paths)
        )
    if paths:
        return paths[0]
    return _find_packaged_weights(name, {slugify(recipe), _get_recipe_dataset(recipe).shared_weights})


def _find_packaged_weights(name: str, directories: Set[str | None] = frozenset()) -> Path | None:
    """Return the packaged checkpoint of the method `name` in one of `directories`, or in `GENERAL_DIRECTORY`."""
    paths = _list_packaged_weights(name)
    return next((path for path in paths if path.parent.name in {*directories, GENERAL_DIRECTORY}), None)


def _get_recipe_dataset(recipe: str) -> DatasetEntry:
    """Return the entry of the data set that the built-in `recipe` names. Any other recipe gets the generic entry."""
    return get_dataset_entry((load_recipe(recipe).source or "") if recipe in list_recipe_files() else "")


def _list_trained_recipes(name: str) -> list[str]:
    """Return the recipes for which the user has trained the method `name`."""
    patterns = (f"latest/*/{slugify(name)}.txt", f"latest/*/{slugify(name)}/")
    return sorted({path.parent.name for pattern in patterns for path in get_home_directory().glob(pattern)})


def _get_recipe_name(suite: Suite | str) -> str:
    return suite if isinstance(suite, str) else suite.plan.base_recipe or suite.plan.recipe


def _read_latest_weights(name: str, recipe: str) -> dict[Path, _LatestWeights]:
    """Return the latest weights of `name` for `recipe`, by pointer file.

    `<name>.txt` holds only a path, so its source is inferred from the checkpoint's training images.
    """
    directory = get_home_directory() / "latest" / slugify(recipe)
    entries = {
        pointer: read_json(pointer, _LatestWeights) for pointer in sorted(directory.glob(f"{slugify(name)}/*.json"))
    }
    if (pointer := directory / f"{slugify(name)}.txt").exists():
        path = read_text(pointer)
        keys: list[str] = []
        with suppress(UserError):  # a missing or damaged checkpoint matches no source
            keys = read_training_keys(Path(path))
        entries[pointer] = _LatestWeights(path, infer_source(keys))
    return entries


def _list_packaged_weights(name: str) -> list[Path]:
    """Return the packaged checkpoints of the method `name`, for all recipes."""
    directories = [PACKAGED_WEIGHTS_DIRECTORY]
    if package := find_spec(WEIGHTS_PACKAGE_NAME):
        directories += map(Path, package.submodule_search_locations or ())
    return [path for directory in directories for path in directory.glob(f"*/{slugify(name)}{CHECKPOINT_SUFFIX}")]


def is_packaged(path: Path) -> bool:
    """Return whether the checkpoint at `path` belongs to an installed package."""
    return path in _list_packaged_weights(path.stem)


def is_weights_spec(spec: str) -> bool:
    """Return whether `spec` names a checkpoint file or a trainable method."""
    method_name, _ = parse_spec(spec).split_recipe()
    return method_name in list_method_names() or spec.endswith(CHECKPOINT_SUFFIX)


def open_weights(spec: str, suite_or_recipe: Suite | str | None) -> Checkpoint:
    """Read the checkpoint that `spec` names.

    Args:
        spec: FILE.safetensors, a method's NAME, NAME@RECIPE, NAME:FILE or ultralytics:FILE.pt.
        suite_or_recipe: Selects the weights of a bare NAME: a recipe's name, or an open suite, whose source must
            match too.
    """
    parsed_spec = parse_spec(spec)
    name, file = parsed_spec.name, parsed_spec.argument or ""
    method_name, spec_recipe = parsed_spec.split_recipe()
    if spec_recipe is not None and method_name in list_method_names() and not name.endswith(CHECKPOINT_SUFFIX):
        name, suite_or_recipe = method_name, spec_recipe
    if file and name in CHECKPOINT_READERS:
        return CHECKPOINT_READERS[name](file)
    if name not in list_method_names() and not Path(file).is_file():
        if spec.endswith(CHECKPOINT_SUFFIX):
            return read_checkpoint(spec)
        raise build_unknown_name_error(
            "method or weights", spec, [*list_method_names(), f"FILE{CHECKPOINT_SUFFIX}", "ultralytics:FILE.pt"]
        )
    if not file:
        return read_checkpoint(_require_weights(name, suite_or_recipe))
    if name in PREPROCESSOR_NETWORKS and Path(file).suffix in (".pth", ".pt"):
        return read_state_dict_checkpoint(name, file)
    checkpoint = read_checkpoint(file)
    component_names = [component.metadata.name for component in checkpoint.components.values()]
    network_names = [component.metadata.network for component in checkpoint.components.values()]
    if name not in {checkpoint.name, *component_names, *network_names}:
        raise UserError(f"{file} holds {' + '.join(component_names)}, not {name}.")
    return checkpoint


def _require_weights(name: str, suite: Suite | str | None) -> Path:
    """Return the result of `find_weights` and log it. Raises UserError if there is none."""
    recipe = None if suite is None else _get_recipe_name(suite)
    path = _find_packaged_weights(name) if suite is None else find_weights(name, suite)
    if path is None:
        raise _build_missing_weights_error(name, recipe)
    if is_packaged(path):
        _reject_ambiguous_weights(name, recipe, path)
        model_card = path.with_name(MODEL_CARD_FILE)
        license_note = f" They are small-scale, and under the terms in {model_card}." if model_card.exists() else ""
        scope = "any recipe" if path.parent.name == GENERAL_DIRECTORY else path.parent.name
        logger.info("Weights of %s: the packaged ones for %s.%s", name, scope, license_note)
    else:
        logger.info("Weights of %s: your latest, %s, for %s.", name, path, recipe)
    return path


def _reject_ambiguous_weights(name: str, recipe: str | None, packaged_path: Path) -> None:
    """Raise UserError if the user has trained `name` for another recipe that `packaged_path` serves."""
    directory = packaged_path.parent.name
    specs = [
        f"{name}@{other_recipe}"
        for other_recipe in _list_trained_recipes(name)
        if recipe not in (other_recipe, directory)
        and directory in (GENERAL_DIRECTORY, _get_recipe_dataset(other_recipe).shared_weights)
    ]
    if specs:
        raise UserError(
            f"You have trained {name} for another recipe{f' than {recipe}' if recipe else ''}. "
            f"Write {' or '.join(specs)} for your weights, or {name}@{directory} for the packaged ones."
        )


def _build_missing_weights_error(name: str, recipe: str | None) -> UserError:
    if name in GENERAL_METHODS and not find_spec(WEIGHTS_PACKAGE_NAME):
        return UserError(
            f"The weights of {name} are not installed. In a clone of weatherbench, run `pip install ./weights`. "
            f"For weights that you have trained, write {name}@RECIPE or give their file."
        )
    if recipe is None:
        return UserError(
            f"Give the weights of {name} as a file, or with the `recipe` that they were trained for: {name}@RECIPE."
        )
    config_argument = name if name in list_config_files() else f"{name}.yaml"
    suite_argument = recipe if recipe in list_recipe_files() else f"{recipe}.yaml"
    has_built_in_source = any(entry.loader and entry.default_recipe == recipe for entry in DATASETS.values())
    source_option = "" if has_built_in_source else " --source DIR"
    lines = [
        f"There are no weights of {name} for {recipe}, and untrained ones are never scored. Make them with:",
        f"  weatherbench train {config_argument} --suite {suite_argument}{source_option}",
    ]
    for entry in _read_latest_weights(name, recipe).values():
        if Path(entry.path).is_file():
            lines.append(f"These were trained on another source, and --weights takes them: {entry.path}")
    recipes = {*_list_trained_recipes(name), *(path.parent.name for path in _list_packaged_weights(name))}
    if other_recipes := sorted(recipes - {slugify(recipe)}):
        specs = " or ".join(f"{name}@{other_recipe}" for other_recipe in other_recipes)
        lines.append(f"There are some for other recipes. To score those here, write {specs}.")
    if not find_spec(WEIGHTS_PACKAGE_NAME) and (hint := _get_recipe_dataset(recipe).weights_hint):
        lines.append(hint)
    return UserError("\n".join(lines))
