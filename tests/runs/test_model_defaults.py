"""The sampling, budget and prefill that a model gets when the user sets none."""

import json

import pytest

import overt
from tests.support.chat_models import real_template, talking_model
from tests.support.scripted import write_model, write_task

SAMPLING = {"do_sample": True, "temperature": 0.6, "top_p": 0.95, "top_k": 20}
NO_THINKING = ["--chat_template_kwargs", '{"enable_thinking": false}']
DRAFT = "```python\ndef add(a):\n    return a\n```\n"


def chat_model(path, template, **generation):
    write_model(path, **generation)
    (path / "chat_template.jinja").write_text(real_template(template))
    return path


@pytest.fixture
def shown(overt_cli):
    def shown(model, *flags):
        result = overt_cli("config", "show", model, "--json", *flags)
        settings = json.loads(result.out)["settings"]
        return {name: (entry["value"], entry["source"]) for name, entry in settings.items()}

    return shown


@pytest.mark.parametrize("task", ["livecodebench", "bigcodebench-instruct", "ds1000", "humaneval"])
def test_a_reasoning_model_keeps_its_sampling_and_gets_room(shown, tmp_path, task):
    settings = shown(chat_model(tmp_path / "m", "qwen3", **SAMPLING), "--chat", "--tasks", task)
    assert {name: settings[name] for name in SAMPLING} == {
        n: (v, "model") for n, v in SAMPLING.items()
    }
    assert (settings["max_new_tokens"][0], settings["prefill"][0] or None) == (32768, None)


@pytest.mark.parametrize(
    ("template", "own", "flags", "budget"),
    [
        ("qwen3", {}, ["--chat"], 32768),
        ("gptoss", {}, ["--chat"], 32768),
        ("qwen3", {"max_new_tokens": 9000}, ["--chat"], 9000),
        ("qwen3", {"max_new_tokens": 9000}, ["--chat", "--max_new_tokens", 7], 7),
        ("qwen3", {}, ["--chat", "--protocol", "evalplus"], 768),
        ("qwen3", {}, ["--chat", *NO_THINKING], 512),
        ("qwen3", {}, [], 512),
        ("llama3_2", {"max_new_tokens": 9000}, ["--chat"], 512),
        ("llama3_2", {}, ["--chat", "--system_prompt", "Reason in <think> tags."], 32768),
    ],
)
def test_the_tasks_budget_is_for_models_that_do_not_reason(
    shown, tmp_path, template, own, flags, budget
):
    model = chat_model(tmp_path / "m", template, **own)
    assert shown(model, "--tasks", "humaneval", *flags)["max_new_tokens"][0] == budget


@pytest.mark.parametrize(
    ("template", "flags", "prefilled"),
    [
        ("llama3_2", [], True),
        ("qwen3", NO_THINKING, True),
        ("qwen3", ["--protocol", "bigcodebench"], True),
        ("llama3_2", ["--backend", "vllm", "--base_url", "http://127.0.0.1:1"], True),
        ("llama3_2", ["--backend", "openai", "--base_url", "http://127.0.0.1:1"], False),
        ("llama3_2", ["--backend", "anthropic", "--base_url", "http://127.0.0.1:1"], False),
        ("llama3_2", ["--protocol", "bigcodebench-api"], False),
    ],
)
def test_a_tasks_prefill_stays_only_where_it_does_no_harm(
    shown, tmp_path, template, flags, prefilled
):
    model = chat_model(tmp_path / "m", template)
    settings = shown(model, "--chat", "--tasks", "bigcodebench-instruct", *flags)
    assert bool(settings["prefill"][0]) == bool(settings["stop_strings"][0]) == prefilled


@pytest.mark.parametrize("protocol", ["livecodebench", "evalplus"])
def test_a_published_protocol_switches_off_what_it_does_not_state(shown, tmp_path, protocol):
    own = SAMPLING | {"repetition_penalty": 1.1, "min_p": 0.1, "no_repeat_ngram_size": 3}
    task = {"evalplus": "humaneval"}.get(protocol, protocol)
    flags = ["--tasks", task, "--protocol", protocol, "--min_p", 0.0]
    settings = shown(write_model(tmp_path / "m", **own), *flags)
    off = [settings[name] for name in ("top_k", "repetition_penalty", "no_repeat_ngram_size")]
    assert off == [(0, "protocol"), (1.0, "protocol"), (0, "protocol")]
    assert (settings["min_p"][1], settings["eos_token_id"]) == ("argument", ([2], "model"))


def test_a_repeat_keeps_what_the_stored_runs_task_chose(overt_cli, scripted, tmp_path):
    model, task = chat_model(tmp_path / "m", "qwen3", **SAMPLING), write_task(tmp_path / "a.jsonl")
    command = ["run", "--model", model, "--tasks", task, "--chat", "--output", tmp_path / "old"]
    overt_cli(*command, "--do_sample", "false", "--max_new_tokens", 512, "--limit", 2)
    record = json.loads((tmp_path / "old/run.json").read_text())
    for name in ("do_sample", "max_new_tokens"):  # As an earlier release stored them.
        record["settings"][name] |= {"source": "task", "origin": "a"}
    (tmp_path / "old/run.json").write_text(json.dumps(record))
    again = ["run", "--like", tmp_path / "old", "--output", tmp_path / "new"]
    assert overt_cli(*again).code == 0
    config = scripted.jobs[-1].config
    assert (len(scripted.jobs), config.do_sample, config.max_new_tokens) == (2, False, 512)


def test_a_long_reasoning_is_scored_and_a_cut_off_one_is_named(overt_cli, tmp_path):
    pieces = ["<think>", "Hm.", "</think>", DRAFT]
    model = talking_model(tmp_path / "m", pieces, real_template("qwen3"))
    command = ["run", "--model", model, "--chat", "--tasks", write_task(tmp_path / "a.jsonl", 1)]
    assert "100.0%" in overt_cli(*command, "--output", tmp_path / "a").out
    overt_cli(*command, "--max_new_tokens", 2, "--output", tmp_path / "b")
    assert "1 of 1 sample ran out of tokens (1 while" in overt_cli("table", tmp_path / "b").out
    with overt.Model.from_pretrained(model, max_length=None) as loaded:
        [reply] = loaded.generate([{"role": "user", "content": "Hi"}])
    assert (reply.reasoning, reply.text) == ("Hm.", DRAFT)


def test_reasoning_after_a_prefill_is_no_answer(tmp_path):
    model = talking_model(tmp_path / "m", ["<think>", DRAFT, "Or", "</think>"])
    settings = {"chat": True, "prefill": "Sure.", "max_new_tokens": 3, "output": tmp_path / "a"}
    run = overt.evaluate(model, write_task(tmp_path / "a.jsonl", 1), **settings)
    assert [(c.text, c.reasoning) for c in run.completions()] == [("", f"{DRAFT}Or")]
    assert run.summary["tasks"]["a"]["passed"] == 0


def test_another_familys_tags_are_part_of_the_answer(overt_cli, tmp_path):
    model = talking_model(tmp_path / "m", ["<analysis>", DRAFT], real_template("qwen3"))
    run = overt.evaluate(
        model, write_task(tmp_path / "a.jsonl", 1), chat=True, output=tmp_path / "a"
    )
    assert [c.text for c in run.completions()] == [f"<analysis>{DRAFT}"]
    assert "100.0%" in overt_cli("score", run.path, "--output", tmp_path / "b").out
