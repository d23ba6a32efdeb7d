"""Other tools' logs and folders, mislabelled samples, and rows given in Python."""

import gzip
import json

import pytest

import overt
from overt.errors import InputError
from overt.runs.formats.read import read_samples
from overt.runs.formats.write import evalplus_lines
from overt.tasks.data import DataFile
from tests.support.scoring_tasks import load

BODY = "    return a + b\n"
PROGRAM = f"def add(a, b):\n{BODY}"
REPLY = f"```python\n{PROGRAM}```"


@pytest.fixture
def task(cases):
    return load(str(cases / "add-task.jsonl"))


def read(source, task, chat=False):
    return [(s.text, s.form, s.reasoning) for s in read_samples(source, [task], chat)]


def test_lm_evaluation_harness(task):
    row = {"doc_id": 7, "doc": {"task_id": "add/0"}, "resps": [[REPLY, "b"]], "filter": "first"}
    rows = [row | {"filtered_resps": [[PROGRAM, "c"]]}, row | {"filter": "second"}]
    assert read(rows, task) == [(PROGRAM, "solution", None), ("c", "solution", None)]
    assert read(rows, task, chat=True) == [(REPLY, "reply", None), ("b", "reply", None)]
    prompt = {"gen_args_0": {"arg_0": "Write it.\n```python\ndef add(a, b):\n"}}
    prefilled = row | {"arguments": prompt, "resps": [[f"{BODY}```"]]}
    assert read([prefilled], task, chat=True) == [(REPLY, "reply", None)]


def test_cruxevals_generations_and_scored_results(task):
    for record in (
        {"add/0": ["1", "2"]},
        {"raw_generations": {"add/0": ["1", "2"]}, "pass_at_1": 0},
    ):
        assert read([record], task) == [("1", "solution", None), ("2", "solution", None)]


def test_inspect(task, tmp_path):
    def sample(*contents):
        choices = [{"message": {"content": content}} for content in contents]
        return {"id": "add/0", "output": {"choices": choices}, "attachments": {"f0": REPLY}}

    parts = [{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": "attachment://f0"}]
    log = {"eval": {"task": "add"}, "samples": [sample(REPLY), sample(parts)]}
    assert read([log], task, chat=True) == [(REPLY, "reply", None), (REPLY, "reply", "Hm.")]
    with pytest.raises(InputError, match="pass --chat"):
        read([log], task)
    with pytest.raises(InputError, match="sample 1: responses is null"):
        read([log | {"samples": [sample()]}], task, chat=True)
    (tmp_path / "log.eval").write_bytes(b"PK")
    with pytest.raises(InputError, match="inspect log convert"):
        read(tmp_path / "log.eval", task)


def test_an_evalplus_folder_through_the_command_line(overt_cli, cases, tmp_path):
    folder = tmp_path / "samples" / "add_0"
    folder.mkdir(parents=True)
    for name, code in {"10.py": "pass", "2.py": PROGRAM, "._2.py": "\0"}.items():
        (folder / name).write_text(code)
    options = [
        "--tasks",
        cases / "add-task.jsonl",
        "--timeout",
        "300",
        "--output",
        tmp_path / "run",
    ]
    overt_cli("score", folder.parent, *options)
    verdicts = sorted(overt.Run(tmp_path / "run").verdicts(), key=lambda v: v.sample)
    assert [v.status == "passed" for v in verdicts] == [True, False]


@pytest.fixture
def made_up_multipl_e(monkeypatch):
    def made_up(spec, prompt):
        row = {"name": "HumanEval_53_add", "prompt": prompt, "tests": ""}
        monkeypatch.setattr(DataFile, "stream", lambda *_: iter([row]))
        return load(spec)

    return made_up


def test_a_multipl_e_folder(made_up_multipl_e, tmp_path):
    task = made_up_multipl_e("multiple-js", "function add(x, y){\n")
    body, whole = "  return x + y;\n}", "function add(x, y) {\n  return x + y;\n}"
    row = {"name": "HumanEval_53_add", "language": "js", "completions": [body, whole]}
    (tmp_path / "HumanEval_53_add.json.gz").write_bytes(gzip.compress(json.dumps(row).encode()))
    (tmp_path / "HumanEval_53_add.results.json").write_text("{}")
    assert read(tmp_path, task) == [(body, "completion", None), (whole, "solution", None)]
    assert read([{"name": 53, "solution": body}], task) == [(body, "completion", None)]
    with pytest.raises(InputError, match="the language is"):
        read([row | {"language": "lua"}], task)


@pytest.mark.parametrize(
    ("field", "text", "form", "warning"),
    [
        ("solution", BODY, "completion", "bodies under solution"),
        ("solution", BODY.strip(), "solution", "without their indentation"),
        ("solution", REPLY, "solution", "pass --chat"),
        ("completion", f"from __future__ import annotations\n{PROGRAM}", "solution", "whole"),
        ("completion", PROGRAM, "completion", ""),
    ],
)
def test_a_text_that_is_not_what_its_field_says(task, caplog, field, text, form, warning):
    assert read([{"task_id": 0, field: text}] * 2, task) == [(text, form, None)] * 2
    assert [warning in message for message in caplog.messages] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("row", "answer"),
    [
        ({"response": f"<think>Hm.</think>{REPLY}"}, REPLY),
        ({"response": REPLY, "reasoning_content": "Hm."}, REPLY),
        ({"responses": [REPLY], "reasoning": ["Hm."]}, REPLY),
        ({"response": None, "reasoning_content": "Hm."}, ""),
        ({"response": "Hm.", "prompt": "Add.<think>\n"}, ""),
    ],
)
def test_reasoning_is_kept_apart(task, row, answer):
    assert read([{"task_id": 0} | row], task, chat=True) == [(answer, "reply", "Hm.")]


def test_score_takes_any_iterable_of_rows_and_resumes(cases, task, tmp_path):
    rows = [
        {"task_id": "add/0", "solution": float("nan"), "completion": BODY, "reasoning": "Hm."},
        {"task_id": 0, "completion": "    return 0\n", "extra": object()},
    ]
    options = {"tasks": str(cases / "add-task.jsonl"), "output": tmp_path, "timeout": 300}
    run = overt.score(iter(rows), **options)
    assert [scores["pass@1"] for scores in run.summary["tasks"].values()] == [0.5]
    assert json.loads(next(evalplus_lines(run, task)))["reasoning"] == "Hm."
    assert list(overt.score(tuple(rows), **options).verdicts()) == list(run.verdicts())
    for bad, message in [
        (rows[:1], "other samples"),
        ([], "holds no samples"),
        ([*rows, "text"], "row 3"),
        (5, "neither a path nor rows"),
    ]:
        with pytest.raises(InputError, match=message):
            overt.score(bad, **options)
