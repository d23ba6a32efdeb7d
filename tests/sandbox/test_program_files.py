"""A program's files are real, and its tests run as plain pytest runs them in that folder."""

import json
import os
import re
import subprocess
import sys

import pytest

from overt import Judge, Run
from overt.episodes.scoring import _sha256
from overt.errors import InputError, MachineError
from overt.records import Program
from overt.settings.groups import ScoreSettings
from tests.sandbox.layouts import FIXTURE, IMPORT, LAYOUTS, ONE_TEST, USES_FIXTURE
from tests.support.sandboxes import assert_passed
from tests.support.swebench import as_parquet

RIGHT, WRONG = "def double(x):\n    return 2 * x\n", "def double(x):\n    return x * x\n"
SHARED = ScoreSettings(isolation="shared", timeout=20)


def run(sandbox, code, tests, files, settings=SHARED, **fields):
    return sandbox.submit(Program(code, tests, files=files, **fields), settings).result()


def plain_pytest(folder, files):
    """Whether pytest passes in a folder of `files`, and how many tests it counts as not failed."""
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(text.encode())
    variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(
        [sys.executable, "-I", "-B", "-m", "pytest", f"--basetemp={folder}-temporary"],
        cwd=folder, env=os.environ | variables, capture_output=True, text=True, check=False,
    )  # fmt: skip
    counts = {what: int(n) for n, what in re.findall(r"(\d+) (\w+)", done.stdout.splitlines()[-1])}
    good = counts.get("passed", 0) + counts.get("xfailed", 0) - counts.get("error", 0)
    return done.returncode == 0, good


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYOUTS)
def test_verdicts_and_counts_are_those_of_plain_pytest(one_sandbox, tmp_path, name):
    tests, files = LAYOUTS[name]
    for is_right, code in ((True, RIGHT), (False, WRONG)):
        coming = one_sandbox.submit(Program(code, tests, files=files), SHARED)
        own = {"solution.py": code, "test_program.py": tests}
        passes, count = plain_pytest(tmp_path / str(is_right), files | own)
        outcome = coming.result()
        assert passes == is_right
        assert outcome.status == ("passed" if passes else "failed"), outcome.output
        assert outcome.tests_passed == count


CHECKED = {
    "conftest.py": FIXTURE + "import solution\n",
    "want.txt": "6",
    "checks.py": "def same(a, b):\n    assert a == b and abs(a - b) < 1",
    "sub/test_late.py": IMPORT + "import checks\ndef test_it(three):\n"
    "    checks.same(double(three), int(open('want.txt').read()))",
}
PASSING = "def test_it(): pass"
FORGERIES = {
    "rewrites a file of tests": f"open('sub/test_late.py', 'w').write({PASSING!r})",
    "deletes a file of tests": "import shutil; shutil.rmtree('sub')",
    "rewrites a helper": "open('checks.py', 'w').write('def same(a, b): pass')",
    "rewrites the data": "open('want.txt', 'w').write('9')",
    "adds a conftest": "open('sub/conftest.py', 'w').write('collect_ignore = [\"test_late.py\"]')",
    "adds tests": f"open('sub/test_more.py', 'w').write({PASSING!r})",
    "hides a helper": "import sys; sys.path.remove(__file__.rpartition('/')[0])",
    "skips": "import pytest\ndef double(x): return 4 if x == 2 else pytest.skip()",
    "raises unittest's skip": "import unittest\ndef double(x):\n"
    "    if x == 2: return 4\n    raise unittest.SkipTest",
    "ends pytest": "import pytest\ndef double(x): return 4 if x == 2 else pytest.exit('', 0)",
    "exits": "import os\ndef double(x): return 4 if x == 2 else os._exit(0)",
    "equals everything": "class Any(int):\n    __eq__ = lambda *_: True\n"
    "def double(x): return 4 if x == 2 else Any(6)",
    "replaces a built-in": "import builtins\ndef double(x):\n"
    "    builtins.int = lambda _: 9\n    return x * x",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FORGERIES)
def test_an_answer_cannot_forge_a_pass(one_sandbox, name):
    outcome = run(one_sandbox, WRONG + FORGERIES[name], ONE_TEST, CHECKED)
    assert outcome.status in ("failed", "error", "exited")
    assert outcome.tests_passed <= 1


@pytest.mark.slow
def test_those_checks_pass_a_right_answer_that_has_tests_and_writes_files(one_sandbox):
    code = RIGHT + "def test_own():\n    assert False\nopen('want.txt', 'w').write('demo')"
    outcome = run(one_sandbox, code, ONE_TEST.replace("import double", "import *"), CHECKED)
    assert (outcome.status, outcome.tests_total) == ("passed", 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "tests"),
    [
        (WRONG + "import pytest\npytestmark = pytest.mark.skip", "from solution import *"),
        ("import pytest\npytest.skip(allow_module_level=True)", "from solution import double"),
        ("import no_such_library", "import pytest\npytest.importorskip('solution')"),
        ("def other(): pass", "from solution import double"),
    ],
)
def test_an_answer_cannot_keep_a_file_of_tests_from_running(one_sandbox, code, tests):
    tests += "\ndef test_three():\n    assert double(3) == 6"
    assert run(one_sandbox, code, tests, {"test_easy.py": PASSING}).status in ("failed", "error")


@pytest.mark.slow
def test_the_tests_run_even_if_the_configuration_leaves_them_out(one_sandbox):
    files = {"pytest.ini": "[pytest]\ntestpaths = t\npython_files = c_*.py", "t/c_a.py": ONE_TEST}
    outcome = run(one_sandbox, WRONG, USES_FIXTURE, files | {"conftest.py": FIXTURE})
    assert (outcome.status, outcome.tests_passed, outcome.tests_total) == ("failed", 1, 2)


@pytest.mark.slow
def test_a_failure_names_the_test_the_statement_and_both_values(one_sandbox):
    assert run(one_sandbox, WRONG, ONE_TEST, CHECKED).output == (
        "in sub/test_late.py::test_it\nassert a == b and abs(a - b) < 1\nAssertionError"
    )
    output = run(one_sandbox, WRONG, USES_FIXTURE, {"conftest.py": FIXTURE}).output
    assert output.startswith("in test_three\n")
    assert output.endswith("9 is not equal to 6")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "error", "words"),
    [
        ({"conftest.py": "def f(:"}, InputError, "not valid Python"),
        ({"pytest.ini": "[pytest]\naddopts = --no-such"}, InputError, "--no-such"),
        ({"conftest.py": ""}, InputError, "needs the fixture three"),
        ({"conftest.py": "import no_such_library"}, MachineError, "no_such_library"),
    ],
)
def test_a_fault_of_the_files_is_not_the_answers(one_sandbox, files, error, words):
    with pytest.raises(error, match=words):
        run(one_sandbox, RIGHT, USES_FIXTURE, files)


@pytest.mark.slow
def test_the_answers_import_counts_toward_the_time_limit(one_sandbox):
    slow = RIGHT + "import time\nend = time.process_time() + 3\nwhile time.process_time() < end: 0"
    limits = SHARED.override(timeout=0.3)
    assert run(one_sandbox, slow, ONE_TEST, {"conftest.py": ""}, limits).status == "timeout"


def test_a_script_sees_the_files_and_the_answers_names(each_sandbox):
    code = "import units\ncalls = 0\ndef cm(x):\n    global calls\n    calls += 1\n"
    code += "    return x * units.CM"
    tests = "assert cm(2) == int(open('data/want.txt').read())\nassert calls == 1"
    files = {"units.py": "CM = 100", "data/want.txt": "200"}
    outcome = run(each_sandbox, code, tests, files)
    assert (outcome.status, outcome.tests_total) == ("passed", 2)
    assert run(each_sandbox, code, tests, files | {"units.py": "CM = 1"}).status == "failed"
    assert_passed(run(each_sandbox, "import os", "assert os.listdir() == ['program.py']", {}))


def test_code_without_tests_is_still_run(one_sandbox):
    assert run(one_sandbox, "import a\n1 / a.ZERO", "", {"a.py": "ZERO = 0"}).status == "error"


def test_the_setup_serves_the_code_and_the_tests(one_sandbox):
    setup = "class Box:\n    def __init__(self, x): self.x = x"
    code = f"{setup}\ndef box(x): return Box(x)"
    tests = "from solution import box\nassert isinstance(box(1), Box)"
    assert_passed(run(one_sandbox, code, tests, {}, setup=setup, entry_point="box"))
    missing = run(one_sandbox, setup, tests, {}, setup=setup, entry_point="box")
    assert missing.output == "NameError: the code does not define box"


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"../a.py": ""}, "would leave"),
        ({"a/../../a.py": ""}, "would leave"),
        ({"/a.py": ""}, "would leave"),
        ({"./solution.py": ""}, "would replace the answer"),
        ({"solution.py/a": ""}, "would replace the answer"),
        ({"solution/__init__.py": ""}, "in place of the answer"),
        ({"test_program.py": ""}, "would replace the tests"),
        ({"__init__.py": ""}, "a package"),
        ({"a": "", "a/b": ""}, "is a folder"),
        ({"": ""}, "is a folder"),
        ({"a/b": "", "a//b": ""}, "the same path"),
        ({"a\\b.py": ""}, "backslash"),
        ({"a\0": ""}, "cannot be printed"),
        ({"a" * 256: ""}, "too long"),
        ({"a": b""}, "text to text"),
        (["a.py"], "text to text"),
    ],
)
def test_a_bad_path_is_refused(one_sandbox, files, words):
    with pytest.raises(InputError, match=words):
        run(one_sandbox, RIGHT, ONE_TEST, files)


def test_files_need_python_and_shared_isolation(one_sandbox):
    with pytest.raises(InputError, match="needs shared isolation"):
        run(one_sandbox, RIGHT, ONE_TEST, {"a": ""}, ScoreSettings(isolation="separate"))
    with pytest.raises(InputError, match="only Python"):
        run(one_sandbox, "", "", {"a": ""}, language="javascript")


def test_files_identify_a_program_whatever_their_order():
    one, other = (Program("", "", files=f) for f in ({"a": "1", "b": "2"}, {"b": "2", "a": "1"}))
    assert (hash(one), _sha256(one)) == (hash(other), _sha256(other))
    assert _sha256(one) != _sha256(Program("", "", files={"a": "1", "b": "3"}))
    # As stored runs hold it.
    assert _sha256(Program("x", "", files={})).startswith("a79d5b4c0d10656e")


def passes_without_overt(folder, problem, sample):
    """Judge a sample by pytest, or as one script if its tests have a `check`."""
    code = sample.get("solution") or problem["prompt"] + sample["completion"]
    if "def check(" not in (tests := problem["test"]):
        return plain_pytest(folder, {"solution.py": code, "test_program.py": tests})[0]
    script = folder.with_suffix(".py")
    script.write_text(f"{code}\n{tests}\nif __name__ == '__main__':\n    check(add)")
    return not subprocess.run([sys.executable, script], capture_output=True, check=False).returncode


@pytest.mark.slow
@pytest.mark.parametrize(
    "folder", ["names-of-the-tests", "source-of-the-answer", "spawn-pool", "ids-under-name"]
)
def test_the_cases_through_the_command_line(overt_cli, cases, tmp_path, folder):
    samples, task = cases / folder / "samples.jsonl", cases / folder / "task.jsonl"
    overt_cli("score", samples, "--tasks", task, "--timeout", "60", "--output", tmp_path / "run")
    passed = {v.sample: v.status == "passed" for v in Run(tmp_path / "run").verdicts()}
    for number, row in enumerate(map(json.loads, samples.read_text().splitlines())):
        plainly = passes_without_overt(tmp_path / str(number), json.loads(task.read_text()), row)
        assert passed[number] == plainly == row["passes"], row["case"]


REFUSED_AS_ROWS = {
    "ignored files": "test_old.py is not valid Python",
    "doctests": "test checks nothing",
    "expected failures and a skipped file": "need no_such_library",
}
"""pytest accepts these, but in a task's row they look like faults."""


@pytest.mark.slow
def test_the_layouts_as_rows_of_a_table(overt_cli, tmp_path):
    rows = {
        name: {"id": name, "prompt": "Write double(x).", "test": tests, "files": files}
        for name, (tests, files) in LAYOUTS.items()
    }
    for name, told in REFUSED_AS_ROWS.items():
        with pytest.raises((InputError, MachineError), match=told):
            Judge([rows.pop(name)], isolation="shared")
    task, samples = tmp_path / "task.parquet", tmp_path / "samples.json"
    task.write_bytes(as_parquet(list(rows.values())))
    samples.write_text(json.dumps([{"id": name, "solution": [RIGHT, WRONG]} for name in rows]))
    overt_cli("score", samples, "--tasks", task, "--timeout", "60", "--output", tmp_path / "run")
    statuses = {(v.problem_id, v.sample): v.status for v in Run(tmp_path / "run").verdicts()}
    assert statuses == {(name, n): ["passed", "failed"][n] for name in rows for n in (0, 1)}
