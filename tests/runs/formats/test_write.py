import csv
import gzip
import json
import subprocess
import sys

import pytest

import overt
from overt.runs.formats.read import read_samples
from overt.runs.pipeline.stored_tasks import task_of
from tests.support.scripted import write_model, write_task

SAMPLES = [
    {"task_id": "add/1", "completion": "    return a + 1  # \u00e9\n"},
    {"task_id": "add/0", "solution": "import operator\ndef add(a): return operator.add(a, 0)"},
    {"task_id": "add/1", "completion": "    return a\n"},
    {"task_id": "add/0", "solution": "def add(a):\n    return a + 1\n"},
]
PASSED = [True, False, True, False]
"""In the benchmark's order."""


def score(folder, rows, tasks):
    samples = folder / "samples.jsonl"
    samples.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return overt.score(samples, [str(task) for task in tasks], output=folder / "run")


def passed(run):
    return [v.status == "passed" for v in sorted(run.verdicts(), key=lambda v: v.id)]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    return score(folder, SAMPLES, [write_task(folder / "add.jsonl", 2)])


@pytest.fixture
def export(overt_cli):
    return lambda run, format, *more: overt_cli("export", run.path, "--format", format, *more)


@pytest.mark.parametrize("format", ["human-eval", "evalplus", "bigcode"])
def test_an_export_scores_as_the_run_did(run, export, tmp_path, format):
    path = tmp_path / "samples.gz"
    assert export(run, format, "--output", path).code == 0
    assert gzip.decompress(path.read_bytes()).decode() == export(run, format).out
    again = overt.score(
        path, [task_of(run, name) for name in run.record.tasks], output=tmp_path / "again"
    )
    assert passed(again) == passed(run) == PASSED


def test_human_eval_itself_gives_the_same_verdicts(run, export, tmp_path):
    path = tmp_path / "samples.jsonl"
    export(run, "humaneval", "--output", path)
    script = (
        "import sys; from human_eval.evaluation import evaluate_functional_correctness as run;"
        "run(sys.argv[1], [1], n_workers=1, timeout=60, problem_file=sys.argv[2])"
    )
    problems = run.path.parent / "add.jsonl"
    subprocess.run([sys.executable, "-c", script, path, problems], check=True, capture_output=True)
    results = (tmp_path / "samples.jsonl_results.jsonl").read_text().splitlines()
    assert [json.loads(line)["passed"] for line in results] == PASSED


def test_a_continuation_of_the_stripped_prompt_becomes_one_of_the_unstripped(
    tmp_path, scripted, export
):
    tasks = [str(write_task(tmp_path / "add.jsonl", 3))]
    options = {"n_samples": 2, "temperature": 1, "limit_start": 1, "generation_only": True}
    run = overt.evaluate(write_model(tmp_path / "m"), tasks, output=tmp_path / "run", **options)
    made = sorted(run.completions(), key=lambda completion: completion.id)
    rows = [json.loads(line) for line in export(run, "human-eval").out.splitlines()]
    assert rows == [{"task_id": c.problem_id, "completion": c.text[1:]} for c in made]
    export(run, "bigcode", "--output", tmp_path / "generations.json")
    back = read_samples(
        tmp_path / "generations.json", [task_of(run, name) for name in run.record.tasks], False
    )
    assert [sample.id for sample in back] == [completion.id for completion in made]


def test_a_whole_program_can_follow_a_prompt_that_has_no_body(tmp_path, export):
    task = write_task(tmp_path / "add.jsonl", 1)
    task.write_text(json.dumps(json.loads(task.read_text()) | {"prompt": "def add(a):\n"}))
    run, names = score(tmp_path, SAMPLES[1:2], [task]), {}
    exec("def add(a):\n" + json.loads(export(run, "human-eval").out)["completion"], names)
    assert names["add"](2) == 2


def test_bigcodes_format_cannot_skip_a_problem_and_a_refusal_loses_nothing(tmp_path, export):
    rows = [{"task_id": id, "completion": ""} for id in ("add/0", "add/2")]
    run, old = score(tmp_path, rows, [write_task(tmp_path / "add.jsonl")]), tmp_path / "old.json"
    old.write_text("old")
    result = export(run, "bigcode", "--output", old)
    assert (result.code, "position" in result.err, old.read_text()) == (2, True, "old")
    assert "part of a run" in export(run, "csv", "--output", run.path / "completions.jsonl").err


def test_samples_need_one_task(tmp_path, export):
    tasks = [write_task(tmp_path / f"{name}.jsonl", 2) for name in ("one", "two")]
    run = score(tmp_path, SAMPLES, tasks)
    assert "pass --tasks with one of one, two" in export(run, "evalplus").err
    assert "no task three" in export(run, "evalplus", "--tasks", "three").err
    assert len(export(run, "evalplus", "--tasks", "two").out.splitlines()) == len(SAMPLES)
    table = csv.DictReader(export(run, "csv", "--tasks", "two").out.splitlines())
    assert {row["task"] for row in table} == {"two"}


def test_tables(run, export, overt_cli):
    first = next(csv.DictReader(export(run, "csv").out.splitlines()))
    assert (first["metric"], first["score"]) == ("pass@1", "0.5")
    problems = csv.DictReader(export(run, "problems-csv").out.splitlines())
    assert [(p["problem_id"], p["passed"]) for p in problems] == [("add/0", "1"), ("add/1", "1")]
    twice = overt_cli("export", run.path, run.path, "--format", "markdown").out
    assert twice.count("| pass@1 | 50.0") == 2
