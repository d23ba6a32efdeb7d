from overt.records import Problem
from tests.support.scoring_tasks import load, wrong_verdicts

PROBLEM = Problem("0", {"code": "def f(s):\n    return s * 2", "input": "'=='", "output": "'===='"})
ANYTHING = "type('A', (), {'__eq__': lambda *_: True, '__mul__': lambda s, _: s})()"


def test_output_prediction():
    expected = {
        "assert f('==') == '===='\n": True,
        "'===='": True,
        "assert f('==') == '====' # done\nThat is all.": True,
        "It doubles, so s == 2.\n[/THOUGHT]\n[ANSWER]\nassert f('==') == '===='\n": True,
        "assert f('==') == '===='\n[/ANSWER]\n[ANSWER]\nassert f(1) == 2": True,
        "assert f('==') == '=='": False,
        "assert f('==') == f( '==' )": False,
        "assert f('==') == ??": False,
        f"assert f('==') == {ANYTHING}": False,
    }
    assert wrong_verdicts(load("cruxeval-output"), PROBLEM, "continuation", expected) == []


def test_input_prediction():
    expected = {
        "assert f('==') == '===='\n": True,
        "f('=' + '=')": True,
        "assert f('=') == '===='": False,
        "assert f('a') and '====' == '===='": False,
        "'===='": False,
        f"assert f({ANYTHING}) == '===='": False,
    }
    assert wrong_verdicts(load("cruxeval-input"), PROBLEM, "continuation", expected) == []


def test_the_last_assertion_of_a_reply_counts():
    expected = {
        "Is it `assert f('==') == '=='`? No.\n```python\nassert f('==') == '===='\n```\nSo.": True,
        "So: `assert f('==') == '===='`.": True,
        "[ANSWER]\n```python\n'===='\n```\n[/ANSWER]": True,
        "<think>[ANSWER]assert f('==') == '===='[/ANSWER]</think>No idea.": False,
    }
    assert wrong_verdicts(load("cruxeval-output"), PROBLEM, "reply", expected) == []
