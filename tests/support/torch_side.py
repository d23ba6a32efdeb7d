"""Calls that need PyTorch, made from an environment that has only JAX or TensorFlow."""

import importlib.util
import json
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest


def in_torch(function, *args, **kwargs):
    """Call `module:name` here, or else in the Python that OVERT_TORCH_PYTHON names.

    Arguments and the result travel as JSON, in which a path becomes text.
    """
    call = json.dumps([function, args, kwargs], default=str)
    if importlib.util.find_spec("torch"):
        return json.loads(_answer(call))
    python = os.environ.get("OVERT_TORCH_PYTHON")
    if not python:
        pytest.skip("PyTorch is not installed, and OVERT_TORCH_PYTHON names no Python that has it")
    done = subprocess.run(
        [Path(python).absolute(), "-m", __name__],
        input=call,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        cwd=Path(__file__).parents[2],
    )
    return json.loads(done.stdout.splitlines()[-1])


def _answer(call):
    function, args, kwargs = json.loads(call)
    return json.dumps(pkgutil.resolve_name(function)(*args, **kwargs), default=str)


if __name__ == "__main__":
    print("\n" + _answer(sys.stdin.read()))
