"""Runs this folder's tests under Triton's interpreter, which is chosen as Triton is imported."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from overt.backends.torch.cuda.device import INTERPRETED


@pytest.mark.slow
@pytest.mark.skipif(INTERPRETED, reason="this is that process")
def test_the_kernels_and_the_runner_under_the_interpreter():
    pytest.importorskip("triton")
    folder = Path(__file__).parent
    files = [folder / "test_kernels.py", folder / "test_runner.py"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-rN", "-m", "not gpu", *files],
        env={**os.environ, "TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout + done.stderr
