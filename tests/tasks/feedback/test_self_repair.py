"""LiveCodeBench's self-repair prompt, against its authors' code and a published run."""

import ast
import gzip
import hashlib
import json
import os
import re

import pytest

import overt
from overt.records import Problem
from overt.tasks.builtin.livecodebench.failures import CaseFailure
from overt.tasks.builtin.livecodebench.repair import repair_feedback, repair_messages
from tests.support.scripted import write_model
from tests.support.turns import TurningBackend

AUTHORS_PROMPTS = "d36fd76b59d672b813174cc94306a98f14dbc6ae8c553ac627a63666dfb3f874"
"""The hash of what `format_prompt_self_repair`, at their commit 28fef95, gives for `failures`."""
FAIL_OTHERWISE_HERE = "3763 abc310_f abc328_d abc399_c arc183_c arc184_d arc186_b"
"""These fail otherwise on a real pipe, with real globals, or with more packages installed."""


def rows(path):
    with gzip.open(path) as file:
        return [json.loads(line) for line in file]


def published(data_dir, name):
    return rows(data_dir / "livecodebench" / "generations" / f"qwen2.5-7b-{name}.jsonl.gz")


@pytest.fixture(scope="module")
def failures(data_dir):
    """The published first tries that failed on a case. The authors' code raises on the others."""
    tries = ((row, json.loads(row["metadata"][0])) for row in published(data_dir, "instruct"))
    return [(row, as_failure(told)) for row, told in tries if "inputs" in told]


def as_failure(told):
    """The authors store an exception's repr, and Overt the last line of its traceback."""
    kind, error = {-2: "wrong", -3: "timeout", -4: "error"}[told["error_code"]], ""
    if kind == "error":
        call = ast.parse(told["error"], mode="eval").body
        value = ast.literal_eval(call.args[0])
        error = f"{call.func.id}: {repr(value) if call.func.id == 'KeyError' else value}"
    return CaseFailure(kind, error, told["inputs"], told["expected"], told.get("output"))


def test_the_prompts_are_the_authors_byte_for_byte(data_dir, failures):
    files = (data_dir / "livecodebench" / "public").glob("*.gz")
    problems = {row["question_id"]: Problem("", row) for file in files for row in rows(file)}
    digest = hashlib.sha256()
    for row, failure in failures:
        problem, code = problems[row["question_id"]], row["code_list"][0]
        messages = repair_messages(problem, code, repair_feedback(failure))
        digest.update(json.dumps([message.to_openai() for message in messages]).encode())
    assert (len(failures), digest.hexdigest()) == (773, AUTHORS_PROMPTS)


@pytest.mark.skipif(not os.environ.get("OVERT_TEST_HEAVY"), reason="needs OVERT_TEST_HEAVY=1")
def test_a_published_run_is_replayed(data_dir, failures, tmp_path, monkeypatch):
    """On every fifth problem whose first try fails a public test, and does not time out."""
    public = [(r, f) for r, f in failures if not r["public_list"][0] and f.kind != "timeout"][::5]
    public = [(r, f) for r, f in public if r["question_id"] not in FAIL_OTHERWISE_HERE.split()]
    first = {row["question_id"]: row for row, _ in public}
    second = {row["question_id"]: row for row in published(data_dir, "instruct-selfrepair")}
    model = TurningBackend()
    model.reply = lambda id, turn, draw: (first, second)[turn - 1][str(id)]["output_list"][0]
    monkeypatch.setattr("overt.models.spec.open_backend", lambda *_: model)
    run = overt.evaluate(
        write_model(tmp_path / "model"),
        "livecodebench-public",
        output=tmp_path / "out",
        protocol="livecodebench-repair",
        chat_template="{{ messages }}",
        problems=list(first),
        n_samples=1,
    )
    # The authors show a call's arguments as the answer left them, and Overt as they were given.
    arguments = re.compile(r"(?m)^Input: \[.*")
    told = {s.id.problem_id: s.messages[-1].content for s in run.steps() if s.number == 2}
    assert told.keys() == {row["question_id"] for row, _ in public}
    for row, failure in public:
        feedback = arguments.sub("", f"```\n\n{repair_feedback(failure)}\n### Format")
        assert feedback in arguments.sub("", told[row["question_id"]])
    passed = {v.problem_id for v in run.verdicts() if v.status == "passed"}
    assert passed == {id for id in first if second[id]["public_list"][0]}
