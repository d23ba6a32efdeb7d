"""In every Python task the benchmark's own solutions pass, and empty answers fail."""

import pytest

from overt.sandbox.scorer import LocalScorer
from overt.settings.groups import ScoreSettings
from overt.tasks.registry import find_tasks
from tests.support.scoring_tasks import AMPLE_SECONDS, load

SPECS = "instruct*,humaneval,humaneval-*,pal-*,cruxeval-*,quixbugs,apps-*@train"


@pytest.fixture(scope="module")
def sandbox():
    with LocalScorer() as box:
        yield box


def check(sandbox, task, problems):
    def passing(code_of, timeout):
        limits = ScoreSettings(timeout=timeout)
        futures = {p.id: sandbox.submit(task.program(p, code_of(p)), limits) for p in problems}
        return {id for id, future in futures.items() if future.result().status == "passed"}

    solvable = {p.id for p in problems} - set(task.broken_references)
    assert passing(task.reference, AMPLE_SECONDS) == solvable
    # An empty answer may leave a loop that never ends.
    assert passing(lambda problem: task.code(problem, "", "continuation"), task.timeout) == set()


def test_all_of_starter(sandbox):
    task = load("starter")
    check(sandbox, task, task.problems())


@pytest.mark.parametrize("chosen", find_tasks([SPECS]), ids=lambda task: task.name)
def test_the_first_and_the_last_problem(data_dir, sandbox, chosen):
    task = load(chosen)
    check(sandbox, task, [task.problems()[0], task.problems()[-1]])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("humaneval", 1),
        ("humanevalsynthesize-python", 4),
        ("quixbugs", 4),
        ("cruxeval-input", 20),
        ("cruxeval-output", 20),
        ("pal-gsmhard-greedy", 40),
    ],
)
def test_many_problems(data_dir, sandbox, name, step):
    task = load(name)
    check(sandbox, task, task.problems()[::step])
