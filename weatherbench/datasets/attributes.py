"""Image attributes, such as the weather: text values by name, which compare regardless of case."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from weatherbench.datasets.source import SourceEntry
from weatherbench.errors import UserError, build_unknown_name_error
from weatherbench.ops.image_io import IMAGE_SUFFIXES
from weatherbench.utils.serialization import read_text

AttributeValue = str | bool | int | float
_DELIMITERS = ",;\t"
_FILE_NAME_COLUMN = re.compile(r"(image|img|file|name|path|[_ ])+")


def format_attribute(value: AttributeValue) -> str:
    """Return the text by which `value`, an attribute's name or value, is compared."""
    return " ".join(unicodedata.normalize("NFC", str(value)).lower().split())


def select_attributes(fields: Mapping[str, object]) -> dict[str, str]:
    """Return those of `fields` whose values are non-empty scalars, as attributes."""
    return {
        format_attribute(name): text
        for name, value in fields.items()
        if isinstance(value, AttributeValue) and (text := format_attribute(value))
    }


def check_attribute_names(names: Iterable[str], entries: list[SourceEntry]) -> None:
    """Raise a UserError if there are `entries`, but none has one of the attributes `names`."""
    known_names = dict.fromkeys(name for entry in entries for name in entry.attributes)
    for name in names:
        if known_names and name not in known_names:
            raise build_unknown_name_error("attribute", name, known_names)
        if entries and not known_names:
            raise UserError(
                f"No image, such as {entries[0].id!r}, has the attribute {name!r} or any other. "
                "Give the attributes of these images with --metadata FILE.csv."
            )


def read_metadata(path: Path) -> dict[str, dict[str, str]]:
    """Return the attributes in the CSV file at `path`, by image reference."""
    (_, header), *rows = _read_rows(path) or [(0, [])]
    names = [format_attribute(name) for name in header]
    if not any(names[1:]) or not rows or any(map(_is_image_file_name, names)):
        raise UserError(f"{path}: expected a header such as `image,weather` in the first line, and a row per image.")
    if repeated_names := [name for name, count in Counter(names).items() if name and count > 1]:
        raise UserError(f"{path}: two columns are named {repeated_names[0]!r}.")
    rows = [(line_number, row + [""] * (len(names) - len(row))) for line_number, row in rows]
    image_column = _find_image_column(path, names, [row for _, row in rows])
    names[image_column] = ""  # it is not an attribute
    table: dict[str, dict[str, str]] = {}
    for line_number, row in rows:
        if not (reference := row[image_column]) or any(row[len(names) :]):
            raise UserError(f"{path}, line {line_number}: expected an image and at most {len(names) - 1} values.")
        attributes = select_attributes({name: value for name, value in zip(names, row, strict=False) if name})
        if table.setdefault(reference, attributes) != attributes:
            raise UserError(
                f"{path}, line {line_number}: {reference!r} has both {table[reference]} and {attributes}. "
                f"Column {image_column + 1} must identify the image: give paths where file names repeat."
            )
    return table


def _find_image_column(path: Path, names: list[str], rows: list[list[str]]) -> int:
    """Return the index of the column that identifies the images. It is the first, unless another is more reliable.

    Integers may be row numbers, which would match numeric ids, and a column with repeated values is an attribute.
    """
    first_values = [row[0] for row in rows]
    has_only_integers = all(map(str.isdecimal, first_values))
    if has_only_integers or len(set(first_values)) < len(rows):
        for index, name in enumerate(names):
            if _FILE_NAME_COLUMN.fullmatch(name) and all(_is_image_file_name(row[index]) for row in rows):
                return index
    if has_only_integers and not names[0]:
        raise UserError(
            f"{path}: the first column has no name, so it may be a row index. Remove it (in pandas, index=False), "
            "or name it if it holds the image ids."
        )
    return 0


def _is_image_file_name(text: str) -> bool:
    return text.lower().endswith(tuple(IMAGE_SUFFIXES))


def _read_rows(path: Path) -> list[tuple[int, list[str]]]:
    """Return the line number and stripped fields of each row of the CSV file at `path` but blanks and `sep=;`."""
    text = read_text(path)
    delimiter = max(_DELIMITERS, key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [(reader.line_num, [field.strip() for field in row]) for row in reader]
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: invalid CSV: {error}.") from error
    return [(line_number, row) for line_number, row in rows if any(row) and row[0] != "sep="]
