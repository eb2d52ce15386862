"""The order of imports between packages, as docs/architecture.md lists it."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import weatherbench

PACKAGE_ORDER = [
    "errors", "memory", "registry", "utils", "structures", "ops", "torch_utils", "datasets", "depth", "weather",
    "integrations", "metrics", "suites", "runs", "methods", "evaluation", "training", "analysis", "reports",
    "leaderboards", "workflows", "cli", "__main__",
]  # fmt: skip
PACKAGE_DIRECTORY = Path(weatherbench.__file__).parent
MODULE_PATHS = {
    ".".join(path.relative_to(PACKAGE_DIRECTORY).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE_DIRECTORY.rglob("*.py")
    if path != PACKAGE_DIRECTORY / "__init__.py"
}


def list_imported_modules(path):
    """Return the package's modules that the file at `path` imports, also inside functions."""
    names = []
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                names.append(submodule if submodule.removeprefix("weatherbench.") in MODULE_PATHS else node.module)
    return [name.removeprefix("weatherbench.") for name in names if name.startswith("weatherbench.")]


IMPORTS = {module: list_imported_modules(path) for module, path in MODULE_PATHS.items()}


def get_package_rank(module):
    return PACKAGE_ORDER.index(module.partition(".")[0])


def test_packages_import_only_earlier_packages():
    edges = [(module, imported) for module, imports in IMPORTS.items() for imported in imports]
    assert ("evaluation.evaluator", "suites.suite") in edges
    assert [edge for edge in edges if get_package_rank(edge[1]) > get_package_rank(edge[0])] == []


def test_modules_have_no_import_cycle():
    assert set(TopologicalSorter(IMPORTS).static_order()) == set(MODULE_PATHS)
