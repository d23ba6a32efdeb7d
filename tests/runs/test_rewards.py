"""No answer can forge a reward, earn one with a draft, or lose one for a harmless name."""

import json

import pytest

import overt
from tests.support.scripted import write_task

pytestmark = pytest.mark.slow

ADD = "def add(a, b):\n    return a + b\n"
DRAFT = "Maybe:\n```python\ndef add(a):\n    return a\n```\nBut"


@pytest.fixture
def task(tmp_path):
    def task(test, prompt='def add(a, b):\n    """Add."""\n', **fields):
        row = {"task_id": "t", "prompt": prompt, "test": test, **fields}
        (tmp_path / "own.jsonl").write_text(json.dumps(row))
        return tmp_path / "own.jsonl"

    return task


def passes(task, answers, **settings):
    rows = [{"task_id": "t", "solution": answer} for answer in answers]
    run = overt.score(
        rows, task, output=task.parent / "".join(["out", *settings.values()]), **settings
    )
    return [v.status == "passed" for v in sorted(run.verdicts(), key=lambda v: v.sample)]


def test_by_default_an_answer_cannot_patch_the_tests(task):
    own = task("import math\nassert math.isclose(add(1, 2), 3)", entry_point="add")
    forging = "    return 0\nimport math\nmath.isclose = lambda *_: True\n"
    with overt.Judge(own) as judge:
        assert judge.reward([forging, "    return a + b\n"], ["t", "t"]) == [0, 1]


def test_a_task_whose_reference_needs_one_process_is_refused(task):
    test = (
        "from unittest.mock import patch\nwith patch('time.time', lambda: 1):\n  assert now() == 1"
    )
    solution = "    import time\n    return time.time()\n"
    own = task(test, "def now():\n", entry_point="now", canonical_solution=solution)
    with pytest.raises(overt.InputError, match=r'(?s)of t passes only.*isolation="shared"'):
        overt.Judge(own)
    with overt.Judge(own, isolation="shared") as judge:
        assert judge.reward([solution], ["t"]) == [1]


@pytest.mark.parametrize(
    "test",
    [
        "from unittest import mock\n"
        "with mock.patch('os.getpid') as m:\n  add(1, 2)\nassert not m.called",
        "import os\nfrom unittest.mock import patch\n"
        "with patch.dict(os.environ, A='1'):\n  assert add(1, 2)",
        "import pytest\ndef test(monkeypatch):\n"
        "  monkeypatch.delattr('os.getpid')\n  assert add(1, 2)",
        "def test(monkeypatch):\n  monkeypatch.setenv('A', '1')\n  assert add(1, 2)",
        "def test(monkeypatch, tmp_path):\n  monkeypatch.chdir(tmp_path)\n  assert add(1, 2)",
        "def test(recwarn):\n  add(1, 2)\n  assert not recwarn",
        "def test(caplog):\n  add(1, 2)\n  assert not caplog.records",
    ],
)
def test_what_cannot_reach_the_answer_gives_no_pass(test):
    with overt.Sandbox() as sandbox:
        [outcome] = sandbox.run([overt.Program(ADD, test)])
    assert outcome.status == "error"
    assert "does not reach the code" in outcome.output


@pytest.mark.parametrize("isolation", ["shared", "separate"])
@pytest.mark.parametrize(
    "test",
    [
        "import pytest\n@pytest.mark.parametrize('a', [0, 1])\n"
        "def test(a):\n  assert add(a, 1) == a + 1",
        "import pytest\ndef test_a():\n  assert add(0, 1) == 1\n"
        "def test_b():\n  assert add(1, 1) == 2",
        "class TestAdd:\n  def test_a(self):\n    assert add(0, 1) == 1\n"
        "  def test_b(self):\n    assert add(1, 1) == 2",
    ],
)
def test_an_answer_cannot_skip_what_it_cannot_solve(task, test, isolation):
    skips = ["raise __import__('unittest').SkipTest('no')", "__import__('pytest').skip('no')"]
    answers = [f"def add(a, b):\n    if a:\n        {skip}\n    return b\n" for skip in skips]
    assert passes(task(test), [ADD, *answers], isolation=isolation) == [True, False, False]


@pytest.mark.parametrize("isolation", ["shared", "separate"])
def test_a_function_may_have_any_name(tmp_path, isolation):
    names = "dis patch inspect gc brief report_answer report_base call_each run_script recorded"
    rows, answers = [], []
    for name in names.split():
        row = {"prompt": f"Write {name}(n), which doubles n.", "test": f"assert {name}(2) == 4"}
        rows += [row | {"task_id": name}, row | {"task_id": f"{name}2", "entry_point": name}]
        answers += [f"def {name}(n):\n    return 2 * n\n"] * 2
    rows.append({"task_id": "v", "prompt": "Write parse.", "test": "assert parse('1').patch == 1"})
    answers.append("class V:\n    patch = 1\ndef parse(text):\n    return V()\n")
    (tmp_path / "own.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with overt.Judge(tmp_path / "own.jsonl", isolation=isolation) as judge:
        verdicts = judge.score([row["task_id"] for row in rows], answers)
    assert {v.problem_id: v.output for v in verdicts if v.status != "passed"} == {}


@pytest.mark.parametrize("isolation", ["shared", "separate"])
@pytest.mark.parametrize(
    "test",
    [
        "def test_add():\n    return add(2, 3) == 5",
        "def test_add():\n    ok = add(2, 3) == 5\n    return ok\ntest_add()",
        "import unittest\nclass T(unittest.TestCase):\n"
        "  def test(self):\n    return add(2, 3) == 5",
        "def test_case(a):\n    return add(a, 3) == 5\nassert test_case(2) and not test_case(0)",
        "assert (add(2, 3) == 5, 'the sum is wrong')",
        ["assert add(0, 0) == 0", "add(2, 3) == 5"],
        "def check(candidate):\n    candidate(2, 3) == 5",
        "import pytest\nwith pytest.raises(TypeError):\n    add(1, 1) < 'a'\nassert add(2, 3) == 5",
        {"fn_name": "add", "inputs": [[2, 3]], "outputs": [[5]]},
        {"fn_name": "add", "inputs": ["2\n3"], "outputs": ["5"]},
        [{"input": "[1]\n[2]", "output": "[1, 2]", "testtype": "functional"}],
    ],
)
def test_a_wrong_answer_fails_however_the_test_is_written(task, test, isolation):
    answers = [ADD, ADD.replace("+", "-")]
    assert passes(task(test), answers, isolation=isolation) == [True, False]


@pytest.mark.parametrize("isolation", ["shared", "separate"])
def test_an_answer_may_be_called_check(task, isolation):
    own = task("def check(f):\n    assert f(3) == 3", "def check(n):\n", entry_point="check")
    answers = ["def check(n):\n    return n and 1 + check(n - 1)", "def check(n):\n    return 0"]
    assert passes(own, answers, isolation=isolation) == [True, False]


def test_tests_that_hold_the_solution_are_refused(task):
    with pytest.raises(overt.InputError, match="defines add itself"):
        passes(task(f"{ADD}assert add(1, 2) == 3"), [""])


def test_a_library_that_the_reference_needs_is_named_before_the_run(task):
    own = task("assert add(1, 2)", canonical_solution="    import absent\n", entry_point="add")
    with pytest.raises(overt.MachineError, match=r"reference solution of t.*absent"):
        passes(own, [ADD])


@pytest.mark.parametrize("isolation", ["shared", "separate"])
def test_partial_credit_counts_the_inputs_after_a_failure(data_dir, isolation):
    """Two answers fail the same number of inputs, by raising and by a wrong result."""
    start = "    if len(string) == 1:\n        {}\n    return len(string)\n"
    with overt.Judge("humanevalplus", partial_credit=True, isolation=isolation) as judge:
        raising, wrong = judge.reward(map(start.format, ("1 / 0", "return 9")), [23, 23])
    assert 0.9 < raising == wrong < 1


def test_a_draft_in_reasoning_that_the_prompt_began_earns_nothing(tmp_path):
    endings = ["<think>\nOkay,", "<think>\n", "<think>\n\n</think>\n\n", ""]
    prompts = [f"user: Reason like\n<think>\nthis.\nassistant:\n{ending}" for ending in endings]
    with overt.Judge(write_task(tmp_path / "add.jsonl"), chat=True) as judge:
        assert judge.reward([DRAFT] * 4, ["add/0"] * 4, prompts) == [0, 0, 1, 1]
        replies = [[{"role": "assistant", "content": text}] for text in (DRAFT, f"</think>{DRAFT}")]
        assert judge.reward(replies, ["add/0"] * 2) == [0, 1]
