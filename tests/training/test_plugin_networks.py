"""Training and evaluating a user's `nn.Module`."""

import shutil
import sys

import msgspec
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional

import weatherbench
from tests import support
from tests.training.helpers import build_trainer, interrupt_at_step
from weatherbench.errors import UserError
from weatherbench.methods.checkpoints import package_checkpoints, read_checkpoint, write_checkpoint
from weatherbench.methods.network_sources import load_network_source
from weatherbench.methods.plugin_networks import attach_network_code
from weatherbench.methods.preprocessors.canvas import apply_inside
from weatherbench.methods.preprocessors.plugin_network import PluginNetwork
from weatherbench.torch_utils.weights import hash_weights
from weatherbench.training.config import load_config
from weatherbench.training.losses import compute_weighted_losses

HEADER = "import torch\nfrom torch import nn\nfrom torch.nn import functional\n"
TINY_NETWORK = """
class Tiny(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, 3, 1))

    def forward(self, images):
        return images + self.body(images)
"""
RESEARCH_NETWORK = """
from layers.blocks import make_block

torch.manual_seed(0)

class Research(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.first, self.second = nn.LazyConv2d(4, 4, stride=4), make_block(), make_block()
        self.second[0].weight = self.first[0].weight
        self.up, self.unused = nn.ConvTranspose2d(4, 3, 4, stride=4), nn.Linear(2, 2)
        self.register_buffer("call_count", torch.zeros(()))

    def forward(self, images):
        if self.training:
            self.call_count = self.call_count + 1
        features = self.second(self.first(self.down(images.sub_(0.5))))
        return features, images.view(images.shape[0], -1).view_as(images) + 0.5 + self.up(features)

def build():
    return Research()
"""
BLOCKS = """
def make_block():
    return nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.Dropout(0.5))
"""
ALONE = {"frozen": "none", "imgsz": 50}  # a restorer without a detector


@pytest.fixture
def write_network(tmp_path):
    return lambda code, name="net.py": support.write_text(tmp_path / "code" / name, HEADER + code)


@pytest.fixture
def research_spec(write_network):
    write_network(BLOCKS, "layers/blocks.py")
    return f"{write_network(RESEARCH_NETWORK)}:build"


def read_state(path):
    return {key.removeprefix("preprocessor.module."): value for key, value in load_file(path).items()}


def load_alone(**options):
    return weatherbench.load_method(detector="none", device="cpu", **options)


def test_config_trains_a_restorer_that_eval_finds_by_name(cli, write_network, recipe, source, detector, tmp_path):
    write_network(TINY_NETWORK)
    config = support.write_text(
        tmp_path / "code/mine.yaml",
        "preprocessor: {network: net.py:Tiny, settings: {width: 8}}\nobjective: restoration\nlr: 0.02\nimgsz: 48",
    )
    data = ["--suite", recipe, "--source", source, "--device=cpu"]
    cli("train", config, *data, "--steps=40", "--precision=float32", "--detector", detector, "--out=run")
    losses = [float(row.split(",")[1]) for row in (tmp_path / "run/losses.csv").read_text().splitlines()[1:]]
    assert sum(losses[-10:]) < 0.9 * sum(losses[:10])
    cli("eval", "--method=mine", *data, "--out=scored")
    record = msgspec.json.decode((tmp_path / "scored/record.json").read_bytes())
    info = record["method"]["preprocessor"]
    assert info["parameters"] == 251
    assert (info["config"]["network"], info["config"]["settings"]) == ("net.py:Tiny", {"width": 8})
    assert str(tmp_path).encode() not in (tmp_path / "run/weights.safetensors").read_bytes()


@pytest.mark.parametrize("is_frozen", [False, True])
def test_detection_objective_trains_the_network_and_only_an_unfrozen_detector(
    train, suite, research_spec, detector, is_frozen
):
    options = {"objective": "detection", "frozen" if is_frozen else "init": str(detector)}
    initial = build_trainer(research_spec, suite, **options).initial_checkpoint
    trained = read_checkpoint(path := train(research_spec, **options))
    assert not torch.equal(
        trained.preprocessor.module.tensors["module.up.bias"], initial.preprocessor.module.module.up.bias
    )
    assert (hash_weights(trained.detector.module) == hash_weights(initial.detector.module)) == is_frozen
    assert weatherbench.load_method(weights=path, device="cpu").batch_preprocessor.size_multiple == 4


@pytest.mark.parametrize(("built_in", "objective"), [("erup", "detection"), ("wunet", "restoration")])
def test_examples_equal_those_of_built_in_methods(suite, write_network, built_in, objective):
    fixed_size = "\n    def working_size(self, size):\n        return 640, 200\n" if built_in == "wunet" else ""
    spec = f"{write_network(TINY_NETWORK + fixed_size)}:Tiny"
    options = {"seed": 3, "frozen": "none"} if built_in == "wunet" else {"seed": 3, "pixel_loss_weight": None}
    expected, actual = (
        build_trainer(built_in, suite, **options),
        build_trainer(spec, suite, objective=objective, **options),
    )
    assert actual.sampler.val_frames == expected.sampler.val_frames
    for step in (0, 1, 15):
        torch.testing.assert_close(actual.load_batch(step), expected.load_batch(step), rtol=0, atol=0)
    if objective == "detection":
        assert hash_weights(actual.objective.detector) == hash_weights(expected.objective.detector)


def test_research_network_resumes_exactly_and_keeps_ties_and_buffers(train, research_spec, monkeypatch):
    options = ALONE | {"steps": 6, "val_count": 3, "val_fraction": 0}
    rng_state = torch.get_rng_state()
    expected = read_state(train(research_spec, out="unbroken", **options))
    assert torch.equal(torch.get_rng_state(), rng_state)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at_step(patch, 3)
        train(research_spec, out="resumed", **options)
    torch.manual_seed(5)
    torch.testing.assert_close(read_state(train(research_spec, out="resumed", **options)), expected, rtol=0, atol=0)
    assert torch.equal(expected["first.0.weight"], expected["second.0.weight"])
    assert expected["first.1.num_batches_tracked"] == 6
    assert expected["call_count"] > 5
    assert not torch.equal(read_state(train(research_spec, seed=1, **options))["unused.bias"], expected["unused.bias"])


def test_ema_averages_a_tied_weight_once(suite, research_spec):
    trainer = build_trainer(research_spec, suite, **ALONE)
    model, ema = trainer.objective.preprocessor.module, trainer.ema.module.preprocessor.module
    expected = ema.first[0].weight.detach() + 0.5
    model.first[0].weight.data += 1
    trainer.ema.update(10)  # a decay of 0.5
    torch.testing.assert_close(ema.first[0].weight.detach(), expected)


@pytest.mark.parametrize("file", ["net.py", "layers/blocks.py"])
def test_edited_code_is_never_resumed_reused_or_scored(train, research_spec, tmp_path, file, cli, recipe, source):
    first_path = train(research_spec, **ALONE)
    assert train(research_spec, **ALONE) == first_path
    train(research_spec, out="fixed", **ALONE)
    path = tmp_path / "code" / file
    path.write_text(path.read_text().replace("0.5", "0.1"))  # the same size, within the same second
    with pytest.raises(UserError, match="has changed since build was trained"):
        load_alone(weights=first_path)
    with pytest.raises(UserError, match="other settings, data, code"):
        train(research_spec, out="fixed", **ALONE)
    second_path = train(research_spec, **ALONE)
    assert not torch.equal(read_state(second_path)["up.bias"], read_state(first_path)["up.bias"])
    arguments = ["--suite", recipe, "--source", source, "--limit=1", "--detector=none", "--preprocessor", research_spec]
    assert "differs from the code" in cli("eval", *arguments, "--preprocessor-weights", first_path).output


def test_edited_data_file_is_never_reused(train, write_network, tmp_path):
    gain_path = support.write_text(tmp_path / "gain.txt", "1")
    code = TINY_NETWORK.replace("return images", f"return float(Path({str(gain_path)!r}).read_text()) * images")
    spec = f"{write_network('from pathlib import Path' + code)}:Tiny"
    first_path = train(spec, **ALONE)
    gain_path.write_text("0.5")
    assert train(spec, **ALONE) != first_path


def test_edit_to_another_networks_file_keeps_a_run_unless_it_reads_that_file(train, write_network):
    other_file = write_network(TINY_NETWORK, "other.py")
    train(f"{other_file}:Tiny", **ALONE)
    independent_spec = f"{write_network(TINY_NETWORK)}:Tiny"
    independent_path = train(independent_spec, **ALONE)
    other_file.write_text(other_file.read_text() + "# edited")
    assert train(independent_spec, **ALONE) == independent_path

    dependent_spec = f"{write_network("Tiny = __import__('other').Tiny", 'dependent.py')}:Tiny"
    dependent_path = train(dependent_spec, **ALONE)
    other_file.write_text(other_file.read_text() + " again")
    assert train(dependent_spec, **ALONE) != dependent_path


def test_trained_class_is_not_scored_without_its_weights(train, write_network):
    spec = f"{write_network(TINY_NETWORK)}:Tiny"
    train(spec, **ALONE)
    with pytest.raises(UserError, match="has random weights"):
        load_alone(preprocessor=spec)
    write_network(TINY_NETWORK.replace("super()", "torch.manual_seed(0)\n        super()"))  # as if it loaded weights
    assert load_alone(preprocessor=spec).info.preprocessor.name == "net.py:Tiny"


def test_setting_with_an_exponent_is_a_number(tmp_path):
    path = support.write_text(tmp_path / "a.yaml", "preprocessor: {network: a.py:A, settings: {eps: 1e-3, tag: '7'}}")
    assert load_config(path, "cpu").preprocessor.settings == {"eps": 0.001, "tag": "7"}


def test_random_tensor_outside_the_state_dict_is_restored(train, suite, write_network):
    code = TINY_NETWORK.replace("self.body =", "self.noise = torch.rand(3)\n        self.body =")
    spec = f"{write_network(code)}:Tiny"
    trained_noise = build_trainer(spec, suite, seed=3, **ALONE).objective.preprocessor.module.noise
    component = attach_network_code(read_checkpoint(train(spec, seed=3, **ALONE)).preprocessor)
    assert torch.equal(component.module.module.noise, trained_noise)


def test_instance_in_a_file_has_the_same_weights_at_each_import(write_network):
    weight_hashes = set()
    for name in ("first.py", "second.py"):
        torch.rand(1)
        file = write_network(TINY_NETWORK + "network = Tiny()", name)
        weight_hashes.add(hash_weights(load_network_source(f"{file}:network").target))
    assert len(weight_hashes) == 1


def test_foreign_checkpoint_imports_only_named_code(train, write_network, detector, tmp_path, monkeypatch):
    marker = tmp_path / "marker"
    file = write_network(f"open({str(marker)!r}, 'w').close()" + TINY_NETWORK)
    path = train(f"{file}:Tiny", frozen=str(detector), imgsz=50)
    expected_hash = load_alone(weights=path).info.preprocessor.sha256
    # The recipient has another home directory, and the code lies beside the checkpoint, in the working directory.
    monkeypatch.setenv("WEATHERBENCH_HOME", str(tmp_path / "other-home"))
    shutil.copy(file, tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    marker.unlink()
    checkpoint = read_checkpoint(path)
    for network in ("net.py:Tiny", "net:Tiny", f"{tmp_path}/net.py:Tiny"):
        for code in (checkpoint.preprocessor.metadata.code, msgspec.UNSET):
            metadata = msgspec.structs.replace(checkpoint.preprocessor.metadata, network=network, code=code)
            component = type(checkpoint.preprocessor)(checkpoint.preprocessor.module, metadata)
            write_checkpoint(tmp_path / "sent.safetensors", type(checkpoint)("sent", component))
            with pytest.raises(UserError, match=r"never imports code|Unknown preprocessor network"):
                load_alone(weights="sent.safetensors")
    with pytest.raises(UserError, match="never imports code"):
        weatherbench.export_onnx(path, (64, 64), "sent.onnx")
    assert weatherbench.load_method(weights=path, preprocessor="none", device="cpu").detector
    package_checkpoints([path], "packaged")
    assert not marker.exists() and "net" not in sys.modules
    for option in ("weights", "preprocessor_weights"):
        method = weatherbench.load_method(preprocessor="net.py:Tiny", device="cpu", **{option: path})
        assert (method.info.name, method.info.preprocessor.sha256) == ("Tiny", expected_hash)
    assert marker.exists()


class Gain(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, images):
        return images * self.gain


def test_instance_is_trained_in_place_and_never_reused(train, monkeypatch):
    module = Gain()
    path = train(module, **ALONE)
    assert module.gain != 1
    method = load_alone(weights=path)
    assert method.batch_preprocessor.module.gain == module.gain
    assert method.info.preprocessor.trained_on is None  # it may have been trained before
    assert train("wunet", preprocessor={"network": Gain()}, **ALONE) != path
    monkeypatch.setattr("weatherbench.methods.network_sources._object_sources", {})
    with pytest.raises(UserError, match=r"another Python process.*--preprocessor-weights"):
        load_alone(weights=path)
    assert load_alone(preprocessor=Gain, preprocessor_weights=path).batch_preprocessor.module.gain == module.gain


def test_own_loss_is_the_default_and_a_named_loss_replaces_it(train):
    class OwnLoss(Gain):
        def compute_loss(self, degraded, clear):
            return {"shrink": self.gain.square(), "zero": 0 * self(degraded).mean()}

    for loss, columns in ((None, "shrink,zero"), ({"mse": 1, "ssim": 0.2}, "mse,ssim")):
        path = train(OwnLoss, loss=loss, **ALONE)
        assert path.with_name("losses.csv").read_text().startswith(f"step,loss,{columns},")
        assert (read_state(path)["gain"] < 1) == (loss is None)


def test_losses_match_their_definitions():
    restored, clear = torch.full((1, 3, 12, 12), 1.25), torch.full((1, 3, 12, 12), 0.75)
    losses = compute_weighted_losses(restored, clear, {"l1": 1, "mse": 2, "charbonnier": 1, "ssim": 1})
    expected_ssim = 2 * 1.25 * 0.75 / (1.25**2 + 0.75**2)
    assert [loss.item() for loss in losses.values()] == pytest.approx([0.5, 0.5, 0.5, 1 - expected_ssim], abs=1e-3)


@pytest.mark.parametrize("file", ["plain.pth", "nested.pt", "plain.safetensors"])
def test_state_dict_gives_the_output_of_its_module(cli, write_network, recipe, source, tmp_path, file):
    torch.manual_seed(0)
    namespace = {}
    exec(HEADER + TINY_NETWORK, namespace)
    module, spec = namespace["Tiny"](width=6), f"{write_network(TINY_NETWORK)}:Tiny"
    module.body[2].weight.data /= 10
    module.body[2].bias.data /= 10
    state = module.state_dict()
    if file == "nested.pt":
        state = {"epoch": 3, "state_dict": nn.ModuleDict({"_orig_mod": nn.DataParallel(module)}).state_dict()}
    (save_file if file.endswith(".safetensors") else torch.save)(state, file)
    method = load_alone(preprocessor=spec, preprocessor_weights=file, preprocessor_settings={"width": 6})
    images = 0.5 + torch.rand(2, 3, 21, 35) / 2
    assert torch.equal(method.apply_batch_preprocessor(images), module(images))
    assert method.preprocessor.trained_keys is None
    arguments = ["--suite", recipe, "--source", source, "--limit=1", "--detector=none", "--preprocessor", spec]
    assert "does not fit" in cli("eval", *arguments, "--preprocessor-weights", file, fails=True).output
    cli("eval", *arguments, "--preprocessor-weights", file, '--preprocessor-settings={"width": 6}')


@torch.no_grad()
def test_padded_batch_gives_the_result_of_each_image_in_one_call():
    module = nn.Conv2d(3, 3, 3, padding=1, padding_mode="replicate")
    network, batch_sizes = PluginNetwork(module, "conv", None), []
    module.register_forward_pre_hook(lambda _, inputs: batch_sizes.append(len(inputs[0])))
    canvases, regions = torch.rand(2, 3, 16, 20), torch.tensor([[2, 1, 18, 13], [0, 3, 17, 15]])
    actual, expected = apply_inside(network, canvases, regions), canvases.clone()
    assert batch_sizes == [2]
    for canvas, (left, top, right, bottom) in zip(expected, regions.tolist(), strict=True):
        canvas[:, top:bottom, left:right] = module(canvas[:, top:bottom, left:right].clone())
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("multiple", [1, 2, 16, 128, 7])
def test_size_multiple_is_padded_and_cropped(multiple):
    module = nn.Sequential(nn.PixelUnshuffle(multiple), nn.PixelShuffle(multiple))
    if multiple == 7:
        module.size_multiple = 7
    network, images = PluginNetwork(module, "shuffle", None), torch.rand(1, 3, 33, 50)
    assert network.size_multiple == multiple
    assert torch.equal(network(images), images)


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        ("images, self.body(images)", {}, "returned 2 tensors.*output_index"),
        ("functional.avg_pool2d(self.body(images), 2)", {}, r"input's shape .*got float32 \(2, 3, "),
        ("self.body(images) + missing", {}, r"net.py:Tiny failed .*NameError"),
        ("self.body(images).detach()", {}, "backward pass failed"),
        ("images", {"loss": "own"}, "needs a method compute_loss"),
        ("images", {"loss": "l1", "objective": "detection"}, "`loss` applies only"),
        ("images", {"preprocessor": {"settings": {"widht": 3}}}, "Did you mean 'width'"),
    ],
)
def test_invalid_network_gets_a_clear_error(train, write_network, output, options, message):
    file = write_network(TINY_NETWORK.replace("images + self.body(images)", output))
    with pytest.raises(UserError, match=message):
        train(f"{file}:Tiny", **ALONE | options)


def test_output_index_selects_among_equal_shapes():
    class Stages(Gain):
        output_index = "final"

        def forward(self, images):
            return {"first": images, "final": functional.relu(images) * 2}

    assert PluginNetwork(Stages(), "stages", None)(torch.ones(1, 3, 4, 4)).mean() == 2


def test_built_in_network_rejects_another_objective_or_loss(train):
    with pytest.raises(UserError, match="have `objective: detection`"):
        train("erup", objective="restoration")
    with pytest.raises(UserError, match="its paper's loss"):
        train("wunet", loss="l1")


def test_signed_output_is_rejected_only_where_no_named_loss_sets_its_range(train):
    class Signed(Gain):
        def forward(self, images):
            return 2 * super().forward(images) - 1

        def compute_loss(self, degraded, clear):
            return functional.l1_loss(self(degraded), 2 * clear - 1)

    images = torch.zeros(1, 3, 8, 8)
    with pytest.raises(UserError, match="not from -1"):
        load_alone(weights=train(Signed, **ALONE)).apply_batch_preprocessor(images)
    assert load_alone(weights=train(Signed, loss="l1", **ALONE)).apply_batch_preprocessor(images).min() == -1
