"""OpenAI's Responses API, against the types of its SDK."""

import pytest
from openai.types.responses import Response, ResponseStreamEvent
from openai.types.responses.response_create_params import ResponseCreateParams

from overt.backends.servers.dialect import dialect_of
from overt.errors import ConfigError, InputError, ServerError
from overt.models.model import Model
from tests.support.served import Runner
from tests.support.stand_ins import MODEL, Answer, OpenAIStandIn, ResponsesStandIn, events, refusal
from tests.support.tool_use import (
    ARGUMENTS,
    ASKED,
    FORCED,
    TOOLS,
    answered,
    built,
    check_type,
    reply_to,
    served,
)

BACKEND = "openai-responses"
SUMMARY = [{"type": "summary_text", "text": "Plan."}]
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": SUMMARY, "encrypted_content": "sealed"}
LATER_THOUGHT = THOUGHT | {"id": "rs_2", "summary": []}
CALL = {"type": "function_call", "call_id": "a", "name": "run_code", "arguments": ARGUMENTS}
USAGE = {"input_tokens": 1000, "output_tokens": 20, "total_tokens": 1020}
USAGE["input_tokens_details"] = {"cached_tokens": 600, "cache_write_tokens": 100}
USAGE["output_tokens_details"] = {"reasoning_tokens": 15}


def message(text, **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    head = {"type": "message", "id": "m", "role": "assistant", "status": "completed"}
    return head | {"content": content} | fields


def response(output, status, fields):
    head = {"id": "r", "object": "response", "created_at": 1, "model": MODEL, "usage": USAGE}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    return built(Response, **head, output=list(output), status=status, **fields)


def whole(*output, status="completed", **fields):
    return Answer(response(output, status, fields))


def event(kind, **fields):
    return built(ResponseStreamEvent, type=f"response.{kind}", sequence_number=0, **fields)


def streamed(*output, status="completed", **fields):
    parts = [event("created", response=response([], "in_progress", {}))]
    parts += [event("output_item.done", output_index=n, item=item) for n, item in enumerate(output)]
    if status != "in_progress":
        parts.append(event(status, response=response(output, status, fields)))
    return Answer(events(*parts))


@pytest.mark.parametrize("answer", [whole, streamed])
def test_a_reply_goes_back_item_for_item(answer):
    output = (
        THOUGHT,
        message("On it.", phase="commentary"),
        CALL,
        LATER_THOUGHT,
        CALL | {"call_id": "b"},
    )
    prices = {"input": 2, "cached_input": 0.5, "cache_write": 3, "output": 10}
    settings = {"prices": prices, "stream": answer is streamed, "reasoning_effort": "high"}
    before = [{"role": "developer", "content": "Be brief."}, *ASKED]
    with served(server := ResponsesStandIn(), BACKEND, answer(*output), **settings) as model:
        [reply] = model.generate(before, tools=TOOLS)
        model.generate(answered(reply, before), tools=TOOLS, keep_reasoning=True)
    assert (reply.text, reply.reasoning, reply.finish_reason) == ("On it.", "Plan.", "eos")
    counts = (
        reply.prompt_tokens,
        reply.cached_tokens,
        reply.completion_tokens,
        reply.reasoning_tokens,
    )
    assert (counts, reply.cost) == ((1000, 600, 20, 15), pytest.approx(0.0014))
    first, second = server.bodies
    assert (first["store"], first["reasoning"]) == (False, {"effort": "high"})
    assert [tool["strict"] for tool in first["tools"]] == [False, False]
    assert second["reasoning"]["context"] == "all_turns"
    assert second["input"] == [
        *before,
        THOUGHT,
        {"role": "assistant", "content": "On it.", "phase": "commentary"},
        *output[2:],
        *({"type": "function_call_output", "call_id": n, "output": "ok"} for n in "ab"),
    ]
    check_type(ResponseCreateParams, second)


@pytest.mark.parametrize(
    ("choice", "sent"), [("none", "none"), (FORCED, {"type": "function", "name": "run_code"})]
)
def test_the_choice_of_tools(choice, sent):
    with served(server := ResponsesStandIn(), BACKEND, whole(CALL)) as model:
        reply_to(model, choice=choice, parallel=False)
    [body] = server.bodies
    assert (body["tool_choice"], body["parallel_tool_calls"]) == (sent, False)
    check_type(ResponseCreateParams, body)


@pytest.mark.parametrize("answer", [whole, streamed])
def test_incomplete_and_refused_replies_are_samples(answer):
    def cut(why, *output):
        return answer(*output, status="incomplete", incomplete_details={"reason": why})

    answers = [
        cut("max_output_tokens", THOUGHT),
        cut("max_output_tokens", CALL | {"arguments": "", "status": "incomplete"}),
        cut("content_filter", message("So")),
        answer(message("", content=[{"type": "refusal", "refusal": "No."}])),
    ]
    with served(server := ResponsesStandIn(), BACKEND, *answers) as model:
        spent = reply_to(model)
        unfinished, blocked, refused = (reply_to(model, answered(spent)) for _ in range(3))
    assert (spent.text, spent.finish_reason) == ("", "length")
    assert [item["role"] for item in server.bodies[1]["input"]] == ["user", "user"]
    assert unfinished.tool_calls[0].error
    assert (blocked.finish_reason, refused.text) == ("content_filter", "No.")


FAILED = {"status": "failed", "error": {"code": "server_error", "message": "Oops"}}


@pytest.mark.parametrize(
    "answer", [whole(**FAILED), streamed(**FAILED), streamed(message("So"), status="in_progress")]
)
def test_a_failed_reply_is_never_a_sample(answer):
    with served(ResponsesStandIn(), BACKEND, answer) as model, pytest.raises(ServerError):
        model.generate(ASKED)


def test_the_pieces_of_a_stream():
    place = {"item_id": "i", "output_index": 0}
    parts = [
        event("reasoning_summary_text.delta", **place, summary_index=0, delta="Plan."),
        event("output_text.delta", **place, content_index=0, delta="2", logprobs=[]),
        event("function_call_arguments.delta", **place, delta="{"),
    ]
    assert list(map(dialect_of(BACKEND).piece, parts)) == [("", "Plan."), ("2", ""), ("", "")]


def test_what_the_api_cannot_take_is_refused():
    earlier = {"role": "assistant", "content": "2", "reasoning_content": "Plan."}
    answer = refusal(400, "Unsupported parameter: 'reasoning.effort' is not supported.")
    with served(ResponsesStandIn(), BACKEND, answer) as model:
        with pytest.raises(InputError, match="not plain text"):
            model.generate("x")
        with pytest.raises(InputError, match="cannot be continued"):
            model.generate([*ASKED, earlier])
        with pytest.raises(InputError, match="a message's name"):
            model.generate([ASKED[0] | {"name": "ann"}])
        with pytest.raises(InputError, match=r"reasoning of messages\[1\]"):
            model.generate([*ASKED, earlier, *ASKED], keep_reasoning=True)
        with pytest.raises(ConfigError, match=r"reasoning_effort is .*high"):
            model.generate(ASKED, reasoning_effort="high")


def test_an_address_that_ends_in_responses_is_recognised():
    with ResponsesStandIn() as server:
        server.intercept = lambda seen: whole(message("2"))
        with Model.from_pretrained(MODEL, base_url=f"{server.url}/v1/responses") as model:
            assert model.generate(ASKED)[0].text == "2"


def test_a_model_without_encrypted_reasoning_runs():
    error = {"message": "Encrypted content is not supported with this model.", "param": "include"}
    with served(ResponsesStandIn(), BACKEND, Answer({"error": error}, 400), whole(CALL)) as model:
        assert reply_to(model).tool_calls


def test_a_run_goes_on_without_a_temperature(overt_cli, tmp_path):
    no_temperature = refusal(400, "Unsupported parameter: 'temperature' is not supported.")
    with ResponsesStandIn() as server:
        server.intercept = lambda s: (
            no_temperature if "temperature" in s.body else whole(message("2"))
        )
        run = Runner(overt_cli, tmp_path, server.url, BACKEND)
        assert run("--prices", '{"input": 1, "output": 50}').code == 0
    stored = [(s["text"], s["cached_tokens"], s["cost"]) for s in run.samples]
    assert stored == [("2", 600, 0.002)] * 3


@pytest.mark.parametrize("status", [400, 404])
def test_a_model_that_exists_only_there_names_the_backend(overt_cli, tmp_path, status):
    words = "This model is only supported in v1/responses and not in v1/chat/completions."
    with OpenAIStandIn() as server:
        server.intercept = lambda seen: refusal(status, words)
        assert "--backend openai-responses" in Runner(overt_cli, tmp_path, server.url)().err
