"""Predictions through `overt score` and `overt export`, in the toy image."""

import json
import subprocess
import sys

import pytest

import overt
from tests.support.images import toy_row
from tests.support.instances import write_instances
from tests.support.swebench import write_rows

ODD = "--- a/caf\u00e9\r\n\ud800\0"


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predictions")
    patches = {"fixed": toy_row()["patch"], "odd": ODD, "empty": None}
    keyed = {id: {"model_patch": patch, "resolved": True} for id, patch in patches.items()}
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("overt.runs.pipeline.instances.user_cache_path", folder.joinpath)
        tasks = str(write_instances(folder, *patches, "left-out"))
        return overt.score(keyed, tasks=tasks, output=folder / "theirs")


def expected_rows():
    patches = {"fixed": toy_row()["patch"], "odd": ODD, "empty": ""}
    return [
        {"instance_id": id, "model_name_or_path": "theirs", "model_patch": patch}
        for id, patch in patches.items()
    ]


def test_an_export_gives_back_each_patch_as_it_was(scored, overt_cli):
    statuses = {verdict.problem_id: verdict.status for verdict in scored.verdicts()}
    assert statuses == {"fixed": "passed", "odd": "error", "empty": "failed", "left-out": "failed"}
    lines = overt_cli("export", scored.path, "--format", "swe-bench").out.splitlines()
    assert list(map(json.loads, lines)) == expected_rows()


@pytest.mark.slow
def test_the_authors_harness_reads_an_export_and_applies_patches_as_overt_does(
    scored, overt_cli, tmp_path
):
    from overt.tasks.builtin.swebench import grading

    overt_cli("export", scored.path, "--format", "swebench", "--output", tmp_path / "preds.jsonl")
    program = """
import json
from swebench.harness import run_evaluation as harness
rows = harness.get_predictions_from_file("preds.jsonl", "", "test")
print(json.dumps([rows, harness.GIT_APPLY_CMDS, harness.CONTAINER_WORKDIR]))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    assert json.loads(printed) == [expected_rows(), list(grading._APPLY_COMMANDS), grading.FOLDER]


@pytest.mark.parametrize(
    ("flags", "fix"),
    [
        (["evalplus"], "pass --format swebench"),
        (["swebench", "--output", "preds.json"], "pass --output preds.jsonl"),
    ],
)
def test_patches_are_not_exported_in_a_form_that_nothing_reads(scored, overt_cli, flags, fix):
    result = overt_cli("export", scored.path, "--format", *flags)
    assert result.code == 2 and fix in result.err


def test_code_is_not_exported_as_patches(overt_cli, cases, tmp_path):
    task = cases / "add-task.jsonl"
    row = {"task_id": json.loads(task.read_text().splitlines()[0])["task_id"], "completion": ""}
    samples = write_rows(tmp_path / "samples.jsonl", [row])
    overt_cli("score", samples, "--tasks", task, "--output", tmp_path / "run")
    result = overt_cli("export", tmp_path / "run", "--format", "swebench")
    assert result.code == 2 and "the samples of add-task are code" in result.err
