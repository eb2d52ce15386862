from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import click

from weatherbench.methods.network_specs import find_registered_networks
from weatherbench.registry.components import DETECTORS, PREPROCESSORS, LoaderEntry
from weatherbench.registry.effects import EFFECTS
from weatherbench.registry.protocols import PROTOCOLS
from weatherbench.registry.resources import list_config_files, list_recipe_files
from weatherbench.utils.entry_points import find_entry_points, get_package_name

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint


def _describe_recipes() -> dict[str, str]:
    import yaml

    files = list_recipe_files()
    return {name: yaml.safe_load(path.read_bytes())["description"] for name, path in files.items()}


def _describe_methods(role: str | None = None) -> dict[str, str]:
    """Return the summary of each method, or only of those that train a component of `role`."""
    from weatherbench.training.config import load_config

    configs = (load_config(name, "paper") for name in list_config_files())
    return {
        config.name: config.description
        for config in configs
        if role in (None, "preprocessor" if config.preprocessor else "detector")
    }


def _describe_entry_points(entries: Mapping[str, "EntryPoint"]) -> dict[str, str]:
    return {name: f"From the package {get_package_name(entry)}" for name, entry in entries.items()}


def _describe_specs(loaders: Mapping[str, LoaderEntry], role: str, none_summary: str) -> dict[str, str]:
    trained_specs = {f"{name}[:FILE]": f"The {role} of the method {name}" for name in _describe_methods(role)}
    loader_specs = {f"{name}:{loader.argument}".rstrip(":"): loader.summary for name, loader in loaders.items()}
    return {"none": none_summary, **loader_specs, **trained_specs, "file.py:object": "Your own; also as module:object"}


def _describe_effects() -> dict[str, str]:
    return {name: effect.summary for name, effect in EFFECTS.items()} | {
        **_describe_entry_points(find_entry_points("effects", EFFECTS)),
        "imgaug:NAME": "An imgaug transform",
        "albumentations:NAME": "An albumentations transform",
        "file.py:function": "Your own function of image, severity and seed",
    }


DESCRIBERS: dict[str, Callable[[], Mapping[str, str]]] = {
    "recipes": _describe_recipes,
    "methods": lambda: _describe_methods() | _describe_entry_points(find_registered_networks()),
    "preprocessors": lambda: _describe_specs(PREPROCESSORS, "preprocessor", "The image as it is"),
    "detectors": lambda: _describe_specs(DETECTORS, "detector", "Measure image quality alone"),
    "effects": _describe_effects,
    "protocols": lambda: {name: protocol.summary for name, protocol in PROTOCOLS.items()},
}


@click.command("list")
@click.argument("kind", type=click.Choice(list(DESCRIBERS)), required=False)
def command(kind: str | None) -> None:
    """List what is built in, and what installed packages register."""
    blocks = []
    for name in [kind] if kind else DESCRIBERS:
        rows = [f"{key:<24}{summary}" for key, summary in DESCRIBERS[name]().items()]
        blocks.append("\n".join(rows) if kind else "\n  ".join([name, *rows]))
    click.echo("\n\n".join(blocks))
