"""Users' own benchmarks, in each form that the manual lists, through the command line."""

import json

import pytest

RIGHT, WRONG = "def add(a, b):\n    return a + b\n", "def add(a, b):\n    return a * b\n"
ASSERTS = ["assert add(2, 2) == 4", "assert add(1, 2) == 3", "assert add(0, 0) == 0"]
UNITTEST = """
import unittest
from solution import add
class Add(unittest.TestCase):
    def test_twos(self):
        self.assertEqual(add(2, 2), 4)
    def test_others(self):
        self.assertEqual(add(1, 2), 3)
"""
PYTEST = """
import pytest
@pytest.fixture
def two():
    return 2
@pytest.mark.parametrize("x", [1, 2, 3])
def test_add(two, x):
    assert add(two, x) == two + x
"""
CASES = [{"input": "2 2\n", "output": "4\n"}, {"stdin": "1 2", "stdout": "3"}]
TASK = """
import overt
from neighbour import TESTS

class Mine(overt.Task):
    def problems(self):
        return [overt.Problem("0", {})]
    def prompt(self, problem):
        return ""
    def program(self, problem, code):
        return overt.Program(code, TESTS)
    def reference(self, problem):
        return "add = lambda a, b: a + b"
"""


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def verdicts(run):
    rows = map(json.loads, (run / "verdicts.jsonl").read_text().splitlines())
    keyed = sorted(rows, key=lambda row: (row["problem_id"], row["sample"]))
    return [(row["status"], row["tests_passed"], row["tests_total"]) for row in keyed]


@pytest.mark.slow
@pytest.mark.parametrize("isolation", ["shared", "separate"])
def test_each_form_of_tests_is_judged_and_counted(overt_cli, tmp_path, isolation):
    check = "def check(f):\n    return f(1, 2) == 3"
    forms = [
        ({"test_list": ASSERTS}, 2, 3),
        ({"test": check, "entry_point": "add"}, 0, 1),
        ({"test": UNITTEST}, 1, 2),
        ({"test": PYTEST}, 1, 3),
        ({"test_cases": CASES}, 1, 2),
    ]
    problems, samples, expected = [], [], []
    for number, (fields, passed, total) in enumerate(forms):
        problems.append({"task_id": number, "prompt": "Add two numbers.", **fields})
        main = "print(add(*map(int, input().split())))" * ("test_cases" in fields)
        samples += [{"task_id": number, "completion": code + main} for code in (RIGHT, WRONG)]
        expected += [("passed", total, total), ("failed", passed, total)]
    task, given = write(tmp_path / "t.jsonl", problems), write(tmp_path / "s.jsonl", samples)
    done = overt_cli("score", given, "--tasks", task, "--isolation", isolation, "--output", "run")
    assert done.code == 0, done
    assert verdicts(tmp_path / "run") == expected


def test_a_class_in_a_file_needs_no_installation(overt_cli, tmp_path):
    (tmp_path / "my.py").write_text(TASK)
    (tmp_path / "neighbour.py").write_text(f"TESTS = {ASSERTS[0]!r}")
    done = overt_cli("score", "--references", "--tasks", "my.py:Mine", "--output", "run")
    assert done.code == 0, done
    assert verdicts(tmp_path / "run") == [("passed", 1, 1)]
    assert "one of Mine" in overt_cli("tasks", "my.py:Yours").err


@pytest.mark.parametrize(
    ("test", "told"),
    [
        ("def helper():\n    assert add(1, 1) == 2", "add/0 of t has no test that would run"),
        ("import no_such_library\nassert add(1, 1) == 2", "need no_such_library"),
    ],
)
def test_a_fault_of_the_task_stops_the_run_before_it_starts(overt_cli, tmp_path, test, told):
    task = write(tmp_path / "t.jsonl", [{"task_id": "add/0", "prompt": "Add.", "test": test}])
    samples = write(tmp_path / "s.jsonl", [{"task_id": "add/0", "completion": RIGHT}])
    done = overt_cli("score", samples, "--tasks", task, "--output", "run")
    assert done.code != 0 and told in done.err
    assert not (tmp_path / "run").exists()
