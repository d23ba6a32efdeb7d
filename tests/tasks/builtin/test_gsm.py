from overt.records import Problem
from overt.tasks.answers import from_bigcode, to_bigcode
from tests.support.scoring_tasks import load, outcomes, wrong_verdicts

PROBLEM = Problem("0", {"question": "How many?", "answer": "2 * 9,000 = 18,000\n#### 18,000"})


def test_equal_numbers_vote_together_and_only_numbers_vote():
    task = load("pal-gsm8k-majority_voting")
    expected = {
        "18000": ("passed", "18000"),
        "18000.0": ("passed", "18000"),
        "'18000'": ("passed", "18000"),
        "17999.9999999999": ("passed", "18000"),
        "18000.002": ("failed", "18000.002"),
        "-0.0": ("failed", "0"),
        "float('nan')": ("failed", None),
        "True": ("error", None),
        "None": ("error", None),
    }
    found = outcomes(task, [(PROBLEM, f"def solution():\n    return {v}") for v in expected])
    assert [(outcome.status, outcome.answer) for outcome in found] == list(expected.values())
    assert (task.metric, load("pal-gsm8k-greedy").metric) == ("majority", "pass")


def test_a_program_ends_where_the_next_question_starts():
    expected = {" def solution():\n    return 18000\n\nQ: What next?": True, "print(18000)": False}
    assert wrong_verdicts(load("pal-gsm8k-greedy"), PROBLEM, "continuation", expected) == []


def test_the_bigcode_harness_stores_the_program_with_a_call():
    task, code = load("pal-gsm8k-greedy"), "def solution():\n    return 1"
    generation = to_bigcode(task, PROBLEM, code, "continuation")
    assert generation == code + "\nprint(solution())"
    assert from_bigcode(task, generation) == code
