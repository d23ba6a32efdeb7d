import hashlib
import json

import pytest

from overt.errors import InputError, MachineError
from overt.tasks import data
from overt.tasks.builtin.apps import data as apps_data
from tests.support.scoring_tasks import load, record_of, wrong_verdicts

SCRIPT = {"inputs": ["2\n", ["1000000"]], "outputs": ["2\n0.5\n", ["1000000", "0.000001"]]}
CALLS = {"fn_name": "swap", "inputs": [[{"1": 2}, 3]], "outputs": [[[3, {"1": 2}]]]}


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(data, "cache_folder", lambda: tmp_path / "cache")


def write_folders(root, *cases, solutions=("print 'Python 2'", "print(3)")):
    for number, table in enumerate(cases):
        folder = root / f"{number:04}"
        folder.mkdir(parents=True)
        (folder / "question.txt").write_text("Solve it.")
        (folder / "metadata.json").write_text('{"difficulty": "interview"}')
        (folder / "input_output.json").write_text(json.dumps(table))
        (folder / "solutions.json").write_text(json.dumps(solutions if number == 0 else []))


@pytest.fixture
def task(tmp_path):
    write_folders(tmp_path / "APPS/test", SCRIPT, CALLS, {"inputs": [], "outputs": []})
    return load("apps-interview", data_dir=tmp_path)


def test_folders_give_the_problems_that_have_tests(task):
    record = record_of(task)
    assert [problem.id for problem in task.problems()] == ["0", "1"]
    assert task.reference(task.find(0)) == "print(3)"
    assert (record.total_problems, list(record.broken_references)) == (3000, ["1"])
    assert task.prompt(task.find(1)).endswith("\nUse Call-Based format\nANSWER:\n")


def test_a_script_is_judged_by_what_it_prints(task):
    expected = {
        "n = int(input())\nprint(n)\nprint(1 / n)": True,
        "n = int(stdin.read())\nprint(f' {n}.0 \\n\\n{1 / n:.9f}')\nsys.exit()": True,
        "if __name__ == '__main__':\n    n = int(input())\n    print(n, 1 / n, sep='\\n')": True,
        "n = int(input())\nprint(1 / n)\nprint(n)": False,
        "n = int(input())\nprint(n, 1 / n)": False,
        "n = int(input())\nprint(n + (n > 2))\nprint(1 / n)": False,
        "print(2)\nprint(0.5)": False,
        "n = int(input())\nprint(n)\nprint(1 / n)\n1 / 0": False,
        "": False,
    }
    assert wrong_verdicts(task, task.find(0), "continuation", expected) == []


def test_a_function_or_a_method_is_judged_by_what_it_returns(task):
    expected = {
        "def swap(d, n):\n    return n, {1: d[1]}": True,
        "class Solution:\n    def swap(self, d, n) -> List:\n        return [n, d]\n"
        "```\nUse it so:\n```python\nprint(Solution().swap({}, 1))\n```": True,
        "def swap(d, n):\n    return d, n": False,
        "": False,
    }
    assert wrong_verdicts(task, task.find(1), "reply", expected) == []


def test_the_hubs_file_comes_first_and_may_hold_huge_numbers(tmp_path, monkeypatch):
    cases = f'{{"fn_name": "f", "inputs": [[]], "outputs": [1{"0" * 5000}]}}'
    rows = [
        {"id": id, "question": "Q", "input_output": cases, "solutions": "", "difficulty": level}
        for id, level in [(7, "interview"), (8, "competition")]
    ]
    write_folders(tmp_path / "apps/test", SCRIPT)
    path = tmp_path / "apps/test.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    monkeypatch.setitem(apps_data.SPLITS, "test", data.DataFile("apps/test.jsonl", None, sha256))
    task = load("apps-interview", data_dir=tmp_path)
    [problem] = task.problems()
    assert (problem.id, task.data_sha256()) == ("7", sha256)
    expected = {"def f():\n    return 10**5000": True, "def f():\n    return 10**4999": False}
    assert wrong_verdicts(task, problem, "continuation", expected) == []


def test_missing_data_is_explained(tmp_path):
    write_folders(tmp_path / "apps/train", SCRIPT)
    with pytest.raises(MachineError, match="does hold apps-interview@train"):
        load("apps-interview", data_dir=tmp_path).problems()
    with pytest.raises(InputError, match="holds no competition problem"):
        load("apps-competition@train", data_dir=tmp_path).problems()
    (tmp_path / "apps/train/0000/input_output.json").write_text("{")
    with pytest.raises(InputError, match="problem 0 are damaged"):
        load("apps-interview@train", data_dir=tmp_path).problems()
