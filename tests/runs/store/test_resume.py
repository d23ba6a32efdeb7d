"""A run that is older than a setting. These tests make one by deleting a setting from run.json."""

import json
from dataclasses import replace

import pytest

import overt
from overt.settings.base import declarations
from overt.settings.groups import GROUPS
from tests.support.scripted import write_model, write_task


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def run(tmp_path, folder, scripted, overt_cli):
    model, task = write_model(tmp_path / "model"), write_task(tmp_path / "add.jsonl", 2)
    return lambda *flags: overt_cli(
        "run", "--model", model, "--tasks", task, "--output", folder, *flags
    )


def rewrite(folder, **entries):
    record = json.loads((folder / "run.json").read_text())
    settings = record["settings"] | entries
    record["settings"] = {name: entry for name, entry in settings.items() if entry}
    (folder / "run.json").write_text(json.dumps(record))


@pytest.fixture
def declare_legacy(monkeypatch):
    def declare(name, value):
        [known] = (d for d in map(declarations, GROUPS) if name in d)
        facts = replace(known[name].facts, legacy_value=value)
        monkeypatch.setitem(known, name, replace(known[name], facts=facts))

    return declare


def test_a_setting_that_the_run_lacks_had_its_default(run, folder):
    run("--limit", "1", "--generation_only")
    rewrite(folder, repetition_penalty=None)
    refused = run("--repetition_penalty", "1.3")
    assert refused.code == 2
    assert "repetition_penalty was 1.0, and is 1.3" in refused.err
    assert run("--generation_only").code == 0


def test_a_declared_legacy_value_holds_in_place_of_the_default(run, folder, declare_legacy):
    run("--limit", "1", "--generation_only", "--seed", "7")
    rewrite(folder, seed=None)
    declare_legacy("seed", 7)
    assert "seed was 7, and is 0" in run("--generation_only").err
    assert run("--generation_only", "--seed", "7").code == 0


def test_a_repeat_and_scoring_keep_a_legacy_value_above_the_tasks(
    run, folder, tmp_path, declare_legacy, submitted
):
    run("--timeout", "9")
    rewrite(folder, timeout=None)
    declare_legacy("timeout", 9.0)
    again = overt.evaluate(like=folder, output=tmp_path / "again")
    assert again.record.settings["timeout"].value == 9
    assert "timeout" not in [d.name for d in overt.compare(folder, again).tasks[0].differences]
    submitted.clear()
    assert (overt.score(folder).record.settings["timeout"].value, submitted) == (9, [])
    assert "timeout was 9.0, and is 3.0" in run().err


def test_a_setting_of_a_later_release_is_not_dropped(run, folder, tmp_path, overt_cli):
    run("--limit", "1", "--generation_only")
    rewrite(folder, future_penalty={"value": 2, "source": "argument"})
    for result in (run(), overt_cli("run", "--like", folder, "--output", tmp_path / "again")):
        assert result.code == 2
        assert "sets future_penalty" in result.err


def test_a_fact_that_only_one_side_has_counts_as_a_change(run, scripted):
    scripted.facts = {"peft_commit": "abc"}
    run("--limit", "1", "--generation_only")
    scripted.facts = {"peft_fingerprint": "def"}
    assert 'peft_commit was "abc", and is null' in run().err


def test_the_record_keeps_a_fact_that_changed_between_commands(run, folder, scripted):
    scripted.facts = {"context_size": 512}
    run("--limit", "1", "--generation_only")
    scripted.facts = {"context_size": 256}
    run("--generation_only")
    entry = overt.Run(folder).record.settings["context_size"]
    assert (entry.value, entry.note) == (256, "earlier samples were made with 512")
