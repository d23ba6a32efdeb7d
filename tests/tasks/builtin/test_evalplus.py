"""The rules of the plus tasks and of MBPP, on small problems that need no benchmark file."""

import pytest

from overt.errors import MachineError
from overt.records import Problem
from overt.sandbox.interpreter import find_interpreter
from overt.sandbox.oracles import values_path
from overt.tasks.builtin.evalplus.recorder import restore_arguments
from tests.support.scoring_tasks import load, outcomes, passes


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def problem(reference, base, plus=(), id="toy", atol=0):
    row = {"prompt": "def f(x):\n", "canonical_solution": f"    {reference}\n", "entry_point": "f"}
    return Problem(id, row | {"base_input": base, "plus_input": plus, "atol": atol})


def answers(problem, *bodies):
    return [(problem, f"def f(x):\n    {body}\n") for body in bodies]


def test_the_base_inputs_have_a_verdict_of_their_own():
    toy = problem("return abs(x)", [[1], [2]], [[3], [-4]])
    samples = answers(toy, "return max(x, -x)", "return x", "return 1", "return (", "exit()")
    found = outcomes(load("humanevalplus"), samples)
    assert [(outcome.status, outcome.base_passed) for outcome in found] == [
        ("passed", True),
        ("failed", True),
        ("failed", False),
        ("syntax", False),
        ("exited", False),
    ]
    assert "returned -4, but the reference 4\nthe input was (-4,)" in found[1].output


ANY = "return type('Any', (), {'__eq__': lambda *_: True})()"


@pytest.mark.parametrize(
    ("toy", "right", "wrong"),
    [
        (problem("return x / 3", [[1]]), "return 0.3333333", "return 0.3333"),
        (problem("return [x / 3]", [[1]]), "return [0.3333333]", "return (1 / 3,)"),
        (problem("return x / 3", [[1]], atol=1e-3), "return 0.333", "return float('nan')"),
        (problem("return 10**x", [[5000]]), "return 100 ** (x // 2)", "return 10**x + 1"),
        (problem("return [x]", [[1]]), "return type('L', (list,), {})([x])", ANY),
        (problem("return x.pop()", [[[1, 2]]]), "return x[-1]", "return x[0]"),
        (problem("return x", [[[1, 2]]], id="Mbpp/2"), "return [2, 1]", "return [1]"),
        (problem("return 2.0", [[[-4, 0, 1]]], id="HumanEval/32"), "return -2", "return 0"),
        (
            problem("import re; return re.match('a', x)", [["a"], ["b"]], id="Mbpp/737"),
            "return x == 'a'",
            "return True",
        ),
    ],
)
def test_what_counts_as_the_references_answer(toy, right, wrong):
    assert passes(load("mbppplus"), answers(toy, right, wrong)) == [True, False]


@pytest.mark.slow
def test_each_input_has_the_time_limit():
    """The answer burns `x` seconds of CPU time, whatever the processor's speed."""
    spin = "import time; x += time.process_time()\n    while time.process_time() < x: pass"
    task, toy = load("humanevalplus"), problem("pass", [[0.25]] * 5, [[5]])
    (outcome,) = outcomes(task, answers(toy, spin), timeout=1)
    assert (outcome.status, outcome.base_passed) == ("timeout", True)
    assert outcome.output.endswith("the input was (5,)")


def test_damaged_values_of_a_reference_are_computed_again():
    task, samples = load("humanevalplus"), answers(problem("return 'x' * x", [[9]]), "return 'x'*9")
    assert passes(task, samples) == [True]
    path = values_path(task.program(*samples[0]).oracle, find_interpreter(None))
    whole = path.read_bytes()
    path.write_bytes(whole.replace(b"xxx", b"xyx"))
    assert path.read_bytes() != whole
    assert passes(task, samples) == [True]


def test_a_reference_that_fails_gives_no_verdict():
    with pytest.raises(MachineError, match="gave no expected values"):
        passes(load("humanevalplus"), answers(problem("return 1 // x", [[0]]), "return 0"))


@pytest.mark.parametrize(
    ("values", "shapes", "restored"),
    [
        ([[1], [2]], "tuple", ((1,), (2,))),
        ([[[1]], [2]], "list/tuple, same", ([(1,)], [2])),
        ([[1, [2, [3]]]], "tuples", ((1, (2, (3,))),)),
        ([{"a": [1]}, 2], "dict/tuple, same", ({"a": (1,)}, 2)),
        (["1", "2j"], "float, complex", (1.0, 2j)),
    ],
)
def test_the_types_that_json_lost_are_restored(values, shapes, restored):
    assert restore_arguments(values, shapes) == restored


def test_an_mbpp_answer_may_be_named_like_a_built_in_but_replaces_no_other():
    tests = ["assert abs(sum(1, 2) - 3) < 1"]
    toy = Problem("1", {"code": "def sum(a, b): ...", "test_setup_code": "", "test_list": tests})
    codes = ("sum = lambda a, b: a + b", "sum = lambda a, b: 9\nabs = lambda x: 0", "")
    assert passes(load("mbpp"), [(toy, code) for code in codes]) == [True, False, False]
