"""Streams that are long, split anywhere, interrupted by errors or never closed."""

import json
import threading
import tracemalloc
from contextlib import nullcontext
from itertools import count, repeat
from types import SimpleNamespace

import anthropic
import pytest
from openai.types.responses import ResponseError, ResponseErrorEvent

import overt
from overt.backends.servers import connection, line, wire
from overt.errors import ServerError
from tests.support.served import Runner
from tests.support.stand_ins import CHAT_STAND_INS, MODEL, Answer, Chunked, OpenAIStandIn, events

DONE = "data: [DONE]\n\n"


def delta(text, reason=None):
    return {"choices": [{"delta": {"content": text}, "finish_reason": reason}]}


def lines(*values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


def finished_stream(backend, *texts):
    if backend == "ollama":
        parts = [{"message": {"content": text}, "done": False} for text in texts]
        return lines(*parts, {"message": {"content": ""}, "done": True, "done_reason": "stop"})
    if backend == "anthropic":
        parts = [{"type": "content_block_delta", "delta": {"text": text}} for text in texts]
        ending = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}
        return events(*parts, ending, {"type": "message_stop"})
    return events(*map(delta, texts), delta("", "stop")) + DONE


def generate(server, backend="openai", **settings):
    load = {"backend": backend, "base_url": server.url, "stream": True, "chat": True}
    with overt.Model.from_pretrained(MODEL, **load, max_new_tokens=64, **settings) as model:
        return model.generate("Add.")


def reply_to(answer, backend="openai", **settings):
    with CHAT_STAND_INS[backend]() as server:
        server.intercept = lambda seen: answer
        [reply] = generate(server, backend, **settings)
    return reply


@pytest.fixture
def held_open():
    """Makes an answer that sends a text, and then nothing until the test is over."""
    test_is_over = threading.Event()

    def chunks(text):
        yield text.encode()
        test_is_over.wait()

    yield lambda text: Chunked(chunks(text))
    test_is_over.set()


@pytest.mark.parametrize("data", ['{"message": "lost"}', '{"error": {"message": "lost"}}', "lost"])
def test_an_error_event_is_not_undone_by_a_normal_finish(data):
    stream = f"{events(delta('def'))}event: error\ndata: {data}\n\n{events(delta('', 'stop'))}"
    with pytest.raises(ServerError, match="cannot be used: lost"):
        reply_to(Answer(stream + DONE))


@pytest.mark.parametrize("form", ['data: {{"error": {}}}', "error: {}"], ids=["new", "old"])
def test_an_error_in_llamacpps_stream_leaves_the_sample_pending(form, overt_cli, tmp_path):
    error = {"code": 500, "message": "Context size has been exceeded.", "type": "server_error"}
    stream = events({"content": "def", "stop": False}) + form.format(json.dumps(error)) + "\n\n"
    routes = {"/props": {"default_generation_settings": {}}, "/apply-template": {"prompt": "Add."}}
    with OpenAIStandIn() as server:
        server.generating, server.intercept = ("/completion",), lambda seen: Answer(stream)
        server.tell = lambda route, body: routes.get(route)
        run = Runner(overt_cli, tmp_path, server.url, "llamacpp")
        result = run("--stream", "--max_retries", 0)
    assert (result.code, run.samples) == (1, [])
    assert "answered 500: Context size has been exceeded." in result.err


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"], ids=repr)
def test_an_event_may_have_several_lines_with_any_end(line_end):
    rows = json.dumps(delta("42", "stop"), indent=1).splitlines()
    stream = "".join(f"data:{row}{line_end}" for row in rows).encode()
    assert reply_to(Chunked(bytes([byte]) for byte in stream)).text == "42"


def test_text_after_the_finish_is_ignored_but_the_usage_is_read():
    again = delta("42", "length") | {"usage": {"completion_tokens": 2}}
    reply = reply_to(Answer(events(delta("4"), delta("2", "stop"), again) + DONE))
    assert (reply.text, reply.finish_reason, reply.completion_tokens) == ("42", "eos", 2)


@pytest.mark.parametrize("backend", ["openai", "anthropic", "ollama"])
def test_a_finished_stream_that_is_held_open_is_an_answer(backend, held_open):
    assert reply_to(held_open(finished_stream(backend, "4", "2")), backend).text == "42"


def test_an_unfinished_stream_that_falls_silent_times_out(held_open):
    with pytest.raises(ServerError, match="no whole answer"):
        reply_to(held_open(events(delta("4"))), request_timeout=0.2)


def test_a_stream_that_never_ends_meets_the_size_limit(monkeypatch):
    monkeypatch.setattr(wire, "_LARGEST_ANSWER", 10_000)
    with pytest.raises(ServerError, match="exceeds 10000 bytes"):
        reply_to(Chunked(repeat(events(delta("4")).encode())), max_retries=0)


@pytest.mark.parametrize(
    ("kind", "requests"),
    [
        ("overloaded_error", 2),
        ("api_error", 2),
        ("rate_limit_error", 2),
        ("timeout_error", 2),
        ("invalid_request_error", 1),
    ],
)
def test_anthropics_transient_error_events_are_retried(kind, requests, monkeypatch):
    monkeypatch.setattr(connection, "_pause", lambda state: 0)
    error = {"type": "error", "error": {"type": kind, "message": "Not now"}}
    with CHAT_STAND_INS["anthropic"]() as server:
        server.intercept = lambda seen: Answer(f"event: error\n{events(error)}")
        with pytest.raises(ServerError, match="Not now"):
            generate(server, "anthropic", max_retries=1)
    assert len(server.bodies) == requests


@pytest.mark.parametrize("backend", ["openai", "ollama"])
def test_a_stream_may_be_split_at_any_byte(backend):
    texts = ("é", "a\x85b\u2028c", "🙂")
    stream = ("\ufeff\n" + finished_stream(backend, *texts)).encode()
    assert reply_to(Chunked(bytes([byte]) for byte in stream), backend).text == "".join(texts)


def test_the_last_event_need_not_be_closed():
    assert reply_to(Answer(events(delta("4"), delta("2", "stop")).rstrip())).text == "42"


def test_a_server_may_ignore_the_wish_for_a_stream():
    whole = {"choices": [{"message": {"content": "42"}, "finish_reason": "stop"}]}
    assert reply_to(Answer("\n\n" + json.dumps(whole, indent=2))).text == "42"


def test_a_page_in_place_of_a_stream_is_quoted():
    with pytest.raises(ServerError, match="cannot be used: <html>Sign in"):
        reply_to(Answer("<html>Sign in</html>"))


def test_streams_follow_each_other_on_one_connection(monkeypatch):
    monkeypatch.setattr(wire, "_WAIT_FOR_THE_END", 600)
    with (
        OpenAIStandIn() as server,
        overt.Model.from_pretrained(MODEL, base_url=server.url, stream=True) as model,
    ):
        server.intercept = lambda seen: Chunked([finished_stream("openai", "42").encode()])
        model.generate("a")
        model.generate("b")
    assert server.seen[-2].client_port == server.seen[-1].client_port


@pytest.mark.parametrize("backend", ["openai", "anthropic", "ollama"])
def test_a_long_stream_is_not_kept(backend):
    stream = finished_stream(backend, *(f"{n:4}" for n in range(10_000))).encode()
    reply_to(Answer(finished_stream(backend, "imports")), backend)
    answer = Chunked(stream[at : at + 999] for at in range(0, len(stream), 999))
    tracemalloc.start()
    try:
        reply = reply_to(answer, backend)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(reply.text) == 40_000
    assert peak < 600_000


@pytest.mark.parametrize("failed", [False, True], ids=["error", "response.failed"])
@pytest.mark.parametrize(
    ("code", "requests"), [("server_error", 2), ("rate_limit_exceeded", 2), ("invalid_prompt", 1)]
)
def test_transient_errors_of_the_responses_api_are_retried(failed, code, requests, monkeypatch):
    monkeypatch.setattr(connection, "_pause", lambda state: 0)
    error = ResponseError(code=code, message="Not now").to_dict()
    event = ResponseErrorEvent(type="error", sequence_number=1, **error).to_dict()
    if failed:
        event = {"type": "response.failed", "response": {"status": "failed", "error": error}}
    with OpenAIStandIn() as server:
        server.intercept = lambda seen: Answer(events(event))
        with pytest.raises(ServerError, match="Not now"):
            generate(server, max_retries=1)
    assert len(server.bodies) == requests


def test_only_events_keep_a_long_stream_from_timing_out(monkeypatch):
    monkeypatch.setattr(line, "time", SimpleNamespace(monotonic=count(step=100).__next__))
    padding = " " * 70_000  # More than one read takes.
    lively = [events(delta("4") | {"id": padding}).encode()] * 99 + [
        events(delta("", "stop")).encode()
    ]
    assert reply_to(Chunked(lively), request_timeout=5000).text == "4" * 99
    with pytest.raises(ServerError, match="no further part"):
        reply_to(Chunked([f":{padding}\n\n".encode()] * 99 + lively), request_timeout=5000)


@pytest.mark.parametrize("budget", [21_333, 21_334])
def test_anthropic_is_asked_for_a_stream_where_its_own_client_demands_one(budget):
    with CHAT_STAND_INS["anthropic"]() as server:
        load = {"backend": "anthropic", "base_url": server.url, "chat": True}
        with overt.Model.from_pretrained(MODEL, **load, max_new_tokens=budget) as model:
            assert model.generate("Add.")[0].text
        streamed = server.bodies[0]["stream"]
        with (
            anthropic.Anthropic(base_url=server.url, api_key="none") as client,
            pytest.raises(ValueError, match="Streaming is required") if streamed else nullcontext(),
        ):
            messages = [{"role": "user", "content": "Add."}]
            client.messages.create(model=MODEL, max_tokens=budget, messages=messages)
