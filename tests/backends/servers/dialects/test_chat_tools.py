"""Tool calls and returned reasoning on the servers that speak OpenAI's chat API, and on Ollama."""

import json
from dataclasses import replace

import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.chat.completion_create_params import CompletionCreateParams
from pydantic import ValidationError

from overt.backends.servers.dialect import dialect_of, example_call
from overt.config.generation_config import GenerationConfig
from overt.errors import InputError, ServerError
from overt.messages import read_messages
from overt.settings.groups import DecodeSettings
from overt.settings.loading import LoadSettings
from tests.support.served import said
from tests.support.stand_ins import (
    MODEL,
    STAND_INS,
    Answer,
    OllamaStandIn,
    OpenAIStandIn,
    Parrot,
    SglangStandIn,
    VllmStandIn,
    events,
    refusal,
)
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

HEAD = {"id": "c", "created": 1, "model": MODEL}
USAGE = {"prompt_tokens": 1000, "completion_tokens": 20, "total_tokens": 1020}


def whole(*calls, reason="tool_calls", text=None, **usage):
    message = {"role": "assistant", "content": text, "tool_calls": list(calls)}
    choices = [{"index": 0, "message": message, "finish_reason": reason}]
    fields = {"object": "chat.completion", "choices": choices, "usage": USAGE | usage}
    return Answer(built(ChatCompletion, **HEAD, **fields))


def chunk(reason=None, **delta):
    choices = [{"index": 0, "delta": delta, "finish_reason": reason}]
    return built(ChatCompletionChunk, **HEAD, object="chat.completion.chunk", choices=choices)


def loose_stream(*deltas):
    """A stream with fields that OpenAI's types lack, or without some that they demand."""
    return Answer(events(*({"choices": [{"delta": d}]} for d in deltas), chunk("stop")))


def templating(backend):
    """A stand-in whose template writes the tools' names."""
    server = STAND_INS[backend]()
    tokens_of = server.tokens_of
    names = lambda body: " ".join(tool["function"]["name"] for tool in body.get("tools", ()))  # noqa: E731
    server.tokens_of = lambda body: Parrot().encode(names(body)) + tokens_of(body)
    return server


def sent_to(url, messages, model=MODEL, **fields):
    """The request for an address that no test may reach."""
    load = LoadSettings(backend="openai", base_url=url)
    example = example_call(model, GenerationConfig(), DecodeSettings(chat=True), load)
    return dialect_of("openai").request(replace(example, prompt=read_messages(messages), **fields))[
        1
    ]


@pytest.mark.parametrize("backend", ["openai", "vllm", "sglang"])
def test_calls_arrive_unchanged_and_go_back_with_their_results(backend):
    answer = whole(call("a"), call("b", "", "give_up"), text="On it.\nBye")
    with served(server := templating(backend), backend, answer) as model:
        [reply] = model.generate(ASKED, tools=TOOLS, stop_strings=["\n", "return"])
        model.generate(answered(reply), tools=TOOLS)
    assert reply.text == "On it."
    assert [(c.id, c.arguments_text) for c in reply.tool_calls] == [("a", ARGUMENTS), ("b", "")]
    first, second = server.bodies
    assert (first["tools"], first.get("stop", [])) == (TOOLS, [])
    assert second["messages"][1]["tool_calls"] == [call("a"), call("b", "{}", "give_up")]
    assert [m["tool_call_id"] for m in second["messages"][2:]] == ["a", "b"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("choice", [None, "none", "required", FORCED])
def test_a_request_is_of_the_sdks_type(choice, stream):
    history = [{"role": "developer", "content": "Be brief."}, {"role": "system", "content": "Go."}]
    with served(server := OpenAIStandIn(), "openai", whole(call("a")), stream=stream) as model:
        reply_to(model, answered(reply_to(model), history + ASKED), choice=choice, parallel=False)
    body = server.bodies[1]
    check_type(CompletionCreateParams, body)
    assert (body.get("tool_choice"), body["parallel_tool_calls"]) == (choice, False)
    body["messages"][-2]["tool_calls"][0]["function"]["unknown"] = 1
    with pytest.raises(ValidationError):
        check_type(CompletionCreateParams, body)


def test_streamed_calls_may_alternate():
    starts = [chunk(tool_calls=[call(f"id{n}", "") | {"index": n}]) for n in (0, 1)]
    pieces = [
        chunk(tool_calls=[{"index": n, "function": {"arguments": piece}}])
        for piece in ARGUMENTS
        for n in (1, 0)
    ]
    answer = Answer(events(chunk(content="Hm"), *starts, *pieces, chunk("tool_calls")))
    with served(OpenAIStandIn(), "openai", answer, stream=True) as model:
        reply = reply_to(model)
    assert (reply.text, reply.finish_reason) == ("Hm", "eos")
    assert reply.message["tool_calls"] == [call("id0"), call("id1")]


HEAD_OF, TAIL_OF = ARGUMENTS[:9], {"function": {"arguments": ARGUMENTS[9:]}}


@pytest.mark.parametrize(
    "parts",
    [
        [call(None, HEAD_OF), TAIL_OF, call(None, HEAD_OF), TAIL_OF],
        [call("a", HEAD_OF), call("b", HEAD_OF), TAIL_OF | {"id": "a"}, TAIL_OF | {"id": "b"}],
        [call("") | {"index": 0}, call("") | {"index": 0}],
        [call("same") | {"index": 0}, call("same") | {"index": 1}],
        [call("a", HEAD_OF) | {"index": 0}, call("a", ARGUMENTS[9:]) | {"index": 0}, call("b")],
        [call(None, {"code": CODE}), call(None, {"code": CODE})],
    ],
)
def test_calls_without_ids_or_indexes_stay_apart(parts):
    answer = loose_stream(*({"tool_calls": [part]} for part in parts))
    with served(OpenAIStandIn(), "openai", answer) as model:
        calls = reply_to(model).tool_calls
    assert [c.arguments for c in calls] == [{"code": CODE}] * 2
    assert len({c.id for c in calls} - {""}) == 2


def test_ids_follow_the_seed_and_are_new_in_a_conversation():
    answer = said(None, message={"tool_calls": [call(None), call("call_0")]})
    with served(OpenAIStandIn(), "openai", answer) as model:
        first, again, other = (reply_to(model, seed=seed) for seed in (1, 1, 2))
        later = reply_to(model, answered(first), seed=1)
    assert first.tool_calls == again.tool_calls != other.tool_calls
    assert len({c.id for c in first.tool_calls + later.tool_calls}) == 4


def test_a_history_without_ids_gets_some():
    results = [{"role": "tool", "content": text} for text in "12"]
    history = [*ASKED, {"role": "assistant", "tool_calls": [call(None), call(None)]}, *results]
    _, made, *sent = sent_to("http://127.0.0.1", history)["messages"]
    assert [c["id"] for c in made["tool_calls"]] == [m["tool_call_id"] for m in sent]
    assert len({m["tool_call_id"] for m in sent} - {""}) == 2


@pytest.mark.parametrize(
    ("backend", "answer", "reason"),
    [
        ("openai", whole(call("a", '{"code": oops}')), "eos"),
        ("openai", whole(call("a", "[1]")), "eos"),
        ("openai", whole(call("a", ""), reason="length"), "length"),
        ("openai", said(None, "function_call_filter: MALFORMED_FUNCTION_CALL"), "eos"),
        ("openai", Answer({"error": {"code": "tool_use_failed"}}, 400), "eos"),
        ("vllm", whole(call("a", '{"code": "rm -r /"}'), completion_tokens=64), "length"),
    ],
)
def test_a_malformed_or_cut_call_has_an_error_and_can_be_sent_back(backend, answer, reason):
    with served(server := templating(backend), backend, answer) as model:
        reply = reply_to(model)
        reply_to(model, answered(reply))
    [made], [sent] = reply.tool_calls, server.bodies[1]["messages"][1]["tool_calls"]
    assert (bool(made.error), reply.finish_reason) == (True, reason)
    assert json.loads(sent["function"]["arguments"]) == {"invalid_json": made.arguments_text}


@pytest.mark.parametrize("backend", ["vllm", "sglang"])
def test_the_count_of_tokens_includes_the_tools(backend):
    with served(server := templating(backend), backend, whole(call("a"))) as model:
        model.generate(ASKED, tools=TOOLS, max_new_tokens=None, max_length=100)
    assert server.bodies[0]["max_tokens"] == 100 - len("run_code give_up" + "Try it.")


def test_a_template_that_leaves_out_the_tools_is_refused():
    with served(VllmStandIn(), "vllm") as model, pytest.raises(InputError, match="leaves them out"):
        reply_to(model, [{"role": "user", "content": "Use run_code."}])


def test_a_server_without_a_parser_says_how_to_start_it():
    words = '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'
    sglang = templating("sglang")
    sglang.tell = lambda route, body: (
        {"tool_call_parser": None} if "info" in route else SglangStandIn.tell(sglang, route, body)
    )
    for backend, server in (("vllm", templating("vllm")), ("sglang", sglang)):
        with served(server, backend, refusal(400, words)) as model:  # noqa: SIM117
            with pytest.raises(InputError, match=r"(?s)cannot take tools.*start it with --"):
                reply_to(model)


@pytest.mark.parametrize(
    ("asked", "name"),
    [({"choice": FORCED}, "tool_choice"), ({"parallel": False}, "parallel_tool_calls")],
)
def test_a_refused_choice_is_named_and_never_dropped(asked, name):
    answer = refusal(400, f"Unsupported parameter: '{name}'")
    with served(server := OpenAIStandIn(), "openai", answer) as model:  # noqa: SIM117
        with pytest.raises(InputError, match=f"refuses {name}"):
            reply_to(model, **asked)
    assert len(server.bodies) == 1


def test_ollama_cannot_force_a_call_but_can_forbid_one():
    with served(server := OllamaStandIn(), "ollama") as model:
        with pytest.raises(InputError, match="tool_choice"):
            reply_to(model, choice="required")
        reply_to(model, choice="none")
    assert ["tools" in body for body in server.bodies] == [False]


def test_a_crash_of_ollamas_runner_is_not_the_models_mistake():
    crash = Answer(
        {"error": "an error was encountered while running the model: unexpected EOF"}, 500
    )
    with served(OllamaStandIn(), "ollama", crash) as model, pytest.raises(ServerError):
        reply_to(model)


def test_extra_body_cannot_replace_the_tools():
    with served(OpenAIStandIn(), "openai") as model, pytest.raises(InputError, match="extra_body"):
        reply_to(model, extra_body={"tool_choice": "none"})


def test_a_template_gets_one_system_message():
    opening = [{"role": "system", "content": "A"}, {"role": "developer", "content": "B"}]
    with served(server := VllmStandIn(), "vllm") as model:
        model.generate(opening + ASKED)
    assert server.bodies[0]["messages"] == [{"role": "system", "content": "A\n\nB"}, *ASKED]


THINKING_PART = {"type": "thinking", "thinking": [{"type": "text", "text": "Plan."}]}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "message",
    [
        {"content": "2", "reasoning_content": "Plan."},
        {"content": "2", "reasoning": "Plan."},
        {"content": "<think>\nPlan.\n</think>\n\n2"},
        {"content": [THINKING_PART, {"type": "text", "text": "2"}]},
    ],
)
def test_reasoning_goes_back_in_the_way_that_it_came(message, stream):
    answer = loose_stream(message) if stream else said(message=message)
    with served(server := OpenAIStandIn(), "openai", answer) as model:
        [reply] = model.generate(ASKED)
        model.generate(answered(reply))
        model.generate(answered(reply), keep_reasoning=False)
    assert (reply.text, reply.reasoning) == ("2", "Plan.")
    kept, stripped = (body["messages"][1] for body in server.bodies[1:])
    assert kept == {"role": "assistant", **message}
    assert stripped == {"role": "assistant", "content": "2"}


@pytest.mark.parametrize(
    ("backend", "field"),
    [("vllm", "reasoning"), ("sglang", "reasoning_content"), ("ollama", "thinking")],
)
def test_each_server_gets_reasoning_in_its_field(backend, field):
    earlier = {"role": "assistant", "content": "2", "reasoning_content": "Plan."}
    with served(server := STAND_INS[backend](), backend) as model:
        model.generate([*ASKED, earlier, *ASKED])
        if backend != "ollama":  # These stand-ins' templates write only a message's content.
            with pytest.raises(InputError, match="keep_reasoning is true"):
                model.generate([*ASKED, earlier, *ASKED], keep_reasoning=True)
    assert [body["messages"][1] for body in server.bodies] == [
        {"role": "assistant", "content": "2", field: "Plan."}
    ]


def test_reasoning_that_the_chat_api_cannot_carry_is_left_out_unless_it_must_be_kept():
    channels = "<|channel|>analysis<|message|>Plan.<|end|><|channel|>final<|message|>2"
    with served(server := OpenAIStandIn(), "openai", said(channels)) as model:
        history = answered(reply_to(model))
        reply_to(model, history)
        with pytest.raises(InputError, match="keep_reasoning is true"):
            reply_to(model, history, keep_reasoning=True)
    assert server.bodies[1]["messages"][1] == {"role": "assistant", "content": "2"}
    with pytest.raises(InputError, match="--backend openai-responses"):
        sent_to("https://api.openai.com", ASKED, decoding=DecodeSettings(keep_reasoning=True))


def test_signed_reasoning_returns_intact_and_only_to_its_issuer():
    text = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    sealed = [{"type": "reasoning.encrypted", "data": data, "index": 0} for data in "xy"]
    pieces = [text | {"text": "Pl"}, text | {"text": "an."}, text | {"signature": "s"}, *sealed]
    signed_call = call("b") | {"extra_content": {"google": {"thought_signature": "g"}}}
    answer = loose_stream(
        {"reasoning": "Plan."},
        *({"reasoning_details": [piece]} for piece in pieces),
        {"tool_calls": [call("a"), signed_call, call("c")]},
    )
    with served(server := OpenAIStandIn(), "openai", answer) as model:
        history = answered(reply_to(model))
        history[1]["reasoning_details"].append({"type": "thinking", "signature": "Anthropic's"})
        reply_to(model, history)
    assert server.bodies[1]["messages"][1] == {
        "role": "assistant",
        "content": "",
        "tool_calls": [call("a"), signed_call, call("c")],
        "reasoning_details": [text | {"text": "Plan.", "signature": "s"}, *sealed],
    }
    plain = {"role": "assistant", "content": "", "tool_calls": [call(n) for n in "abc"]}
    assert sent_to("https://api.openai.com", history)["messages"][1] == plain
    elsewhere = sent_to("https://api.deepseek.com", history)["messages"][1]
    assert elsewhere == plain | {"reasoning_content": "Plan."}


def test_claude_on_openrouter_is_asked_to_cache_a_prompt_that_comes_again():
    def content(model, is_reused):
        body = sent_to("https://openrouter.ai/api/v1", ASKED, model, is_reused=is_reused)
        return body["messages"][0]["content"]

    assert content("anthropic/claude", True)[0]["cache_control"] == {"type": "ephemeral"}
    assert content("anthropic/claude", False) == content("openai/gpt", True) == "Try it."


PRICES = {"input": 2, "cached_input": 0.5, "output": 10}
CACHED = {"prompt_tokens_details": {"cached_tokens": 600}}
OWN_KEY = {"is_byok": True, "cost_details": {"upstream_inference_cost": 1}}


@pytest.mark.parametrize(
    ("usage", "prices", "cached", "cost"),
    [
        (CACHED, PRICES, 600, 0.0013),
        ({"prompt_cache_hit_tokens": 600}, PRICES, 600, 0.0013),
        (CACHED, {"input": 2, "output": 10}, 600, 0.0022),
        ({"cost": 0}, PRICES, None, 0),
        ({"cost": 0.25, **OWN_KEY}, {}, None, 1.25),
        ({"cost": "free"}, {}, None, None),
    ],
)
def test_cached_tokens_and_cost(usage, prices, cached, cost):
    with served(OpenAIStandIn(), "openai", said(usage=USAGE | usage), prices=prices) as model:
        [reply] = model.generate(ASKED)
    assert (reply.cached_tokens, reply.cost) == (cached, pytest.approx(cost))


@pytest.mark.parametrize(
    ("prices", "words"),
    [
        ('{"input": 1, "output": 1, "cached": 1}', 'unknown key "cached"'),
        ('{"input": 1}', "lacks output"),
        ('{"input": -1, "output": 1}', "input as -1"),
        ('{"input": null, "output": 1}', "prices"),
        ('{"input": NaN, "output": 1}', "prices"),
    ],
)
def test_bad_prices_are_refused(overt_cli, prices, words):
    result = overt_cli("config", "show", "m", "--backend", "openai", "--prices", prices)
    assert result.code == 2
    assert words in result.err
