import os

import pytest

from tests.support.scripted import write_model, write_task


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    """Every client writes below `tmp_path`, and reports nothing to its makers."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("WANDB_", "MLFLOW_"))}
    folders = {f"WANDB_{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "CACHE", "DATA")}
    silent = {"WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    before = dict(os.environ)
    os.environ.clear()
    os.environ.update(inherited | folders | silent, WANDB_MODE="offline", DO_NOT_TRACK="1")
    monkeypatch.chdir(tmp_path)
    yield
    os.environ.clear()  # The clients set variables of their own.
    os.environ.update(before)


@pytest.fixture
def task(tmp_path):
    """Four problems, of which the scripted backend solves two."""
    return write_task(tmp_path / "add.jsonl", problems=4)


@pytest.fixture
def model(tmp_path, scripted):
    path = write_model(tmp_path / "model")
    (path / "pytorch_model.bin").touch()
    return path
