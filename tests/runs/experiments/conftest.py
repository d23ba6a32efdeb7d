from contextlib import nullcontext
from pathlib import Path

import pytest

from overt.sandbox.scorer import LocalScorer
from tests.support.scripted import write_task
from tests.support.sweeps import Models, checkpoint


@pytest.fixture(scope="module")
def sandbox():
    with LocalScorer() as shared:
        yield shared


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_task(tmp_path / "add.jsonl", problems=2)
    return tmp_path


@pytest.fixture
def models(work, monkeypatch, sandbox):
    shared = nullcontext(sandbox)
    monkeypatch.setattr("overt.runs.pipeline.start.LocalScorer", lambda *_, **__: shared)
    checkpoint(work / "a"), checkpoint(work / "b")
    opened = Models()
    monkeypatch.setattr("overt.models.spec.open_backend", opened.open)
    return opened


@pytest.fixture
def sweep(overt_cli):
    def run(text, *flags, file="grid.yaml"):
        Path(file).write_text(text)
        return overt_cli("sweep", file, "--output", "out", *flags)

    return run
