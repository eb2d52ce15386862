import pytest

from weatherbench.datasets.streets import source


@pytest.fixture
def small_street_splits(monkeypatch):
    """Limit each split of the synthetic streets to three scenes."""
    monkeypatch.setattr(source, "SCENE_SEEDS", {split: seeds[:3] for split, seeds in source.SCENE_SEEDS.items()})
