"""The recipes, training configs and weights that ship with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel has the recipes inside the package, and a checkout beside it.
RECIPE_DIRECTORY = _PACKAGE / "recipes" if (_PACKAGE / "recipes").is_dir() else _PACKAGE.parent / "recipes"
CONFIG_DIRECTORY = _PACKAGE / "training" / "configs"
PACKAGED_WEIGHTS_DIRECTORY = _PACKAGE / "weights"  # as <recipe>/<method>.safetensors
WEIGHTS_PACKAGE_NAME = "weatherbench_weights"  # the same for weights under other licenses, installed separately


def list_recipe_files() -> dict[str, Path]:
    """Return the YAML file of each built-in recipe, by name."""
    return {path.stem: path for path in sorted(RECIPE_DIRECTORY.glob("*.yaml"))}


def list_config_files() -> dict[str, Path]:
    """Return the YAML file of each built-in training config, by name."""
    return dict(sorted((path.stem, path) for path in CONFIG_DIRECTORY.glob("*.yaml")))
