"""The benchmark scripts of docs/filters.md."""

import re

import numpy as np
import PIL.Image
import pytest
import torch
from click.testing import CliRunner
from skimage.metrics import structural_similarity

from benchmarks import erup_table4, filters


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def test_filter_benchmark_fails_on_mismatch_with_reference(monkeypatch):
    monkeypatch.setattr(filters, "BATCH_SHAPE", (2, 3, 16, 16))
    assert CliRunner().invoke(filters.main, ["--repeats", "1"]).exit_code == 0
    monkeypatch.setattr(
        filters, "apply_kbl", lambda images, kernels: filters.apply_reference_kbl(images, kernels.flip(-1))
    )
    assert (
        "KBL differs from the reference implementation" in CliRunner().invoke(filters.main, ["--repeats", "1"]).output
    )


def test_the_ssim_loss_agrees_with_scikit_image():
    targets = torch.rand(1, 3, 20, 20, dtype=torch.float64)
    images = targets**2
    # scikit-image uses another padding mode and then crops the border, so pad by the width that it crops.
    padded = [np.pad(values[0], ((0, 0), (5, 5), (5, 5)), "reflect") for values in (images.numpy(), targets.numpy())]
    expected = structural_similarity(
        *padded, channel_axis=0, data_range=1, gaussian_weights=True, use_sample_covariance=False
    )
    assert erup_table4.build_ssim_function(targets)(images).item() == pytest.approx(expected)


def test_table_4_runs_on_a_voc_directory(tmp_path):
    assert "holds no VOC2007" in CliRunner().invoke(erup_table4.main, [str(tmp_path)]).output
    for directory in ("JPEGImages", "ImageSets/Main"):
        (tmp_path / directory).mkdir(parents=True)
    (tmp_path / "ImageSets/Main/test.txt").write_text("a\nb\n")
    for name in "ab":
        PIL.Image.fromarray(torch.randint(256, (20, 30, 3)).byte().numpy()).save(tmp_path / f"JPEGImages/{name}.jpg")
    output = CliRunner().invoke(erup_table4.main, [str(tmp_path), "--size", "16", "--steps", "10"]).output
    psnr_values = np.array(re.findall(r"(-?[\d.]+) ± \d", output), float).reshape(4, 3)
    np.testing.assert_allclose(psnr_values[:, 1] - psnr_values[:, 0], psnr_values[:, 2], atol=0.02)
    assert (psnr_values[:2, 2] > 0).all()
