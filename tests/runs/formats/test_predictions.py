import gzip
import json
import lzma

import pytest

from overt import files
from overt.errors import InputError
from overt.records import Completion
from overt.runs.formats.read import read_samples
from overt.tasks.registry import load_tasks
from tests.support.swebench import ROW, task_of_rows, write_rows

PATCH = "\ndiff --git a/a b/a\r\n+caf\u00e9 \u2028\x0c```python\n<think>\n \n\\ No newline"
ROWS = [
    {"instance_id": "toy__stats-1", "model_name_or_path": "m", "model_patch": PATCH},
    {"instance_id": "toy__stats-2", "model_name_or_path": "m", "model_patch": None},
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
KEYED = {row["instance_id"]: row for row in ROWS}
FORMS = {
    "lines": LINES.encode(),
    "list": json.dumps(ROWS, indent=2).encode(),
    "keyed": json.dumps(KEYED, indent=2).encode(),
    "ids only in the keys": json.dumps(
        {id: {"model_patch": row["model_patch"]} for id, row in KEYED.items()}
    ).encode(),
    "gzip": gzip.compress(LINES.encode(), mtime=0),
    "xz": lzma.compress(LINES.encode(), preset=0),
    "windows": LINES.replace("\n", "\r\n").encode("utf-16"),
}
SAMPLES = [
    Completion("mine", "toy__stats-1", 0, PATCH, form="patch"),
    Completion("mine", "toy__stats-2", 0, "", form="patch"),
]


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    rows = [ROW | {"instance_id": f"toy__stats-{number}"} for number in (1, 2, 3)]
    return task_of_rows(tmp_path_factory.mktemp("task"), *rows)


def read(source, *tasks, chat=False):
    return list(read_samples(source, tasks, chat))


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_patches_unchanged(task, tmp_path, form):
    (tmp_path / "preds").write_bytes(FORMS[form])
    assert read(tmp_path / "preds", task) == SAMPLES


def test_rows_in_python_are_read_and_chat_changes_nothing(task):
    stored = Completion(
        "mine", "toy__stats-3", 0, "", form="patch", ending="max_steps", published=False
    )
    assert read(ROWS, task, chat=True) == read([KEYED], task) == SAMPLES
    assert read([ROWS[1] | {"model_patch": float("nan")}], task) == SAMPLES[1:]
    assert read([vars(sample) for sample in [*SAMPLES, stored]], task) == [*SAMPLES, stored]


def test_several_rows_of_an_instance_are_its_samples_with_their_own_verdicts(task):
    samples = read([ROWS[0] | {"resolved": value} for value in (True, 0, None)], task)
    assert [(s.sample, s.published) for s in samples] == [(0, True), (1, False), (2, None)]


def test_an_object_of_patches_may_outgrow_the_limit_of_a_row_of_code(task, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_RECORD", 50)
    (tmp_path / "preds.json").write_bytes(FORMS["keyed"])
    assert read(tmp_path / "preds.json", task) == SAMPLES


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            [{"instance_id": id, "model_patch": ""} for id in ("a-1", "toy__stats-1", "b-2")],
            r'2 ids that are not in mine: "a-1" \(row 1\), "b-2" \(row 3\)',
        ),
        ([{"model_patch": ""}], "row 1: there is no instance_id"),
        ([ROWS[0] | {"model_patch": ["a"]}], "model_patch is .*not text"),
        ([ROWS[0] | {"resolved": "no"}], 'resolved is "no"'),
        ([{"task_id": "toy__stats-1", "completion": ""}], "mine grades patches.*no model_patch"),
        ([["def f(): ..."]], "not a JSON object\n.*model_patch"),
        ([ROW], "pass --references"),
    ],
)
def test_a_bad_row_is_named(task, rows, message):
    with pytest.raises(InputError, match=message):
        read(rows, task)


def test_code_and_patches_go_to_their_own_tasks(task, cases):
    [code_task] = load_tasks([str(cases / "add-task.jsonl")], [])
    code = {"task_id": code_task.problems()[0].id, "completion": "    return 1"}
    assert [s.task for s in read([code, *ROWS], task, code_task)] == ["add-task", "mine", "mine"]
    for rows in (ROWS, [KEYED], [vars(SAMPLES[0])]):
        with pytest.raises(InputError, match="holds a patch, and add-task scores code"):
            read(rows, code_task)


def add_log(folder, id, patch, resolved):
    (folder / "logs" / id).mkdir(parents=True)
    (folder / "logs" / id / "patch.diff").write_bytes(patch.encode())
    (folder / "logs" / id / "report.json").write_text(json.dumps({id: {"resolved": resolved}}))


@pytest.mark.parametrize("name", ["all_preds.jsonl", "preds.json", None])
def test_a_submissions_folder_gives_the_published_verdicts(task, tmp_path, name):
    add_log(tmp_path, "toy__stats-1", PATCH, True)
    if name:
        (tmp_path / name).write_bytes(FORMS["keyed" if name == "preds.json" else "lines"])
    samples = [(sample.text, sample.published) for sample in read(tmp_path, task)]
    assert samples == [(PATCH, True), ("", None)][: 2 if name else 1]


def test_a_report_is_not_taken_for_one_of_several_patches(task, tmp_path):
    add_log(tmp_path, "toy__stats-1", PATCH, True)
    write_rows(tmp_path / "all_preds.jsonl", [ROWS[0]] * 2)
    assert [sample.published for sample in read(tmp_path, task)] == [None, None]


def test_a_report_of_another_instance_is_refused(task, tmp_path):
    add_log(tmp_path, "toy__stats-1", PATCH, True)
    (tmp_path / "logs/toy__stats-1/report.json").write_text('{"other": {"resolved": true}}')
    with pytest.raises(InputError, match="does not say whether toy__stats-1 is resolved"):
        read(tmp_path, task)
