"""The tests of workspaces again, as a user with no privilege and no subordinate ids."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import overt
from tests.support.ordinary_user import as_nobody


@pytest.fixture(autouse=True)
def only_as_root():
    if os.geteuid():
        pytest.skip("does not apply: the tests already run as an ordinary user")


@pytest.mark.slow
def test_an_ordinary_user_passes_them_on_every_runtime():
    files = [
        Path(__file__).with_name(f"test_{name}.py")
        for name in ("commands", "isolation", "lifetime")
    ]
    # That one test would unpack a second, larger image.
    options = ["-q", "-p", "no:cacheprovider", "-k", "not bashrc"]
    with as_nobody() as prefix:
        command = [*prefix, sys.executable, "-m", "pytest", *options, *files]
        done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_apptainer_is_refused_for_root():
    with pytest.raises(overt.ConfigError, match="run Overt as an ordinary user"):
        overt.Workspace("oci:unused", runtime="apptainer")
