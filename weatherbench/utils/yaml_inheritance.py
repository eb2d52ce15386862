"""YAML files that inherit from one another with `extends`: recipes and training configs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from weatherbench.errors import UserError, get_by_name
from weatherbench.utils.serialization import read_yaml


def read_inheritance_chain(
    kind: str, name: str | Path, built_in_files: Mapping[str, Path]
) -> list[tuple[Path, dict[str, Any]]]:
    """Return each file and its own keys, from the root ancestor down to `name`.

    `name` is a YAML file or a key of `built_in_files`. Error messages call it a `kind`.
    """
    chain: list[tuple[Path, dict[str, Any]]] = []
    reference, directory = str(name), Path()
    while True:
        path = (
            directory / reference
            if reference.lower().endswith((".yaml", ".yml"))
            else get_by_name(kind, reference, built_in_files)
        )
        if any(path.resolve() == descendant.resolve() for descendant, _ in chain):
            raise UserError(f"{path} extends itself.")
        keys = read_yaml(path)
        chain.insert(0, (path, keys))
        if not (parent := keys.pop("extends", None)):
            return chain
        reference, directory = str(parent), path.parent
