"""Selects a source's test and training splits by their names."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from weatherbench.datasets.listing import list_subdirectories
from weatherbench.errors import UserError, build_unknown_name_error

ALL_IMAGES = "all images"  # the name of the only split of an undivided source
_ROLE_BY_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}


def choose_splits(names: Iterable[str], split: str | None = None, unusable: Collection[str] = ()) -> dict[str, str]:
    """Map "test", and "train" if there is a separate training split, to one of `names` each.

    Args:
        names: The source's labeled splits.
        split: The name or role of the split to test on. By default: test, else val, else the only split.
        unusable: Splits that the source declares, but whose images or labels are missing.

    Raises:
        UserError: If no split, or more than one, could be the test split.
    """
    names = sorted(names)
    names_by_role = {
        role: [name for name in names if get_split_role(name) == role] for role in ("test", "val", "trainval", "train")
    }
    default_names = names_by_role["test"] or names_by_role["val"]
    test_names = default_names if split is None else _match_split(names, split)
    if not test_names:
        if unusable_test_names := [name for name in unusable if not is_training_split(name)]:
            raise UserError(
                f"The split {unusable_test_names[0]!r} has no labeled images, and {', '.join(names)} is not scored "
                "instead. Correct its path or labels, or name the images to score `val`."
            )
        test_names = names
    if len(test_names) != 1:
        raise UserError(
            f"Cannot tell which of {', '.join(test_names)} contains the test images. Make it the only split "
            "named `test`, or give it as --source (in `score`, as --split)."
        )
    role = get_split_role(test_names[0])
    training_names = names_by_role["train"]
    if role == "test" and names_by_role["trainval"]:  # trainval includes val, so it only pairs with a test split
        training_names = names_by_role["trainval"]
    if len(training_names) == 1 and not is_training_split(test_names[0]):
        return {"test": test_names[0], "train": training_names[0]}
    return {"test": test_names[0]}


def _match_split(names: list[str], split: str) -> list[str]:
    """Return the `names` equal to `split`, else those with its role. `instances_x.json` is also named `x`."""
    role = _ROLE_BY_WORD.get(split.lower())
    matches = [name for name in names if split in (name, name.removeprefix("instances_").removesuffix(".json"))]
    if not matches and role:
        matches = [name for name in names if get_split_role(name) == role]
    if not matches and role == "test" and len(names) == 1 and not get_split_role(names[0]):
        return names
    if not matches:
        raise build_unknown_name_error("split", split, names)
    return matches


def is_training_split(name: str) -> bool:
    """Return whether the role of `name` is train or trainval."""
    return get_split_role(name) in ("train", "trainval")


def is_standard_split(name: str) -> bool:
    """Return whether `name` is exactly a role's name, in any case: `Validation` is, `val2017` is not."""
    return name.lower() in _ROLE_BY_WORD


def prefer_standard_splits[T](splits: dict[str, T], split: str | None) -> dict[str, T]:
    """Return the `splits` with standard names if one of them is the test split, else all of them.

    So `val` takes precedence over `test_tiny`, unless `split`, the requested one, is that name or role.
    """
    standard_splits = {name: value for name, value in splits.items() if is_standard_split(name)}
    if split in splits.keys() - standard_splits.keys() or all(map(is_training_split, standard_splits)):
        return splits
    if split is not None and get_split_role(split) not in map(get_split_role, standard_splits):
        return splits
    return standard_splits


def drop_val_aliases[T](splits: dict[str, T], split: str | None) -> dict[str, T]:
    """For formats that define `val`: return `splits` without other validation splits, except the requested `split`."""
    if "val" not in splits:
        return splits
    return {name: value for name, value in splits.items() if name in ("val", split) or get_split_role(name) != "val"}


def find_split_directories(parent: Path, split: str | None = None) -> list[Path]:
    """Return the subdirectories of `parent` that may each hold a split. `split` is the requested one.

    Those are the ones named for a role. Beside training directories alone, any other may hold the test images.
    """
    directories = list_subdirectories(parent)
    names = [path.name for path in directories if get_split_role(path.name)]
    if names and all(map(is_training_split, names)):
        return directories
    return [path for path in directories if path.name in names or path.name == split]


def get_split_role(name: str) -> str | None:
    """Return the role (train, val, trainval or test) in a `name` such as `instances_val2017.json`, or None."""
    roles = {_ROLE_BY_WORD[word] for word in re.findall("[a-z]+", name.lower()) if word in _ROLE_BY_WORD}
    if roles == {"train", "val"}:
        return "trainval"
    return roles.pop() if len(roles) == 1 else None


def describe_splits(selected_names: Mapping[str, object]) -> str:
    """Format `selected_names`, the split name of each role, for `DatasetSource.split_note`."""
    return ", ".join(f"{split}: {name}" for split, name in selected_names.items())
