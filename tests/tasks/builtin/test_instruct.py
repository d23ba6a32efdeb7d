import json

import pytest

from tests.support.scoring_tasks import load, wrong_verdicts

BODY = "\n    return len(string)\n"


def test_the_function_ends_at_the_first_line_that_is_not_indented():
    task = load("instruct-humaneval")
    expected = {f"{BODY}\nThat's all.": True, "\n    n = 1\nreturn len(string)": False}
    assert wrong_verdicts(task, task.find(23), "continuation", expected) == []


@pytest.mark.parametrize("name", ["instruct-humaneval-nocontext", "instruct_wizard_humaneval"])
def test_without_a_context_the_text_is_read_as_a_reply(name):
    task = load(name)
    expected = {f"Here:\n```python\ndef strlen(string):{BODY}```": True, "No.": False}
    assert wrong_verdicts(task, task.find(23), "continuation", expected) == []


def test_the_instructions_agree_with_those_that_humanevalpack_made(data_dir):
    task = load("instruct-humaneval")
    lines = (data_dir / "humanevalpack/python/humanevalpack.jsonl").read_text().splitlines()
    differing = [
        problem.id
        for problem, row in zip(task.problems(), map(json.loads, lines), strict=True)
        if task.instruction(problem)
        != "Write a function {signature} to solve the following problem:\n{docstring}".format(**row)
    ]
    # There the signature takes in an import that stands above the docstring.
    assert differing == ["HumanEval/115"]
