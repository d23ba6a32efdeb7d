"""BigCodeBench and DS-1000 through the command line, without their large environments."""

import json
import shutil
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import overt
from overt.errors import InputError
from overt.tasks.builtin.bigcodebench import BigCodeBench
from overt.tasks.builtin.ds1000 import Ds1000
from overt.tasks.data import DataFile
from overt.tasks.environments.task import imported_by
from tests.support.interpreters import empty_environment, install
from tests.support.scoring_tasks import load
from tests.support.scripted import write_model

TASK = "bigcodebench-complete"
TESTS = """import unittest
class TestCases(unittest.TestCase):
    def test_it(self):
        {}
"""
BODIES = [
    ("import math\n", "return math.floor(1.5)", "self.assertEqual(task_func(), 1)"),
    ("import library\n", "return library.ONE", "self.assertEqual(task_func(), 1)"),
    ("", "return 1", "import library; self.assertEqual(task_func(), library.ONE)"),
    ("import socket\n", "return socket.socket()", "task_func()"),
]
ROWS = [
    {
        "task_id": f"BigCodeBench/{number}",
        "complete_prompt": f'{imports}def task_func():\n    """Do it."""\n',
        "code_prompt": f"{imports}def task_func():\n",
        "canonical_solution": f"    {body}",
        "entry_point": "task_func",
        "test": TESTS.format(test),
    }
    for number, (imports, body, test) in enumerate(BODIES)
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def made_up(monkeypatch):
    monkeypatch.setattr(DataFile, "stream", lambda *_: iter(ROWS))
    monkeypatch.setattr(BigCodeBench, "unpassable", {"BigCodeBench/3": "needs the network"})


@pytest.fixture
def python(folder):
    return empty_environment(folder / "venv")


@pytest.fixture
def score(made_up, python, overt_cli, folder):
    """Scores answers that lack their imports, and returns the messages and the task's summary."""
    rows = [
        {"task_id": f"BigCodeBench/{number}", "solution": f"def task_func():\n    {body}"}
        for number, (_, body, _) in enumerate(BODIES)
    ]
    (folder / "samples.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def run(*flags, samples="samples.jsonl"):
        shutil.rmtree(folder / "run", ignore_errors=True)
        flags = ("--tasks", TASK, "--python", python, "--output", "run", "--workers", 1, *flags)
        result = overt_cli("score", samples, *flags)
        assert result.code == 0, result.err
        return result, json.loads((folder / "run/summary.json").read_text())["tasks"][TASK]

    return run


def test_a_missing_environment_is_named_before_any_work(made_up, overt_cli, scripted, folder):
    run = ("run", "--model", write_model(folder / "model"), "--tasks", TASK, "--output", "run")
    for command in (run, ("score", "--references", "--tasks", TASK)):
        result = overt_cli(*command)
        assert result.code
        assert "overt env build bigcodebench" in result.err
    assert not scripted.loads
    with pytest.raises(InputError, match="overt env build bigcodebench"):
        overt.Judge(TASK)
    assert overt_cli(*run, "--generation_only").code == 0


def test_a_refused_prompt_is_named_before_the_references_are_checked(
    made_up, python, overt_cli, scripted, folder
):
    def refuse(*_):
        raise InputError("this prompt cannot be sent")

    scripted.render = refuse
    model = write_model(folder / "model")
    result = overt_cli("run", "--model", model, "--tasks", TASK, "--python", python)
    assert "cannot be sent" in result.err
    assert "Checking" not in result.err


def test_a_judge_gives_only_advice_that_works(made_up, python):
    with pytest.raises(InputError, match="chat=True"):
        overt.Judge("bigcodebench-instruct", python=str(python))
    with pytest.raises(InputError, match=r'(?s)forge a pass.*isolation="shared"'):
        overt.Judge("bigcodebench-instruct", python=str(python), chat=True)
    overt.Judge("bigcodebench-instruct", python=str(python), chat=True, isolation="shared").close()


@pytest.mark.parametrize("name", [TASK, "ds1000"])
def test_a_task_has_one_budget(name, overt_cli, folder):
    result = overt_cli("config", "show", write_model(folder / "model"), "--tasks", name)
    [row] = [line for line in result.out.splitlines() if "max_new_tokens" in line]
    assert "unused" not in row


@pytest.mark.slow
def test_exported_samples_keep_their_verdicts(score, overt_cli, folder):
    def passes(**how):
        return score("--problems", "0,2", **how)[1]["pass@1"]

    assert passes() == 0.5
    assert "fix:    pass --format evalplus" in overt_cli("export", "run", "--format", "bigcode").err
    overt_cli("export", "run", "--format", "human-eval", "--output", "exported.jsonl")
    assert passes(samples="exported.jsonl") == 0.5


def test_separate_isolation_is_refused(overt_cli):
    result = overt_cli("score", "--references", "--tasks", "ds1000", "--isolation", "separate")
    assert "only in the answer's own process" in result.err


@pytest.mark.slow
def test_a_broken_environment_is_loud_and_its_repair_is_noticed(score, python, folder):
    result, summary = score()
    for text in (result.err, result.out):
        assert "The environment may be broken" in text
    assert "No module named 'library'" in summary["failed_references"]["BigCodeBench/2"]["reason"]
    assert (summary["scored"], summary["pass@1"]) == (4, 0.25)
    assert summary["without_failed_references"]["pass@1"] == 1
    assert "Checking 2 reference" in score()[0].err

    install(python, "library", "1.0", "ONE = 1")
    result, summary = score()
    assert "may be broken" not in result.err + result.out
    assert "BigCodeBench/3 (needs the network)" in " ".join(result.out.split())
    assert (summary["pass@1"], summary["without_failed_references"]["problems"]) == (0.75, 3)
    record = json.loads((folder / "run/run.json").read_text())
    assert record["tasks"][TASK]["interpreter"]["packages"] == {"library": "1.0"}

    install(python, "library", "1.0", "ONE = 1 + 1")
    assert "The environment may be broken" in score()[0].err


@pytest.mark.slow
def test_only_the_chosen_references_are_checked_and_only_once(score, python, folder):
    install(python, "library", "1.0", "ONE = 1")
    assert "Checking 1 reference" in score("--limit", 1)[0].err
    result, summary = score(samples="--references")
    assert list(summary["failed_references"]) == ["BigCodeBench/3"]
    again, cached = score()
    assert "Checking" not in result.err + again.err
    assert cached["failed_references"] == summary["failed_references"]
    for entry in folder.glob("cache/overt/references/checks-*/*"):
        entry.write_text("[")
    assert "Checking 4 reference" in score()[0].err


def test_a_program_runs_as_under_the_authors_grader(made_up, python):
    right = "import math\ndef task_func():\n    return 1\n"
    expected = {
        right + "if __name__ == '__main__':\n    1 / 0": "passed",
        right + "assert __name__[2:6] == 'test' and environ is os.environ and sys": "passed",
        right + "assert not os.listdir() and exit is None": "passed",
        right + "assert open('/proc/self/cmdline').read()": "passed",
        right + "sys.exit(0)": "exited",
        "def other(): return 1": "failed",
        "import absent": "error",
    }
    with overt.Judge(
        TASK, python=str(python), workers=1, extractor="default", isolation="shared"
    ) as judge:
        texts = [f"    pass\n{code}" for code in expected]
        verdicts = judge.score([0] * len(texts), texts)
    assert [verdict.status for verdict in verdicts] == list(expected.values())


def test_only_what_a_problem_imports_is_loaded_ahead():
    source = "import os, scipy\nfrom sklearn.svm import SVC\ndef f():\n    import torch\n"
    modules = ["sklearn", "scipy.stats", "torch", "sk"]
    assert imported_by(source, modules) == ["sklearn"]
    assert imported_by("from scipy import fft, stats as s", modules) == ["scipy.stats"]


@pytest.mark.parametrize(("name", "count"), [("bigcodebench-hard-instruct", 148), ("ds1000", 1000)])
def test_the_data_is_downloaded_and_checked(name, count, data_dir, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for variable in ("OVERT_DATA_DIR", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(variable, raising=False)
    task = load(name)
    handler = partial(SimpleHTTPRequestHandler, directory=data_dir)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        local = replace(task.file, url=f"http://127.0.0.1:{server.server_port}/{task.file.path}")
        monkeypatch.setattr(Ds1000 if name == "ds1000" else BigCodeBench, "file", local)
        try:
            assert len(task.problems()) == count
        finally:
            server.shutdown()


def test_the_hard_problems_are_the_authors(data_dir):
    theirs = (data_dir / "bigcodebench/hard-task-ids.txt").read_text().split()
    assert [problem.id for problem in load("bigcodebench-hard-complete").problems()] == theirs
