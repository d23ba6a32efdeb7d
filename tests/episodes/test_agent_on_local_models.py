"""Tiny models that say a fixed text take steps through the torch backend, in the toy image."""

import pytest

import overt
from overt.backends.engine.prefixes import PrefixCache
from overt.errors import InputError
from tests.support.chat_models import TURNS, real_template, talking_model
from tests.support.instances import write_instances

THIRD_TIME = (
    "echo x >> /n; test $(wc -l < /n) = 3 && echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; cat /n"
)
MARKS = ["<tool_call>", "</tool_call>", "<|observation|>"]
ARGUMENT = f"<arg_key>command</arg_key><arg_value>{THIRD_TIME}</arg_value>"
SHORT = {"system_prompt": "Help.", "prompt_template": "{{ prompt }}", "generation_only": True}


@pytest.fixture
def evaluate(tmp_path):
    task = write_instances(tmp_path, "toy")
    return lambda model, **settings: overt.evaluate(
        model, task, output=tmp_path / "run", **settings
    )


@pytest.fixture
def reused(monkeypatch):
    """How many tokens of each prompt came from the prefix cache."""
    counts, longest_prefix = [], PrefixCache.longest_prefix

    def counting(cache, tokens):
        counts.append(len(slots := longest_prefix(cache, tokens)))
        return slots

    monkeypatch.setattr(PrefixCache, "longest_prefix", counting)
    return counts


def borrowed(path):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    parts = (auto.from_pretrained(path) for auto in (AutoModelForCausalLM, AutoTokenizer))
    return overt.Model.from_transformers(*parts)


@pytest.mark.parametrize(
    ("opened", "protocol"), [(str, "mini-swe-agent"), (borrowed, "mini-swe-agent-1")]
)
def test_each_step_reuses_the_prompt_of_the_one_before(
    evaluate, reused, tmp_path, opened, protocol
):
    if protocol == "mini-swe-agent":
        said = ["Hm.", "</think>", MARKS[0], "bash", ARGUMENT, *MARKS[1:]]
        path = talking_model(tmp_path / "model", said, real_template("glm4_7"), MARKS)
    else:
        path = talking_model(tmp_path / "model", [f"```bash\n{THIRD_TIME}\n```"])

    run = evaluate(opened(path), protocol=protocol, **SHORT)

    [patch], steps = run.completions(), list(run.steps())
    assert (patch.text, patch.ending, patch.turn) == ("x\nx\nx\n", "submitted", 3)
    assert [command.output for command in steps[1].commands] == ["x\nx\n"]
    for count, before in zip(reused[-2:], steps, strict=False):
        assert count >= before.reply.prompt_tokens


def test_a_prompt_that_does_not_fit_ends_as_context(evaluate, tmp_path):
    path = talking_model(tmp_path / "model", ["```bash\nseq 1000\n```"])
    [patch] = evaluate(path, protocol="mini-swe-agent-1", **SHORT).completions()
    assert (patch.text, patch.ending, patch.turn) == ("", "context", 2)


def test_a_template_with_alternating_roles_names_the_setting_that_suits_it(evaluate, tmp_path):
    strict = "{{ raise_exception('Alternate') if messages[-2] and messages[-2].role == 'user' }}"
    path = talking_model(tmp_path / "model", ["No command."], strict + TURNS)
    with pytest.raises(InputError, match="Alternate") as refusal:
        evaluate(path, protocol="mini-swe-agent-text", **SHORT)
    assert "--keep_malformed" in refusal.value.hint
