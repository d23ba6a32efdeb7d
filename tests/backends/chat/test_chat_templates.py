"""Chat templates, on the real ones that trl ships, with transformers as the oracle."""

import os
from contextlib import suppress
from datetime import date

import pytest
from jinja2 import UndefinedError

from overt.backends.chat.files import turn_ends
from overt.backends.chat.settings import check_template, check_thinking_budget, describe_template
from overt.backends.chat.template import ChatTemplate
from overt.errors import InputError
from overt.records import Message
from overt.settings.generation import GenerationSettings
from overt.settings.groups import DecodeSettings
from tests.support.chat_models import TEMPLATES, TURNS, real_template

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
USER = Message("user", "Add <two> numbers, é.")
QUICK = ("qwen3", "deepseek_r1_distill", "llama3_2", "smolvlm")
# Without OVERT_TEST_HEAVY, later versions and copies changed for training are left out.
EVERY = [
    pytest.param(path.stem, marks=() if path.stem in QUICK else pytest.mark.slow)
    for path in sorted(TEMPLATES.glob("*.jinja"))
    if os.environ.get("OVERT_TEST_HEAVY") or not ("_training" in path.stem or "_v" in path.stem)
]


def template(name):
    return ChatTemplate(real_template(name), TOKENS)


def described(name, **settings):
    chosen, decoding = template(name), DecodeSettings(chat=True, **settings)
    check_template(chosen, decoding)
    check_thinking_budget(chosen, GenerationSettings(max_new_tokens=100), decoding, ())
    return describe_template(chosen, decoding)


def oracle(source, messages, **options):
    """What transformers renders, with the content as a list where a text does not arrive."""
    from transformers.utils.chat_template_utils import render_jinja_template

    for form in (str, lambda text: [{"type": "text", "text": text}]):
        chat = [{"role": m.role, "content": form(m.content)} for m in messages]
        with suppress(UndefinedError):
            [text], _ = render_jinja_template([chat], chat_template=source, **TOKENS, **options)
            if USER.content in text:
                return text
    raise AssertionError("the user's message is lost")


@pytest.mark.parametrize("name", EVERY)
def test_every_real_template(name):
    ours, decoding = template(name), DecodeSettings(chat=True)
    check_template(ours, decoding)
    describe_template(ours, decoding)
    for messages in ([USER], [USER, Message("assistant", "No."), USER]):
        expected = oracle(ours.source, messages, add_generation_prompt=True)
        assert ours.render(messages, decoding).text == expected

    try:
        assert "Be brief." in ours.render([Message("system", "Be brief."), USER], decoding).text
    except InputError as error:
        assert "fails on this conversation" in str(error)
        assert name.startswith(("gemma", "mistral"))

    continued = ours.render([USER, Message("assistant", "```python\ndef f():\n    ")], decoding)
    assert continued.text.endswith("```python\ndef f():\n    ")
    assert (continued.form.opened, continued.answering) == (None, True)
    thinking = ours.render([USER, Message("assistant", "<think>\nOkay, ")], decoding)
    assert thinking.text.endswith("<think>\nOkay, ")
    assert not thinking.text.removesuffix("<think>\nOkay, ").rstrip().endswith("<think>")
    assert thinking.form.opened


@pytest.mark.parametrize(
    "name", ["qwen3", "qwen3_5_think", "gptoss", "deepseek_r1_distill", "gemma3"]
)
def test_a_last_message_is_continued_as_in_transformers(name):
    messages = [USER, Message("assistant", "Here it is:")]
    expected = oracle(real_template(name), messages, continue_final_message=True)
    assert template(name).render(messages, DecodeSettings()).text == expected


@pytest.mark.parametrize(
    ("name", "keys", "opened"),
    [
        ("deepseek_r1_distill", {}, True),
        ("qwen3_5_think", {}, True),
        ("qwen3_5_think", {"enable_thinking": False}, False),
        ("qwen3", {}, False),
    ],
)
def test_who_opens_the_reasoning(name, keys, opened):
    prompt = template(name).render([USER], DecodeSettings(chat_template_kwargs=keys))
    assert bool(prompt.form.opened) == opened


def test_variables_are_shown_without_the_templates_own():
    assert template("qwen3").variables == ["enable_thinking", "tools"]
    note = described("qwen3", chat_template_kwargs={"enable_thinking": False})
    assert note["chat_template_kwargs"].note == (
        "the template reads enable_thinking=false; left to the template: tools"
    )


def test_an_added_system_prompt_is_shown():
    assert described("qwen2")["system_prompt"].note == (
        'the template adds "You are a helpful assistant."'
    )
    assert described("qwen2", system_prompt="Be brief.")["system_prompt"].note == ""
    assert "Reasoning: low" in described("gptoss", reasoning_effort="low")["system_prompt"].note
    assert described("qwen3")["system_prompt"].note == ""


def test_the_date():
    assert described("llama3_2")["template_date"].value == date.today().isoformat()
    dated = template("llama3_2").render([USER], DecodeSettings(template_date="2025-03-04"))
    assert "Today Date: 04 Mar 2025" in dated.text
    for unread in (
        described("qwen3"),
        described("llama3_2", chat_template_kwargs={"date_string": "x"}),
    ):
        assert (unread["template_date"].value, unread["template_date"].active) == (None, False)


@pytest.mark.parametrize(
    ("name", "keys", "settings", "message"),
    [
        ("qwen3", {"enable_thinkng": False}, {}, "did you mean enable_thinking"),
        ("qwen3", {"content": "x"}, {}, "never reads"),
        ("qwen2", {"enable_thinking": False}, {}, "never reads"),
        ("qwen3", {"messages": []}, {}, "which Overt gives"),
        ("qwen3", {"enable_thinking": "false"}, {}, "without quotes"),
        ("qwen3", {}, {"reasoning_effort": "low"}, "never reads it"),
        ("glm5_2", {}, {"reasoning_effort": "low"}, "ignores"),
        ("gptoss", {"reasoning_effort": "high"}, {"reasoning_effort": "low"}, "remove one"),
        ("qwen3", {"enable_thinking": False}, {"thinking_budget": 9}, "remove one"),
        ("qwen3_5_nothink", {}, {"thinking_budget": 9}, "switches reasoning off"),
        ("qwen2", {}, {"thinking_budget": 9}, "no marks"),
        ("qwen3", {}, {"thinking_budget": 100}, "no room"),
        ("llama3_2", {"date_string": "x"}, {"template_date": "2025-03-04"}, "remove one"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(name, keys, settings, message):
    with pytest.raises(InputError, match=message):
        described(name, chat_template_kwargs=keys, **settings)


@pytest.mark.parametrize("role", ["system", "developer", "assistant"])
def test_a_dropped_message_is_refused_even_if_its_words_are_elsewhere(role):
    only_user = TURNS.replace("in messages", "in messages if m.role == 'user'")
    with pytest.raises(InputError, match="leaves out"):
        ChatTemplate(only_user).render([Message(role, "Add"), USER], DecodeSettings())


@pytest.mark.parametrize(
    ("name", "end"),
    [("qwen3", "<|im_end|>"), ("phi3", "<|end|>"), ("cohere2", "<|END_OF_TURN_TOKEN|>")],
)
def test_the_token_that_ends_a_turn(name, end):
    assert turn_ends(template(name), DecodeSettings()) == [end, "</s>"]
