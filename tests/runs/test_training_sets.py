"""A `Judge` on a training set: with no task, with rows of other kinds, and with very many rows."""

import json
import pickle
import tracemalloc

import pytest

import overt
from tests.support.scripted import write_task

ADD = "def add(a, b):\n    return a + b\nif __name__ == '__main__' and {script}:\n"
ADD += "    print(add(*map(int, input().split())))\n"
TESTS = [
    "assert add(2, 3) == 5",
    ["assert add(0, 0) == 0", "assert add(2, 3) == 5"],
    '["assert add(2, 3) == 5"]',
    "from solution import add\ndef test_add():\n    assert add(2, 3) == 5",
    {"fn_name": "add", "inputs": [[2, 3]], "outputs": [5]},
    [{"input": "2 3\n", "output": "5\n"}],
]
NO_TESTS = [None, "", [], "[]", float("nan"), {"inputs": [], "outputs": [], "fn_name": None}]


@pytest.fixture(scope="module")
def judge():
    with overt.Judge(chat=True, timeout=60) as judge:
        yield judge


def reply(operator, test=""):
    code = ADD.format(script="2 3" in str(test)).replace("+", operator)
    return [{"role": "assistant", "content": f"Like this:\n```python\n{code}```"}]


@pytest.mark.slow
def test_each_row_is_judged_by_its_own_tests(judge):
    rows = [(test, operator) for test in TESTS + NO_TESTS for operator in "+-"]
    rewards = judge.reward(
        prompts=[[{"role": "user", "content": "Add two numbers."}]] * len(rows),
        completions=[reply(operator, test) for test, operator in rows],
        test=[test for test, _ in rows],
        task_id=["the same for all"] * len(rows),
        trainer_state=object(),
    )
    assert rewards == [1, 0] * len(TESTS) + [None, None] * len(NO_TESTS)


def test_a_batch_may_have_no_tests_at_all_but_a_missing_column_is_an_error(judge):
    assert judge.reward(["42"], tests=[None]) == [None]
    assert judge.reward([], tests=[]) == []
    with pytest.raises(overt.InputError, match=r'(?s)are unit_tests.*"test": "COLUMN"'):
        judge.reward(["42"], unit_tests=["assert add(1, 1)"])
    with pytest.raises(overt.InputError, match="1 completions, but 2 values of test"):
        judge.reward(["42"], test=[None, None])


def test_score_takes_rows_in_place_of_ids(judge):
    [verdict] = judge.score([{"id": 7, "test": TESTS[1]}], [reply("-")])
    assert (verdict.problem_id, verdict.tests_passed, verdict.tests_total) == ("7", 1, 2)
    for rows, told in [(["7"], "has no task"), ([{"test": None}], "sample 0 has no tests")]:
        with pytest.raises(overt.InputError, match=told):
            judge.score(rows, [""])


def test_a_fault_of_a_row_is_never_a_reward(judge):
    with pytest.raises(overt.InputError, match=r"(?s)row a: test is not valid.*row b: test checks"):
        judge.reward(["", ""], ["a", "b"], test=["assert (", "add(1, 1)"])
    with pytest.raises(overt.MachineError, match="need absent"):
        judge.reward([""], test=["import absent\nassert add(1, 1)"])


@pytest.mark.slow
def test_tests_that_need_one_process_raise_but_an_answer_cannot_cause_that(judge):
    mocking = "from unittest.mock import patch\nwith patch('time.time'):\n    assert add(2, 3)"
    with pytest.raises(overt.InputError, match=r'(?s)change to time.time.*isolation="shared"'):
        judge.reward([reply("+")], test=[mocking])
    odd_object = "class Five:\n    pass\ndef add(a, b):\n    return Five()\n"
    by_type = "assert type(add(2, 3)) is int"
    assert "There is no verdict" in judge.score([{"test": by_type}], [odd_object])[0].output
    assert judge.reward([odd_object, reply("+")], test=[by_type] * 2) == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "test",
    [
        "import solution\nassert 'eval(' not in open(solution.__file__).read()",
        "import inspect\nassert 'eval(' not in inspect.getsource(add)",
        "import solution\ndef test_it(monkeypatch):\n    assert solution.add(2, 3) == 5\n"
        "    monkeypatch.setattr(solution, 'sum', max, raising=False)\n"
        "    assert solution.add(2, 3) == 3",
    ],
)
def test_tests_that_reach_into_the_answer_raise_until_shared_is_chosen(judge, test):
    right = "def add(a, b):\n    return sum([a, b])\n"
    with pytest.raises(overt.InputError, match='isolation="shared"'):
        judge.reward([right], test=[test])
    with overt.Judge(isolation="shared", timeout=60) as shared:
        assert shared.reward([right], test=[test]) == [1]


@pytest.mark.slow
def test_only_the_form_of_apps_may_wrap_a_result_in_a_list(judge):
    of_apps = {"fn_name": "add", "inputs": [[2, 3]], "outputs": [[5]]}
    listed = [{"fn_name": "add", "input": [2, 3], "output": [5]}]
    assert judge.reward([reply("+")] * 2, test=[of_apps, listed]) == [1, 0]


@pytest.mark.slow
def test_a_mixed_data_set(cases):
    lines = (cases / "mixed-data-set/rows.jsonl").read_text().splitlines()
    rows = list(map(json.loads, lines))
    columns = ([row[field] for row in rows] for field in ("completion", "task_id", "prompt"))
    with overt.Judge(cases / "mixed-data-set/task.jsonl", chat=True, timeout=60) as judge:
        assert judge.reward(*columns) == [row["reward"] for row in rows] == [1, None, 0]


@pytest.mark.slow
def test_a_row_whose_id_is_none_gets_none_and_ids_may_be_in_the_tasks_own_column():
    rows = [{"name": "sum", "prompt": "Write add.", "test": TESTS[0]}]
    replies = [reply("+"), "42", reply("-")]
    with overt.Judge(rows, timeout=60) as judge:
        assert judge.reward(replies, ["sum", None, "sum"], ["Add."] * 3) == [1, None, 0]
        assert judge.reward(replies, name=["sum", None, "sum"]) == [1, None, 0]


@pytest.mark.slow
def test_a_large_task_is_checked_as_its_rows_come_and_is_not_held_in_memory(tmp_path, submitted):
    path = write_task(tmp_path / "large.jsonl", 2500)
    rows = [json.loads(line) | {"notes": "x" * 8000} for line in path.read_text().splitlines()]
    rows[1]["test"] = "assert ("
    path.write_text("\n".join(map(json.dumps, rows)))
    overt.Judge("starter").close()  # So that no import is counted.
    tracemalloc.start()
    try:
        judge = overt.Judge(path, timeout=60)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 5
    assert len(submitted) < 200
    path.unlink()
    with judge, pickle.loads(pickle.dumps(judge)) as copy:
        assert copy.reward(["    return a + 2001", "    return a"], ["add/2001"] * 2) == [1, 0]
        with pytest.raises(overt.InputError, match="line 2: test is not valid Python"):
            judge.reward([""], ["add/1"])


@pytest.mark.slow
def test_a_real_trainer_takes_tests_from_its_data_set_and_skips_other_rows(tmp_path):
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    from tests.support.chat_models import real_template, talking_model

    pieces = ["So:\n", "```python\ndef add(a):\n    return a\n```\n"]
    model = str(talking_model(tmp_path / "model", pieces, real_template("llama3_2"), []))
    tests = {
        "right": ["assert add(1) == 1"],
        "half right": ["assert add(0) == 0", "assert add(1) == 2"],
        "maths": None,
    }
    prompt = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Add."}]
    data = Dataset.from_list([{"prompt": prompt, "kind": k, "checks": t} for k, t in tests.items()])
    rewards = {}

    def recorded(kind, **columns):
        rewards.update(zip(kind, judge.reward(**columns), strict=True))
        return [0.0] * len(kind)

    sizes = {"per_device_train_batch_size": 6, "num_generations": 2, "max_completion_length": 2}
    quiet = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True, "logging_steps": 1}
    config = GRPOConfig(
        str(tmp_path / "out"), max_steps=1, use_cpu=True, bf16=False, top_k=1, **sizes, **quiet
    )
    with overt.Judge(column_map={"test": "checks"}, partial_credit=True, timeout=60) as judge:
        trainer = GRPOTrainer(model, [judge.reward, recorded], config, data)
        trainer.train()
    assert rewards == {"right": 1, "half right": 0.5, "maths": None}
    assert trainer.state.log_history[0]["rewards/reward/mean"] == 0.75
