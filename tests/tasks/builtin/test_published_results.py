"""Real samples get their published verdicts, one by one, and every reference passes.

No result depends on the processor's speed: a program either gets ample time, or would not end on
any machine. The problems in `HEAVY` take many minutes together, so only `make test-heavy` has them.
"""

import json
import os

import pytest

from overt.records import Problem, Program
from overt.runs.bigcode.references import reference_entry
from tests.support.scoring_tasks import load, outcomes, passes

pytestmark = pytest.mark.slow

HEAVY = {
    *(f"HumanEval/{n}" for n in (15, 25, 36, 59, 83, 94, 103, 130, 139, 147)),
    *(f"Mbpp/{n}" for n in (61, 84, 123, 126, 160, 162, 239, 255, 271, 295, 300, 389)),
    *(f"Mbpp/{n}" for n in (392, 453, 583, 589, 592, 599, 603, 605, 630, 739, 752, 781)),
}
LEFT_OUT = set() if os.environ.get("OVERT_TEST_HEAVY") else HEAVY

FAILS_THEN_LOOPS = "160"
"""The harness's sample for this MBPP problem fails its first test, and never ends a later one."""

# The three sets below name samples of StarCoder2.
ENDLESS = {"Mbpp/160", "Mbpp/605", "Mbpp/739", "Mbpp/752"}
"""An endless loop, or 10**12 steps and more on one input, so they time out on any machine."""
SLOW = {"HumanEval/25", "Mbpp/123", "Mbpp/126", "Mbpp/392", "Mbpp/781"}
"""Published as failing on an input that takes them seconds or minutes, so speed decides.
They are judged on the base inputs alone, which they must pass."""
RIGHT_BUT_PUBLISHED_AS_WRONG = {
    # Their floats differ from the reference's within EvalPlus's tolerance, and 0.3.1 passes them.
    *("HumanEval/21", "Mbpp/14", "Mbpp/276", "Mbpp/312", "Mbpp/574", "Mbpp/746"),
    # It is the reference's own code, on an input that needs seconds and gigabytes.
    "Mbpp/255",
}


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


class InOneProcess:
    """A task judged as its authors do: the code and then the tests, as one script."""

    def __init__(self, task):
        self._task = task

    def program(self, problem, code):
        return Program(f"{code}\n{reference_entry(self._task, problem)}", "")


def judged(task, samples, endless):
    """Each sample's outcome by its problem's id. The `endless` ones must run out of time."""
    ending = [(problem, code) for problem, code in samples if problem.id not in endless]
    looping = [(problem, code) for problem, code in samples if problem.id in endless]
    stopped = outcomes(task, looping, timeout=2)
    expected = ["failed" if p.id == FAILS_THEN_LOOPS else "timeout" for p, _ in looping]
    assert [outcome.status for outcome in stopped] == expected
    ids = [problem.id for problem, _ in ending + looping]
    return dict(zip(ids, outcomes(task, ending) + stopped, strict=True))


@pytest.mark.parametrize(
    ("name", "published", "endless"),
    [("humaneval", 40, {"HumanEval/25"}), ("mbpp", 158, {FAILS_THEN_LOOPS, "372"})],
)
def test_the_bigcode_harnesss_samples(data_dir, name, published, endless):
    """No verdicts were published with them, so each is compared with the plain way to run it."""
    task = load(name)
    path = data_dir / "generations/bigcode-harness-maxtext" / name / f"generations_{name}.json"
    texts = [text for (text,) in json.loads(path.read_text())]
    samples = list(zip(task.problems(), texts, strict=True))

    def passed(judge):
        found = judged(judge, samples, endless)
        return {id for id, outcome in found.items() if outcome.status == "passed"}

    found = passed(task)
    assert found == passed(InOneProcess(task))
    assert len(found) == published


@pytest.mark.parametrize(
    ("spec", "name"), [("humanevalplus@v0.1.9", "humaneval"), ("mbppplus@v0.1.0", "mbpp")]
)
def test_the_starcoder2_samples(data_dir, spec, name):
    task, folder = load(spec), data_dir / "generations/starcoder2-15b-instruct"
    published = json.loads((folder / f"{name}_eval_results.json").read_text())["eval"]
    texts = {row["task_id"]: row["completion"] for row in rows_of(folder / f"{name}.jsonl")}
    problems = [
        Problem(p.id, {**p.data, "plus_input": []}) if p.id in SLOW else p
        for p in task.problems()
        if p.id not in LEFT_OUT
    ]
    samples = [(p, task.code(p, texts[p.id], "completion")) for p in problems]
    found = judged(task, samples, ENDLESS)
    differing = {}
    for id, outcome in found.items():
        (row,) = published[id]
        base, plus = row["base_status"] == "pass", row["plus_status"] == "pass"
        if (outcome.base_passed, outcome.status == "passed") != (base, base and plus):
            differing[id] = outcome.status
    expected = (RIGHT_BUT_PUBLISHED_AS_WRONG | SLOW) & found.keys()
    assert differing == dict.fromkeys(expected, "passed")


def test_the_qwen_replies(data_dir):
    """Its authors' scorer lost the prompt's encoder, which the tests of two problems call."""
    task = load("humaneval")
    rows = rows_of(next((data_dir / "generations/qwencoder480b-chat").glob("*HumanEval*")))
    problems = [task.find(row["task_id"]) for row in rows]
    replies = [row["responses"][0] for row in rows]
    codes = [task.code(*pair, "reply") for pair in zip(problems, replies, strict=True)]
    found = passes(task, list(zip(problems, codes, strict=True)))
    differing = {
        row["task_id"]: passed
        for row, passed in zip(rows, found, strict=True)
        if passed != row["is_solved"]
    }
    assert differing == {"HumanEval/38": True, "HumanEval/50": True}
    assert sum(found) == 159


@pytest.mark.parametrize(
    ("spec", "size", "step"),
    [("humaneval", 164, 1), ("mbpp", 500, 1), ("humanevalplus", 164, 4), ("mbppplus", 378, 4)],
)
def test_the_references_pass_and_empty_bodies_fail(data_dir, spec, size, step):
    task = load(spec)
    assert len(task.problems()) == size
    problems = [p for p in task.problems()[:: step if LEFT_OUT else 1] if p.id not in LEFT_OUT]
    found = outcomes(task, [(p, task.reference(p)) for p in problems])
    assert {p.id: o.output for p, o in zip(problems, found, strict=True) if o.output} == {}
    empty = [(p, f"def {task.entry_point(p)}(*_): pass") for p in problems]
    assert [p.id for p, ok in zip(problems, passes(task, empty), strict=True) if ok] == []
