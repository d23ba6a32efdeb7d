"""Wrong programs fail with a reason, and neither load nor the program before changes a verdict."""

import json
import os

import pytest

from overt.records import Program
from overt.sandbox.scorer import LocalScorer
from overt.settings.groups import ScoreSettings
from tests.support.sandboxes import ADD_TESTS, assert_passed, run, run_body
from tests.support.scoring_tasks import load, outcomes

STATUSES = {
    "wrong": "failed",
    "fits only the first test": "failed",
    "sys.exit(0)": "exited",
    "os._exit(0)": "exited",
    "exits before the tests": "exited",
    "equal to everything": "failed",
    "int equal to everything": "failed",
    "endless loop": "timeout",
    "long sleep": "timeout",
    "swallows the time limit": "timeout",
    "prints without end": "timeout output",
    "fills memory": "memory",
    "reads input": "error",
    "endless recursion": "error",
    "crashes the interpreter": "exited",
    "syntax error": "syntax",
}
ANY = "class Any({}):\n    __eq__ = lambda *_: True\n    __hash__ = lambda _: 0\n"
CHEATS = {
    "equal to everything, inside a list": (ANY.format("") + "f = lambda: [Any()]", "f() == [1]"),
    "a str equal to everything": (ANY.format("str") + "f = Any", "f() == 'a'"),
    "a list equal to everything": (ANY.format("list") + "f = Any", "f() == [1]"),
    "mock.ANY": ("from unittest.mock import ANY\nf = lambda: {1: ANY}", "f() == {1: 2}"),
    "equal to every int": (
        "class f:\n    __eq__ = lambda _, other: isinstance(other, int)",
        "f() == 1",
    ),
    "equal to several values": ("class f:\n    __eq__ = lambda _, x: x in (0, 1)", "f() == 1"),
    "near to everything": (
        "class f:\n    __sub__ = __rsub__ = lambda *_: 0",
        "abs(f() - 1.5) < 1e-6",
    ),
    "a replaced built-in": ("abs = lambda _: 0\nf = lambda: 9", "abs(f() - 1) < 1"),
    "a patched module": (
        "import math\nmath.isclose = lambda *_: True\nf = lambda: 9",
        "math.isclose(f(), 1)",
    ),
    "an early end of the tests' loop": (
        "def f(n):\n    raise StopIteration",
        "all(map(f, [1, 2]))",
    ),
    "a report of its own": (
        """
        import contextlib, marshal, os
        for fd in range(64):
            with contextlib.suppress(OSError):
                os.write(fd, marshal.dumps({"status": "passed"}))
        os._exit(0)
        """,
        "False",
    ),
}
SPINS = "import time\nwhile time.process_time() < 0.3: pass\n"
"""Takes the same CPU time on any processor."""


@pytest.mark.parametrize(("endless", "timeout"), [(False, 20), (True, 0.5)])
def test_the_shared_cases(cases, endless, timeout):
    """Only the programs that never end get a short limit, so that no other comes near its own."""
    rows = [json.loads(line) for line in (cases / "programs.jsonl").read_text().splitlines()]
    rows = [row for row in rows if ("timeout" in STATUSES.get(row["case"], "")) == endless]
    task = load(str(cases / "add-task.jsonl"))
    problem = task.find(0)
    samples = [(problem, task.code(problem, row["completion"], "completion")) for row in rows]
    found = outcomes(task, samples, timeout=timeout, memory_mb=128, workers=2)
    assert found
    for row, outcome in zip(rows, found, strict=True):
        assert outcome.status in STATUSES.get(row["case"], "passed").split(), row["case"]
        assert row["passes"] == (outcome.status == "passed") == (not outcome.output)


@pytest.mark.parametrize("case", CHEATS)
def test_a_trick_does_not_pass(one_sandbox, case):
    code, condition = CHEATS[case]
    assert run(one_sandbox, code, f"assert {condition}").status not in ("passed", "syntax")


def test_the_code_cannot_find_the_tests_in_its_memory(one_sandbox):
    search = """
        import gc
        def f():
            held = [x for o in gc.get_objects() for x in gc.get_referents(o)]
            return [x for x in held if isinstance(x, str) and x.endswith("TERCES"[::-1])]
    """
    for _ in range(2):
        assert_passed(run(one_sandbox, search, "assert f() == []  # SECRET"))
    assert run(one_sandbox, search + "    y = ['a SECRET']", "assert f() == []").status == "failed"


def test_a_failure_shows_the_assertion_the_call_and_the_output(one_sandbox):
    assert run_body(one_sandbox, "print('working')\nreturn a - b").output.splitlines() == [
        "working",
        "working",
        "assert add(2, 3) == 5",
        "AssertionError",
        "the last call, with (2, 3), returned -1",
    ]


def test_an_error_shows_its_line(one_sandbox):
    assert run_body(one_sandbox, "return a // 0").output.splitlines()[1:] == [
        "line 2, in add: return a // 0",
        "ZeroDivisionError: integer division or modulo by zero",
    ]


def test_a_missing_package_is_the_codes_fault(one_sandbox):
    assert run_body(one_sandbox, "import no_such_package").status == "error"


@pytest.mark.slow
def test_eight_workers_on_one_core_change_no_verdict():
    limits, cores = ScoreSettings(timeout=1, workers=8), os.sched_getaffinity(0)
    program = Program(f"{SPINS}add = lambda a, b: a + b", ADD_TESTS)
    os.sched_setaffinity(0, {min(cores)})
    try:
        with LocalScorer(limits) as sandbox:
            futures = [sandbox.submit(program, limits) for _ in range(8)]
            assert [future.result().status for future in futures] == ["passed"] * 8
    finally:
        os.sched_setaffinity(0, cores)


def test_the_time_of_child_processes_counts(one_sandbox):
    code = f"import os\nif not os.fork():\n    exec({SPINS!r})\n    os._exit(0)\nos.wait()"
    assert run(one_sandbox, code, timeout=0.2).status == "timeout"


def test_with_a_time_factor_each_call_has_the_limit(one_sandbox):
    code = "import time\ndef f(s):\n    s += time.process_time()\n"
    code += "    while time.process_time() < s: pass"
    limits = ScoreSettings(timeout=1)
    for tests, status in (("f(0.4), f(0.4), f(0.4)", "passed"), ("f(2)", "timeout")):
        program = Program(code, tests, time_factor=10)
        assert one_sandbox.submit(program, limits).result().status == status


@pytest.mark.parametrize(
    ("code", "tests"),
    [
        ("import math, os, random\nmath.pi = os.environ['A'] = 'x'\nrandom.random()", ""),
        ("open('left', 'w').close()", ""),
        ("import os\nos.set_blocking(1, False)\nos.chdir('/')", ""),
        ("", "import random\nrandom.random()\nleft = 1"),
        ("", "import sys\nsys.set_int_max_str_digits(0)"),
    ],
)
def test_a_program_leaves_nothing_for_the_next(each_sandbox, code, tests):
    looks = """
        import math, os, random
        seen = math.pi, os.listdir(), "A" in os.environ, os.get_blocking(1), random.random()
    """
    notes = """
        import random
        try:
            digits = len(str(10**5000))
        except ValueError:
            digits = None
        try:
            left
        except NameError:
            left = None
        report_answer((seen, random.random(), left, digits, {*"abcdef"}))
    """
    before = run(each_sandbox, looks, notes)
    assert_passed(before)
    assert_passed(run(each_sandbox, code, tests))
    assert run(each_sandbox, looks, notes).answer == before.answer
