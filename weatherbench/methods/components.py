"""What a loader returns: a preprocessor or a detector, with its metadata."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from weatherbench.methods.contracts import BatchDetector, BatchPreprocessor
from weatherbench.structures.method_info import ComponentInfo
from weatherbench.structures.samples import Sample

NO_WEIGHTS = "nothing"  # the `trained_on` of a component without weights

PreprocessorSize = Literal["detector", "source"]

SamplePreprocessor = Callable[[Sample], np.ndarray]
"""A preprocessor of one NumPy image, which may read the sample's condition and id."""


@dataclass(frozen=True)
class LoadedComponent:
    """A preprocessor or a detector that is ready to run, and its metadata."""

    model: SamplePreprocessor | BatchPreprocessor | BatchDetector
    info: ComponentInfo
    trained_keys: frozenset[str] | None = None  # the `Frame.keys` of its training images; None if unknown
    thread_safe: bool = True
    measures_latency: bool = True  # False if the time that it takes here does not reflect its cost
    keys_complete: bool = True  # False if it was trained on unknown images besides those of `trained_keys`
    plugin_directory: Path | None = None  # the directory from which a plug-in imports its modules
    runs_on_host: bool = False  # True if a torch module only passes NumPy images to a plug-in
    rejects_signed_output: bool = False  # True if a torch preprocessor is checked for a range of −1 to 1
    input_size: PreprocessorSize | None = None  # overrides the size at which a preprocessor network runs
