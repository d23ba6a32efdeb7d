"""Fixtures that open workspaces on each runtime that can run here."""

import os
import tempfile
from pathlib import Path

import psutil
import pytest

import overt
from tests.support.images import image
from tests.support.processes import program

_SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in ("podman", "apptainer")]


@pytest.fixture(scope="module", params=["rootless", *_SLOW])
def runtime(request):
    if request.param == "apptainer" and os.geteuid() == 0:
        pytest.skip("does not apply: Apptainer is refused for root, so nobody runs this test")
    with pytest.MonkeyPatch.context() as patch:
        if request.param != "rootless":
            folder = Path(program(request.param, "runtimes")).parent
            patch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{folder}")
        yield request.param


@pytest.fixture(scope="module")
def workspace(runtime):
    """One workspace for all the tests of a module that do it no harm."""
    with overt.Workspace(image("toy"), runtime=runtime) as opened:
        yield opened


@pytest.fixture
def doomed(runtime):
    """A workspace that is known to have its own processes and root, so a test may wreck it."""
    with overt.Workspace(image("toy"), runtime=runtime) as opened:
        inside = opened.exec("readlink /proc/self/ns/pid /proc/self/ns/mnt").output.split()
        outside = [str(Path("/proc/self/ns", name).readlink()) for name in ("pid", "mnt")]
        assert [name[:5] for name in inside] == ["pid:[", "mnt:["]
        assert not set(inside) & set(outside)
        with tempfile.NamedTemporaryFile() as ours:
            assert opened.exec(["test", "-e", ours.name]).exit_code == 1
        assert opened.exec(["test", "-e", __file__]).exit_code == 1
        yield opened


def processes_with(word):
    """This machine's processes that have `word` as an argument, or in one."""
    everyone = psutil.process_iter(["cmdline"])
    return [p for p in everyone if any(word in part for part in p.info["cmdline"] or ())]


def named(name):
    """The processes that `exec -a` has given this name, without the shells that are about to."""
    return [process for process in processes_with(name) if process.info["cmdline"][0] == name]
