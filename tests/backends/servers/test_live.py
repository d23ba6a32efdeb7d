"""A job's callbacks get final pieces while the server still writes."""

import json
import random
import threading
from dataclasses import replace

import pytest

import overt
from overt.backends.servers import connection
from overt.backends.servers.live.growing import GrowingReply
from overt.backends.stops import find_stop
from overt.reasoning.formats import UNKNOWN_FORMAT, reply_format
from overt.reasoning.marks import FAMILIES
from overt.reasoning.splitting import split_reasoning
from overt.records import Message
from tests.support.served import CHAT, connect, job, outcome
from tests.support.stand_ins import (
    CHAT_STAND_INS,
    MODEL,
    Answer,
    Chunked,
    OpenAIStandIn,
    Parrot,
    events,
    refusal,
)

SOON = 60
ROUNDS = 150
COUNTED = {"usage": {"completion_tokens_details": {"reasoning_tokens": 0}}}


def chunk(reason=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": reason}]}


def listen(url, backend="openai", prompts=(CHAT,), texts=None, load=None, **config):
    """The completions, any error, and the pieces of text and of reasoning."""
    texts, thoughts = [] if texts is None else texts, []
    asked = replace(
        job(prompts, max_new_tokens=128, **config),
        on_text=lambda _, piece: texts.append(piece),
        on_reasoning=lambda _, piece: thoughts.append(piece),
    )
    with connect(url, backend=backend, **{"max_requests": 1, **(load or {})}) as served:
        return *outcome(served, asked), texts, thoughts


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(connection, "_pause", lambda state: 0)
    with OpenAIStandIn() as stand_in:
        yield stand_in


def test_a_piece_arrives_before_the_server_writes_the_next(server):
    arrived, pieces = threading.Semaphore(0), []

    def chunks():
        for text in ("x =", " 1", "\nd", "one", "\nde", "f f"):
            yield events({"choices": [{"text": text}]}).encode()
            if not text.startswith(("\n", "f")):
                assert arrived.acquire(timeout=SOON)
        yield events({"choices": [{"text": "", "finish_reason": "length"}]}).encode()

    server.intercept = lambda seen: Chunked(chunks())
    with overt.Model.from_pretrained(MODEL, base_url=server.url, stop_strings=["\ndef"]) as model:
        [done] = model.generate("a", on_text=lambda text: (pieces.append(text), arrived.release()))
    assert (pieces, done.text) == (["x =", " 1", "\ndone"], "x = 1\ndone")


@pytest.mark.parametrize("backend", CHAT_STAND_INS)
def test_reasoning_and_answer_come_apart_on_every_server(backend):
    reply = "<think>\nEND is a word. Add them.\n</think>\n\nIt is a < b END of it"
    with CHAT_STAND_INS[backend](Parrot(reply)) as server:
        [done], _, texts, thoughts = listen(server.url, backend, stop_strings=["END"])
    assert "".join(texts) == done.text == "It is a < b "
    assert "".join(thoughts) == done.reasoning == "END is a word. Add them."
    assert min(len(texts), len(thoughts)) > 4


def test_reasoning_that_the_server_sets_apart_is_passed_on_as_it_is(server):
    parts = [chunk(reasoning_content="Hm"), chunk(reasoning_content=", so.\n"), chunk(content="4")]
    server.intercept = lambda seen: Answer(events(*parts, chunk("stop", content="2")))
    assert listen(server.url)[2:] == (["4", "2"], ["Hm", ", so.\n"])


@pytest.mark.parametrize(
    ("reply", "pieces"), [("Add them.</think>42", ["42", "42"]), ("42", ["42", "4", "2"])]
)
def test_an_unseen_template_holds_text_back_until_a_reply_shows_it(server, reply, pieces):
    server.writer = Parrot(reply)
    assert listen(server.url, prompts=[CHAT, CHAT])[2] == pieces


@pytest.mark.parametrize(("begun", "requests"), [("", 2), ("\nde", 2), ("x = ", 1)])
def test_a_broken_stream_is_retried_only_if_nothing_was_passed_on(server, begun, requests):
    broken = iter([Answer(events({"choices": [{"text": begun}]}, {"error": {"code": 503}}))])
    server.intercept = lambda seen: next(broken, None)
    made, error, texts, _ = listen(server.url, prompts=["a"], stop_strings=["\ndef"])
    assert (len(server.bodies), bool(error)) == (requests, requests == 1)
    assert "".join(texts) == (made[0].text if made else begun)


def test_a_stream_that_a_filter_ends_keeps_what_was_passed_on(server):
    blocked = {"error": {"code": "content_filter", "message": "No"}}
    server.intercept = lambda seen: Answer(events({"choices": [{"text": "x = "}]}, blocked))
    [done], _, texts, _ = listen(server.url, prompts=["a"])
    assert (done.text, done.finish_reason, texts) == ("x = ", "content_filter", ["x = "])


def test_an_answer_that_is_asked_for_again_without_a_field_gives_no_pieces(server):
    first_has_come, settled = threading.Event(), threading.Event()

    class Pieces(list):
        def append(self, piece):
            super().append(piece)
            settled.set()

    def intercept(seen):
        if seen.body["prompt"] == "late":
            first_has_come.set()
            assert settled.wait(SOON)
        elif first_has_come.wait(SOON) and "seed" in seen.body:
            return refusal(400, "Unsupported parameter: 'seed'")
        return None

    server.intercept, server.writer = intercept, Parrot("x")
    load = {"max_requests": 2}
    made, _, texts, _ = listen(server.url, prompts=["late", "a"], texts=Pieces(), load=load)
    assert (len(made), len(server.bodies), texts) == (2, 4, ["x", "x"])


def test_a_server_that_refuses_streams_gives_whole_texts(server, caplog):
    error = {
        "message": "Your organization must be verified to stream this model",
        "param": "stream",
    }
    server.intercept = lambda seen: seen.body["stream"] and Answer({"error": error}, 400)
    made, _, texts, _ = listen(server.url, prompts="ab")
    assert texts == [done.text for done in made]
    assert [body["stream"] for body in server.bodies] == [True, False, False]
    assert caplog.text.count("refuses streams") == 1


def test_an_error_of_the_callback_is_not_blamed_on_the_server(server):
    with overt.Model.from_pretrained(MODEL, base_url=server.url) as model, pytest.raises(KeyError):
        model.generate("a", on_text={}.__getitem__)


def test_a_server_that_has_set_reasoning_apart_sends_only_answers_as_text():
    answers = iter([[chunk(reasoning_content="Hm")], [chunk(content="The answer is 42.")]])
    with CHAT_STAND_INS["vllm"]() as server:
        server.intercept = lambda seen: Answer(events(*next(answers), chunk("stop") | COUNTED))
        opened = (Message("user", "Add.\n<think>"),)
        assert listen(server.url, "vllm", [opened] * 2)[2:] == (["The answer is 42."], ["Hm"])


def test_text_after_the_finish_is_not_passed_on(server):
    parts = [("4", None), ("2", "stop"), ("!", None)]
    stream = events(*({"choices": [{"text": text, "finish_reason": why}]} for text, why in parts))
    server.intercept = lambda seen: Answer(stream)
    assert listen(server.url, prompts=["a"])[2] == ["4", "2"]


@pytest.mark.parametrize(
    ("field", "pieces"), [("content", ["42"]), ("reasoning_content", ["4", "2"])]
)
def test_text_waits_after_a_mark_that_vllm_drops_unless_it_parses_them(field, pieces):
    written = {1: "[THINK]", 2: "Hm", 3: "[/THINK]", 4: "4", 5: "2"}
    ids = {text: [token] for token, text in written.items()}
    deltas = [{}, {field: "Hm"}, {}, {"content": "4"}, {"content": "2"}]
    parts = [{"delta": delta, "token_ids": [token]} for token, delta in enumerate(deltas, 1)]
    stream = events(*({"choices": [part]} for part in parts), chunk("length"))
    writer = Parrot()
    writer.encode = lambda prompt: ids.get(str(prompt), [9, 9])
    writer.decode = lambda tokens: "".join(written.get(token, "x") for token in tokens)
    with CHAT_STAND_INS["vllm"](writer) as server:
        server.intercept = lambda seen: Answer(stream)
        assert listen(server.url, "vllm")[2:] == (pieces, ["Hm"])


WORDS = [
    *(
        "Add",
        " them",
        ".",
        "\n",
        "\n\n",
        " ",
        "`",
        '"',
        " tag",
        " # ",
        "a < b",
        "x[0]",
        "END",
        "EN",
    ),
    *("```python\nx = 1\n```\n", "analysis", "assistant", "<|return|>", "<|START_RESPONSE|>"),
]


def follow(pieces, form):
    texts, thoughts = [], []
    reply = GrowingReply(form, ["END"], texts.append, thoughts.append, may_be_opened=False)
    for piece in pieces:
        reply.add(piece)
    return "".join(texts), "".join(thoughts)


@pytest.mark.parametrize("marks", FAMILIES, ids=lambda marks: json.dumps(marks.start))
def test_no_later_text_takes_a_piece_back(marks):
    draw, live = random.Random(marks.start), 0
    for _ in range(ROUNDS):
        form = draw.choice(
            [UNKNOWN_FORMAT, reply_format(marks.start), reply_format("", marks.start)]
        )
        parts = [*WORDS, *WORDS, marks.start, marks.end, marks.end.strip()]
        thought, answer = ("".join(draw.choices(parts, k=draw.randrange(12))) for _ in "ab")
        reply = f"{'' if form.opened else marks.start}\nWell, {thought}{marks.end}{answer}"
        size = draw.choice([1, 3, 20])
        text, reasoning = follow((reply[at : at + size] for at in range(0, len(reply), size)), form)
        whole = split_reasoning(reply, form)
        assert whole.answer[: find_stop(whole.answer, ["END"])].startswith(text), reply
        assert (whole.reasoning or "").startswith(reasoning), reply
        live += bool(text)
    assert live > ROUNDS / 10
