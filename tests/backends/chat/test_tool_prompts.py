"""Tools, calls, results and reasoning go through real chat templates as transformers sends them."""

import json
from dataclasses import replace

import pytest

from overt.backends.chat.settings import check_template, describe_template
from overt.backends.chat.template import ChatTemplate
from overt.errors import InputError
from overt.messages import read_messages, read_tools
from overt.records import Message, ToolCall
from overt.settings.groups import DecodeSettings
from tests.support.chat_models import EDIT, TURNS, real_template
from tests.support.decoding import make_job, open_tokenizer
from tests.support.tiny_models import byte_tokenizer

TOOLS = read_tools([EDIT])
USER = {"role": "user", "content": "Mend it"}
RESULT = {"role": "tool", "content": "Saved", "tool_call_id": "abcDEF123", "name": "edit"}
# Like SmolLM3's: it says how to call, and then prints only each message's content.
ASKS_FOR_BLOCKS = (
    '{{ tools }}Write <tool_call>\n{"name": N, "arguments": A}\n</tool_call>\n' + TURNS
)


def calling(arguments, **more):
    function = {"name": "edit", "arguments": arguments}
    call = {"id": "abcDEF123", "type": "function", "function": function}
    return {"role": "assistant", "content": "", "tool_calls": [call], **more}


def rendered(source, messages, tools=TOOLS, **settings):
    template = ChatTemplate(source, {"bos_token": "<s>", "eos_token": "</s>"})
    return template.render(read_messages(messages), DecodeSettings(**settings), tools).text


def encoded(path, messages, tools=TOOLS, **settings):
    (path / "config.json").write_text("{}")
    job = make_job([], **settings)
    prompt = messages if isinstance(messages, str) else read_messages(messages)
    return open_tokenizer(path).encode(prompt, job.config, job.decoding, tools)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        *((name, None) for name in ("qwen2_5", "qwen3_coder", "llama3_1", "llama3_2")),
        *((name, "reasoning_content") for name in ("qwen3", "qwen3_5_think", "glm4moe", "glm4_7")),
        ("mistral_medium_3_5", "reasoning_content"),
        ("gemma4", "reasoning"),
        ("gptoss", "thinking"),
    ],
)
def test_a_conversation_with_tools_has_the_tokens_of_transformers(tmp_path, name, key):
    theirs = byte_tokenizer(chat_template=real_template(name))
    theirs.save_pretrained(tmp_path)
    arguments = {"text": '  é = "1"\n', "line": 3}
    ours = [USER, calling(json.dumps(arguments), reasoning_content="Look first."), RESULT]
    native = [USER, calling(arguments, **({key: "Look first."} if key else {})), RESULT]
    expected = theirs.apply_chat_template(native, tools=[EDIT], add_generation_prompt=True)
    prompt = encoded(tmp_path, ours)
    assert list(prompt.ids) == expected["input_ids"]
    assert ("Look first." in prompt.text) == bool(key)


def test_a_template_named_tool_use_serves_only_where_tools_are_offered(tmp_path):
    named = {"default": TURNS, "tool_use": real_template("qwen2_5")}
    theirs = byte_tokenizer(chat_template=named)
    theirs.save_pretrained(tmp_path)
    for tools, offered in ((TOOLS, [EDIT]), (None, None), (replace(TOOLS, choice="none"), None)):
        expected = theirs.apply_chat_template([USER], offered, add_generation_prompt=True)
        assert list(encoded(tmp_path, [USER], tools).ids) == expected["input_ids"]


@pytest.mark.parametrize(
    ("name", "messages", "tools", "settings", "error"),
    [
        ("smollm2", [USER], TOOLS, {}, "leaves out the tools"),
        ("smollm2", [USER, calling("{}"), RESULT], None, {}, "leaves out call 1 of message 2"),
        ("phi3", [USER, RESULT], None, {}, "leaves out message 2, whose role is 'tool'"),
        ("olmo3_instruct", [USER], TOOLS, {}, "could not be read.*\n.*response_template"),
        ("qwen3", [USER, calling("{}")], TOOLS, {}, "no result follows"),
        ("qwen3", "A text", TOOLS, {}, "tools need a conversation"),
        ("qwen3", [USER], TOOLS, {"chat_template_kwargs": {"tools": [EDIT]}}, "holds tools too"),
        ("qwen3", [USER], replace(TOOLS, choice="required"), {"num_beams": 2}, "tool_choice"),
    ],
)
def test_what_the_model_would_not_see_is_refused(tmp_path, name, messages, tools, settings, error):
    byte_tokenizer(chat_template=real_template(name)).save_pretrained(tmp_path)
    with pytest.raises(InputError, match=error):
        encoded(tmp_path, messages, tools, **settings)


@pytest.mark.parametrize(
    ("name", "beginning"),
    [
        ("qwen3", '<tool_call>\n{"name": "undo",'),
        ("qwen3_coder", "<tool_call>\n<function=undo>\n"),
        ("gptoss", " to=functions.undo"),
    ],
)
def test_a_forced_call_begins_where_the_prompt_ends(tmp_path, name, beginning):
    byte_tokenizer(chat_template=real_template(name)).save_pretrained(tmp_path)
    assert encoded(tmp_path, [USER]).calling.beginning(replace(TOOLS, forced="undo")) == beginning


def test_a_second_call_that_the_template_drops_is_refused():
    both = calling("{}")
    both["tool_calls"] *= 2
    with pytest.raises(InputError, match="leaves out call 2 of message 2"):
        rendered(real_template("gptoss"), [USER, both, RESULT])


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3_5_think", "glm4_7", "gptoss", "llama3_1"])
@pytest.mark.parametrize("arguments", ['{"text": "half', "[1, 2] half", '{"text": "\\ud83d half"}'])
def test_a_malformed_call_stays_in_the_history(name, arguments):
    assert b"half" in rendered(real_template(name), [USER, calling(arguments), RESULT]).encode()


def test_gpt_oss_gets_a_calls_text_and_reasoning_in_its_one_place_for_them():
    reply = calling("{}", content="Editing.", reasoning_content="Look first.")
    assert "Look first.\n\nEditing." in rendered(real_template("gptoss"), [USER, reply, RESULT])


def test_a_template_that_only_asks_for_calls_gets_them_in_the_content():
    prompt = rendered(ASKS_FOR_BLOCKS, [USER, calling('{"line": 3}', content="Now."), RESULT])
    assert 'Now.\n<tool_call>\n{"name": "edit", "arguments": {"line": 3}}\n</tool_call>' in prompt


def test_a_developer_is_the_system_where_the_template_does_not_name_that_role():
    developer, system = ({"role": role, "content": "Be brief"} for role in ("developer", "system"))
    for source in (real_template("qwen3"), real_template("llama3_1"), TURNS):
        assert rendered(source, [developer, USER]) == rendered(source, [system, USER])
    assert "developer: Be brief" in rendered("{% set known = 'developer' %}" + TURNS, [developer])


@pytest.mark.parametrize(
    ("name", "by_default", "can_keep"),
    [
        ("qwen2_5", "leaves out earlier reasoning", False),
        ("qwen3", "keeps only the reasoning between tool calls", False),
        ("qwen3_6", "keeps only the reasoning between tool calls", True),
        ("glm4_7", "keeps only the reasoning between tool calls", True),
        ("nemotron_3_nano", "keeps only the reasoning between tool calls", True),
        ("glm5_3", "keeps all earlier reasoning", True),
    ],
)
def test_keep_reasoning_sets_the_templates_switch_or_is_refused(name, by_default, can_keep):
    template, keeping = ChatTemplate(real_template(name)), DecodeSettings(keep_reasoning=True)
    earlier = Message("assistant", "Done", reasoning="Look first.")
    messages = [Message("user", "Mend it"), earlier, Message("user", "Again")]
    assert by_default in describe_template(template, DecodeSettings())["keep_reasoning"].note
    shown = "Look first." in template.render(messages, DecodeSettings()).text
    assert shown == ("all" in by_default.split())
    if can_keep:
        check_template(template, keeping)
        assert "Look first." in template.render(messages, keeping).text
    else:
        with pytest.raises(InputError, match=f"keep_reasoning is true, but .* {by_default}"):
            check_template(template, keeping)


def test_keep_reasoning_is_refused_where_it_would_not_hold():
    kwargs = {"clear_thinking": True}
    contradicted = DecodeSettings(keep_reasoning=True, chat_template_kwargs=kwargs)
    with pytest.raises(InputError, match="keep_reasoning is true"):
        check_template(ChatTemplate(real_template("glm4_7")), contradicted)
    forgets = TURNS.replace("{{ m.content }}", "{{ m.tool_calls or m.reasoning }}{{ m.content }}")
    reply = Message("assistant", "", (ToolCall("1", "edit", "{}"),), reasoning="Look first.")
    with pytest.raises(InputError, match="leaves out the reasoning of message 1"):
        ChatTemplate(forgets).render(
            [reply, Message("tool", "")], DecodeSettings(keep_reasoning=True)
        )
