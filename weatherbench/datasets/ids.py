"""Resolves user-given image references (ids, file names and paths) to image ids, for every option that takes them."""

import copy
import filecmp
import re
import string
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from weatherbench.datasets.listing import normalize_image_id
from weatherbench.datasets.relocation import is_portable_path, normalize_separators
from weatherbench.datasets.source import SourceEntry
from weatherbench.datasets.splits import get_split_role, is_standard_split
from weatherbench.errors import UserError
from weatherbench.ops.image_io import IMAGE_SUFFIXES
from weatherbench.utils.serialization import read_lines

_EXTENSIONS = "|".join(sorted(re.escape(suffix) for suffix in (*IMAGE_SUFFIXES, ".txt", ".xml")))
_FILE_NAME = re.compile(rf"(.+)(?:{_EXTENSIONS})", re.IGNORECASE)
_LEADING_PATH = re.compile(rf"(.+?(?:{_EXTENSIONS}))[\"']?[\s,;].*", re.IGNORECASE)
_AFTER_FILE_NAME = re.compile(rf"({_EXTENSIONS})[\"']?[\s,;]+", re.IGNORECASE)
_LEADING_NUMBERS = re.compile(r"^([\d.,;-]+\s+)+")
# These directory names state a file type, so they do not distinguish two images.
_GENERIC_DIRECTORIES = frozenset({"", ".", "..", "images", "labels", "jpegimages", "annotations"})
_MAX_SPLIT_DEPTH = 3  # of an image below its split's directory, as in val/seq1/img1


class IdMatches(NamedTuple):
    """The result of `IdIndex.match_all`."""

    ids: set[str]  # every id that a reference can denote, including each candidate of an ambiguous reference
    unmatched: list[str]  # the references that denote no image
    ambiguous: dict[str, list[str]]  # the references that can denote several images, with their candidate ids


class IdIndex:
    """An index of images that resolves references to their ids.

    A reference is an id, a file name, or a relative or absolute path with either separator. It may name the label file
    instead of the image, and a bare integer may lack the id's leading zeros. An exact id always takes precedence.

    Strict matching, which selects and scores images, also rejects a path whose directories contradict the image's, such
    as `train/1.jpg` for `val/1.jpg`. Leakage checks are not strict, because the data may have been split differently.
    """

    def __init__(self, images: Iterable[tuple[str, Path | None]]) -> None:
        """Index `images`: pairs of an id and the path of its source file, or None where the path is unknown."""
        self._ids: set[str] = set()
        self._by_folded_id: dict[str, set[str]] = defaultdict(set)
        self._by_integer: dict[str, set[str]] = defaultdict(set)
        self._by_stem: dict[str, list[tuple[str, Path | None]]] = defaultdict(list)
        self._pathless_ids: set[str] = set()
        self._stated_names: dict[str, str] = {}
        self._by_stated_name: dict[str, set[str]] = defaultdict(set)
        self._generated_suffix = ""
        for image_id, path in images:
            self._ids.add(image_id)
            self._by_folded_id[_fold_case(image_id)].add(image_id)
            self._by_stem[_fold_case(path.stem if path else image_id)].append((image_id, path))
            if image_id.isdecimal():
                self._by_integer[image_id.lstrip("0")].add(image_id)
            if path is None:
                self._pathless_ids.add(image_id)

    @classmethod
    def from_entries(cls, entries: Sequence[SourceEntry]) -> "IdIndex":
        """Index `entries` by their image paths and by the file names in their label files."""
        index = cls((entry.id, _get_entry_path(entry)) for entry in entries)
        for entry in entries:
            if stated_name := normalize_image_id(entry.stated_file_name):
                index._stated_names[entry.id] = stated_name
                index._by_stated_name[stated_name].add(entry.id)
        return index

    def with_generated_files(self, suffix: str) -> "IdIndex":
        """Return a copy in which `<id><suffix>`, a generated suite's file, takes precedence over source file names."""
        index = copy.copy(self)
        index._generated_suffix = suffix
        return index

    def match_file_name(self, file_name: str) -> list[str]:
        """Match `file_name` from a results file strictly. A label file's own name for an image takes precedence."""
        stated_ids = self._by_stated_name.get(normalize_image_id(normalize_separators(file_name)))
        return sorted(stated_ids) if stated_ids else self.match_reference(file_name, strict=True)

    def match_reference(self, reference: object, *, strict: bool = False) -> list[str]:
        """Return the sorted ids that `reference` can denote: none, one, or several if it is ambiguous.

        If `strict`, a path whose directories contradict an image's does not denote it.
        """
        text = normalize_image_id(str(reference))
        if text in self._ids:
            return [text]
        if len(file_names := _split_file_names(text)) > 1:
            return sorted(
                {image_id for file_name in file_names for image_id in self.match_reference(file_name, strict=strict)}
            )
        text = text.strip().strip("\"'")
        ids = self._match_path(text, strict)
        if not ids and text.isdecimal():
            ids = {image_id for image_id in self._by_integer.get(text.lstrip("0"), ()) if image_id.endswith(text)}
        if not ids and (row := _LEADING_PATH.fullmatch(text)):  # training lists often append boxes to each path
            ids = self._match_path(row[1], strict)
        return sorted(ids)

    def match_all(self, references: Iterable[object], *, strict: bool = False) -> IdMatches:
        """Match each of `references`. One with several file names counts as several references.

        `strict` is as in `match_reference`.
        The caller decides what an unmatched or ambiguous reference means.
        """
        if isinstance(references, str | Path):
            raise UserError(f"Expected a list of image ids, got the single value {str(references)!r}.")
        matches = IdMatches(set(), [], {})
        single_references = []
        for text in map(str, references):
            single_references += [text] if text in self._ids else _split_file_names(text)
        for reference in dict.fromkeys(single_references):
            ids = self.match_reference(reference, strict=strict)
            matches.ids.update(ids)
            if not ids:
                matches.unmatched.append(reference)
            elif len(ids) > 1:
                matches.ambiguous[reference] = ids
        return matches

    def resolve_references(self, references: Iterable[object], description: str = "The list of ids") -> set[str]:
        """Return the id of each of `references`.

        Raises a UserError that starts with `description` if the list is empty, or if a reference does not denote
        exactly one image.
        """
        ids, unmatched, ambiguous = self.match_all(references, strict=True)
        if unmatched:
            raise UserError(f"{description} names {len(unmatched)} that are not there, such as {min(unmatched)!r}.")
        for reference, candidates in ambiguous.items():
            raise _build_ambiguity_error(description, reference, candidates)
        if not ids:
            raise UserError(f"{description} names no image.")
        return ids

    def resolve_table[T](self, table: Mapping[str, T], description: str) -> tuple[dict[str, T], list[str]]:
        """Return the values of `table` by image id, and the keys of `table` that denote no image.

        Raises a UserError that starts with `description` if a key is ambiguous, or if an image gets two values.
        """
        values: dict[str, T] = {}
        unmatched = []
        for reference, value in table.items():
            ids = self.match_reference(reference, strict=True)
            if not ids:
                unmatched.append(reference)
            elif len(ids) > 1:
                raise _build_ambiguity_error(description, reference, ids)
            elif values.setdefault(ids[0], value) != value:
                raise UserError(f"{description} gives image {ids[0]!r} two values: {values[ids[0]]} and {value}.")
        return values, unmatched

    def _match_path(self, text: str, strict: bool) -> set[str]:
        *directories, name = text.replace("\\", "/").split("/")
        stem = _fold_case(file_name[1] if (file_name := _FILE_NAME.fullmatch(name)) else name)
        significant = _get_significant_directories(directories)
        # Without a source path, only the id's own directory prefix shows which file it came from.
        for parents in ([_fold_case(directory) for directory in directories], significant):
            for start in range(len(parents)):
                if ids := self._by_folded_id.get("_".join([*parents[start:], stem]), set()) & self._pathless_ids:
                    return ids
        candidates = self._by_stem.get(stem)
        generated_ids = self._match_generated_file(name, significant)
        if generated_ids and candidates and all(image_id not in generated_ids for image_id, _ in candidates):
            return generated_ids
        if not candidates:
            return self._by_folded_id.get(stem, set())
        candidates = [pair for pair in candidates if not _is_file_of_other_split([*directories, name], pair[1])]
        if strict:
            candidates = [pair for pair in candidates if not self._has_contradicting_directories(directories, *pair)]
        ids = {image_id for image_id, _ in candidates}
        if generated_ids & ids:
            return generated_ids
        has_prefix = any(_fold_case(image_id).endswith(f"_{stem}") for image_id in ids)
        if not significant or (len(ids) == 1 and not has_prefix):
            return ids
        depths = [(_count_shared_directories(significant, path), image_id) for image_id, path in candidates]
        max_depth = max((depth for depth, _ in depths), default=0)
        if max_depth == 0:
            return {image_id for image_id in ids if _fold_case(image_id) == stem}
        return {image_id for depth, image_id in depths if depth == max_depth}

    def _match_generated_file(self, name: str, significant_directories: list[str]) -> set[str]:
        """Return the id in `name` if that is a generated file's name, unless the directories are a source file's."""
        image_id = name.removesuffix(self._generated_suffix)
        if image_id == name or image_id not in self._ids:
            return set()
        source_files = self._by_stem.get(_fold_case(image_id), [])
        if any(_count_shared_directories(significant_directories, path) for _, path in source_files):
            return set()
        return {image_id}

    def _has_contradicting_directories(self, directories: list[str], image_id: str, path: Path | None) -> bool:
        """Return whether a reference with `directories` denotes another file than the image `image_id` at `path`."""
        if path is not None and _has_other_split_role(directories, path.parent.parts):
            return True
        stated_name = self._stated_names.get(image_id)
        if not stated_name or not is_portable_path(stated_name) or _is_generated_directory(directories):
            return False
        actual = _get_significant_directories(directories)
        expected = _get_significant_directories(stated_name.split("/")[:-1])
        for actual_name, expected_name in zip(reversed(actual), reversed(expected), strict=False):
            if actual_name != expected_name:
                return True
            if get_split_role(actual_name):  # directories above the split differ between machines
                break
        return False


def read_references(path: Path) -> list[str]:
    """Return the non-blank lines of the list at `path` unchanged: only an `IdIndex` can tell which id each denotes."""
    return list(dict.fromkeys(line for _, line in read_lines(path)))


def _split_file_names(line: str) -> list[str]:
    """Return each file name in `line` if it has several, else `[line]`. Boxes between the names are dropped."""
    first_field, *other_fields = _AFTER_FILE_NAME.sub(r"\1\n", line.strip().rstrip("\"']")).split("\n")
    other_names = [_LEADING_NUMBERS.sub("", field) for field in other_fields if _FILE_NAME.fullmatch(field)]
    return [first_field.lstrip("["), *other_names] if other_names else [line]


def _get_entry_path(entry: SourceEntry) -> Path | None:
    if entry.image:
        return entry.image.absolute()
    return Path(entry.stated_file_name) if entry.stated_file_name else None


def _is_generated_directory(directories: Sequence[str]) -> bool:
    """Return whether `directories` end in `test/<condition>/images`, where a suite puts images of any source split."""
    return len(directories) >= 3 and (directories[-3], directories[-1]) == ("test", "images")


def _find_split_role(directories: Sequence[str]) -> str | None:
    """Return the role of the innermost of `directories` that is named for a split, such as `val` or `val2017`."""
    for name in reversed(directories[-_MAX_SPLIT_DEPTH:]):
        if is_standard_split(name.rstrip(string.digits)):
            return get_split_role(name)
    return None


def _has_other_split_role(reference_directories: Sequence[str], image_directories: Sequence[str]) -> bool:
    if _is_generated_directory(reference_directories):
        return False
    # KITTI's training/image_2 contains the frames of every split, so it only contradicts testing/image_2.
    both_directories = (reference_directories, image_directories)
    if any(tuple(directories[-2:]) == ("training", "image_2") for directories in both_directories):
        return any(tuple(directories[-2:]) == ("testing", "image_2") for directories in both_directories)
    roles = {_find_split_role(directories) for directories in both_directories}
    if None in roles or len(roles) == 1:
        return False
    return "test" in roles or "trainval" not in roles


def _fold_case(text: str) -> str:
    return normalize_image_id(text).casefold()


def _get_significant_directories(directories: Iterable[str]) -> list[str]:
    return [name for name in map(_fold_case, directories) if name not in _GENERIC_DIRECTORIES]


def _count_shared_directories(directories: list[str], path: Path | None) -> int:
    """Return the number of trailing `directories` that equal the trailing significant directories of `path`."""
    if path is None:
        return 0
    pairs = zip(reversed(directories), reversed(_get_significant_directories(path.parent.parts)), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _is_file_of_other_split(components: list[str], path: Path | None) -> bool:
    """Return whether the path `components` denotes a different file named like `path` in a sibling split."""
    if path is None or len(components) < 2 or not path.is_absolute():
        return False
    for depth in range(2, min(len(components), len(path.parts) - 1, 3) + 1):  # train/NAME or train/images/NAME
        roles = {get_split_role(components[-depth]), get_split_role(path.parts[-depth])}
        if len(roles) == 2 and None not in roles:
            sibling = path.parents[depth - 1].joinpath(*components[-depth:])
            return sibling.is_file() and not filecmp.cmp(sibling, path, shallow=False)
    return False


def _build_ambiguity_error(description: str, reference: str, candidates: list[str]) -> UserError:
    return UserError(
        f"{description} names {reference!r}, which matches {len(candidates)} images, such as {candidates[0]!r} and "
        f"{candidates[1]!r}. Give the full id or a longer path."
    )
