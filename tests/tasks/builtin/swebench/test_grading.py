import pickle

import pytest

from overt.errors import MachineError
from overt.tasks.builtin.swebench import grading
from tests.support.images import toy_row
from tests.support.swebench import task_of_rows, workspace_for


@pytest.fixture
def graded(tmp_path):
    def grade(patch, timeout=600, damage="true", **changes):
        task = task_of_rows(tmp_path, toy_row(**changes))
        [problem] = task.problems()
        test = pickle.loads(pickle.dumps(task.test(problem, patch, timeout)))
        with workspace_for(task) as workspace:
            workspace.exec(damage)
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


def new_file(path, *lines):
    header = f"diff --git a/{path} b/{path}\nnew file mode 100644\n--- /dev/null\n+++ b/{path}\n"
    return f"{header}@@ -0,0 +1,{len(lines)} @@\n" + "".join(f"+{line}\n" for line in lines)


def script(tests, before=""):
    """An eval script whose `tests` are shell commands, which start far sooner than pytest."""
    return f"cd /testbed\n{before}\n: '>>>>> Start Test Output'\n{tests}\n: '>>>>> End Test Output'"


PASSES = "printf 'PASSED test_stats.py::test_%s\\n' odd even"
IF_FIXED = script(f"grep -q '~middle' stats.py && {PASSES}")


def test_a_patch_that_git_refuses_is_applied_with_fuzz(graded):
    patch = toy_row()["patch"].replace("sorted(values)", "sorted(other)")
    assert graded(patch, eval_script=IF_FIXED).status == "passed"


def test_a_patch_that_the_image_already_has_counts_as_applied(graded):
    damage = "cd /testbed; git reset -q --hard later"
    assert graded(toy_row()["patch"], damage=damage, eval_script=IF_FIXED).status == "passed"


def test_a_patch_that_does_not_apply_is_an_error_that_quotes_git(graded):
    good = "".join(new_file(f"file_{number}", "a") for number in range(100))
    outcome = graded(good + toy_row()["test_patch"].replace("test_stats", "tests/gone") + "\ud800")
    assert (outcome.status, outcome.touched_tests) == ("error", ("tests/gone.py",))
    assert "does not apply" in outcome.output and "tests/gone.py: No such file" in outcome.output


def test_a_test_file_that_the_patch_adds_first_gives_way_and_is_named(graded):
    test_patch = new_file("check.sh", "echo FAILED test_stats.py::test_even")
    eval_script = script("bash check.sh", f"git apply -v - <<'END'\n{test_patch}END")
    outcome = graded(new_file("check.sh", PASSES), eval_script=eval_script, test_patch=test_patch)
    assert (outcome.status, outcome.touched_tests) == ("failed", ("check.sh",))


@pytest.mark.parametrize(
    ("tests", "status"),
    [
        (f"printf '\\xff\\xfe\\n' >&2; {PASSES} >&2", "passed"),
        ("echo No module named pytest", "error"),
        (f"{PASSES}; false", "error"),
        # The authors read only as far as the first end marker, wherever it came from.
        (f"{PASSES}; printf '>>>>> %s\\n' 'End Test Output' 'Test Exit Code: 0'; false", "passed"),
        ("yes | head -c 6000", "output"),
    ],
    ids=["invalid bytes", "no test", "a failed command", "forged markers", "a long log"],
)
def test_the_authors_package_decides_on_an_odd_log(graded, monkeypatch, tests, status):
    monkeypatch.setattr(grading, "MAX_LOG", 5000)
    outcome = graded("", eval_script=script(tests))
    assert outcome.status == status
    assert len(outcome.output) < 4000


def test_tests_that_never_end_time_out(graded):
    assert graded("", timeout=0.2, eval_script=script("sleep 600")).status == "timeout"


def test_the_first_failure_is_shown_however_many_tests_pass_after_it(graded):
    tests = "echo '=== FAILURES ==='; echo 'E  the cause'; seq -f 'PASSED t.py::test_%g' 2000"
    output = graded("", eval_script=script(tests)).output
    assert "E  the cause" in output and "test_2000" in output and len(output) < 4000


@pytest.mark.parametrize("path", ["/bin/bash", "/usr/bin/git", "/testbed/.git"])
def test_a_broken_image_is_not_the_patchs_fault(graded, path):
    with pytest.raises(MachineError):
        graded(toy_row()["patch"], damage=f"rm -r {path}")
