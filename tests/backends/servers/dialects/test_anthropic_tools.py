"""Tools, signed thinking and caching on Anthropic's API, against the types of its SDK."""

import pytest
from anthropic.types import Message, RawMessageStreamEvent
from anthropic.types.message_create_params import MessageCreateParams

from overt.errors import InputError
from tests.support.stand_ins import MODEL, Answer, AnthropicStandIn, events, refusal
from tests.support.tool_use import (
    ARGUMENTS,
    ASKED,
    CODE,
    FORCED,
    TOOLS,
    answered,
    built,
    call,
    check_type,
    reply_to,
    served,
)

MARK = {"cache_control": {"type": "ephemeral"}}
USE = {"type": "tool_use", "name": "run_code", "input": {"code": CODE}}
BLOCKS = [
    {"type": "thinking", "thinking": "Plan. ", "signature": "s1"},
    {"type": "redacted_thinking", "data": "sealed"},
    {"type": "text", "text": "On it.\n"},
    USE | {"id": "toolu_1"},
    {"type": "thinking", "thinking": "", "signature": "s2"},
    {"type": "text", "text": "And:"},
    {"type": "tool_use", "id": "toolu_2", "name": "give_up", "input": {}},
]
USAGE = {"input_tokens": 100, "output_tokens": 20}
USAGE |= {"cache_creation_input_tokens": 300, "cache_read_input_tokens": 600}


def message(blocks, reason):
    head = {"id": "m", "type": "message", "role": "assistant", "model": MODEL}
    return built(Message, **head, content=blocks, stop_reason=reason, usage=USAGE)


def whole(blocks=BLOCKS, reason="tool_use"):
    return Answer(message(blocks, reason))


def streamed(blocks=BLOCKS, reason="tool_use", arguments=ARGUMENTS):
    parts = [{"type": "message_start", "message": message([], None)}]
    for index, block in enumerate(blocks):
        texts = {key: block[key] for key in ("text", "thinking") if key in block}
        deltas = [{"type": f"{key}_delta", key: c} for key, text in texts.items() for c in text]
        start = block | dict.fromkeys(texts, "")
        if "signature" in block:
            start["signature"] = ""
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        if block.get("input"):
            start["input"] = {}
            deltas += [{"type": "input_json_delta", "partial_json": c} for c in arguments]
        parts.append({"type": "content_block_start", "index": index, "content_block": start})
        parts += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        parts.append({"type": "content_block_stop", "index": index})
    ending = {"delta": {"stop_reason": reason}, "usage": {"output_tokens": 20}}
    parts += [{"type": "message_delta", **ending}, {"type": "message_stop"}]
    return Answer(events(*(built(RawMessageStreamEvent, **part) for part in parts)))


def check_request(body):
    """The SDK has dropped `temperature`, which the API's older models still take."""
    check_type(MessageCreateParams, {k: v for k, v in body.items() if k != "temperature"})


@pytest.mark.parametrize("answer", [whole, streamed])
def test_a_reply_goes_back_block_for_block(answer):
    prices = {"input": 4, "cached_input": 0.4, "cache_write": 5, "output": 20}
    settings = {"prices": prices, "stream": answer is streamed}
    with served(server := AnthropicStandIn(), "anthropic", answer(), **settings) as model:
        [reply] = model.generate(ASKED, tools=TOOLS)
        model.generate(answered(reply), tools=TOOLS, keep_reasoning=True)
    assert (reply.text, reply.reasoning) == ("On it.\nAnd:", "Plan. ")
    assert [c.arguments for c in reply.tool_calls] == [{"code": CODE}, {}]
    assert (reply.prompt_tokens, reply.cached_tokens) == (1000, 600)
    assert reply.cost == pytest.approx((400 + 240 + 1500 + 400) / 1e6)
    results = [{"type": "tool_result", "tool_use_id": f"toolu_{n}", "content": "ok"} for n in "12"]
    assert server.bodies[1]["messages"] == [
        *ASKED,
        {"role": "assistant", "content": BLOCKS},
        {"role": "user", "content": [results[0], results[1] | MARK]},
    ]
    check_request(server.bodies[1])


@pytest.mark.parametrize(
    ("choice", "sent"),
    [
        (None, {"type": "auto", "disable_parallel_tool_use": True}),
        ("none", {"type": "none"}),
        ("required", {"type": "any", "disable_parallel_tool_use": True}),
        (FORCED, {"type": "tool", "name": "run_code", "disable_parallel_tool_use": True}),
    ],
)
def test_the_choice_of_tools(choice, sent):
    with served(server := AnthropicStandIn(), "anthropic") as model:
        reply_to(model, choice=choice, parallel=False)
    assert server.bodies[0]["tool_choice"] == sent
    check_request(server.bodies[0])


def test_a_choice_that_thinking_rules_out_is_named():
    answer = refusal(400, "Thinking may not be enabled when tool_choice forces tool use.")
    with served(AnthropicStandIn(), "anthropic", answer) as model:  # noqa: SIM117
        with pytest.raises(InputError, match="refuses tool_choice"):
            reply_to(model, choice="required", thinking_budget=1024)


@pytest.mark.parametrize(
    "answer",
    [
        whole([USE | {"id": "a", "input": {}}], "max_tokens"),
        whole([USE | {"id": "a"}], "schema_enforcement_failed"),
        streamed([USE | {"id": "a"}], "max_tokens", ARGUMENTS[:14]),
    ],
)
def test_a_call_that_was_cut_off_or_rejected_has_an_error(answer):
    with served(server := AnthropicStandIn(), "anthropic", answer) as model:
        reply = reply_to(model)
        reply_to(model, answered(reply))
    assert reply.tool_calls[0].error
    check_request(server.bodies[1])


def test_a_history_from_elsewhere_is_made_fit():
    foreign = [{"type": "reasoning", "encrypted_content": "x"}, {"type": "reasoning.text"}]
    calls = {"tool_calls": [call("functions.run_code:0")], "reasoning_details": foreign}
    history = [
        {"role": "system", "content": "A"},
        {"role": "developer", "content": "B"},
        *ASKED,
        {"role": "assistant", "content": ""},
        *ASKED,
        {"role": "assistant", "content": "\n", "reasoning_content": "Unsigned.", **calls},
        {"role": "tool", "tool_call_id": "functions.run_code:0", "content": "ok"},
    ]
    with served(server := AnthropicStandIn(), "anthropic") as model:
        reply_to(model, history)
        with pytest.raises(InputError, match=r"reasoning of messages\[5\]"):
            reply_to(model, history, keep_reasoning=True)
    [body] = server.bodies
    assert [block["text"] for block in body["system"]] == ["A", "B"]
    *asked, made, result = body["messages"]
    assert (asked, made["content"]) == (ASKED * 2, [USE | {"id": "functions_run_code_0"}])
    assert result["content"][0]["tool_use_id"] == "functions_run_code_0"
    check_request(body)


@pytest.mark.parametrize(
    ("messages", "settings", "marked"),
    [
        (ASKED, {}, []),
        (ASKED, {"n_samples": 2, "temperature": 1}, []),
        (ASKED, {"n_samples": 4, "temperature": 1}, [0]),
        (ASKED, {"tools": TOOLS}, [0]),
        ([*ASKED, {"role": "assistant", "content": "So"}], {}, []),
        ([*ASKED, {"role": "assistant", "content": "2"}, *ASKED], {}, [1]),
    ],
)
def test_only_what_will_be_read_again_is_cached(messages, settings, marked):
    with served(server := AnthropicStandIn(), "anthropic", max_requests=2) as model:
        model.generate(messages, **settings)
    sent = server.bodies[0]["messages"]
    assert [at for at, turn in enumerate(sent) if "cache_control" in str(turn)] == marked
    check_request(server.bodies[0])
