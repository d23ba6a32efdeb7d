"""A verdict belongs to the exact program that it judged."""

import json
import shutil
from pathlib import Path

import pytest

import overt
from overt.sandbox.scorer import LocalScorer
from tests.support.scripted import write_model, write_task

RELEASED = Path(__file__).parents[2] / "released" / "run-1"


def edit(folder, problem_id, **changes):
    path = folder / "completions.jsonl"
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    rows = [row | changes if row["problem_id"] == problem_id else row for row in rows]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def statuses(folder):
    return {v.problem_id: v.status for v in overt.Run(folder).verdicts()}


@pytest.fixture
def command(tmp_path, scripted):
    model, task = write_model(tmp_path / "model"), write_task(tmp_path / "add.jsonl", 3)
    return ["run", "--model", model, "--tasks", task, "--output", tmp_path / "run"]


@pytest.mark.parametrize("again", ["run", "score"])
def test_only_edited_texts_are_judged_again(command, overt_cli, submitted, again):
    folder = command[-1]
    overt_cli(*command)
    assert statuses(folder) == {"add/0": "passed", "add/1": "failed", "add/2": "passed"}
    edit(folder, "add/0", text="\n    return -1")
    edit(folder, "add/1", text="\n    return a + 1")
    submitted.clear()
    result = overt_cli(*command) if again == "run" else overt_cli("score", folder)
    assert statuses(folder) == {"add/0": "failed", "add/1": "passed", "add/2": "passed"}
    assert (len(submitted), len(list(overt.Run(folder).verdicts()))) == (2, 3)
    assert "add/1 sample 0, add/0 sample 0" in result.err


def test_a_run_that_only_generates_drops_the_outdated_verdict(command, overt_cli):
    overt_cli(*command)
    edit(command[-1], "add/0", text="\n    return -1")
    overt_cli(*command, "--generation_only")
    assert statuses(command[-1]).keys() == {"add/1", "add/2"}


def test_a_text_that_is_filled_in_for_a_prompt_that_did_not_fit_is_run(
    command, overt_cli, scripted
):
    scripted.too_long = "Add 1."
    overt_cli(*command)
    assert statuses(command[-1])["add/1"] == "context"
    edit(command[-1], "add/1", text="\n    return a + 1")
    overt_cli("score", command[-1])
    assert statuses(command[-1])["add/1"] == "passed"


def test_a_verdict_that_was_stored_without_a_hash_is_compared_by_its_code(
    tmp_path, submitted, monkeypatch
):
    folder = shutil.copytree(RELEASED, tmp_path / "run")
    toolchain = overt.Run(folder).record.tasks["starter"].toolchain
    monkeypatch.setattr(LocalScorer, "check", lambda *_: toolchain)
    before = list(overt.Run(folder).verdicts())
    assert (list(overt.score(folder).verdicts()), submitted) == (before, [])
    edit(folder, "starter/1", text="\n    return None")
    after = [v.status for v in overt.score(folder).verdicts() if v.problem_id == "starter/1"]
    assert (len(submitted), after) == (1, ["failed", "failed"])


class Constant(overt.Task):
    name = "constant"

    def __init__(self, expected):
        self.expected = expected

    def problems(self):
        return [overt.Problem("only", {})]

    def prompt(self, problem):
        return ""

    def reference(self, problem):
        return "x = 1"

    def program(self, problem, code):
        return overt.Program(code, f"assert x == {self.expected}")


def test_changed_tests_are_run_again_though_the_task_kept_its_version(tmp_path):
    overt.score(tasks=Constant(1), references=True, output=tmp_path)
    assert statuses(tmp_path) == {"only": "passed"}
    overt.score(tmp_path, Constant(2))
    assert statuses(tmp_path) == {"only": "failed"}


def test_a_higher_task_version_scores_again_and_a_lower_one_is_refused(
    command, overt_cli, submitted, monkeypatch
):
    def stored_version():
        return overt.Run(command[-1]).record.tasks["add"].version

    overt_cli(*command)
    monkeypatch.setattr(overt.Task, "version", 2)
    overt_cli(*command, "--generation_only")
    assert (stored_version(), len(submitted)) == (1, 3)
    assert "version was 1, and is 2" in overt_cli("score", command[-1]).err
    assert (stored_version(), len(submitted)) == (2, 2 * 3)
    monkeypatch.setattr(overt.Task, "version", 1)
    with pytest.raises(overt.InputError, match="had version 2, and has 1"):
        overt.score(command[-1])


def test_another_toolchain_scores_every_sample_again(command, overt_cli, submitted, monkeypatch):
    overt_cli(*command)
    monkeypatch.setattr(LocalScorer, "check", lambda *_: "Python 9")
    assert "and is Python 9" in overt_cli(*command).err
    assert len(submitted) == 2 * 3
