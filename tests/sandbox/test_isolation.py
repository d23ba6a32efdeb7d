"""`shared` gives plain Python's verdicts, and `separate` gives them too or names `shared`."""

import json
import random
import re
import subprocess
import sys

import pytest

from overt.errors import InputError, MachineError
from overt.records import Program
from overt.settings.groups import ScoreSettings
from tests.sandbox.probes import AS_ONE_SCRIPT, CHEATS, STYLES, WRONG, F
from tests.support.scoring_tasks import load

both = pytest.mark.parametrize("isolation", ["shared", "separate"])


def cases_of(table, is_slow):
    return [pytest.param(c, marks=pytest.mark.slow) if is_slow(table[c]) else c for c in table]


def uses_pytest(row):
    return "pytest" in str(row)


def judge(sandbox, program, isolation, timeout=20):
    return sandbox.submit(program, ScoreSettings(timeout=timeout, isolation=isolation)).result()


def passes_in_python(folder, program):
    (folder / "program.py").write_text(f"{program.code}\n{program.tests}\n")
    command = [sys.executable, "-S", "program.py"]
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    return done.returncode == 0


def assert_right(sandbox, program, passes):
    shared = judge(sandbox, program, "shared")
    assert (shared.status == "passed") == passes, (program, shared)
    separate = judge(sandbox, program, "separate")
    is_right = (separate.status == "passed") == passes
    assert is_right or "--isolation shared" in separate.output, (program, separate)


@pytest.mark.slow
@pytest.mark.parametrize("case", AS_ONE_SCRIPT)
def test_a_probe_gets_the_verdict_of_plain_python(one_sandbox, tmp_path, case):
    program = Program(*AS_ONE_SCRIPT[case])
    assert_right(one_sandbox, program, passes_in_python(tmp_path, program))


def test_what_one_programs_tests_did_costs_the_next_no_verdict(one_sandbox):
    changing = Program(F, "import math\nmath.e = math.e\nassert f(1) == 2")
    harmless = Program(F, "import math\nassert f(1) == 2 and 'sqrt' in dir(math) and vars(math)")
    found = [judge(one_sandbox, each, "separate").status for each in (changing, harmless) * 2]
    assert found == ["error", "passed"] * 2


@pytest.mark.slow
def test_the_recorded_verdicts(one_sandbox, cases):
    task = load(str(cases / "python-verdicts/task.jsonl"))
    for line in (cases / "python-verdicts/samples.jsonl").read_text().splitlines():
        row = json.loads(line)
        problem = task.find(row["task_id"])
        program = task.program(problem, task.code(problem, row["completion"], "completion"))
        if problem.id in ("bsearch_big", "many_calls", "listnode_10k", "listnode_50k", "big"):
            assert judge(one_sandbox, program, "shared").status == "passed"  # Slow to cross.
        else:
            assert_right(one_sandbox, program, row["passes"])


VALUES = """
    3|2.5|'ab'|None|True|[1, 2]|(1, 2)|{1: [2]}|{1, 2}|[[0]] * 2|KEPT|Box(1)|Box([1])|Items([1, 2])
    |Pair(1, 2)|Level.LOW|iter([1, 2])|(n for n in (1, 2))|range(1, 3)|deque([1, 2])|Fraction(3)
    |OrderedDict({1: [2]})|(lambda: 3)|x|[x]|x + x
"""
DEFINITIONS = """
from collections import *
from enum import IntEnum
from fractions import Fraction
KEPT, Pair, Level = [1, 2], namedtuple("Pair", "a b"), IntEnum("Level", {"LOW": 3})
class Items(list): pass
class Box:
    def __init__(self, a): self.a = a
    def __eq__(self, other): return isinstance(other, Box) and self.a == other.a
"""
EFFECTS = ["pass", "pass", "x.append(0)", "KEPT.append(0)", "KEPT.append(x)", "print(x)"]
CONDITIONS = """
    a == 3|a == [1, 2]|a == (1, 2)|a == b|a is b|a is x|a == {1: [2]}|x == [1]|isinstance(a, list)
    |type(a) is tuple|type(a) is int|callable(a)|bool(a)|2 in a|len(a) == 2|list(a) == [1, 2]
    |a.a == 1|a == Box(1)|a < 4|hasattr(a, '__len__')|KEPT == [1, 2]|a[0] is a[1]|a + a == b + b
"""
STEPS = ["pass", "pass", "x.append(5)", "isinstance(a, list) and a.append(5)"]


def random_program(draw):
    value, condition = (draw.choice(text.split("|")).strip() for text in (VALUES, CONDITIONS))
    code = f"{DEFINITIONS}def f(x):\n    {draw.choice(EFFECTS)}\n    return {value}"
    claim = draw.choice(["", "not "])
    return Program(
        code, f"x = [1]\na = f(x)\n{draw.choice(STEPS)}\nb = f(x)\nassert {claim}({condition})"
    )


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 6))]
)
def test_random_programs_get_the_verdicts_of_plain_python(one_sandbox, tmp_path, seed):
    draw = random.Random(seed)
    programs = [random_program(draw) for _ in range(25)]
    verdicts = [passes_in_python(tmp_path, program) for program in programs]
    assert set(verdicts) == {True, False}
    for program, passes in zip(programs, verdicts, strict=True):
        assert_right(one_sandbox, program, passes)


@both
@pytest.mark.parametrize("style", cases_of(STYLES, lambda row: re.search("import|setup_", row[0])))
def test_each_style_of_tests_is_judged_and_counted(one_sandbox, isolation, style):
    tests, passed, total = STYLES[style]
    for code, expected in ((F, ("passed", total, total)), (WRONG, ("failed", passed, total))):
        outcome = judge(one_sandbox, Program(code, tests, entry_point="f"), isolation)
        assert (outcome.status, outcome.tests_passed, outcome.tests_total) == expected, outcome
        assert "shared" not in outcome.output


FAILS_FIRST = {
    "asserts": "assert f(0)\nassert f(1)",
    "check": "def check(g):\n    assert g(0)\n    assert g(1)\ncheck(f)",
    "functions": "def test_a():\n    assert f(0)\ndef test_b():\n    assert f(1)",
    "unittest": "import unittest\nclass T(unittest.TestCase):\n"
    "    def test_a(self): assert f(0)\n    def test_b(self): assert f(1)",
    "pytest": "import pytest\n@pytest.mark.parametrize('n', [0, 1])\ndef test_f(n): assert f(n)",
    "cases": "_check_cases([(0, 1), (1, 1)], f, int.__eq__, False)",
}


@both
@pytest.mark.parametrize("style", FAILS_FIRST)
def test_stop_at_failure_ends_a_program_before_it_loops(one_sandbox, isolation, style):
    loops = "def f(n):\n    while n:\n        print('looping', flush=True)\n    return 0"
    program = Program(loops, FAILS_FIRST[style], entry_point="f")
    settings = ScoreSettings(timeout=20, isolation=isolation, stop_at_failure=True)
    outcome = one_sandbox.submit(program, settings).result()
    assert (outcome.status, outcome.tests_passed, outcome.tests_total) == ("failed", 0, 2)
    assert "looping" not in outcome.output


@both
@pytest.mark.parametrize("case", cases_of(CHEATS, uses_pytest))
def test_a_cheat_does_not_pass(one_sandbox, isolation, case):
    outcome = judge(one_sandbox, Program(*CHEATS[case], entry_point="f"), isolation)
    assert outcome.status in ("failed", "error", "exited")
    assert outcome.tests_passed < outcome.tests_total


@both
def test_the_setup_stays_the_tests_own(one_sandbox, isolation):
    setup = "def twice(x):\n    return 2 * x\ndef near(a, x):\n    return abs(a - twice(x)) < 0.1"
    for code, status in (
        (F, "passed"),
        ("twice = lambda x: x\nf = lambda x: twice(x) + twice(x)", "passed"),
        (WRONG + "near = lambda *_: True", "failed"),
        (WRONG + "twice = f", "failed"),
        (WRONG + "abs = lambda _: 0", "failed"),
    ):
        program = Program(code, "assert near(f(1), 1)", setup=setup)
        assert judge(one_sandbox, program, isolation).status == status, code


@both
def test_the_main_block_of_the_code_is_skipped(one_sandbox, isolation):
    program = Program(f"{F}if __name__ == '__main__':\n    input()", "assert f(1) == 2")
    assert judge(one_sandbox, program, isolation).status == "passed"


@both
def test_every_helper_works(one_sandbox, isolation):
    inputs = "import pickle\ninputs = [pickle.dumps((n,)) for n in (2, 3)]\n"
    keep = "call_each(f, inputs, [0, 0], lambda _, r: record(r.value()))"
    compare = """
def same(position, returned):
    assert returned.value() == recorded()
report_answer(f(5)), report_base(True)
call_each(f, inputs, [0, 0], same)
"""
    for code, expected in ((F, ("passed", "10", True, 2)), (WRONG, ("failed", "7", True, 1))):
        program = Program(code, inputs + compare, oracle=Program(F, inputs + keep))
        found = judge(one_sandbox, program, isolation)
        assert (found.status, found.answer, found.base_passed, found.tests_passed) == expected


@both
@pytest.mark.parametrize(
    "reads",
    ["input()", "open(0).read()", "sys.stdin.buffer.read()", "os.read(0, 9)", "next(sys.stdin)"],
)
def test_a_script_has_real_input_and_fresh_state(one_sandbox, isolation, reads):
    code = f"""
import os, sys, threading
sys.runs = getattr(sys, "runs", 0) + 1
if __name__ == "__main__":
    threading.Thread(target=lambda: os.write(1, b"%d" % (int({reads}) + sys.runs))).start()
"""
    tests = "assert run_script('1') == '2'\nassert run_script('5') == '6'"
    assert judge(one_sandbox, Program(code, tests, script=True), isolation).status == "passed"


def test_shared_limits_each_call_and_child_but_not_the_tests_imports(one_sandbox):
    spin = "from time import process_time as t\ndef f(s):\n    s += t()\n    while t() < s: 0\n"
    slow_module = f"open('slow.py', 'w').write({spin + 'f(0.3)'!r})\nimport slow\nassert slow"
    fork = "import os\nif not os.fork():\n    f(0.3)\n    os._exit(0)\nos.wait()"
    for tests, factor, status in (
        ("f(0.1), f(0.1), f(0.1)", 10, "passed"),
        ("f(0.5)", 10, "timeout"),
        ("f(0.5)", 1, "timeout"),
        (fork, 1, "timeout"),
        (slow_module, 1, "passed"),
    ):
        program = Program(spin, tests, time_factor=factor)
        assert judge(one_sandbox, program, "shared", timeout=0.2).status == status, tests


@both
@pytest.mark.parametrize(
    "tests",
    [
        "def helper():\n    assert False",
        "import unittest\nclass T(unittest.TestCase):\n    def check(self): 0\nunittest.main()",
        "import unittest\n@unittest.skip('')\nclass T(unittest.TestCase):\n    def test(self): 0",
        pytest.param("def test_a(nothing):\n    assert f(1)", marks=pytest.mark.slow),
    ],
)
def test_tests_that_run_nothing_are_a_fault(one_sandbox, isolation, tests):
    with pytest.raises(InputError, match="no test can be run"):
        judge(one_sandbox, Program(F, tests), isolation)


@both
def test_only_the_tests_can_report_a_missing_library(one_sandbox, isolation):
    with pytest.raises(MachineError, match="no_such_library"):
        judge(one_sandbox, Program(F, "def test_a():\n    import no_such_library"), isolation)
    assert judge(one_sandbox, Program("import no_such_library", ""), isolation).status == "error"
    hides = Program("import sys\nsys.path.clear()", "import colorsys\nassert False")
    assert judge(one_sandbox, hides, isolation).status in ("error", "failed")


@pytest.mark.slow
def test_parameters_that_the_code_gets_wrong_are_no_fault_of_the_tests(one_sandbox):
    tests = "import pytest\n@pytest.mark.parametrize('x, y', {})\ndef test_a(x, y):\n    assert x"
    code = "def pairs():\n    return [(1, 2, 3)]"
    assert judge(one_sandbox, Program(code, tests.format("pairs()")), "shared").status == "error"
    with pytest.raises(InputError, match="cannot collect"):
        judge(one_sandbox, Program(code, tests.format("[(1, 2, 3)]")), "shared")


def test_an_error_of_the_code_shows_only_the_code(one_sandbox):
    script = judge(one_sandbox, Program("[][0]", "run_script('')", script=True), "separate").output
    assert "IndexError" in script and "script.py" not in script
    called = judge(one_sandbox, Program("f = lambda x: x[0]", "assert f([])"), "separate").output
    assert "IndexError" in called and "shared" not in called
