"""The verdicts in an imported file are compared with Overt's, and a reference says why it fails."""

import json

import pytest

import overt
from overt.runs.formats.read import read_samples
from tests.support.scoring_tasks import load

RIGHT, WRONG = "def add(a, b):\n    return a + b\n", "def add(a, b):\n    return a - b\n"
ROW = {"task_id": "add/0", "solution": RIGHT}
INSPECTED = {"id": "add/0", "output": {"choices": [{"message": {"content": RIGHT}}]}}
HARNESS = {"doc_id": 0, "doc": {"task_id": "add/0"}, "resps": [["a", "b"]]}


@pytest.mark.parametrize(
    ("record", "verdicts"),
    [
        (ROW, [None]),
        (ROW | {"passed": False}, [False]),
        (ROW | {"passed": float("nan")}, [None]),
        (ROW | {"passed": "no"}, [None]),
        (ROW | {"status": "timeout"}, [False]),
        ({"eval": {"add/0": [ROW | {"base_status": "pass", "plus_status": "fail"}]}}, [True]),
        ({"question_id": "add/0", "output_list": ["a", "b"], "graded_list": [1, 0]}, [True, False]),
        (HARNESS | {"pass@1": 1.0}, [True, True]),
        (HARNESS | {"pass@1": 0.5}, [None, None]),
        ({"eval": {}, "samples": [INSPECTED | {"scores": {"verify": {"value": "I"}}}]}, [False]),
        ({"raw_generations": {"add/0": ["1"]}, "raw_scored_generations": {"add/0": [1]}}, [True]),
    ],
)
def test_each_tools_verdicts_are_read(cases, record, verdicts):
    samples = read_samples([record], [load(str(cases / "add-task.jsonl"))], chat=True)
    assert [sample.published for sample in samples] == verdicts


def test_multipl_es_results_count_only_for_their_own_programs(cases, tmp_path):
    row = {"name": "add/0", "prompt": "P", "tests": "T", "completions": ["a", "b", "new"]}
    results = [{"program": "Pb\nT", "status": "OK"}, {"program": "Pa\nT", "status": "Exception"}]
    (tmp_path / "add_0.json").write_text(json.dumps(row))
    (tmp_path / "add_0.results.json").write_text(json.dumps(row | {"results": results}))
    samples = read_samples(tmp_path, [load(str(cases / "add-task.jsonl"))], chat=False)
    assert [sample.published for sample in samples] == [False, True, None]


@pytest.mark.slow
def test_the_samples_whose_verdicts_differ_are_named(overt_cli, cases, tmp_path):
    pairs = [(RIGHT, True), (RIGHT, False), (WRONG, True), (WRONG, False), (WRONG, None)]
    rows = [ROW | {"solution": code, "passed": passed} for code, passed in pairs]
    (tmp_path / "samples.json").write_text(json.dumps(rows))
    options = ["--tasks", cases / "add-task.jsonl", "--timeout", 60, "--output", tmp_path / "run"]
    printed = overt_cli("score", tmp_path / "samples.json", *options).out
    assert "agree on 2 of 4 verdicts" in printed
    assert "Passed here, but published as failed: add/0 sample 1." in printed
    published = overt.Run(tmp_path / "run").summary["tasks"]["add-task"]["published"]
    assert published["failed_only_here"] == [{"problem_id": "add/0", "sample": 2}]


@pytest.mark.slow
def test_a_reference_that_fails_says_why(overt_cli, tmp_path):
    row = {"prompt": "Write add.", "test": "assert add(1, 2) == 3"}
    answers = {"right": RIGHT, "wrong": WRONG, "typo": RIGHT.replace("+ b", "+ c")}
    rows = [row | {"id": id, "canonical_solution": code} for id, code in answers.items()]
    (tmp_path / "own.json").write_text(json.dumps(rows))
    options = ["--tasks", tmp_path / "own.json", "--timeout", 60, "--output", tmp_path / "run"]
    printed = " ".join(overt_cli("score", "--references", *options).out.split())
    assert "reference of wrong did not pass (failed): assert add(1, 2) == 3" in printed
    assert "NameError: name 'c' is not defined" in printed
    errors = overt.Run(tmp_path / "run").summary["tasks"]["own"]["reference_errors"]
    assert {id: e["status"] for id, e in errors.items()} == {"wrong": "failed", "typo": "error"}
