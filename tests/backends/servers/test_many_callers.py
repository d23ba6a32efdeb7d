"""One session takes unrelated requests, whose callers may leave at any time."""

import gc
import socket
import threading
import weakref
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace

import pytest

from overt.backends.servers import connection, renderings
from overt.errors import InputError, ServerError
from overt.records import Message, Request
from tests.support.processes import wait_until
from tests.support.served import connect, job
from tests.support.stand_ins import OpenAIStandIn, VllmStandIn, refusal

SOON = 60


@pytest.fixture
def server():
    with OpenAIStandIn() as stand_in:
        yield stand_in


@contextmanager
def shared_session(url, backend="openai", **load):
    with (
        connect(url, backend=backend, **load) as served,
        served.session(replace(job(), has_many_callers=True)) as session,
    ):
        yield session


def submit(session, prompt, abandoned=None):
    [future] = session.submit(Request("t", "0", prompt, (0,), abandoned=abandoned))
    return future


def test_a_failure_of_any_kind_reaches_only_its_own_caller(server):
    faults = {"key": refusal(401, "expired"), "bad": refusal(400, "no")}
    server.intercept = lambda seen: faults.get(seen.body["prompt"])
    with shared_session(server.url, max_requests=1) as session:
        failed = [submit(session, prompt) for prompt in ["key", "", *["bad"] * 12]]
        assert submit(session, "a").result(SOON).text
        assert session.has_room
    kinds = [isinstance(future.exception(), ServerError) for future in failed]
    assert kinds == [True, False, *[True] * 12]
    assert isinstance(failed[1].exception(), InputError)


def test_what_was_submitted_is_answered_after_the_session_is_left(server):
    left = threading.Event()
    server.intercept = lambda seen: left.wait(SOON) and None
    with shared_session(server.url, max_requests=1) as session:
        futures = [submit(session, prompt) for prompt in "abc"]
    left.set()
    assert all(future.result(SOON).text for future in futures)


@pytest.mark.parametrize("many", [True, False])
@pytest.mark.parametrize(("name", "kind"), [("openai", OpenAIStandIn), ("vllm", VllmStandIn)])
def test_no_prompt_outlives_its_answer(name, kind, many):
    asked = replace(job(), has_many_callers=many)
    with (
        kind() as server,
        connect(server.url, backend=name) as backend,
        backend.session(asked) as session,
    ):
        prompt = (Message("user", "Add."),)
        alive = weakref.ref(prompt[0])
        backend.render(prompt, asked.config, asked.decoding)
        futures = session.submit(Request("t", "0", prompt, (0, 1, 2)))
        assert all(future.result(SOON).text for future in futures)
        del prompt
        wait_until(lambda: gc.collect() >= 0 and alive() is None, "the prompt's release", SOON)
    counted = [seen for seen in server.seen if seen.route == "/tokenize"]
    assert sum("messages" in seen.body for seen in counted) == (name == "vllm")


def test_prompts_that_are_checked_and_never_sent_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(renderings, "_MOST_CHARACTERS", 10)
    asked = job()
    with VllmStandIn() as server, connect(server.url, backend="vllm") as backend:
        for prompt in ("first", "other", "first", "third", "first", "other"):
            backend.render(prompt, asked.config, asked.decoding)
    counted = [seen.body["prompt"] for seen in server.seen if seen.route == "/tokenize"]
    assert counted == ["first", "other", "third", "other"]


def test_a_request_that_is_abandoned_while_it_waits_is_never_sent(server):
    released, abandoned = threading.Event(), Future()
    server.intercept = lambda seen: released.wait(SOON) and None
    with shared_session(server.url, max_requests=1) as session:
        submit(session, "first")
        waiting = submit(session, "second", abandoned)
        abandoned.set_result(None)
        assert waiting.done()
        released.set()
        submit(session, "third").result(SOON)
    assert [body["prompt"] for body in server.bodies] == ["first", "third"]


@pytest.mark.parametrize("leave", [Future.cancel, lambda future: future.set_result(None)])
def test_the_pause_before_a_retry_ends_when_the_caller_leaves(server, monkeypatch, leave):
    pausing, abandoned = threading.Event(), Future()
    monkeypatch.setattr(connection, "_pause", lambda state: pausing.set() or 3600)
    server.intercept = lambda seen: refusal(503, "busy") if seen.body["prompt"] == "a" else None
    with shared_session(server.url, max_requests=1) as session:
        submit(session, "a", abandoned)
        assert pausing.wait(SOON)
        leave(abandoned)
        submit(session, "b").result(SOON)
    assert [body["prompt"] for body in server.bodies] == ["a", "b"]


@pytest.mark.parametrize("begun", [b"", b"HTTP/1.1 200 OK\r\n\r\ndata: {}\n\n"], ids=len)
@pytest.mark.parametrize("reused", [False, True])
def test_the_connection_is_shut_when_the_caller_leaves(begun, reused, caplog):
    def read_request():
        received = b""
        while not received.endswith(b"}"):
            received += peer.recv(9999)

    whole = b'{"choices": [{"text": "4", "finish_reason": "stop"}]}'
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        shared_session(f"http://127.0.0.1:{listener.getsockname()[1]}", max_requests=1) as session,
    ):
        earlier, abandoned = Future(), Future()
        answered = submit(session, "a", earlier) if reused else None
        future = submit(session, "b", abandoned)
        with listener.accept()[0] as peer:
            peer.settimeout(SOON)
            if answered:
                read_request()
                peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(whole) + whole)
                assert answered.result(SOON).text == "4"
            read_request()
            peer.sendall(begun)
            abandoned.set_result(None)
            assert (peer.recv(1), future.done()) == (b"", True)
    assert "retry" not in caplog.text


def test_a_caller_who_leaves_after_its_answer_does_not_end_the_next_request(server):
    late = Future()
    with shared_session(server.url, max_requests=1, max_retries=0) as session:
        submit(session, "a", late).result(SOON)
        server.intercept = lambda seen: late.set_result(None)
        assert submit(session, "b", Future()).result(SOON).text
    assert server.seen[-2].client_port == server.seen[-1].client_port
