import compileall
import gc
import io
import os
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import skips
from tests.support.scripted import ScriptedBackend


def pytest_configure(config):
    config.pluginmanager.register(skips)


def pytest_sessionstart(session):
    """Compile Overt once. Under PYTHONDONTWRITEBYTECODE, each child process would do so again."""
    compileall.compile_dir(session.config.rootpath / "src", quiet=2)


def pytest_sessionfinish():
    gc.unfreeze()  # Triton reports objects that stay frozen as leaks.


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell's background job ignores Ctrl-C, which some tests send to themselves or a child."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="module", autouse=True)
def frozen_imports():
    """Hide what is already imported from the garbage collector, which runs when a model closes."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def data_dir():
    if not os.environ.get("OVERT_DATA_DIR"):
        pytest.skip("OVERT_DATA_DIR is not set, so the benchmark files are out of reach")
    return Path(os.environ["OVERT_DATA_DIR"])


@pytest.fixture(scope="session")
def cases():
    return Path(__file__).parent / "cases"


@dataclass
class Result:
    code: int
    out: str
    err: str


@pytest.fixture
def overt_cli(capsys, monkeypatch):
    """Run the command line in this process."""

    def run(*args, stdin=None):
        from overt.cli.main import main

        if stdin is not None:
            monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        capsys.readouterr()
        code = main([str(arg) for arg in args])
        return Result(code, *capsys.readouterr())

    return run


@pytest.fixture
def scripted(monkeypatch):
    """The backend that every model gets in this test."""
    backend = ScriptedBackend()
    monkeypatch.setattr("overt.models.spec.open_backend", lambda *_: backend)
    return backend
