"""`yolo val` on each condition of a stored suite, in one process on every core: yolo_val.py WEIGHTS SUITE [DEVICE]"""

import json
import os
import sys
import tempfile
from pathlib import Path

THREAD_COUNT = len(os.sched_getaffinity(0))
DEVICE = sys.argv[3] if len(sys.argv) > 3 else "cpu"

with tempfile.TemporaryDirectory() as temporary_directory:
    os.environ.update(
        YOLO_OFFLINE="1", YOLO_VERBOSE="false", YOLO_CONFIG_DIR=temporary_directory, OMP_NUM_THREADS=str(THREAD_COUNT)
    )
    import torch
    import ultralytics
    from ultralytics.utils import USER_CONFIG_DIR, torch_utils

    (USER_CONFIG_DIR / "Arial.ttf").touch()  # prevents a download of the font
    torch_utils.NUM_THREADS = THREAD_COUNT  # the default leaves one core idle
    model, scores = ultralytics.YOLO(sys.argv[1]), {}
    for config in sorted(Path(sys.argv[2]).glob("test/*/data.yaml")):
        scores[config.parent.name] = model.val(
            data=config, device=DEVICE, plots=False, project=temporary_directory
        ).box.map50
    assert torch.get_num_threads() == THREAD_COUNT
    print(json.dumps(scores))
