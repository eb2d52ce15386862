"""The restorers that load their authors' files, their downloads, and `stretch`."""

import hashlib
import os
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from weatherbench import UserError, load_method
from weatherbench.methods.preprocessors.classical import stretch_contrast
from weatherbench.methods.preprocessors.griddehazenet import GridDehazeNet
from weatherbench.methods.preprocessors.msbdn import Msbdn
from weatherbench.methods.preprocessors.prenet import PReNet
from weatherbench.methods.preprocessors.sci import Sci
from weatherbench.methods.preprocessors.zero_dce_plus import ZeroDcePlus
from weatherbench.registry import published_weights
from weatherbench.registry.published_weights import PUBLICATIONS, Publication, PublishedFile
from weatherbench.torch_utils.state_dicts import load_model_weights
from weatherbench.torch_utils.weights import count_parameters, hash_weights
from weatherbench.utils.paths import get_home_directory


def load_restorer(spec, **options):
    return load_method(preprocessor=spec, detector="none", device="cpu", **options)


@pytest.mark.parametrize(
    ("name", "network_class", "parameter_count"),
    [
        ("griddehazenet", GridDehazeNet, 958_051),
        ("msbdn", Msbdn, 31_353_061),
        ("prenet", PReNet, 168_963),
        ("sci", Sci, 258),
        ("zero-dce-plus", ZeroDcePlus, 10_561),
    ],
)
def test_restorer_loads_and_runs_at_any_size_and_batch(name, network_class, parameter_count):
    torch.manual_seed(0)
    network = network_class()
    assert count_parameters(network) == parameter_count
    torch.save({f"module.{key}": tensor for key, tensor in network.state_dict().items()}, "weights")
    method = load_restorer(f"{name}:weights")
    Path("weights").unlink()
    info = method.info.preprocessor
    assert (info.sha256, info.trained_on, info.licence) == (hash_weights(network), None, None)
    assert method.batch_preprocessor.follows_detector_size
    for shape in ((1, 1), (22, 37)):
        output = method.apply_batch_preprocessor(images := torch.rand(2, 3, *shape))
        assert output.shape == images.shape and 0 <= output.min() <= output.max() <= 1
    torch.testing.assert_close(method.apply_batch_preprocessor(images[1:]), output[1:])


def test_weights_of_another_network_are_rejected():
    torch.save(Sci().state_dict(), "weights.pth")
    with pytest.raises(UserError, match="does not fit its network"):
        load_restorer("prenet:weights.pth")


@pytest.mark.parametrize("is_zip", [False, True])
@pytest.mark.filterwarnings("ignore:Couldn't retrieve source code")
def test_pickled_module_is_read_without_importing_or_calling_anything(monkeypatch, is_zip):
    class FileCreator:
        def __reduce__(self):
            return Path.touch, (Path("created"),)

    module = ModuleType("authors-network")
    module.Net = type("Net", (Sci,), {"__module__": module.__name__})
    network = module.Net()
    network.extra = FileCreator()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, module.__name__, module)
        torch.save(torch.nn.DataParallel(network), "model.pkl", _use_new_zipfile_serialization=is_zip)
    Path("authors-network.py").write_text("open('created', 'w')")
    monkeypatch.syspath_prepend(Path.cwd())
    assert load_restorer("sci:model.pkl").info.preprocessor.sha256 == hash_weights(network)
    assert not Path("created").exists()
    Path("model.pkl").write_bytes(Path("model.pkl").read_bytes()[:-30])
    with pytest.raises(UserError, match="corrupt"):
        load_restorer("sci:model.pkl")


def test_pickled_module_that_contains_itself_is_rejected():
    network = torch.nn.Module()
    network.add_module("child", network)
    torch.save(network, "model.pkl")
    with pytest.raises(UserError, match="corrupt"):
        load_model_weights(Path("model.pkl"))


@pytest.fixture
def served_file(tmp_path, monkeypatch):
    """The file that a local server offers as `sci:test`."""
    path = tmp_path / "served/author/project/abc123/Zero++/weights.pt"
    path.parent.mkdir(parents=True)
    torch.save((network := Sci()).state_dict(), path)
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "served"))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(published_weights, "RAW_CONTENT_URL", f"http://127.0.0.1:{server.server_port}")
    file = PublishedFile(
        "Zero++/weights.pt", "test images", hashlib.sha256(path.read_bytes()).hexdigest(), hash_weights(network)
    )
    monkeypatch.setitem(PUBLICATIONS, "sci", Publication("author/project", "abc123", "tests only", {"test": file}))
    yield path
    server.shutdown()
    server.server_close()


def test_weights_are_downloaded_on_request_and_once(cli, kitti, served_file):
    command = ["eval", "--suite", "kitti-clear", "--source", kitti, "--preprocessor", "sci:test", "--detector", "none"]
    assert "Add --download" in cli(*command, fails=True).stderr
    assert not list(get_home_directory().glob("published/*"))
    assert "Terms: tests only" in cli(*command, "--download").stderr
    served_file.unlink()
    info = load_restorer("sci:test").info.preprocessor
    assert (info.trained_on, info.licence) == ("test images", "tests only")
    with pytest.raises(UserError, match="available as sci:test"):
        load_restorer("sci:other")


def test_download_with_another_checksum_is_not_kept(served_file):
    torch.save(Sci().state_dict(), served_file)
    with pytest.raises(UserError, match="Cannot download"):
        load_restorer("sci:test", download=True)
    assert not list(get_home_directory().glob("published/*"))


@pytest.fixture
def repositories():
    """The directory that holds clones of the authors' repositories, each under its own name."""
    if not (directory := os.environ.get("WEATHERBENCH_RESTORER_REPOSITORIES")):
        pytest.skip("WEATHERBENCH_RESTORER_REPOSITORIES does not name the authors' files, which cannot be bundled")
    return Path(directory)


def get_published_path(repositories, name, relative_path):
    path = repositories / PUBLICATIONS[name].repository.partition("/")[2] / relative_path
    if not path.exists():
        pytest.skip(f"needs {path}")
    return path


@pytest.mark.parametrize(
    ("name", "variant"), [(name, key) for name in PUBLICATIONS for key in PUBLICATIONS[name].files]
)
def test_published_file_has_its_checksum_and_provenance(repositories, name, variant):
    file = PUBLICATIONS[name].files[variant]
    path = get_published_path(repositories, name, file.path)
    assert hashlib.sha256(path.read_bytes()).hexdigest() == file.sha256
    info = load_restorer(f"{name}:{path}").info.preprocessor
    assert (info.trained_on, info.licence) == (file.trained_on, PUBLICATIONS[name].license)


@pytest.mark.parametrize(
    ("name", "variant", "input_directory", "output_directory", "image_names"),
    [
        ("griddehazenet", "indoor", "data/test/SOTS/indoor/hazy", "indoor_results", ["1400_1.png", "1437_8.png"]),
        ("sci", "medium", "CVPR/data/medium", "CVPR/results/medium", ["00001.png", "00051.png"]),
    ],
)
def test_output_is_within_one_gray_level_of_the_published_one(
    repositories, name, variant, input_directory, output_directory, image_names
):
    get_path = partial(get_published_path, repositories, name)
    method = load_restorer(f"{name}:{get_path(PUBLICATIONS[name].files[variant].path)}")
    for image_name in image_names:
        image, expected = (
            np.array(Image.open(get_path(f"{directory}/{image_name}")).convert("RGB"))
            for directory in (input_directory, output_directory)
        )
        actual = method.apply_batch_preprocessor(method.upload_batch([image]))[0].permute(1, 2, 0).numpy()
        assert np.abs(np.rint(actual * 255) - expected).max() <= 1


@given(st.integers(1, 40), st.integers(1, 40), st.integers(0, 200), st.integers(1, 55))
def test_stretch_agrees_with_numpy_percentiles(height, width, minimum, value_count):
    image = np.random.default_rng(0).integers(minimum, minimum + value_count, (height, width, 3), np.uint8)
    black, white = np.percentile(image.astype(float), [0.5, 99.5], method="inverted_cdf")
    expected = image if black == white else np.rint((image - black) * 255 / (white - black)).clip(0, 255)
    np.testing.assert_array_equal(stretch_contrast(image), expected)
