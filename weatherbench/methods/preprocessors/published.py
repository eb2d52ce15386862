"""Loads the restorers that are not trained here from their authors' weight files."""

from collections.abc import Callable

import torch

from weatherbench.methods.checkpoints import CheckpointComponent, ComponentMetadata, load_weights_into
from weatherbench.methods.components import LoadedComponent
from weatherbench.methods.contracts import BatchPreprocessor
from weatherbench.methods.preprocessors.griddehazenet import GridDehazeNet
from weatherbench.methods.preprocessors.msbdn import Msbdn
from weatherbench.methods.preprocessors.prenet import PReNet
from weatherbench.methods.preprocessors.sci import UNUSED_KEY_PREFIXES, Sci
from weatherbench.methods.preprocessors.zero_dce_plus import ZeroDcePlus
from weatherbench.methods.published_weights import find_published_provenance
from weatherbench.torch_utils.state_dicts import load_model_weights
from weatherbench.utils.paths import require_file


def load_griddehazenet(file: str) -> LoadedComponent:
    """Return GridDehazeNet with the weights in `file`."""
    return _load_restorer("griddehazenet", GridDehazeNet, file)


def load_msbdn(file: str) -> LoadedComponent:
    """Return MSBDN-DFF with the weights in `file`."""
    return _load_restorer("msbdn", Msbdn, file)


def load_prenet(file: str) -> LoadedComponent:
    """Return PReNet with the weights in `file`."""
    return _load_restorer("prenet", PReNet, file)


def load_sci(file: str) -> LoadedComponent:
    """Return SCI with the weights in `file`."""
    return _load_restorer("sci", Sci, file, UNUSED_KEY_PREFIXES)


def load_zero_dce_plus(file: str) -> LoadedComponent:
    """Return Zero-DCE++ with the weights in `file`."""
    return _load_restorer("zero-dce-plus", ZeroDcePlus, file)


def _load_restorer(
    name: str, network_class: Callable[[], BatchPreprocessor], file: str, unused_prefixes: tuple[str, ...] = ()
) -> LoadedComponent:
    path = require_file(file, "weights file")
    tensors = {key: value for key, value in load_model_weights(path).items() if not key.startswith(unused_prefixes)}
    with torch.random.fork_rng(devices=[]):
        module = network_class()
    load_weights_into(module, tensors, path)
    metadata = ComponentMetadata(name=name, network=name, settings={}, origin=find_published_provenance(module))
    return CheckpointComponent(module, metadata).load_for_inference()
