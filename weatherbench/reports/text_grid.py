"""Aligned plain-text tables."""

from collections.abc import Mapping, Sequence

from rich.cells import cell_len

from weatherbench.utils.formatting import MISSING_VALUE, remove_control_characters


def format_grid(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the lines of a table of `header` and `rows`, without its empty columns.

    The first column is left-aligned and the others are right-aligned. No line is truncated to the terminal's width.
    """
    columns = [[remove_control_characters(cell) for cell in column] for column in zip(header, *rows, strict=True)]
    columns = [column for column in columns if set(column[1:]) - {MISSING_VALUE, ""}]
    if not columns:
        return []
    padded_columns = [_pad_column(column, align_left=index == 0) for index, column in enumerate(columns)]
    lines = ["  ".join(cells).rstrip() for cells in zip(*padded_columns, strict=True)]
    return [lines[0], "-" * max(map(cell_len, lines)), *lines[1:]]


def _pad_column(cells: list[str], align_left: bool) -> list[str]:
    # str.ljust counts code points, but an East Asian character is two terminal cells wide.
    width = max(map(cell_len, cells))
    padded_cells = []
    for cell in cells:
        padding = " " * (width - cell_len(cell))
        padded_cells.append(cell + padding if align_left else padding + cell)
    return padded_cells


def format_object_counts(objects: Mapping[str, Mapping[str, int]], shared_title: str = "each condition") -> list[str]:
    """Return the lines of a table of `objects`, indexed by condition and then by class, and a blank line.

    If every condition has the same counts, they share one column, titled `shared_title`.
    """
    objects = {condition: counts for condition, counts in objects.items() if counts}
    if not objects:
        return []
    first_counts = next(iter(objects.values()))
    if len(objects) > 1 and all(counts == first_counts for counts in objects.values()):
        objects = {shared_title: first_counts}
    classes = dict.fromkeys(name for counts in objects.values() for name in counts)
    rows = [[name, *(f"{counts.get(name, 0):,}" for counts in objects.values())] for name in classes]
    return [*format_grid(["objects", *objects], rows), ""]
