"""Real instances of Verified and a real submission's patches, in an image that holds Django 2.2."""

import hashlib
import json
import lzma
import os
import subprocess
import sys

import pytest

import overt
from tests.support.images import IMAGES, image
from tests.support.swebench import write_rows

pytestmark = pytest.mark.slow

NUMBERS = (
    10914, 10999, 11066, 11099, 11119, 11133, 11138, 11141, 11163, 11179,
    11206, 11211, 11333, 11433, 11490, 11551, 11740, 12193, 12262, 12273,
)  # fmt: skip
"""The patches of 57 instances apply to the image. These are those whose gold patch passes there."""
IDS = {f"django__django-{number}" for number in NUMBERS}
REPAIRED = "django__django-11141"
"""The authors have changed this one's eval script since swebench 4."""
MISFIT = "django__django-10914"
"""Gemini's patch also edits documentation that Django 2.2 does not have."""

WRITE_SCRIPTS = """
import json, sys
from swebench.harness.constants import MAP_REPO_VERSION_TO_SPECS
from swebench.harness.test_spec.create_scripts import make_eval_script_list

for row in json.load(sys.stdin):
    specs = MAP_REPO_VERSION_TO_SPECS[row["repo"]][row["version"]]
    lines = make_eval_script_list(
        row, specs, "testbed", "/testbed", row["base_commit"], row["test_patch"]
    )
    print(json.dumps("\\n".join(["#!/bin/bash", "set -uxo pipefail", *lines, ""])))
"""


def rows_of(data_dir, name):
    with lzma.open(data_dir / "swebench" / f"{name}.jsonl.xz") as lines:
        return [json.loads(line) for line in lines]


def with_scripts(rows):
    """Give each row the eval script that the authors publish, for the image's own commit."""
    package = IMAGES.with_name("swebench-4")
    if not (package / "installed").exists():
        pytest.skip("swebench 4 is not installed; .ci/install-swebench installs it")
    scripts = subprocess.run(
        [sys.executable, "-c", WRITE_SCRIPTS],
        input=json.dumps(rows).encode(),
        env=os.environ | {"PYTHONPATH": str(package / "site")},
        stdout=subprocess.PIPE,
        check=True,
    ).stdout.splitlines()
    reference, commit = image("django"), (IMAGES / "django.commit").read_text().strip()
    for row, script in zip(rows, map(json.loads, scripts), strict=True):
        is_published = hashlib.sha256(script.encode()).hexdigest() == row["eval_script_sha256"]
        assert is_published or row["instance_id"] == REPAIRED
        script = script.replace(row["base_commit"], commit)
        yield row | {"image": reference, "base_commit": commit, "eval_script": script}


def test_gold_passes_empty_fails_and_gemini_gets_its_published_verdicts(
    data_dir, overt_cli, monkeypatch, tmp_path
):
    monkeypatch.setattr("overt.runs.pipeline.instances.user_cache_path", tmp_path.joinpath)
    instances, predictions = (
        [row for row in rows_of(data_dir, name) if row["instance_id"] in IDS]
        for name in ("verified", "gemini-3-pro.preds")
    )
    tasks = write_rows(tmp_path / "django.jsonl", with_scripts(instances))
    published = {}
    for report in rows_of(data_dir, "gemini-3-pro.reports"):
        [id] = report
        if id in IDS:
            published[id] = report[id]["resolved"]
            (tmp_path / "gemini/logs" / id).mkdir(parents=True)
            (tmp_path / "gemini/logs" / id / "report.json").write_text(json.dumps(report))
    write_rows(tmp_path / "gemini/all_preds.jsonl", predictions)

    result = overt_cli("score", tmp_path / "gemini", "--tasks", tasks, "--output", tmp_path / "run")
    assert result.code == 0, result.err
    assert "Checking the gold and the empty patch of 20 instances" in result.err
    run = overt.Run(tmp_path / "run")
    assert run.record.tasks["django"].failed_references == {}
    assert {patch.problem_id: patch.published for patch in run.completions()} == published
    verdicts = {verdict.problem_id: verdict for verdict in run.verdicts()}
    assert {id: v.status == "passed" for id, v in verdicts.items()} == published | {MISFIT: False}
    assert "docs/releases/3.0.txt: No such file" in verdicts[MISFIT].output
    assert {id for id, verdict in verdicts.items() if verdict.touched_tests} == {MISFIT, REPAIRED}
    assert "agree on 19 of 20" in result.out
