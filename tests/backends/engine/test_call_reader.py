"""Calls that real chat templates write are read back exactly, whole or token by token."""

import random
import re
from dataclasses import replace
from functools import cache
from os.path import commonprefix

import pytest

from overt.backends.engine.arrays import Arrays
from overt.backends.engine.decoder import Decoder
from overt.messages import read_tools
from overt.records import Message, Request
from tests.support.chat_models import EDIT, real_template
from tests.support.decoding import make_job, open_tokenizer
from tests.support.tiny_models import END_ID, byte_tokenizer

TOOLS = read_tools([EDIT])
ONE_CALL = ["llama3_1", "llama3_2", "gptoss"]
SEVERAL = [
    *("qwen2_5", "qwen3", "qwen3_coder", "qwen3_5_think", "qwen3_5_nothink", "qwen3_6"),
    *("nemotron_3_nano", "glm4moe", "glm4_7", "gemma4", "mistral_medium_3_5"),
]
BITS = [
    *(
        "    ",
        "\t",
        "\n",
        "\n\n",
        "\r\n",
        '"',
        "'",
        "\\",
        "\\n",
        "é世",
        "123",
        "true",
        "null",
        "{",
        "}",
    ),
    *("};", '{"a": 1}', "def f():", "<b>", "</think>", "<think>", "</tool_call>", "</function>"),
]
MARK = re.compile(r'<\|[\w"]+\|?>|<\w+\|>|</?tool_call>|\[/?[A-Z_]+\]')
GOOD = '<tool_call>\n{"name": "edit", "arguments": {"line": 1}}\n</tool_call>'
GOOD_XML = (
    "<tool_call>\n<function=edit>\n<parameter=line>\n1\n</parameter>\n</function>\n</tool_call>"
)


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    """transformers' tokenizer and ours for a template, with each of its marks a special token."""

    @cache
    def made(name, with_own=False):
        path, theirs = (
            tmp_path_factory.mktemp(name),
            byte_tokenizer(chat_template=real_template(name)),
        )
        theirs.add_tokens(sorted({*MARK.findall(theirs.chat_template)}), special_tokens=True)
        if with_own:
            from trl.chat_template_utils import add_response_schema

            assert add_response_schema(theirs).response_template
        theirs.save_pretrained(path)
        (path / "config.json").write_text("{}")
        return theirs, open_tokenizer(path)

    return made


def reply_to(tokenizer, said, tools=TOOLS, samples=(0,), question="Mend it", **settings):
    """The completions if the model writes `said`. Streaming must change nothing."""
    request = Request("t", "0", (Message("user", question),), samples, tools=tools)
    tokens, pieces, replies = [*tokenizer.fragment(said), END_ID], [], []
    for on_text in (None, lambda sample, text: pieces.append(text * (sample.sample == 0))):
        job = make_job(
            [], 1, on_text, **{"max_new_tokens": 9999, "eos_token_id": END_ID, **settings}
        )
        replies.append(Decoder(job, tokenizer, Arrays()).replay(request, tokens))
    assert replies[0] == replies[1]
    assert "".join(pieces) == replies[0][0].text
    return replies[0] if len(samples) > 1 else replies[0][0]


def written_by(theirs, calls):
    """What follows the prompt when transformers renders these calls and then a result."""
    asked = [{"role": "user", "content": "Mend it"}]
    functions = [{"name": "edit", "arguments": arguments} for arguments in calls]
    listed = [{"id": "abcDEF123", "type": "function", "function": f} for f in functions]
    turn = {"role": "assistant", "content": "", "reasoning_content": "Hm.", "tool_calls": listed}
    result = {"role": "tool", "content": "Saved", "tool_call_id": "abcDEF123"}
    prompt = theirs.apply_chat_template(asked, [EDIT], add_generation_prompt=True, tokenize=False)
    whole = theirs.apply_chat_template([*asked, turn, result], [EDIT], tokenize=False)
    said = whole[len(commonprefix([prompt, whole])) :]  # noqa: RUF071, as these are no paths
    return said.partition("</think>")[2] if prompt.rstrip().endswith("</think>") else said


def outline(reply):
    return reply.text, [(call.name, call.error is None) for call in reply.tool_calls]


@pytest.mark.parametrize("name", [*ONE_CALL, *SEVERAL])
def test_arguments_arrive_byte_for_byte_and_the_turn_ends(tokenizers, name):
    theirs, ours = tokenizers(name)
    draw = random.Random(name)
    texts = ["", "123", "true", "  x\n", *("".join(draw.choices(BITS, k=6)) for _ in range(4))]
    for text in texts:
        calls = [{"text": text, "line": draw.randrange(99), "force": True, "options": {"a": [1]}}]
        calls += [{}, {"text": "\n"}] * (name in SEVERAL and text == "123")
        reply = reply_to(ours, written_by(theirs, calls))
        assert [call.arguments for call in reply.tool_calls] == calls
        assert (reply.text, reply.finish_reason) == ("", "eos")
        assert "Saved" not in theirs.decode(reply.token_ids)


@pytest.mark.parametrize("name", ["qwen3_5_nothink", "gptoss", "llama3_1"])
def test_arguments_stay_exact_with_the_response_templates_of_trl(tokenizers, name):
    """That for Qwen3.5 strips the text."""
    theirs, ours = tokenizers(name, with_own=True)
    calls = [{"text": "    x = 1\n", "line": 2}]
    reply = reply_to(ours, written_by(theirs, calls))
    assert ([call.arguments for call in reply.tool_calls], reply.text) == (calls, "")


def test_the_tokenizers_own_response_template_reads_a_format_that_overt_lacks(tmp_path):
    field = {"open": "<do>", "close": "</do>", "content": "json", "repeats": True}
    fields = {"tool_calls": {**field, "transform": {"type": "function", "function": "{content}"}}}
    theirs = byte_tokenizer(chat_template=real_template("qwen2_5").replace("tool_call>", "do>"))
    theirs.response_template = {"start_anchor": "assistant\n", "fields": fields}
    theirs.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text("{}")
    reply = reply_to(open_tokenizer(tmp_path), GOOD.replace("tool_call>", "do>"))
    assert outline(reply) == ("", [("edit", True)])


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3_coder", "glm4_7", "gptoss", "llama3_1"])
def test_a_call_that_is_cut_off_is_never_taken_for_whole(tokenizers, name):
    theirs, ours = tokenizers(name)
    arguments = {"text": "a\nb", "line": 12}
    said, seen = written_by(theirs, [arguments]), set()
    for budget in range(1, reply_to(ours, said).completion_tokens, 3):
        calls = reply_to(ours, said, max_new_tokens=budget).tool_calls
        assert all(call.error or call.arguments == arguments for call in calls)
        seen.add(tuple(bool(call.error) for call in calls))
    assert {(), (True,)} <= seen


@pytest.mark.parametrize(
    ("name", "said", "text", "calls"),
    [
        ("qwen3", f"First.\n\n{GOOD}\n{GOOD}\nThen.", "First.\nThen.", [True, True]),
        ("qwen3", f"<think>Try {GOOD}</think>\n\nNo.", "No.", []),
        ("qwen3", f"{GOOD}\n<think>Or {GOOD}</think>", "", [True]),
        ("qwen3_5_think", f"Maybe {GOOD_XML}", "", []),
        ("qwen3", "Write <tool_call> to call. ", "Write <tool_call> to call. ", []),
        ("qwen3", GOOD.replace("1}", "}") + "\n" + GOOD, "", [False, True]),
        ("qwen3", GOOD.replace("arguments", "args"), "", [False]),
        ("qwen3", GOOD.replace('{"line": 1}', "7"), "", [False]),
        ("qwen3", GOOD.removesuffix("</tool_call>") + GOOD, "", [True, True]),
        ("qwen3", "<tool_call>{oops}</tool_call>" + GOOD, "<tool_call>{oops}</tool_call>", [True]),
        ("qwen3", '<tool_call>{"name": "edit"}</tool_call>', "", [True]),
        ("qwen3_coder", GOOD_XML.replace("</parameter>", "") + GOOD_XML, "", [False, True]),
        ("qwen3_coder", "So:\n" + GOOD_XML.removeprefix("<tool_call>"), "So:", [True]),
        ("llama3_1", '{"name": "Bob", "age": 3}', '{"name": "Bob", "age": 3}', []),
        (
            "llama3_1",
            '<|python_tag|>{"type": "function", "name": "edit", "parameters": {}}',
            "",
            [True],
        ),
        ("gptoss", "<|channel|>final<|message|>No.", "No.", []),
    ],
)
def test_text_reasoning_and_malformed_calls_are_kept_apart(tokenizers, name, said, text, calls):
    reply = reply_to(tokenizers(name)[1], said, skip_special_tokens=False)
    assert outline(reply) == (text, [("edit", is_good) for is_good in calls])


def test_gpt_oss_calls_from_a_channel_after_its_reasoning(tokenizers):
    said = (
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary "
        'to=functions.edit <|constrain|>json<|message|>{"line": 1}<|call|>and on'
    )
    reply = reply_to(tokenizers("gptoss")[1], said)
    assert (reply.reasoning, reply.text, reply.tool_calls[0].arguments) == ("Hm.", "", {"line": 1})


def test_any_mix_of_marks_streams_what_the_whole_reply_holds(tokenizers):
    """`reply_to` compares the two."""
    draw, found = random.Random(0), 0
    for name, call in (("qwen2_5", GOOD), ("qwen3_coder", GOOD_XML)):
        bits = [call, call, call[:20], call[:45], call[-25:], "So", " ", "\n", "<", "END"]
        for _ in range(25):
            said = "".join(draw.choices(bits, k=5))
            found += len(reply_to(tokenizers(name)[1], said, stop_strings="END").tool_calls)
    assert found > 25


def test_a_parameter_whose_schema_is_a_reference_is_read_as_json(tokenizers):
    parameters = {"properties": {"line": {"$ref": "#/$defs/Lines"}}}
    tools = read_tools([{"function": {"name": "edit", "parameters": parameters}}])
    reply = reply_to(tokenizers("qwen3_coder")[1], GOOD_XML.replace("1", "[1, 2]"), tools)
    assert reply.tool_calls[0].arguments == {"line": [1, 2]}


def test_stop_strings_apply_only_outside_calls(tokenizers):
    tokenizer, stops = tokenizers("qwen2_5")[1], ["\n", "line", "</tool_call>", "END"]
    reply = reply_to(tokenizer, f"{GOOD}\n{GOOD}Then END{GOOD}", stop_strings=stops)
    assert (*outline(reply), reply.finish_reason) == ("Then ", [("edit", True)] * 2, "stop")


@pytest.mark.parametrize(("name", "parallel"), [("qwen2_5", False), ("llama3_1", True)])
def test_a_reply_ends_after_its_first_call_where_only_one_is_allowed(tokenizers, name, parallel):
    one = GOOD if name == "qwen2_5" else '{"name": "edit", "parameters": {"line": 1}}'
    tokenizer = tokenizers(name)[1]
    reply = reply_to(tokenizer, f"{one}\n{one}", replace(TOOLS, parallel=parallel))
    assert outline(reply) == ("", [("edit", True)])
    assert reply.completion_tokens < len(tokenizer.fragment(one)) + 3


def test_ids_follow_from_the_seed_the_sample_and_the_conversation(tokenizers):
    def ids(**more):
        replies = reply_to(tokenizers("qwen2_5")[1], GOOD * 2, samples=(0, 1), **more)
        return [call.id for reply in replies for call in reply.tool_calls]

    assert ids() == ids()
    everything = {*ids(), *ids(seed=1), *ids(question="Again")}
    assert len(everything) == 12
    assert all(re.fullmatch("[a-z0-9]{9}", id) for id in everything)
