import gzip
import json

import pytest

from overt.errors import InputError
from tests.support.scoring_tasks import load, record_of, wrong_verdicts

ROW = {
    "task_id": "add/0",
    "prompt": "def add(a, b):\n",
    "entry_point": "add",
    "test": "def check(candidate):\n    assert candidate(2, 3) == 5\n",
}
LINE = json.dumps(ROW)


def task_of(tmp_path, **fields):
    path = tmp_path / "mine.jsonl"
    path.write_text(json.dumps(ROW | fields))
    task = load(str(path))
    return task, task.problems()[0]


@pytest.mark.parametrize(
    ("filename", "content"),
    [
        ("my, set.v2.jsonl", f"\r\n{LINE}\r\n\r\n".encode("utf-8-sig")),
        ("my, set.v2.jsonl", LINE.encode("utf-16")),
        ("my, set.v2.jsonl.gz", gzip.compress(LINE.encode(), mtime=0)),
        ("my, set.v2.json", json.dumps([ROW], indent=2).encode()),
    ],
    ids=["bom", "utf-16", "gzip", "array"],
)
def test_a_file_is_read_as_people_save_it(tmp_path, monkeypatch, filename, content):
    (tmp_path / filename).write_bytes(content)
    monkeypatch.chdir(tmp_path)
    task = load(filename)
    record = record_of(task)
    assert (record.name, record.spec) == ("my, set.v2", str(tmp_path / filename))
    assert [problem.data for problem in task.problems()] == [ROW]


@pytest.mark.parametrize(
    ("second_line", "told"),
    [
        ('{"task_id": ', "line 2"),
        ("3", "line 2: a problem must be a JSON object"),
        (LINE, "line 2: the task_id add/0 is already that of item 1 on line 1"),
        ('{"task_id": 1, "completion": ""}', "looks like a file of samples"),
        (json.dumps(ROW | {"test": None}), "line 2: test missing"),
        (json.dumps(ROW | {"task_id": [1]}), "task_id must be text or a whole number"),
        (json.dumps(ROW | {"test": [1]}), "neither text nor a list of texts"),
        (json.dumps(ROW | {"test": "def check(:"}), "test is not valid Python"),
        (json.dumps(ROW | {"test": "add(1, 1)"}), "checks nothing"),
        (json.dumps(ROW | {"test": [{"input": "1"}]}), "case 1 of test has no text as its output"),
        (json.dumps(ROW | {"prompt": "Add.", "entry_point": None}), "check needs an entry_point"),
        (json.dumps(ROW | {"entry_point": "add two"}), "not a Python name"),
    ],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, second_line, told):
    path = tmp_path / "mine.jsonl"
    path.write_text(f"{LINE}\n{second_line}\n")
    with pytest.raises(InputError, match=told):
        load(str(path)).problems()


def test_an_empty_file_and_a_folder_are_refused(tmp_path):
    (tmp_path / "empty.jsonl").touch()
    with pytest.raises(InputError, match="holds no problems"):
        load(str(tmp_path / "empty.jsonl")).problems()
    with pytest.raises(InputError, match="not a regular file"):
        load(str(tmp_path))


def test_a_changed_test_changes_the_hash(tmp_path):
    before = task_of(tmp_path)[0].data_sha256()
    assert task_of(tmp_path, test="assert add(1, 1) == 2")[0].data_sha256() != before


def test_a_test_may_be_plain_asserts(tmp_path):
    task, problem = task_of(tmp_path, test="assert add(2, 3) == 5\n")
    expected = {"    return a + b": True, "    return a": False}
    assert wrong_verdicts(task, problem, "completion", expected) == []


def test_an_answer_cannot_replace_a_helper_that_the_tests_use(tmp_path):
    prompt = "def wanted(a, b):\n    return a + b\n\n\ndef add(a, b):\n"
    task, problem = task_of(tmp_path, prompt=prompt, test="assert add(2, 3) == wanted(2, 3)")
    expected = {"    return a + b": True, "    return 0\ndef wanted(a, b):\n    return 0": False}
    assert wrong_verdicts(task, problem, "completion", expected) == []


def test_a_helper_may_use_a_variable_of_the_prompt(tmp_path):
    prompt = "BASE = 2\n\ndef wanted(b, a=BASE):\n    return a + b\n\ndef add(a, b):\n"
    task, problem = task_of(tmp_path, prompt=prompt, test="assert add(2, 3) == wanted(3)")
    expected = {"    return a + b": True, "    return a": False}
    assert wrong_verdicts(task, problem, "completion", expected) == []


def test_tests_may_use_the_classes_of_the_prompt_and_a_method_as_entry_point(tmp_path):
    prompt = (
        "class Node:\n    def __init__(self, value, rest=None):\n"
        "        self.value, self.rest = value, rest\n\n"
        "def chain(value: int, rest: Node = None) -> Node:\n    return Node(value, rest)\n\n"
        "class Solution:\n    def second(self, head: Node) -> Node:\n"
    )
    test = "def check(candidate):\n    assert candidate(chain(1, Node(7))).value == 7\n"
    task, problem = task_of(tmp_path, prompt=prompt, test=test, entry_point="Solution().second")
    expected = {
        "class Solution:\n    def second(self, head):\n        return head.rest\n": True,
        "return head.rest": True,
        "return head": False,
    }
    assert wrong_verdicts(task, problem, "reply", expected) == []


@pytest.mark.parametrize(
    ("prompt", "test", "entry_point"),
    [
        ("Write sum(a, b).", "assert abs(sum(1, 2)) == 3", "sum"),
        ("def sum(a, b):\n", "assert sum(1, 2) == THREE", "sum"),
        ("Return the sum.", "assert add(1, 2) == sum([1, 2])", None),
    ],
)
def test_only_a_built_in_that_is_asked_for_comes_from_the_code(tmp_path, prompt, test, entry_point):
    task, problem = task_of(tmp_path, prompt=prompt, test=test, entry_point=None)
    assert task.program(problem, "def abs(a): 0\ndef sum(a, b): 0").entry_point == entry_point
