"""Replies of every shape: streamed, with reasoning, with wrong counts, or broken off."""

from dataclasses import replace

import pytest

from overt.errors import ConfigError, InputError
from overt.records import Message
from tests.support.jobs import run_job
from tests.support.served import CHAT, connect, job, outcome, said
from tests.support.stand_ins import (
    CHAT_STAND_INS,
    STAND_INS,
    Answer,
    OllamaStandIn,
    OpenAIStandIn,
    Parrot,
    SglangStandIn,
    VllmStandIn,
    events,
)


def read(answer, backend="openai", **config):
    with CHAT_STAND_INS[backend]() as server, connect(server.url, backend=backend) as opened:
        server.intercept = lambda seen: answer
        return outcome(opened, job([CHAT], **config))


def delta(reason=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": reason}]}


THINKING = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}
SHAPES = {
    "parts": said([THINKING, {"type": "text", "text": "4"}, {"type": "reference"}, "2"]),
    "reasoning": said("42", message={"reasoning": "Hm"}),
    "reasoning_content": said("42", message={"reasoning_content": "Hm", "reasoning": "Hm"}),
    "tags": said("<think>\nHm\n</think>\n\n42"),
    "opened by the template": said("Hm</think>42", reason="eos_token"),
    "refusal": said(None, message={"refusal": "42", "reasoning": "Hm"}),
    "streamed parts": Answer(events(delta(content=[THINKING]), delta("stop", content="42"))),
    "streamed with comments and CRLF": Answer(
        (
            ": busy\n\n"
            + events(delta(reasoning="H"), delta(reasoning="m"), delta("stop", content="42"))
        ).replace("\n", "\r\n")
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_answer_and_the_reasoning_are_told_apart(shape):
    [made], _ = read(SHAPES[shape])
    assert (made.text, made.reasoning, made.finish_reason) == ("42", "Hm", "eos")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("backend", CHAT_STAND_INS)
def test_stop_strings_cut_the_answer_alone(backend, stream):
    text = "<think>a\ndef draft</think>b \ndef c"
    with (
        CHAT_STAND_INS[backend](Parrot(text)) as server,
        connect(server.url, backend=backend, stream=stream) as opened,
    ):
        [made] = run_job(opened, job([CHAT], stop_strings=["\ndef"], max_new_tokens=64))
    assert (made.text, made.reasoning, made.finish_reason) == ("b ", "a\ndef draft", "stop")
    assert (made.prompt_tokens, made.completion_tokens) == (len(CHAT[0].content), len(text))
    assert made.reasoning_tokens == (11 if backend in ("vllm", "sglang") else None)
    assert server.bodies[0]["stream"] is stream


@pytest.mark.parametrize("backend", STAND_INS)
def test_a_streamed_continuation_is_the_plain_one(backend):
    made = []
    with STAND_INS[backend]() as server:
        for stream in (False, True):
            with connect(server.url, backend=backend, stream=stream) as opened:
                made += run_job(opened, job(stop_strings=["+"]))
    assert made[0] == made[1]
    assert (made[0].text, made[0].finish_reason) == ("\n    return a ", "stop")


@pytest.mark.parametrize(
    "prompt",
    [
        (Message("user", "Add.<think>\n"),),
        (Message("user", "Add."), Message("assistant", "<think>\nOkay,")),
    ],
)
def test_a_draft_in_reasoning_that_the_template_or_a_prefill_opened_is_no_answer(prompt):
    with VllmStandIn(Parrot("def draft(): ...")) as server, connect(server.url) as opened:
        [made] = run_job(opened, job([prompt], max_new_tokens=9))
    assert (made.text, made.reasoning, made.finish_reason) == ("", "def draft", "length")


@pytest.mark.parametrize(
    ("usage", "counts"),
    [
        ("n/a", (None, None, None)),
        ({"prompt_tokens": "n/a", "completion_tokens": 7.5}, (None, None, None)),
        ({"prompt_tokens": -1, "completion_tokens": True, "reasoning_tokens": 10**30}, (None,) * 3),
        (
            {"completion_tokens": 9, "completion_tokens_details": {"reasoning_tokens": 7}},
            (None, 9, 7),
        ),
        (
            {"prompt_tokens": 1, "completion_tokens": 9, "reasoning_tokens": 7, "total_tokens": 17},
            (1, 16, 7),
        ),
    ],
)
def test_only_true_counts_are_kept(usage, counts):
    [made], _ = read(said(usage=usage))
    assert (made.prompt_tokens, made.completion_tokens, made.reasoning_tokens) == counts


@pytest.mark.parametrize(
    ("backend", "answer"),
    [
        ("openai", said(reason="insufficient_system_resource")),
        ("openai", said(reason=None)),
        ("vllm", said(reason="aborted")),
        ("sglang", said(reason="server_interrupted")),
        ("openai", Answer(events(delta(content="def")))),
        ("openai", Answer(events(delta(content="def")) + 'data: {"choi')),
        ("openai", Answer(events(delta(content="def"), {"error": "lost"}, delta("stop")))),
        ("openai", Answer("[" * 100_000)),
        ("openai", Answer('{"a":' * 100_000, 400)),
        ("ollama", Answer({"message": {"content": "def f"}, "done": False})),
        ("anthropic", Answer({"content": [], "stop_reason": "pause_turn"})),
        ("anthropic", Answer(events({"type": "message_start", "message": {"stop_reason": None}}))),
    ],
)
def test_a_broken_answer_is_no_sample(backend, answer):
    made, error = read(answer, backend)
    assert made == []
    assert error is not None


PREFILLED = (*CHAT, Message("assistant", "def"))


@pytest.mark.parametrize("backend", CHAT_STAND_INS)
def test_a_last_assistant_message_is_continued_or_refused(backend):
    with CHAT_STAND_INS[backend]() as server, connect(server.url, backend=backend) as opened:
        if backend in ("openai", "ollama"):
            with pytest.raises(InputError, match="cannot be continued"):
                list(run_job(opened, job([PREFILLED])))
            assert server.bodies == []
        else:
            list(run_job(opened, job([PREFILLED])))
            assert server.bodies[0]["messages"][-1] == {"role": "assistant", "content": "def"}
            assert backend == "anthropic" or server.bodies[0]["continue_final_message"]


@pytest.mark.parametrize(
    ("decoding", "think"),
    [
        ({}, True),
        ({"reasoning_effort": "low"}, "low"),
        ({"reasoning_effort": "none"}, False),
        ({"chat_template_kwargs": {"enable_thinking": False}}, False),
    ],
)
def test_ollama_is_always_told_whether_to_think(decoding, think):
    reply = {"message": {"content": "42", "thinking": "Hm"}, "done": True, "done_reason": "stop"}
    with OllamaStandIn() as server, connect(server.url) as opened:
        server.capabilities, server.intercept = ["thinking"], lambda seen: Answer(reply)
        [made] = run_job(opened, job([CHAT], decoding=decoding))
    assert (server.bodies[0]["think"], made.text, made.reasoning) == (think, "42", "Hm")


@pytest.mark.parametrize("backend", ["vllm", "sglang", "ollama"])
@pytest.mark.parametrize(
    "decoding", [{"chat_template_kwargs": {"enable_thinking": False}}, {"reasoning_effort": "low"}]
)
def test_what_the_servers_template_never_reads_is_refused(backend, decoding):
    with STAND_INS[backend]() as server, connect(server.url) as opened:  # noqa: SIM117
        with pytest.raises(ConfigError, match=f"{next(iter(decoding))} is .* cannot honour"):
            list(run_job(opened, job([CHAT], decoding=decoding)))


def test_a_system_prompt_that_the_servers_template_drops_is_refused():
    with VllmStandIn() as server, connect(server.url) as opened:
        server.tokens_of = lambda body: server.writer.encode(body["messages"][-1:])
        with pytest.raises(ConfigError, match="leaves a system message out"):
            list(
                run_job(opened, job([CHAT], decoding={"chat": True, "system_prompt": "Be brief."}))
            )


def test_logprobs_are_refused_where_they_are_not_given():
    with OpenAIStandIn() as server, connect(server.url) as opened:  # noqa: SIM117
        with pytest.raises(ConfigError, match="log-probabilities"):
            list(run_job(opened, replace(job(), logprobs=True)))


def test_anthropic_takes_no_plain_text():
    with CHAT_STAND_INS["anthropic"]() as server, connect(f"{server.url}/v1/messages") as opened:  # noqa: SIM117
        with pytest.raises(InputError, match="pass --chat"):
            list(run_job(opened, job()))


@pytest.mark.parametrize(("ids", "parts"), [([7, 8], (None, "42")), ([1, 7, 8], ("42", ""))])
def test_what_vllms_parser_takes_for_reasoning_needs_a_mark(ids, parts):
    special = {"<think>": 1, "</think>": 2}

    class Marking(Parrot):
        def encode(self, prompt):
            return [special[prompt]] if str(prompt) in special else super().encode(prompt)

    choice = {"message": {"reasoning": "42"}, "finish_reason": "stop", "token_ids": ids}
    with VllmStandIn(Marking()) as server, connect(server.url) as opened:
        server.intercept = lambda seen: Answer({"choices": [choice]})
        [made] = run_job(opened, job([CHAT]))
    assert (made.reasoning, made.text) == parts


def test_sglang_is_asked_for_marks_that_are_special_tokens():
    special = {"[THINK]": 1, "[/THINK]": 2, "<|pad|>": 3}

    class Marking(Parrot):
        def encode(self, prompt):
            return [special[prompt]] if str(prompt) in special else super().encode(prompt)

    with SglangStandIn(Marking()) as server, connect(server.url) as opened:
        server.intercept = lambda seen: said(
            "draftanswer"
            if seen.body["skip_special_tokens"]
            else "[THINK]draft[/THINK]answer<|pad|>"
        )
        [made] = run_job(opened, job([CHAT]))
    assert (made.reasoning, made.text) == ("draft", "answer")
