"""The validation split, the weather of each epoch, and batches."""

import numpy as np
import pytest
from click.testing import CliRunner

import weatherbench
from benchmarks import data_loader
from weatherbench.methods.detectors.networks import build_detector
from weatherbench.structures.images import Size
from weatherbench.structures.label_map import ClassRule, LabelMap
from weatherbench.structures.samples import Annotation, Frame
from weatherbench.training.anchors import fit_anchors
from weatherbench.training.config import load_config
from weatherbench.training.data.batches import build_detection_batches, build_restoration_batches, collect_targets
from weatherbench.training.data.sampler import TrainingSampler
from weatherbench.training.data.transforms import CropWindow
from weatherbench.training.data.validation_split import split_validation_frames


def create_sampler(suite, **keys):
    return TrainingSampler(suite, load_config("erup", "cpu", keys))


def create_grouped_frames(sizes):
    return [
        Frame(f"{group}-{index}", 0, Size(9, 9), f"{group}-{index}", (), str(group))
        for group, size in enumerate(sizes)
        for index in range(size)
    ]


@pytest.mark.parametrize(
    ("sizes", "val_frame_count"), [([5] * 20, 10), ([60, 30, 6, 4], 10), ([70, 30], 30), ([100], 0)]
)
def test_validation_split_preserves_groups(sizes, val_frame_count):
    train_frames, val_frames = split_validation_frames(create_grouped_frames(sizes), 0.1, 500)
    assert (len(train_frames), len(val_frames)) == (100 - val_frame_count, val_frame_count)
    assert {frame.group for frame in train_frames}.isdisjoint(frame.group for frame in val_frames)


def test_epoch_contains_each_training_frame_once(suite):
    sampler = create_sampler(suite)
    first_epoch, second_epoch = ([sampler.get_frame(22 * epoch + index).id for index in range(22)] for epoch in (0, 1))
    assert first_epoch != second_epoch
    assert sorted(first_epoch) == sorted(second_epoch)
    assert sorted([*first_epoch, *(frame.id for frame in sampler.val_frames)]) == [
        f"{index:06d}" for index in range(6, 30)
    ]
    assert sampler.val_frames == create_sampler(suite, seed=5).val_frames


@pytest.mark.parametrize("batch_size", [1, 3, 8])
def test_only_remainder_batches_mix_shapes(batch_size, suite):
    sampler = create_sampler(suite, batch_size=batch_size)
    shapes = [Size(500, 375), Size(500, 333), Size(375, 500)]
    sampler.frames = [Frame(str(index), 0, shapes[index % 3], str(index), ()) for index in range(301)]
    sampled_frames = [sampler.get_frame(index) for index in range(903)]
    assert all(len(set(sampled_frames[start : start + 301])) == 301 for start in (0, 301, 602))
    batches = [
        {frame.size for frame in sampled_frames[start : start + batch_size]} for start in range(0, 903, batch_size)
    ]
    assert sum(len(batch) > 1 for batch in batches) <= 3 * len(shapes)
    assert set().union(*batches[:20]) == set(shapes)


def test_weather_depends_on_epoch_and_seed(source):
    suite = weatherbench.open_suite("adverse", source, split="train", conditions=["fog-mixed"], limit=1)

    def render_bytes(epoch, seed=0):
        return create_sampler(suite, seed=seed).load_sample(epoch, np.random.default_rng(0)).image.tobytes()

    assert render_bytes(1) == render_bytes(1)
    assert len({render_bytes(0), render_bytes(1), render_bytes(2), render_bytes(1, seed=1)}) == 4


@pytest.mark.parametrize(
    ("keys", "probability"),
    [({}, 1 / 2), ({"weather_probability": 0.9}, 0.9), ({"weather": "bpw"}, 2 / 3), ({"weather": "none"}, 0)],
)
def test_degraded_fraction_matches_weather_probability(keys, probability, suite):
    sampler, generator = create_sampler(suite, **keys), np.random.default_rng(0)
    samples = [sampler.load_sample(index % 22, generator) for index in range(300)]
    assert np.mean([(sample.image != sample.clear).any() for sample in samples]) == pytest.approx(probability, abs=0.07)


def test_targets_align_with_objects_after_augmentation(suite):
    classes = ["cyclist", "person", "dog", "car"]  # another order, and other names
    detector = build_detector("yolov3", load_config("yolov3", "cpu").detector.settings, classes)
    build_batch = build_detection_batches(
        create_sampler(suite, weather="none", multiscale_sizes=[256, 320], crop=0.8), detector, 0
    )
    widths = set()
    for start in range(0, 40, 8):
        batch = build_batch(range(start, start + 8), range(start, start + 8))
        widths.add(batch.images.shape[2])
        targets = batch.targets[batch.targets[:, 0] >= 0]
        assert len(batch.targets) == 32 >= len(targets) >= 16
        for image, label, *xyxy in targets.tolist():
            pixels = batch.images[int(image)].numpy().astype(int)
            rows, columns = np.nonzero(pixels[..., {3: 0, 1: 1, 0: 2}[label]] > 160)
            assert xyxy == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=1.5)
    assert widths == {256, 320}


def test_mostly_cropped_box_is_dropped():
    targets = np.array([[0, 0, 0, 12, 10], [1, 5, 0, 25, 10]], float)
    assert CropWindow(10, 0, Size(20, 10), flipped=True).transform_targets(targets, Size(40, 20)).tolist() == [
        [1, 10, 0, 40, 20]
    ]


def test_only_objects_are_targets():
    boxes = Annotation("Car", (1, 2, 3, 4)), Annotation("Van", (0, 0, 5, 5)), Annotation("DontCare", (0, 0, 5, 5))
    excluded_boxes = Annotation("Car", (0, 0, 5, 5), difficult=True), Annotation("Car", (2, 2, 2, 5))
    frames = [Frame("b", 2, Size(9, 9), "b", boxes), Frame("a", 1, Size(9, 9), "a", excluded_boxes)]
    targets = collect_targets(
        frames, LabelMap(classes={"Car": ClassRule(ignore=("Van",))}, ignore=("DontCare",)), ["Car"]
    )
    assert [targets[frame].tolist() for frame in frames] == [[[0, 1, 2, 3, 4]], []]


def test_degraded_and_clear_images_are_aligned(suite):
    batch = build_restoration_batches(create_sampler(suite, weather_probability=1), lambda _: Size(80, 32))(
        range(8), range(8)
    )
    assert batch.images.float().mean() < batch.clear_images.float().mean() / 2
    assert (batch.clear_images[batch.images > 100] > 150).all()


def test_anchors_converge_to_box_sizes():
    sizes = [(4.0 * index, 6.0 * index) for index in range(1, 10)]
    assert fit_anchors(np.array(sizes[::-1] * 3)) == sizes
    assert fit_anchors(np.array([[5.0, 7.0]])) == [(5, 7)] * 9


def test_the_loading_benchmark_runs(recipe, source):
    arguments = ["yolov3", "--suite", str(recipe), "--source", str(source), "--steps", "1", "--device", "cpu"]
    assert "| yolov3 |" in CliRunner().invoke(data_loader.main, arguments, catch_exceptions=False).output
