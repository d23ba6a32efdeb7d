import socket
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest
from anthropic.types import ErrorResponse

import overt
from overt.backends.servers import connection
from overt.errors import InputError
from overt.records import Request
from tests.support.scripted import write_task
from tests.support.served import connect, job, outcome
from tests.support.stand_ins import HANG_UP, MODEL, Answer, OpenAIStandIn, refusal

KEY = "sk-not-a-real-key"


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The waits between retries, which are noted and not made."""
    waits, pause = [], connection._pause
    monkeypatch.setattr(connection, "_pause", lambda state: waits.append(pause(state)) or 1e-6)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    return waits


@pytest.fixture
def server():
    with OpenAIStandIn() as stand_in:
        yield stand_in


def attempt(server, asked=None, **load):
    with connect(server.url, backend="openai", **load) as backend:
        return outcome(backend, asked or job())


def in_turn(*answers):
    remaining = iter(answers)
    return lambda seen: next(remaining, None)


@pytest.mark.parametrize("fault", [HANG_UP, refusal(429, "slow"), refusal(503, "loading")])
def test_a_transient_fault_is_retried_with_the_same_request(server, fault):
    server.intercept = in_turn(fault, fault)
    made, error = attempt(server)
    assert (len(made), error) == (1, None)
    assert server.bodies == [server.bodies[0]] * 3


def test_retries_are_bounded_and_back_off(server, pauses):
    server.intercept = lambda seen: refusal(500, "out of memory")
    made, error = attempt(server, max_retries=3)
    assert (made, len(server.bodies)) == ([], 4)
    assert "answered 500: out of memory" in error.message
    assert all(0.5 <= pause <= 2**n for n, pause in enumerate(pauses))


def test_retry_after_is_honoured_in_seconds_and_as_a_date(server, pauses, monkeypatch):
    monkeypatch.setattr(connection, "time", SimpleNamespace(time=lambda: 0, monotonic=lambda: 0))
    date = "Thu, 01 Jan 1970 00:01:40 GMT"
    server.intercept = in_turn(*(refusal(429, "slow", Retry_After=when) for when in (7, date, "?")))
    assert attempt(server)[1] is None
    assert pauses[:2] == [7, 100]
    assert pauses[2] <= 4


def test_a_very_long_retry_after_ends_the_job(server):
    server.intercept = lambda seen: refusal(429, "daily quota", Retry_After=3600)
    _, error = attempt(server, job(["a", "b"]), max_requests=1)
    assert len(server.bodies) == 1
    assert "3600 seconds" in error.hint


@pytest.mark.parametrize(
    ("status", "hint"), [(401, "OPENAI_API_KEY"), (404, "--served_model_name"), (307, "redirects")]
)
def test_a_fault_of_every_request_ends_the_job_at_once(server, status, hint):
    server.intercept = lambda seen: refusal(status, "no")
    made, error = attempt(server, job("abcdef"), max_requests=1)
    assert (made, len(server.bodies)) == ([], 1)
    assert f"answered {status}" in error.message
    assert hint in error.hint


def test_a_rejected_request_leaves_its_samples_out_and_the_rest_goes_on(server):
    server.intercept = lambda seen: refusal(400, "bad") if seen.body["prompt"] == "b" else None
    made, error = attempt(server, job("abc", samples=20), max_requests=1)
    assert sorted(c.problem_id for c in made) == ["0"] * 20 + ["2"] * 20
    assert sum(body["prompt"] == "b" for body in server.bodies) == 3
    assert "answered 400: bad" in error.message


def test_a_run_scores_all_but_the_rejected_sample_and_the_same_command_finishes_it(
    server, tmp_path, overt_cli, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    tasks = [write_task(tmp_path / "a.jsonl", 3), write_task(tmp_path / "b.jsonl", 2)]
    command = ["run", "--model", MODEL, "--base_url", server.url, "--output", tmp_path / "run"]
    command += ["--tasks", tasks[0], "--tasks", tasks[1], "--max_new_tokens", 32]
    command += ["--backend", "openai"]
    server.intercept = lambda seen: refusal(400, KEY) if "Add 2" in seen.body["prompt"] else None
    first = overt_cli(*command)
    assert (first.code, "answered 400" in first.err) == (1, True)
    a, b = overt.Run(tmp_path / "run").summary["tasks"].values()
    assert (a["scored"], a["pending"], "pass@1" in a, b["scored"]) == (2, 1, False, 2)

    server.intercept = lambda seen: None
    assert (overt_cli(*command).code, len(server.bodies)) == (0, 6)
    assert overt.Run(tmp_path / "run").summary["tasks"]["a"]["scored"] == 3
    assert KEY not in first.err + "".join(p.read_text() for p in (tmp_path / "run").iterdir())


def test_a_server_that_rejects_everything_is_not_asked_for_everything(server):
    server.intercept = lambda seen: refusal(400, "this model is retired")
    _, error = attempt(server, job(map(str, range(500))), max_requests=1)
    assert len(server.bodies) == 10
    assert "this model is retired" in error.message


def test_a_server_that_dies_leaves_what_it_finished(server):
    def die_at_c(seen):
        if seen.body["prompt"] == "c":
            server.stop()
            return HANG_UP
        return None

    server.intercept = die_at_c
    made, error = attempt(server, job("abcdef"), max_requests=1)
    assert [c.problem_id for c in made] == ["0", "1"]
    assert f"cannot reach {server.url}" in error.message


def test_a_silent_server_times_out_without_a_retry(server):
    released = threading.Event()
    server.intercept = lambda seen: released.wait() and HANG_UP
    try:
        _, error = attempt(server, request_timeout=0.05)
    finally:
        released.set()
    assert "--request_timeout" in error.hint
    assert len(server.bodies) <= 1


def test_requests_overlap_up_to_the_limit_and_no_further(server):
    three_at_once, inside, most = threading.Barrier(3, timeout=600), [], []

    def meet(seen):
        inside.append(seen)
        three_at_once.wait()
        most.append(len(inside))
        three_at_once.wait()
        inside.remove(seen)

    server.intercept = meet
    made, error = attempt(server, job("abc", samples=4), max_requests=3)
    assert (len(made), error, max(most)) == (12, None, 3)


def test_a_session_takes_requests_while_others_are_in_flight(server):
    released = threading.Event()

    def hold_slow(seen):
        if seen.body["prompt"] == "slow":
            released.wait(30)

    server.intercept = hold_slow
    with (
        connect(server.url, backend="openai", max_requests=2) as backend,
        backend.session(job()) as session,
    ):
        [slow] = session.submit(Request("t", "0", "slow", (0,)))
        for number in range(1, 4):
            [quick] = session.submit(Request("t", str(number), "a", (0,)))
            assert quick.result(30).problem_id == str(number)
        assert (slow.done(), session.has_room) == (False, True)
        more = session.submit(Request("t", "4", "slow", (0, 1, 2)))
        assert not session.has_room
        released.set()
        assert [future.result(30).sample for future in (slow, *more)] == [0, 0, 1, 2]


def test_the_key_is_sent_and_never_shown(server, monkeypatch, caplog):
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\n")
    server.key = KEY
    assert attempt(server)[1] is None
    server.intercept = in_turn(Answer(f"proxy saw {KEY}", 502), refusal(401, f"{KEY} expired"))
    _, error = attempt(server)
    assert "expired" in error.message
    assert "proxy saw" in caplog.text
    assert KEY not in f"{error}{caplog.text}"


def test_a_key_goes_only_to_the_kind_of_server_that_it_is_for(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with connect(server.url):
        pass
    with connect(server.url, backend="vllm") as backend:
        outcome(backend, job())
    assert server.bodies
    assert not [seen for seen in server.seen if "Authorization" in seen.headers]


@pytest.mark.parametrize("value", [None, "", "kéy"])
def test_a_named_key_must_be_there_and_is_not_repeated(server, monkeypatch, value):
    if value is not None:
        monkeypatch.setenv("hf_pasted", value)
    with pytest.raises(InputError) as raised:
        attempt(server, api_key_env="hf_pasted")
    assert (value or "hf_pasted") not in str(raised.value)
    assert server.seen == []


def test_the_headers_of_openais_client_steer_the_retries(server, pauses):
    again = refusal(400, "try again", x_should_retry="true", retry_after_ms=250, Retry_After=9)
    server.intercept = in_turn(again, refusal(503, "never", x_should_retry="false"))
    _, error = attempt(server)
    assert (len(server.bodies), pauses, "never" in error.message) == (2, [0.25], True)


def test_a_spent_quota_ends_the_job_at_once(server):
    spent = {"message": "You exceeded your current quota", "code": "insufficient_quota"}
    server.intercept = lambda seen: Answer({"error": spent}, 429)
    _, error = attempt(server, job("abc"), max_requests=1)
    assert (len(server.bodies), "add credit" in error.hint) == (1, True)


def test_the_timeout_ends_an_answer_that_trickles_for_ever():
    def trickle():
        with listener.accept()[0] as peer, suppress(OSError):
            peer.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while not time.sleep(0.005):
                peer.sendall(b" ")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=trickle, daemon=True).start()
        server = SimpleNamespace(url=f"http://127.0.0.1:{listener.getsockname()[1]}")
        _, error = attempt(server, request_timeout=0.2)
    assert "--request_timeout" in error.hint


@pytest.mark.parametrize(
    ("message", "delay", "pause"), [("Please retry in 49.5s.", "49s", 49.5), ("Slow", "31s", 31)]
)
def test_the_wait_in_geminis_body_is_honoured(server, pauses, message, delay, pause):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}]
    error = {"code": 429, "message": message, "status": "RESOURCE_EXHAUSTED", "details": details}
    server.intercept = in_turn(Answer([{"error": error}], 429))
    assert (attempt(server)[1], pauses) == (None, [pause])


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (
            429,
            {"type": "rate_limit_error", "details": {"error_code": f"{kind}_spend_limit_reached"}},
        )
        for kind in ("enforced", "contract", "linked_organization")
    ]
    + [(400, {"type": "invalid_request_error", "message": "your specified API usage limits"})],
)
def test_a_spent_cap_of_anthropics_ends_the_job_at_once(server, status, error):
    answer = ErrorResponse.model_validate({"type": "error", "error": {"message": "No", **error}})
    server.intercept = lambda seen: Answer(answer.to_dict(), status)
    _, failure = attempt(server, job("abc"), max_requests=1)
    assert (len(server.bodies), "spending limit" in failure.hint) == (1, True)


def test_connections_are_kept_alive(server, monkeypatch):
    made, create = [], socket.create_connection
    monkeypatch.setattr(
        socket, "create_connection", lambda *a, **k: made.append(create(*a, **k)) or made[-1]
    )
    with connect(server.url, backend="openai") as backend:
        outcome(backend, job())
        assert made[-1].getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


def test_a_connection_that_the_server_has_dropped_is_replaced_with_no_pause(server, pauses):
    server.intercept = in_turn(None, HANG_UP, HANG_UP)
    made, error = attempt(server, job("ab"), max_requests=1)
    assert (len(made), error, pauses[0], pauses[1] > 0) == (2, None, 0, True)


@pytest.mark.parametrize("prompt", ["Größe 🙂", "half a pair: \ud83d"], ids=ascii)
def test_any_text_reaches_the_server_unchanged(server, prompt):
    assert (attempt(server, job([prompt]))[1], server.bodies[0]["prompt"]) == (None, prompt)
