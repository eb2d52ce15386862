"""Overrides the size at which a preprocessor network runs."""

import dataclasses
from typing import get_args

from msgspec import structs

from weatherbench.errors import UserError, get_by_name
from weatherbench.methods.components import LoadedComponent, PreprocessorSize
from weatherbench.methods.contracts import BatchPreprocessor
from weatherbench.structures.images import Size

PROBE_SIZE = Size(641, 479)  # no network has this size, so one with a size of its own changes it


def override_input_size(
    component: LoadedComponent, input_size: PreprocessorSize, has_detector: bool
) -> LoadedComponent:
    """Return the preprocessor `component`, set to run at the size of the detector's input or of the source's images.

    An `input_size` that is not its default becomes part of its name and config, and so of its identity in a record.

    Raises:
        UserError: It cannot run at `input_size`, or that is "detector" and `has_detector` is False.
    """
    get_by_name("preprocessor_size", input_size, dict.fromkeys(get_args(PreprocessorSize)))
    model, info = component.model, component.info
    if input_size == "detector" and not has_detector:
        raise UserError("--preprocessor-size detector needs a detector.")
    if not isinstance(model, BatchPreprocessor):
        if input_size == "source":
            return component
        raise UserError(f"--preprocessor-size detector applies to networks. {info.name} gets the source's images.")
    follows_detector = model.follows_detector_size and has_detector
    if follows_detector and input_size == "detector":
        return component
    if model.working_size(PROBE_SIZE) != BatchPreprocessor.working_size(model, PROBE_SIZE):
        raise UserError(f"{info.name} has an input size of its own, which --preprocessor-size cannot change.")
    if input_size == "source" and not follows_detector and model.canvas is None:
        return component
    info = structs.replace(
        info, name=f"{info.name} at {input_size} size", config=info.config | {"input_size": input_size}
    )
    return dataclasses.replace(component, info=info, input_size=input_size)
