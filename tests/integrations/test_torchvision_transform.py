import pickle

import numpy as np
import PIL.Image
import pytest
import torch
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from tests.integrations import tinted_effect
from tests.support import make_scene, save_image
from weatherbench import UserError, apply_effect
from weatherbench.integrations.torchvision import RandomWeather

IMAGE = make_scene(0)[0]
TENSOR = torch.from_numpy(IMAGE).permute(2, 0, 1).contiguous()


def apply_seeded(transform, *inputs, seed=0):
    torch.manual_seed(seed)
    return transform(*inputs)


def count_distinct(images):
    return len({image.numpy().tobytes() for image in images})


def test_output_equals_apply_effect_in_the_effects_unit():
    output = RandomWeather("dark", severity=0.5)(TENSOR)
    assert np.array_equal(output.permute(1, 2, 0), apply_effect("dark", IMAGE, 2))


def test_every_image_type_gets_the_same_weather_and_keeps_its_type():
    transform, original = RandomWeather("snow", severity=1), TENSOR.clone()
    expected = apply_seeded(transform, TENSOR)
    assert torch.equal(TENSOR, original) and not torch.equal(expected, TENSOR)
    assert torch.equal(v2.functional.pil_to_tensor(apply_seeded(transform, PIL.Image.fromarray(IMAGE))), expected)
    assert torch.equal(apply_seeded(transform, torch.from_numpy(IMAGE).permute(2, 0, 1)), expected)
    wrapped_output = apply_seeded(transform, tv_tensors.Image(TENSOR))
    assert type(wrapped_output) is tv_tensors.Image and torch.equal(wrapped_output, expected)
    for dtype in (torch.float16, torch.float32, torch.float64):
        output = apply_seeded(transform, (TENSOR / 255).to(dtype))
        assert output.dtype == dtype and torch.equal((255 * output.float()).round().byte(), expected)


def test_grayscale_and_cropped_images_are_accepted():
    transform = RandomWeather("dark", severity=0.5)
    assert torch.equal(transform(TENSOR[:1, 5:, 9:]), transform(TENSOR)[:1, 5:, 9:])
    assert transform(PIL.Image.fromarray(IMAGE[..., 0])).mode == "L"


def test_boxes_masks_and_labels_pass_through():
    target = {
        "boxes": tv_tensors.BoundingBoxes([[1, 2, 30, 40]], format="XYXY", canvas_size=TENSOR.shape[1:]),
        "masks": tv_tensors.Mask(TENSOR.clone()),
        "labels": torch.tensor([3]),
    }
    for image in (TENSOR, tv_tensors.Image(TENSOR)):
        output_image, output_target = RandomWeather()(image, target)
        assert not torch.equal(output_image, TENSOR)
        assert all(output_target[key] is target[key] for key in target)


def test_each_image_of_a_batch_gets_its_own_weather_with_probability_p():
    batch = (TENSOR[:, :16, :16] / 256).expand(10, 20, -1, -1, -1)
    output = apply_seeded(RandomWeather("fog", p=0.25), batch)
    changed_images = output[(output != batch).flatten(2).any(2)]
    assert output.shape == batch.shape and count_distinct(changed_images) == len(changed_images)
    assert len(changed_images) == pytest.approx(50, abs=18)
    assert RandomWeather()(batch[:0]).shape == batch[:0].shape


def test_frames_of_a_video_share_their_weather():
    output = apply_seeded(RandomWeather(), tv_tensors.Video(TENSOR.expand(2, 3, -1, -1, -1)))
    assert type(output) is tv_tensors.Video
    assert [count_distinct(video) for video in output] == [1, 1] and count_distinct(output) == 2


def test_torch_seed_determines_the_output_and_calls_differ():
    transform = RandomWeather()
    outputs = [apply_seeded(transform, TENSOR), transform(TENSOR), apply_seeded(transform, TENSOR, seed=1)]
    assert count_distinct(outputs) == 3
    assert torch.equal(apply_seeded(pickle.loads(pickle.dumps(transform)), TENSOR), outputs[0])


def test_plugin_effect_pickles_and_gets_rgb():
    output = pickle.loads(pickle.dumps(RandomWeather(tinted_effect.SPEC)))(TENSOR)
    assert output[0].min() == 255 and torch.equal(output[1:], TENSOR[1:])


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (torch.from_numpy(IMAGE), r"got \(64, 160, 3\)"),
        (PIL.Image.new("P", (8, 8)), "got P"),
        (TENSOR.long(), "int64"),
    ],
)
def test_invalid_image_is_rejected(image, message):
    with pytest.raises(UserError, match=message):
        RandomWeather()(image)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_data_loader_with_two_workers_differs_between_samples_and_epochs_and_is_reproducible(tmp_path):
    for index in range(4):
        save_image(tmp_path / f"images/street/{index}.png", IMAGE)
    transform = v2.Compose([v2.ToImage(), RandomWeather(("fog", "rain", "snow"), severity=(0.6, 1))])
    loader = DataLoader(ImageFolder(tmp_path / "images", transform), num_workers=2, multiprocessing_context="fork")

    def load_two_epochs():
        torch.manual_seed(0)
        return torch.cat([images for _ in range(2) for images, _ in loader])

    images = load_two_epochs()
    assert len(images) == 8 and count_distinct([TENSOR, *images]) == 9
    assert (images >= TENSOR).float().mean() > 0.95  # these effects brighten a dark scene
    assert torch.equal(load_two_epochs(), images)
