import subprocess
import sys
from importlib.util import find_spec

import pytest


@pytest.mark.skipif(not find_spec("triton"), reason="needs a build of torch with Triton")
def test_exit_after_importing_triton_prints_nothing():
    program = "from weatherbench.memory import raise_gc_thresholds; raise_gc_thresholds(); import triton"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stderr == ""
