"""Run folders written straight from statuses, with no model and no sandbox."""

import json
from dataclasses import asdict

from overt.records import Completion, RenderedPrompt, Verdict
from overt.run_record import ModelRecord, RunRecord, TaskRecord
from overt.runs.store.run import Run
from overt.settings.base import pick
from overt.settings.groups import GROUPS
from overt.settings.layers import Layer

LETTERS = {"p": "passed", "f": "failed", "e": "error", "t": "timeout", "s": "syntax"}


def record_of(problem_ids, n_samples, /, *, task=(), run=(), **settings):
    """The record of a run of the task `toy`. `task` and `run` replace fields of their records."""
    layers = [Layer("argument", "", settings)]
    fields = {
        "name": "toy",
        "spec": "toy",
        "benchmark": "toy",
        "version": 1,
        "data_sha256": "d" * 64,
        "total_problems": len(problem_ids),
        "problem_ids": tuple(problem_ids),
        "n_samples": n_samples,
    } | dict(task)
    return RunRecord(
        **{
            "kind": "run",
            "created": "2026-01-02T03:04:05+00:00",
            "model": ModelRecord(name="org/model", commit="a" * 40),
            "tasks": {fields["name"]: TaskRecord(**fields)},
            "settings": {k: v for g in GROUPS for k, v in pick(g, layers).explain().items()},
        }
        | dict(run)
    )


def samples_of(outcomes, task="toy"):
    """Completions and verdicts from one string for each problem, with a letter for each sample.

    Besides LETTERS, `l` failed after running out of tokens, `?` awaits its verdict, and `-` has
    not been generated.
    """
    completions, verdicts = [], []
    for number, letters in enumerate(outcomes):
        for sample, letter in enumerate(letters):
            identity, text = (task, f"toy/{number}", sample), f"    return '{letter}'"
            finish, tokens = ("length", 256) if letter == "l" else ("stop", 8)
            if letter != "-":
                completions.append(Completion(*identity, text, finish, 10, tokens))
            if letter not in "-?":
                status = LETTERS.get(letter, "failed")
                verdicts.append(Verdict(*identity, status, code=f"def f():\n{text}"))
    return completions, verdicts


def write_run(path, record, completions, verdicts, prompts=()):
    path.mkdir(parents=True)
    (path / "run.json").write_text(json.dumps(record.model_dump(mode="json")))
    for name, rows in (("completions", completions), ("verdicts", verdicts), ("prompts", prompts)):
        with (path / f"{name}.jsonl").open("w") as file:
            for row in rows:
                fields = {k: v for k, v in asdict(row).items() if k != "token_ids"}
                file.write(json.dumps(fields) + "\n")
    return Run(path)


def stored_run(path, outcomes, *, prompt="def f():", **changes):
    """A folder with the samples of `samples_of` and the record of `record_of`."""
    ids = [f"toy/{number}" for number in range(len(outcomes))]
    sizes = {len(letters) for letters in outcomes}
    record = record_of(ids, sizes.pop() if len(sizes) == 1 else None, **changes)
    (task,) = record.tasks
    prompts = [RenderedPrompt(task, problem_id, prompt) for problem_id in ids]
    return write_run(path, record, *samples_of(outcomes, task), prompts)
