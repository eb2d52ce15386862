"""Opens a suite, from a recipe or from a directory."""

from collections.abc import Collection, Mapping
from pathlib import Path

from msgspec.structs import replace

from weatherbench.datasets.discovery import find_source
from weatherbench.datasets.source import DatasetSource
from weatherbench.errors import UserError, get_by_name
from weatherbench.ops.pixel_ranges import PixelRangeOption, parse_pixel_range
from weatherbench.registry.datasets import STREETS_RECIPE, get_dataset_entry
from weatherbench.registry.resources import list_recipe_files
from weatherbench.suites.builder import build_suite
from weatherbench.suites.grouping import AttributeNames, Grouping
from weatherbench.suites.manifest import MANIFEST_FILE, get_primary_split
from weatherbench.suites.metadata import attach_metadata
from weatherbench.suites.plan import select_conditions
from weatherbench.suites.recipe import ConditionRecipe, ImageFormat, Recipe, load_recipe
from weatherbench.suites.sources import SourcePaths, find_sources, get_source_name
from weatherbench.suites.stored import find_latest_suite, open_stored_suite, resolve_stored_ids
from weatherbench.suites.suite import Suite
from weatherbench.suites.synthetic import SyntheticSuite
from weatherbench.utils.garbage_collection import pause_garbage_collection
from weatherbench.utils.progress import logger

_IMAGE_FORMATS: dict[str, ImageFormat] = {"png": "png", "jpg": "jpg"}
SPLITS = {"test": ["test"], "train": ["train"], "all": ["test", "train"]}


def open_suite(
    suite: str | Path | None = None,
    source: SourcePaths = None,
    *,
    split: str = "test",
    conditions: Collection[str] | None = None,
    limit: int | None = None,
    ids: Collection[str] | None = None,
    seed: int | None = None,
    image_format: ImageFormat | None = None,
    depth: str | None = None,
    label_size: str | None = None,
    pixel_range: PixelRangeOption = None,
    withheld_ids: Collection[str] | None = None,
    metadata: str | Path | None = None,
    group_by: AttributeNames = None,
    clear_group: str | None = None,
) -> Suite:
    """Open one split of a suite, which is either rendered on demand from a recipe or read from a directory.

    Args:
        suite: The name of a built-in recipe, the path of a YAML recipe, or a directory that `generate` wrote. By
            default, the recipe that suits `source` or, without one, the suite generated last.
        source: The path of the data set, or a path for each source name of the recipe.
        split: "test" or "train".
        conditions: The names of the conditions to select. By default, all.
        limit: The maximum number of images for each condition.
        ids: The images to select, as ids, file names or paths.
        seed: The seed of the effects and of random severities. By default 0, or that of the stored suite.
        image_format: "png" or "jpg". Overrides the recipe's key, as do the next three.
        depth: The spec of a depth source, such as "lidar".
        label_size: "stated" or "image": the size that boxes refer to, where the label's and the image's differ.
        pixel_range: The maximum, or the minimum and maximum, of source images with more than 8 bits per channel.
        withheld_ids: The images to exclude, in the same forms as `ids`.
        metadata: A CSV file with an image in its first column, and the image's attributes in the others.
        group_by: Attribute names. Each combination of their values is a real condition, in place of the recipe's.
        clear_group: The condition of `group_by` to rename to `clear`, so that changes are measured from it.
    """
    get_by_name("split", split, {"test": None, "train": None})
    grouping = Grouping.from_options(group_by, clear_group)
    if grouping and suite:
        _check_recipe_for_grouping(suite, source)
    suite = suite or get_default_suite(source, is_grouped=bool(grouping))
    if _is_recipe(suite, has_source=bool(source)):
        suites = build_synthetic_suites(
            suite,
            source,
            split,
            conditions,
            limit,
            ids,
            seed or 0,
            image_format,
            depth=depth,
            label_size=label_size,
            pixel_range=pixel_range,
            withheld_ids=withheld_ids,
            metadata=metadata,
            grouping=grouping,
        )
        return suites[split]

    directory = Path(suite)
    stored_suite = open_stored_suite(directory, split)
    plan = stored_suite.plan
    stored_ranges = {frame.pixel_range for frames in plan.frames.values() for frame in frames}
    for parameter, value, is_changed in (
        ("source", source, bool(source)),
        ("metadata", metadata, bool(metadata)),
        ("group_by", group_by, bool(grouping)),
        ("depth", depth, bool(depth)),
        ("seed", seed, seed not in (None, plan.seed)),
        ("image_format", image_format, image_format not in (None, plan.image_format)),
        ("label_size", label_size, bool(label_size)),
        ("pixel_range", pixel_range, pixel_range is not None and parse_pixel_range(pixel_range) not in stored_ranges),
    ):
        if is_changed:
            raise UserError(f"{directory} is already written, so its {parameter} cannot be changed to {value}.")
    if withheld_ids:
        plan = plan.exclude_ids(resolve_stored_ids(directory, withheld_ids))
    stored_suite.plan = plan.select(conditions, limit, ids)
    return stored_suite


def _is_recipe(suite: str | Path, has_source: bool) -> bool:
    """Return whether `suite` denotes a recipe, rather than the directory of a stored suite."""
    path = Path(suite)
    if isinstance(suite, str) and suite in list_recipe_files():  # a directory may have a built-in recipe's name
        return has_source or not (path / MANIFEST_FILE).exists()
    if path.is_dir():
        return False
    return len(path.parts) <= 1 or path.suffix.lower() in (".yaml", ".yml")


def _check_recipe_for_grouping(suite: str | Path, source: SourcePaths) -> None:
    """Raise a UserError if `suite` is a recipe whose effects `group_by` would discard."""
    if _is_recipe(suite, bool(source)) and any(entry.layers for entry in load_recipe(suite).conditions.values()):
        raise UserError(
            f"--group-by replaces the conditions of a recipe, but {suite} has synthetic ones. Omit --suite, or select "
            "images with `where` in a recipe."
        )


def get_default_suite(source: SourcePaths, is_grouped: bool = False) -> str | Path:
    """Return the default recipe of `source` or, without one, the suite generated last or the built-in streets.

    If `is_grouped`, the conditions will come from the attributes of the images.
    """
    if is_grouped and not source:
        raise UserError("--group-by needs the data set. Give it with --source DIR.")
    if isinstance(source, Mapping):
        raise UserError("--suite is required with named sources. Give their recipe, such as erup-table3.")
    if source:
        entry = get_dataset_entry(find_source(Path(source).expanduser()).dataset)
        if is_grouped:
            return entry.group_by_recipe or entry.default_recipe
        recipe = entry.default_recipe
        logger.info("Suite: %s, which suits this source. --suite chooses another.", recipe)
        return recipe
    if not (directory := find_latest_suite()):
        logger.info("Suite: %s, the built-in synthetic streets, since none has been generated.", STREETS_RECIPE)
        return STREETS_RECIPE
    logger.info("Suite: %s, the one generated last.", directory)
    return directory


@pause_garbage_collection()
def build_synthetic_suites(
    recipe_name: str | Path,
    source: SourcePaths,
    split: str,
    conditions: Collection[str] | None,
    limit: int | None,
    ids: Collection[str] | None,
    seed: int,
    image_format: ImageFormat | None,
    download: bool = False,
    depth: str | None = None,
    *,
    label_size: str | None = None,
    pixel_range: PixelRangeOption = None,
    withheld_ids: Collection[str] | None = None,
    metadata: str | Path | None = None,
    grouping: Grouping | None = None,
) -> dict[str, SyntheticSuite]:
    """Return a suite for each split that `split` denotes. With "all", test frames get the training conditions too.

    `recipe_name` is a built-in name or a path, and `grouping` replaces its conditions. The other parameters are those
    of `open_suite` and `generate`.
    """
    recipe = load_recipe(recipe_name)
    recipe = replace(
        recipe,
        depth=depth or recipe.depth,
        label_size=label_size or recipe.label_size,
        pixel_range=parse_pixel_range(pixel_range) or recipe.pixel_range,
        image_format=get_by_name("image format", image_format or recipe.image_format, _IMAGE_FORMATS),
        metadata=str(metadata) if metadata else recipe.metadata,
    )
    base_name = recipe.name
    sources: dict[str, DatasetSource] = {}
    grouping_notes: dict[str, list[str]] = {}
    if grouping:
        sources, source_paths = _open_sources(recipe, [_get_only_source_name(recipe)], source, download)
        recipe, grouping_notes = _group_recipe(recipe, sources, split, grouping)
    conditions_by_split, notes_by_split = _select_conditions_by_split(recipe, split, conditions)
    source_names = dict.fromkeys(
        get_source_name(recipe, condition.source)
        for split_conditions in conditions_by_split.values()
        for condition in split_conditions.values()
    )
    if not grouping:
        sources, source_paths = _open_sources(recipe, source_names, source, download)
    if split == "all" and not any("train" in dataset_source.splits for dataset_source in sources.values()):
        conditions_by_split.pop("train", None)
    primary_source_name = next(name for name in source_names if name in sources)  # in the order of the conditions
    primary_split = get_primary_split(SPLITS[split])  # `ids` selects from it, and is withheld from the other split
    return {
        split_name: build_suite(
            recipe,
            sources,
            split_name,
            split_conditions,
            primary_source_name=primary_source_name,
            seed=seed,
            limit=limit,
            ids=ids if split_name == primary_split else None,
            withheld_ids=withheld_ids if split_name == primary_split else ids,
            partial_notes=[*grouping_notes.get(split_name, ()), *notes_by_split[split_name]],
            base_recipe=base_name if grouping else "",
            source_paths=source_paths,
        )
        for split_name, split_conditions in conditions_by_split.items()
    }


def _open_sources(
    recipe: Recipe, names: Collection[str], user_paths: SourcePaths, download: bool
) -> tuple[dict[str, DatasetSource], list[Path]]:
    sources, source_paths = find_sources(recipe, names, user_paths, download)
    return attach_metadata(sources, recipe.metadata) if recipe.metadata else sources, source_paths


def _get_only_source_name(recipe: Recipe) -> str:
    name, *other_names = {get_source_name(recipe, condition.source) for condition in recipe.conditions.values()}
    if other_names:
        raise UserError(f"--group-by needs a recipe with one source, but {recipe.name} has several. Omit --suite.")
    return name


def _group_recipe(
    recipe: Recipe, sources: Mapping[str, DatasetSource], split: str, grouping: Grouping
) -> tuple[Recipe, dict[str, list[str]]]:
    """Return `recipe` with the conditions of `grouping` on the only one of `sources`, and each split's notes."""
    ((source_name, source),) = sources.items()
    conditions, notes = {}, {}
    for name in get_by_name("split", split, SPLITS):
        if name in source.splits:
            conditions[name], notes[name] = grouping.build_conditions(source.splits[name]())
    grouped_recipe = replace(
        recipe,
        name=grouping.format_suite_name(recipe.name),
        source=source_name,
        conditions=conditions.get("test", {}),
        training=conditions.get("train", {}),
    )
    return grouped_recipe, notes


def _select_conditions_by_split(
    recipe: Recipe, split: str, requested_names: Collection[str] | None
) -> tuple[dict[str, dict[str, ConditionRecipe]], dict[str, list[str]]]:
    """Return the selected conditions and the `partial` notes of each split of `split` that has any conditions."""
    available_by_split = {name: _get_available_conditions(recipe, name) for name in get_by_name("split", split, SPLITS)}
    known_names = dict.fromkeys(name for conditions in available_by_split.values() for name in conditions)
    if not known_names:
        raise UserError(f"The recipe {recipe.name} has no training conditions.")
    for name in requested_names or ():
        get_by_name("condition", name, known_names)

    conditions_by_split, notes_by_split = {}, {}
    for split_name, conditions in available_by_split.items():
        default_names = list(recipe.conditions if split_name == "test" else recipe.training)
        candidate_names = requested_names or (conditions if split == "all" else default_names)
        if names := [name for name in candidate_names if name in conditions]:
            names, notes_by_split[split_name] = select_conditions(conditions, default_names, names)
            conditions_by_split[split_name] = {name: conditions[name] for name in names}
    return conditions_by_split, notes_by_split


def _get_available_conditions(recipe: Recipe, split: str) -> Mapping[str, ConditionRecipe]:
    if split == "train":
        return recipe.training
    training_only = {name: condition for name, condition in recipe.training.items() if name not in recipe.conditions}
    return recipe.conditions | training_only
