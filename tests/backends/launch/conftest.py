import json
import os
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import server_program
from tests.support.model_folders import model_folder


@pytest.fixture(autouse=True)
def own_temporary_folder(tmp_path, monkeypatch):
    """Holds the saved logs and the key's file, so that a test can search them."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr(tempfile, "tempdir", None)


@pytest.fixture
def starts(tmp_path, monkeypatch):
    """Put stand-ins for the servers on the PATH, and give a function that lists their starts."""
    folder, noted = tmp_path / "bin", tmp_path.with_suffix(".starts")
    folder.mkdir()
    noted.touch()
    for name in ("vllm", "sglang"):
        source = Path(server_program.__file__).read_text()
        (folder / name).write_text(f"#!{sys.executable} -S\n{source}")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    monkeypatch.setenv("STARTS", str(noted))
    return lambda: [json.loads(line) for line in noted.read_text().split("\n")[:-1]]


@pytest.fixture
def model(tmp_path):
    folder = model_folder(tmp_path / "model", {"dtype": "bfloat16"})
    (folder / "pytorch_model.bin").write_text("weights")
    return folder


@pytest.fixture
def task(tmp_path):
    rows = (
        {
            "task_id": name,
            "prompt": f"def {name}():\n",
            "entry_point": name,
            "test": "def check(f):\n    assert f() == 'model'\n",
        }
        for name in ("first", "second")
    )
    (path := tmp_path / "two.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return path
