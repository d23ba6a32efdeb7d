"""`overt env build` and `overt env list`, on an environment of one small package."""

import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from filelock import FileLock

from overt.errors import InputError
from overt.tasks.environments.pinned import ENVIRONMENTS, PinnedEnvironment


@pytest.fixture
def small(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "my cache"))
    pin(monkeypatch, "six==1.16.0")
    monkeypatch.setitem(ENVIRONMENTS, "small", PinnedEnvironment("small", 0.1, 0.3))
    return ENVIRONMENTS["small"]


def pin(monkeypatch, requirements):
    monkeypatch.setattr(PinnedEnvironment, "requirements", requirements)


def state(overt_cli):
    return overt_cli("env", "list").out.splitlines()[-1]


@pytest.mark.parametrize("name", ["bigcodebench", "ds1000"])
def test_every_package_is_pinned(name):
    environment = ENVIRONMENTS[name]
    pins = [line for line in environment.requirements.splitlines() if not line.startswith("#")]
    assert len(pins) > 50
    assert all("==" in line for line in pins)


@pytest.mark.slow
def test_a_failed_build_is_never_used_and_the_next_one_mends_it(overt_cli, small, monkeypatch):
    pin(monkeypatch, "six==0.0.404")
    failed = overt_cli("env", "build", "small")
    assert failed.code == 1
    assert failed.err.index("0.1 GB to download") < failed.err.index("did not install")
    assert "unfinished" in state(overt_cli)

    pin(monkeypatch, "six==1.16.0")
    assert overt_cli("env", "build", "small").code == 0
    script = "import six, sys; print(six.__version__, sys.version_info[:2])"
    told = subprocess.check_output([small.python, "-c", script], text=True)
    assert told == "1.16.0 (3, 10)\n"
    assert "Building" not in overt_cli("env", "build", "small").err


def test_only_the_current_pins_count_as_built(overt_cli, small, monkeypatch):
    assert "not built" in state(overt_cli)
    small.folder.mkdir(parents=True)
    small.mark_built()
    assert str(small.python) in state(overt_cli)
    pin(monkeypatch, "six==1.17.0")
    with pytest.raises(InputError, match=r"(?s)outdated.*overt env build small"):
        small.require_built()


def test_a_build_that_cannot_succeed_is_refused_before_any_download(overt_cli, small, monkeypatch):
    assert "did you mean ds1000?" in overt_cli("env", "build", "ds-1000").err
    small.folder.parent.mkdir(parents=True)
    with FileLock(small.folder.with_suffix(".lock")):
        assert "another process is building" in overt_cli("env", "build", "small").err
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1e8))
    assert "needs 0.3 GB" in overt_cli("env", "build", "small").err
    assert not small.folder.exists()


@pytest.mark.parametrize("name", ["small", "workspace"])
def test_a_build_without_rattler_names_the_extra(overt_cli, small, monkeypatch, name):
    monkeypatch.setitem(sys.modules, "rattler", None)
    refused = overt_cli("env", "build", name)
    assert refused.code == 2
    assert "pip install '.[environments]'" in refused.err
