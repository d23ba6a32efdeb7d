"""The default grader passes right programs, and the authors' fails some of them."""

import pytest

import overt
from tests.support.livecodebench import DOUBLES, row, write_rows

GUARD = 'if __name__ == "__main__":\n    '
PROGRAMS = {
    "plain": (DOUBLES, True, True),
    "wrong": ("print(2)", False, False),
    "guarded": (f"{GUARD}{DOUBLES}", True, True),
    "after its guard": (f"import sys\n{GUARD}{DOUBLES}\nsys.stdout.flush()", True, False),
    "skipped demo": (f"{GUARD}print('demo')\n{DOUBLES}", True, True),
    "opens 0": ("print(2 * int(open(0).read()))", True, False),
    "iterates": ("import sys\nfor line in sys.stdin:\n    print(2 * int(line))", True, False),
    "imports stdin": ("from sys import stdin\nprint(2 * int(stdin.readline()))", True, False),
    "global": ("n = int(input())\ndef f():\n    global n\n    n *= 2\nf()\nprint(n)", True, False),
    "quits": (f"{DOUBLES}\nquit()", True, False),
    "exits": (f"{DOUBLES}\nexit(3)", True, True),
    "future": (f"from __future__ import annotations\n{DOUBLES}", True, False),
}
"""Each program, and whether it passes by default and under the authors' `run_test`."""


@pytest.mark.parametrize(("grader", "column"), [("default", 1), ("authors", 2)])
def test_each_grader(tmp_path, grader, column):
    write_rows(tmp_path, map(row, PROGRAMS))
    rows = [{"question_id": id, "code_list": [each[0]]} for id, each in PROGRAMS.items()]
    run = overt.score(
        rows, "livecodebench@v1", data_dir=tmp_path, grader=grader, output=tmp_path / "out"
    )
    passed = {v.problem_id: v.status == "passed" for v in run.verdicts()}
    assert passed == {id: each[column] for id, each in PROGRAMS.items()}


def test_another_grader_scores_a_run_again(tmp_path, overt_cli):
    write_rows(tmp_path, [row("a")])
    rows = [{"question_id": "a", "code_list": [PROGRAMS["opens 0"][0]]}]
    run = overt.score(rows, "livecodebench@v1", data_dir=tmp_path, output=tmp_path / "out")
    assert "grader was" in overt_cli("score", run.path, "--protocol", "livecodebench").err
    assert [v.status == "passed" for v in run.verdicts()] == [False]
    assert overt.Run(run.path).record.settings["grader"].source == "protocol"


def test_a_task_without_such_a_grader_refuses_it(overt_cli, tmp_path):
    command = ["score", "--references", "--tasks", "starter", "--output", tmp_path / "out"]
    assert "grader has no effect on starter" in overt_cli(*command, "--grader", "authors").err
    assert overt_cli(*command, "--grader", "default", "--limit", 1).code == 0


@pytest.mark.parametrize("grader", ["default", "authors"])
def test_partial_credit_counts_every_case(tmp_path, grader):
    write_rows(tmp_path, [row("a", private=[(f"{n}\n", f"{2 * n}\n") for n in (2, 3, 4)])])
    samples = [f"n = int(input())\nprint(2 * n // (n != {bad}))" for bad in (1, 4, 0)]
    settings = {"data_dir": tmp_path, "grader": grader, "partial_credit": True}
    with overt.Judge("livecodebench@v1", **settings) as judge:
        assert judge.reward(samples, ["a"] * 3) == [0.75, 0.75, 1]
