"""Finds the source files that a Python file imports, without running it."""

import ast
from collections.abc import Iterator
from pathlib import Path

from weatherbench.utils.serialization import read_bytes


def list_imported_files(path: Path, root: Path, package: str | None = None) -> list[Path]:
    """Return `path` and the files that its `import` statements reach, at any depth and also inside functions.

    Args:
        path: A Python file.
        root: The directory against which absolute imports are resolved. Other modules are omitted.
        package: If set, absolute imports of any other top-level package are omitted too.
    """
    files = [path]
    for file in files:  # grows while it is iterated
        for level, parts in _iterate_imports(file):
            if level > len(file.parents) or (not level and package not in (None, parts[0])):
                continue
            module_path = file.parents[level - 1] if level else root
            for part in parts:
                module_path /= part
                for candidate in (module_path / "__init__.py", module_path.with_suffix(".py")):
                    if candidate not in files and candidate.is_file():
                        files.append(candidate)
    return files


def _iterate_imports(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the level and the dotted name of each import in `path`. Level 0 is absolute."""
    try:
        tree = ast.parse(read_bytes(path))
    except (SyntaxError, ValueError):  # importing the file reports it
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = node.module.split(".") if node.module else []
            yield from ((node.level, [*parents, alias.name]) for alias in node.names)
