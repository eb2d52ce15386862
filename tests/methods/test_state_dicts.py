"""State dicts in torch's zip and legacy formats."""

from argparse import Namespace
from collections import defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from weatherbench import UserError, load_method
from weatherbench.methods.preprocessors.sci import Sci
from weatherbench.methods.preprocessors.zero_dce import ZeroDce
from weatherbench.torch_utils.state_dicts import STORAGE_DTYPES, load_model_weights
from weatherbench.torch_utils.weights import hash_weights


def save_legacy_file(content):
    torch.save(content, path := Path("legacy.pth"), _use_new_zipfile_serialization=False)
    return path


@pytest.mark.parametrize("is_zip", [False, True])
def test_dtypes_views_and_scalars_are_preserved(is_zip):
    matrix = torch.arange(12.0).view(3, 4)
    expected = {name: matrix.to(dtype) for name, dtype in STORAGE_DTYPES.items()} | {
        "transposed_view": matrix[1:, 1:].T,
        "scalar": torch.tensor(7),
        "empty": torch.empty(0, 3),
        "parameter": torch.nn.Parameter(matrix + 1),
    }
    torch.save(expected, path := Path("weights.pth"), _use_new_zipfile_serialization=is_zip)
    torch.testing.assert_close(load_model_weights(path), expected, rtol=0, atol=0)


def test_legacy_file_loads_as_a_preprocessor():
    path = save_legacy_file((network := ZeroDce()).state_dict())
    method = load_method(preprocessor=f"zero-dce:{path}", detector="none")
    assert method.info.preprocessor.sha256 == hash_weights(network)


def test_legacy_file_cannot_call_other_globals():
    class FileCreator:
        def __reduce__(self):
            return Path.touch, (Path("created"),)

    with pytest.raises(UserError, match="more than weights"):
        load_model_weights(save_legacy_file({"weight": FileCreator()}))
    assert not Path("created").exists()


@pytest.mark.parametrize("byte_count", [0, 200, -1])
def test_truncated_legacy_file_is_rejected(byte_count):
    path = save_legacy_file({"weight": torch.ones(100)})
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(UserError, match="corrupt"):
        load_model_weights(path)


def test_nested_weights_are_read_only_under_known_keys():
    weights, extras = {"weight": torch.ones(1)}, {"best": np.float64(0.5), "optimizer": defaultdict(dict, step=3)}
    torch.testing.assert_close(load_model_weights(save_legacy_file(extras | {"model": weights})), weights)
    with pytest.raises(UserError, match="not a plain state dict"):
        load_model_weights(save_legacy_file(extras | {"generator": weights}))


@pytest.mark.parametrize(
    "extras",
    [
        {"model": "unet"},
        {"model": None},
        {"model": {"width": 8}},
        {"model": Namespace(width=8)},
        {"losses": deque([1])},
    ],
)
def test_other_entries_of_a_training_checkpoint_are_ignored(extras):
    weights = {"weight": torch.ones(1)}
    torch.testing.assert_close(load_model_weights(save_legacy_file(extras | {"state_dict": weights})), weights)


def test_tensor_with_the_name_of_a_model_key_is_kept():
    weights = {"params": torch.ones(1), "bias": torch.zeros(1)}
    torch.testing.assert_close(load_model_weights(save_legacy_file(weights)), weights)


def test_pickled_module_gives_its_state_dict():
    module = torch.nn.Sequential(torch.nn.BatchNorm2d(2))
    module[0].register_buffer("constant", torch.ones(1), persistent=False)
    torch.save({"model": module}, path := Path("module.pth"))
    torch.testing.assert_close(load_model_weights(path), dict(module.state_dict()))


def test_restorer_loads_safetensors_of_a_compiled_network():
    network = Sci()
    save_file({f"_orig_mod.{name}": tensor for name, tensor in network.state_dict().items()}, "sci.safetensors")
    method = load_method(preprocessor="sci:sci.safetensors", detector="none")
    assert method.info.preprocessor.sha256 == hash_weights(network)
