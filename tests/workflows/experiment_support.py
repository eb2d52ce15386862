import yaml

from tests.support import BLOCKS, write_text

# With KILL_AT set, the process is killed at that training step, counted over all of its runs.
NETWORK_SOURCE = """
import itertools, os, signal
import torch

steps = itertools.count(1)

class Gain(torch.nn.Module):
    def __init__(self, width=2):
        super().__init__()
        self.body = torch.nn.Sequential(torch.nn.Conv2d(3, width, 1), torch.nn.Conv2d(width, 3, 1))

    def forward(self, images):
        if self.training and os.environ.get("KILL_AT") == str(next(steps)):
            os.kill(os.getpid(), signal.SIGKILL)
        return images + 0.3 * self.body(images)
"""
CONFIG = {"frozen": "none", "steps": 4, "batch_size": 2, "imgsz": 64, "val_count": 2, "precision": "float32"}


def write_experiment(source, **keys):
    """Write grid.yaml, with a baseline and two seeds of a tiny restorer unless `keys` replace them."""
    write_text("net.py", NETWORK_SOURCE)
    experiment = {
        "seeds": [0, 1],
        "metric": "psnr",
        "config": CONFIG,
        "detector": BLOCKS,
        "methods": {"plain": {}, "mine": {"train": "net.py:Gain", "detector": BLOCKS}},
        "suites": {"test": {"suite": "adverse", "source": str(source), "conditions": ["fog-low", "rain-high"]}},
    }
    return write_text("grid.yaml", yaml.safe_dump(experiment | keys, sort_keys=False))
