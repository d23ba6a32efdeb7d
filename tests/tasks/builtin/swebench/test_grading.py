import pickle

import pytest

from overt.workspaces.spec import WorkspaceSpec
from overt.workspaces.workspace import Workspace
from tests.support.images import toy_row
from tests.support.swebench import task_of_rows


@pytest.fixture
def graded(tmp_path):
    def grade(patch, timeout=600, **changes):
        task = task_of_rows(tmp_path, toy_row(**changes))
        [problem] = task.problems()
        test = pickle.loads(pickle.dumps(task.test(problem, patch, timeout)))
        spec = WorkspaceSpec(task.image(problem), None, "rootless", False, 4096, 50)
        with Workspace._of(spec) as workspace:
            return test(workspace)

    return grade


def test_the_gold_patch_passes(graded):
    outcome = graded(toy_row()["patch"])
    assert (outcome.status, outcome.tests_passed, outcome.tests_total) == ("passed", 2, 2)
    assert (outcome.output, outcome.touched_tests) == ("", ())


def test_the_empty_patch_fails_and_says_why(graded):
    outcome = graded("")
    assert (outcome.status, outcome.tests_passed, outcome.tests_total) == ("failed", 1, 2)
    assert outcome.failed_tests == ("test_stats.py::test_even",)
    assert outcome.output.startswith("1 of 2 required tests did not pass: test_stats.py::test_even")
    assert "assert 3 == 2.5" in outcome.output
