"""`overt.Judge`."""

import json

import numpy as np
import pytest

import overt
from tests.support.scripted import write_task

RIGHT, WRONG = (f"```python\ndef add(a):\n    return a + {n}\n```" for n in (1, 9))


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    return write_task(tmp_path_factory.mktemp("task") / "add.jsonl")


@pytest.fixture(scope="module")
def judge(task):
    with overt.Judge(task, chat=True, timeout=60, isolation="separate") as judge:
        yield judge


def said(content):
    return [{"role": "assistant", "content": content}]


@pytest.mark.slow
def test_its_verdicts_are_those_of_score_and_it_writes_nothing(task, tmp_path, monkeypatch):
    ids = ["add/1", "add/2", "add/1", "add/1"]
    texts = ["    return a + 1\n", "    return a\n", "    return (\n", "    raise SystemExit\n"]
    monkeypatch.chdir(tmp_path)
    with overt.Judge(task, timeout=60) as judge:
        verdicts = judge.score(ids, texts)
        judge.score(ids[:1], texts[:1])
    assert list(tmp_path.iterdir()) == []
    rows = [{"task_id": id, "completion": text} for id, text in zip(ids, texts, strict=True)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    stored = {v.id: v for v in overt.score("rows.jsonl", task, timeout=60).verdicts()}
    assert [v.status for v in verdicts] == ["passed", "failed", "syntax", "exited"]
    for verdict in verdicts:
        assert (verdict.status, verdict.code) == (
            stored[verdict.id].status,
            stored[verdict.id].code,
        )


def test_a_reward_is_for_the_answer_and_not_the_reasoning(judge):
    rewards = [
        (RIGHT, 1.0),
        (WRONG, 0.0),
        ("", 0.0),
        (f"<think>{WRONG}</think>{RIGHT}", 1.0),
        (f"<think>\n{RIGHT}", 0.0),
        (said(RIGHT), 1.0),
        (said([{"type": "thinking", "thinking": WRONG}, {"type": "text", "text": RIGHT}]), 1.0),
        ([*said(WRONG), {"role": "tool", "content": "no"}, *said(RIGHT)], 1.0),
        ([{"role": "assistant", "content": None, "reasoning_content": RIGHT}], 0.0),
    ]
    completions, expected = zip(*rewards, strict=True)
    assert judge.reward(completions=completions, task_id=np.ones(9, int)) == list(expected)
    assert "no answer" in judge.score([1], [f"<think>{RIGHT}"])[0].output
    prompts = ["Add 1.<think>\n", "Add 1."]
    assert judge.reward(prompts=prompts, completions=[RIGHT] * 2, task_id=[1, 1]) == [0.0, 1.0]


@pytest.mark.slow
def test_partial_credit_is_the_share_of_tests_passed(tmp_path):
    tests = [f"assert add({n}) == {n + 1}" for n in range(4)]
    row = {
        "task_id": "a",
        "prompt": "def add(a):\n",
        "entry_point": "add",
        "test": "\n".join(tests),
    }
    (tmp_path / "task.jsonl").write_text(json.dumps(row))
    bodies = [f"    return {value}" for value in ("a + 1", "min(a + 1, 3)", "max(a + 1, 4)", "(")]
    with overt.Judge(tmp_path / "task.jsonl", partial_credit=True, timeout=60) as judge:
        assert judge.reward(bodies, task_id=["a"] * 4) == [1.0, 0.75, 0.25, 0.0]


def test_a_reward_of_one_or_zero_runs_no_test_after_a_failure(tmp_path, monkeypatch):
    row = {"task_id": "a", "prompt": "def f(a):\n", "entry_point": "f"}
    row["test"] = "assert f(0) == 1\nassert f(1) == 1"
    (tmp_path / "task.jsonl").write_text(json.dumps(row))
    with overt.Judge(tmp_path / "task.jsonl", timeout=60) as judge:
        assert judge.score(["a"], ["    return a"])[0].tests_passed == 1
        monkeypatch.setattr(judge, "_credit", lambda verdict: verdict.tests_passed)
        assert judge.reward(["    return a"], task_id=["a"]) == [0]


@pytest.mark.parametrize(
    ("ids", "samples", "message"),
    [
        (["add/1"], [RIGHT, RIGHT], "1 problem ids, but 2 samples"),
        ("add/1", [RIGHT], "not a list"),
        (["add/99"], [RIGHT], "no problem 'add/99'"),
        (["add/1"], [None], "sample 0 is None"),
        (["add/1"], [[{"role": "user", "content": RIGHT}]], "nor a conversation with a reply"),
        (None, [RIGHT], "got no task_id"),
    ],
)
def test_bad_input_raises_and_is_no_reward_of_zero(judge, ids, samples, message):
    with pytest.raises(overt.InputError, match=message):
        judge.score(ids, samples) if ids else judge.reward(samples, id=[1])


@pytest.mark.parametrize(
    ("tasks", "settings", "message"),
    [
        ("starter", {"limit": 1}, "does not take limit"),
        ("starter", {"partial_credit": True, "stop_at_failure": True}, "counts every test"),
        ("starter,mbpp", {}, "takes one task"),
    ],
)
def test_what_it_cannot_honour_is_refused(tasks, settings, message):
    with pytest.raises(overt.InputError, match=message):
        overt.Judge(tasks, **settings)


class Parity(overt.Task):
    """Any text can be right, so that a random model gets both rewards."""

    name = "parity"

    def problems(self):
        return [overt.Problem(str(n), {}) for n in range(2)]

    def prompt(self, problem):
        return "Write."

    def code(self, problem, text, form):
        return f"size = {len(text)}"

    def program(self, problem, code):
        return overt.Program(code, f"assert size % 2 == {problem.id}")


@pytest.mark.slow
@pytest.mark.parametrize("conversational", [False, True])
def test_it_rewards_a_real_grpo_trainer(tmp_path, conversational):
    from datasets import Dataset
    from transformers import AutoTokenizer
    from trl import GRPOConfig, GRPOTrainer

    from tests.support.tiny_models import tiny_llama

    model = str(tiny_llama(tmp_path / "model"))
    tokenizer = AutoTokenizer.from_pretrained(model, padding_side="left")
    tokenizer.chat_template = "{% for m in messages %}{{ m.content }}{% endfor %}"
    prompt = [{"role": "user", "content": "Write."}] if conversational else "Write."
    data = Dataset.from_list([{"prompt": prompt, "task_id": id} for id in "01"])

    def expected(completions, task_id, **columns):
        texts = [c[-1]["content"] if conversational else c for c in completions]
        return [float(len(t) % 2 == int(id)) for t, id in zip(texts, task_id, strict=True)]

    sizes = {"per_device_train_batch_size": 16, "num_generations": 8, "max_completion_length": 6}
    quiet = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True, "logging_steps": 1}
    config = GRPOConfig(
        str(tmp_path / "out"), max_steps=1, use_cpu=True, bf16=False, **sizes, **quiet
    )
    with overt.Judge(Parity(), timeout=60, isolation="separate") as judge:
        rewards = [judge.reward, expected]
        trainer = GRPOTrainer(model, rewards, config, data, processing_class=tokenizer)
        trainer.train()
    logged = trainer.state.log_history[0]
    assert 0 < logged["rewards/reward/mean"] == logged["rewards/expected/mean"] < 1
    assert logged["grad_norm"] > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("template", "first", "reward"),
    [
        ("deepseek_r1_distill", "So:\n", 0),
        ("deepseek_r1_distill", "</think>", 1),
        ("llama3_2", "So:\n", 1),
        ("llama3_2", "[THINK]", 0),
    ],
)
def test_a_real_trainer_shows_that_a_draft_is_reasoning(tmp_path, template, first, reward):
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    from tests.support.chat_models import real_template, talking_model
    from tests.support.scripted import write_task

    draft = "```python\ndef add(a):\n    return a\n```\n"
    pieces, special = [first, draft, "But"], ["[THINK]", "</think>"]
    model = str(talking_model(tmp_path / "model", pieces, real_template(template), special))
    data = Dataset.from_list(
        [{"prompt": [{"role": "user", "content": "Add."}], "task_id": "add/0"}]
    )
    sizes = {"per_device_train_batch_size": 2, "num_generations": 2, "max_completion_length": 2}
    quiet = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True, "logging_steps": 1}
    config = GRPOConfig(
        str(tmp_path / "out"), max_steps=1, use_cpu=True, bf16=False, top_k=1, **sizes, **quiet
    )
    with overt.Judge(write_task(tmp_path / "add.jsonl"), timeout=60) as judge:
        trainer = GRPOTrainer(model, judge.reward, config, data)
        trainer.train()
    assert trainer.state.log_history[0]["rewards/reward/mean"] == reward
