"""External effects: imgaug's and albumentations' transforms, and user-defined functions."""

import os
import random
import threading
from collections.abc import Callable, Mapping
from inspect import signature
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from weatherbench.errors import UserError, build_unknown_name_error, get_by_name, import_extra
from weatherbench.structures.images import Image
from weatherbench.utils.formatting import describe_value
from weatherbench.utils.plugins import LoadedPlugin, load_entry_point, load_plugin, wrap_external_errors
from weatherbench.utils.specs import Spec

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

RenderFunction = Callable[[Image, float, int], Image]  # takes image, severity and seed

_global_rng_lock = threading.Lock()


class ExternalEffect(NamedTuple):
    """A loaded transform or plug-in."""

    name: str
    version: str  # the library's version, or the SHA-256 of the plug-in's file
    render: RenderFunction


def load_external_effect(spec: Spec, options: Mapping[str, Any]) -> ExternalEffect:
    """Load the transform or plug-in that `spec` names, with `options` as its keyword arguments."""
    if load_transform := _TRANSFORM_LOADERS.get(spec.name):
        effect = load_transform(spec, options)
    else:
        effect = _adapt_plugin(load_plugin(str(spec)), options)
    return effect._replace(render=_wrap_with_validation(effect))


def import_albumentations() -> ModuleType:
    """Import albumentations without its check for updates, which uses the network."""
    os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
    return import_extra("albumentations", "albumentations")


def load_registered_effect(entry: "EntryPoint", options: Mapping[str, Any]) -> ExternalEffect:
    """Load the function that a package registers as `entry`, with `options` as its keyword arguments."""
    effect = _adapt_plugin(load_entry_point(entry), options)
    return effect._replace(render=_wrap_with_validation(effect))


def _adapt_plugin(plugin: LoadedPlugin, options: Mapping[str, Any]) -> ExternalEffect:
    return ExternalEffect(plugin.name, plugin.sha256, _wrap_with_global_seed(plugin.target, options))


def _load_imgaug_transform(spec: Spec, options: Mapping[str, Any]) -> ExternalEffect:
    imgaug = import_extra("imgaug", "imgaug")
    transform_class = _get_transform_class(spec, imgaug.augmenters)

    def render(image: Image, severity: float, seed: int) -> Image:
        keypoints = [(1.0, 2.0), (image.shape[1] - 1.0, image.shape[0] - 3.0)]
        output, output_keypoints = transform_class(seed=seed, **options)(image=image, keypoints=keypoints)
        if not np.allclose(keypoints, output_keypoints):
            raise _build_geometric_transform_error(spec)
        return output

    return ExternalEffect(str(spec), imgaug.__version__, render)


def _load_albumentations_transform(spec: Spec, options: Mapping[str, Any]) -> ExternalEffect:
    albumentations = import_albumentations()
    transform_class = _get_transform_class(spec, albumentations)
    if not issubclass(transform_class, albumentations.ImageOnlyTransform):
        raise _build_geometric_transform_error(spec)
    for option in options:  # albumentations only warns about an unknown option
        if option not in signature(transform_class).parameters:
            raise build_unknown_name_error(f"option of {spec}", option, signature(transform_class).parameters)

    def render(image: Image, severity: float, seed: int) -> Image:
        return albumentations.Compose([transform_class(**{"p": 1, **options})], seed=seed)(image=image)["image"]

    return ExternalEffect(str(spec), albumentations.__version__, render)


_TRANSFORM_LOADERS = {"imgaug": _load_imgaug_transform, "albumentations": _load_albumentations_transform}


def _get_transform_class(spec: Spec, module: ModuleType) -> Any:
    classes = {name: value for name, value in vars(module).items() if isinstance(value, type)}
    return get_by_name(f"{spec.name} transform", spec.argument or "", classes)


def _build_geometric_transform_error(spec: Spec) -> UserError:
    return UserError(
        f"{spec} is a geometric transform, so the labels would no longer fit. Choose a photometric transform."
    )


def _wrap_with_global_seed(function: Any, options: Mapping[str, Any]) -> RenderFunction:
    """Make `function` reproducible even if it uses the global random generators, by serializing its calls."""

    def render(image: Image, severity: float, seed: int) -> Image:
        with _global_rng_lock:
            python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
            random.seed(seed)
            np.random.seed(seed)  # noqa: NPY002
            try:
                return np.array(function(image, severity, seed, **options))
            finally:
                random.setstate(python_state)
                np.random.set_state(numpy_state)  # noqa: NPY002

    return render


def _wrap_with_validation(effect: ExternalEffect) -> RenderFunction:
    """Give `effect` a copy of the image, and check the dtype and shape of its output."""

    def render(image: Image, severity: float, seed: int) -> Image:
        with wrap_external_errors(f"The effect {effect.name}"):
            output = effect.render(image.copy(), severity, seed)
        expected, actual = describe_value(image), describe_value(output)
        if actual != expected:
            raise UserError(f"The effect {effect.name} must return {expected}, not {actual}.")
        return np.ascontiguousarray(output)

    return render
