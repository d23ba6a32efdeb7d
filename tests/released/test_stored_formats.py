"""Folders that a release has written. They are never rewritten, and must always open whole."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

import overt
from overt.runs.store.sweep_folder import read_sweep

HERE = Path(__file__).parent


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(HERE / "run-1", tmp_path / "run")


def holds(found, stored):
    """Whether `found` has all that `stored` has. A later release may add keys."""
    if isinstance(stored, dict):
        return all(key in found and holds(found[key], value) for key, value in stored.items())
    return found == stored


def test_a_run_opens_whole(folder):
    run = overt.Run(folder)
    assert holds(run.record.model_dump(mode="json"), json.loads((folder / "run.json").read_text()))
    assert holds(run.summary, json.loads((folder / "summary.json").read_text()))
    for name, count in [("prompts", 3), ("completions", 6), ("verdicts", 6)]:
        lines = (folder / f"{name}.jsonl").read_text().splitlines()
        records = list(getattr(run, name)())
        assert len(records) == len(lines) == count
        assert all(map(holds, map(asdict, records), map(json.loads, lines)))


def test_a_run_is_reported_exported_and_scored_again(folder, tmp_path, overt_cli):
    assert overt_cli("report", folder).code == 0
    assert "SmolLM2-135M-Instruct" in (folder / "report.html").read_text()
    assert len(overt_cli("export", folder, "--format", "evalplus").out.splitlines()) == 6
    again = overt.score(folder, output=tmp_path / "again")
    assert {v.id: v.status for v in again.verdicts()} == {
        v.id: v.status for v in overt.Run(folder).verdicts()
    }
    assert overt_cli("compare", folder, again.path).code == 0


def test_a_sweep_with_turns_opens_whole(tmp_path, overt_cli):
    sweep = shutil.copytree(HERE / "sweep-1", tmp_path / "sweep")
    stored = json.loads((sweep / "sweep.json").read_text())
    assert holds(read_sweep(sweep).model_dump(mode="json"), stored)
    for cell in stored["cells"]:
        run = overt.Run(folder := sweep / cell["folder"])
        record = json.loads((folder / "run.json").read_text())
        assert holds(run.record.model_dump(mode="json"), record)
        assert holds(run.summary, json.loads((folder / "summary.json").read_text()))
        readers = {
            "completions": run.completions,
            "verdicts": run._stored_verdicts,
            "turns": run._earlier_tries,
        }
        for name, read in readers.items():
            (found,) = read()
            assert holds(asdict(found), json.loads((folder / f"{name}.jsonl").read_text()))
    assert len(overt_cli("table", sweep, "--format", "csv").out.splitlines()) == 3


@pytest.mark.slow
def test_a_run_resumes_with_the_same_samples(folder):
    before = {c.id: c.text for c in overt.Run(folder).completions()}
    completions = folder / "completions.jsonl"
    completions.write_text("".join(completions.read_text().splitlines(keepends=True)[:4]))
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    run = overt.evaluate(model, "starter", limit=3, n_samples=2, temperature=0.8, output=folder)
    assert {c.id: c.text for c in run.completions()} == before


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (None, {"num_beams": 4, "max_length": 64, "eos_token_id": [2, 7], "bad_words_ids": [[5]]}),
        ("creative", {"temperature": 0.8, "top_p": 0.95, "stop_strings": ["\ndef"]}),
    ],
)
def test_a_config_opens_whole(name, settings):
    loaded = overt.GenerationConfig.from_pretrained(HERE / "config-1", name)
    assert loaded == overt.GenerationConfig(**settings)
