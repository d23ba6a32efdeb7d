"""The setting `python`."""

import json
import os
import sys

import pytest

import overt
from overt.errors import InputError
from overt.records import Program, PythonNeeds
from overt.sandbox import oracles
from overt.sandbox.interpreter import find_interpreter
from overt.sandbox.scorer import LocalScorer
from overt.settings.groups import ScoreSettings
from tests.support.interpreters import empty_environment, install
from tests.support.sandboxes import assert_passed


@pytest.fixture
def python(tmp_path):
    return empty_environment(tmp_path / "env")


@pytest.mark.slow
def test_a_run_records_the_packages_and_a_change_voids_its_verdicts(
    python, cases, tmp_path, overt_cli
):
    row = {"task_id": "add/0", "completion": "    import offset\n    return a + b + offset.BY\n"}
    (tmp_path / "samples.jsonl").write_text(json.dumps(row))
    command = ["score", tmp_path / "samples.jsonl", "--tasks", cases / "add-task.jsonl"]
    command += ["--python", python, "--output"]
    install(python, "offset", "1.0", "BY = 100")
    assert "0 of 1" in overt_cli(*command, tmp_path / "a").out
    (task,) = overt.Run(tmp_path / "a").record.tasks.values()
    assert task.interpreter.executable == str(python)
    assert task.interpreter.packages == {"offset": "1.0"}
    assert "again" not in overt_cli(*command, tmp_path / "a").err

    install(python, "offset", "2.0", "BY = 0")
    overt_cli(*command, tmp_path / "b")
    assert "offset 2.0" in overt_cli("compare", tmp_path / "a", tmp_path / "b").out
    again = overt_cli(*command, tmp_path / "a")
    assert "offset was 1.0, and is 2.0" in again.err
    assert "1 of 1" in again.out


def test_a_path_a_folder_and_a_name_give_one_interpreter(python, monkeypatch):
    monkeypatch.chdir(python.parents[2])
    monkeypatch.setenv("PATH", f"{python.parent}{os.pathsep}{os.environ['PATH']}")
    found = {find_interpreter(name) for name in ("env/bin/python", "env", "python")}
    assert [(each.executable, each.packages) for each in found] == [(str(python), ())]


def test_a_package_changes_where_a_references_values_are_cached(python):
    oracle = Program("f = abs", "record(f(-1))")
    before = oracles.values_path(oracle, find_interpreter(str(python)))
    install(python, "offset", "1.0", "")
    assert oracles.values_path(oracle, find_interpreter(str(python))) != before


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "no executable file"),
        ("", "does not start"),
        ("#!/bin/sh\necho hello", "does not work as Python"),
        ("#!/bin/sh\necho 'No such version' >&2; exit 127", "No such version"),
        (
            f"#!{sys.executable} -S\nimport sys\nsys.version_info, sys.version = (3, 9), '3.9.1'\n"
            "exec(sys.argv[2])",
            "Python 3.9.1, which is too old",
        ),
    ],
    ids=["missing", "empty", "not Python", "a broken shim", "too old"],
)
def test_what_cannot_run_programs_is_named(tmp_path, text, cause):
    if text is not None:
        (tmp_path / "python").write_text(text)
        (tmp_path / "python").chmod(0o755)
    with pytest.raises(InputError, match=cause):
        overt.Sandbox(python=str(tmp_path / "python"))


@pytest.mark.slow
def test_each_program_has_its_own_interpreter_and_needs(python, tmp_path):
    install(python, "heavy", "1.0", "import os\nPID, MODE = os.getpid(), os.environ['MODE']")
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "words").write_text("text")
    needs = PythonNeeds(("heavy",), (("MODE", "Agg"),), (str(tmp_path / "data"),))
    code = f"""
import heavy, os, sys
facts = heavy.PID != os.getpid(), heavy.MODE, open({str(tmp_path / "data/words")!r}).read()
prefix = sys.prefix
"""
    tests = f"assert facts == (True, 'Agg', 'text') and prefix == {str(python.parents[1])!r}"
    theirs, ours = ScoreSettings(python=str(python), timeout=60), ScoreSettings(timeout=60)
    with LocalScorer() as scorer:
        assert_passed(scorer.submit(Program(code, tests, needs=needs), theirs).result())
        assert "heavy" in scorer.submit(Program(code, tests), ours).result().output
        assert "pytest" in scorer.submit(Program("import pytest", ""), theirs).result().output


def test_a_writable_folder_is_the_programs_own_and_starts_empty(tmp_path):
    (tmp_path / "mine").write_text("kept")
    code = f"import os\nfound = os.listdir({str(tmp_path)!r})\nopen('{tmp_path}/new', 'w').close()"
    tests = "assert 'mine' not in found and 'new' not in found and os.path.exists('new')"
    program = Program(code, tests, needs=PythonNeeds(writable=(str(tmp_path),)))
    with LocalScorer(settings := ScoreSettings(workers=1, isolation="shared")) as scorer:
        if "namespaces" not in scorer.layers:
            pytest.skip("does not apply: this kernel allows no user namespaces")
        for _ in range(2):
            assert_passed(scorer.submit(program, settings).result())
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.slow
@pytest.mark.parametrize("isolation", ["separate", "shared"])
def test_the_oldest_python_runs_programs(isolation):
    oldest = os.environ.get("OVERT_TEST_PYTHON_310") or pytest.skip(".ci/conda runs this test")
    code = (
        "import sys\nclass Box:\n    version = sys.version_info[:2]\ndef f(x):\n    return [1 / x]"
    )
    tests = ["assert Box().version == (3, 10) and f(2) == [0.5]", "assert f(1) == [2]", "f(0)"]
    with overt.Sandbox(python=oldest, isolation=isolation, timeout=60) as sandbox:
        script = Program("print(int(input()) + 1)", "assert run_script('1') == '2\\n'", script=True)
        outcomes = sandbox.run([*(Program(code, each) for each in tests), script])
    assert [o.status for o in outcomes] == ["passed", "failed", "error", "passed"], outcomes
