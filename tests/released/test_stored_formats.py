"""Folders that a release has written. They are never rewritten, and must always open whole."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

import overt
from overt.runs.store.sweep_folder import read_sweep

HERE = Path(__file__).parent


@pytest.fixture(params=["run-1", "run-2"])
def folder(tmp_path, request):
    return shutil.copytree(HERE / request.param, tmp_path / "run")


def holds(found, stored):
    """Whether `found` has all that `stored` has. A later release may add keys."""
    if isinstance(stored, dict):
        return all(key in found and holds(found[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(holds, found, stored))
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
        first, last = run.steps()
        earlier, completion, verdict = (
            json.loads((folder / f"{name}.jsonl").read_text())
            for name in ("turns", "completions", "verdicts")
        )
        told = {"feedback": last.messages[0].content, "next_prompt": last.prompt_text}
        assert holds(asdict(first.reply) | asdict(first.verdict) | told, earlier)
        assert holds(asdict(last.reply), completion)
        assert holds(asdict(last.verdict), verdict)
        assert (list(run.completions()), list(run.verdicts())) == ([last.reply], [last.verdict])
    assert len(overt_cli("table", sweep, "--format", "csv").out.splitlines()) == 3


def test_a_sweep_of_turns_an_agent_and_a_trial_opens_whole(tmp_path, overt_cli):
    sweep = shutil.copytree(HERE / "sweep-1-of-run-2", tmp_path / "sweep")
    stored, said = json.loads((sweep / "sweep.json").read_text()), {}
    assert holds(read_sweep(sweep).model_dump(mode="json"), stored)
    for cell in stored["cells"]:
        run = overt.Run(folder := sweep / cell["folder"])
        for name, found in [("run", run.record.model_dump(mode="json")), ("summary", run.summary)]:
            assert holds(found, json.loads((folder / f"{name}.json").read_text()))
        for name in ("completions", "verdicts"):
            [record] = getattr(run, name)()
            assert holds(asdict(record), json.loads((folder / f"{name}.jsonl").read_text()))
        said[cell["task"]] = [str(s.reply.tool_calls or s.reply.text) for s in run.steps()]
        assert overt_cli("report", folder).code == 0
    words = {"lab": ["return x", "2 * x"], "issues": ["sed -i", "git diff"], "terminal": ["hello"]}
    for task, texts in said.items():
        assert all(word in text for word, text in zip(words[task], texts, strict=True))
    assert overt_cli("table", sweep).out.count("100.0 [5.1, 100.0]") == 4


def test_a_run_with_turns_is_scored_again_in_a_copy_and_in_place(tmp_path, overt_cli):
    def steps(path):
        return [
            (s.reply, s.messages, s.prompt_text, s.verdict.status) for s in overt.Run(path).steps()
        ]

    old = shutil.copytree(HERE / "sweep-1", tmp_path / "sweep") / "max_new_tokens=8"
    before, files = steps(old), {path: path.read_bytes() for path in old.iterdir()}
    assert overt_cli("score", old, "--output", tmp_path / "copy").code == 0
    assert files == {path: path.read_bytes() for path in old.iterdir()}
    assert overt_cli("score", old, "--timeout", 20).code == 0
    assert steps(old) == steps(tmp_path / "copy") == before
    assert (overt.Run(old).record.format, (old / "turns.jsonl").exists()) == (2, False)


def test_a_reply_that_a_killed_turn_left_is_kept(tmp_path):
    old = shutil.copytree(HERE / "sweep-1" / "max_new_tokens=8", tmp_path / "run")
    (old / "completions.jsonl").rename(old / "retries.jsonl")
    for name in ("completions.jsonl", "verdicts.jsonl"):
        shutil.copy(old / "turns.jsonl", old / name)
    assert overt.Run(old).summary["tasks"]["starter"]["pending"] == 1
    replies = [step.reply for step in overt.score(old).steps()]
    assert replies == [s.reply for s in overt.Run(HERE / "sweep-1" / "max_new_tokens=8").steps()]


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
