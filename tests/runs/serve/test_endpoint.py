"""`overt serve` over a provider, with OpenAI's SDK as the client."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx2
import openai
import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tests.support.endpoints import BASH, KEY, PROVIDER_KEY, calling, serving, user
from tests.support.processes import wait_until
from tests.support.stand_ins import MODEL, Chunked, events, refusal

HELLO = {"model": MODEL, "messages": [user("Hello")]}
EDIT = "cat > a.py <<'EOF'\n    return 'é\\n'\t\n\nEOF\n"


def test_replies_have_the_types_of_the_sdk(served, provider):
    provider.script = lambda body: calling("ls") if "tools" in body else {"content": "Hi"}
    for body in (HELLO, HELLO | {"tools": [BASH], "n": 2}):
        ChatCompletion.model_validate(served.post(json=body).json(), strict=True)
        stream = {"stream": True, "stream_options": {"include_usage": True}}
        *chunks, done = served.post(json=body | stream).text.strip().split("\n\n")
        assert done == "data: [DONE]"
        for chunk in chunks:
            ChatCompletionChunk.model_validate_json(chunk.removeprefix("data: "), strict=True)
    plain = served.post("/completions", json={"prompt": ["a", "b"], "n": 2}).json()
    whole = Completion.model_validate(plain, strict=True)
    assert [(choice.index, choice.text) for choice in whole.choices] == list(enumerate(["Hi"] * 4))
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (14, 12)
    assert [model.id for model in served.client.models.list()] == [MODEL]


@pytest.mark.parametrize("stream", [False, True])
def test_a_call_arrives_byte_for_byte_and_its_result_goes_back(served, provider, stream):
    provider.script = lambda _: calling(EDIT) | {"content": "I edit.", "reasoning_content": "Hm."}
    asked = {"model": MODEL, "messages": [user(f"Edit {stream}")], "tools": [BASH]}
    if stream:
        with served.client.chat.completions.stream(**asked) as chunks:
            [choice] = chunks.get_final_completion().choices
    else:
        [choice] = served.client.chat.completions.create(**asked).choices
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", "I edit.")
    assert choice.message.reasoning_content == "Hm."
    assert json.loads(call.function.arguments) == {"command": EDIT}
    result = {"role": "tool", "tool_call_id": call.id, "content": "ok"}
    served.chat([*asked["messages"], choice.message, result], tools=[BASH])
    sent = provider.bodies[-1]
    assert sent["tools"] == [BASH]
    assert sent["messages"][1]["tool_calls"] == calling(EDIT)["tool_calls"]
    assert sent["messages"][2] == result
    assert served.lines()[-1]["step"] == 2


def test_a_stream_is_passed_on_as_it_comes_and_a_late_fault_is_an_error(served, provider):
    was_read = threading.Event()

    def chunks():
        yield events(
            {"choices": [{"delta": {"content": "The first words of a reply. " * 9}}]}
        ).encode()
        assert was_read.wait(60)
        yield events({"error": {"message": "the card fell out", "code": 500}}).encode()

    provider.intercept = lambda _: Chunked(chunks())
    stream = served.chat([user("Go on")], stream=True)
    assert next(stream).choices[0].delta.content.startswith("The first")
    was_read.set()
    with pytest.raises(openai.APIError, match="the card fell out"):
        list(stream)
    assert "the card fell out" in served.lines()[-1]["fault"]


def test_streamed_text_that_turns_out_to_be_reasoning_is_an_error_only_once(provider, tmp_path):
    provider.script = lambda _: {"content": "Let me think about this at length.\n</think>\n\nYes"}

    def text():
        chunks = served.chat([user("Is it?")], stream=True)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    with serving(tmp_path / "out", *provider.flags) as served:
        with pytest.raises(openai.APIError, match="turned out to be reasoning"):
            text()
        assert text() == "Yes"


@pytest.mark.parametrize(
    "field",
    [
        {"logit_bias": {"5": 1}},
        {"response_format": {"type": "json_object"}},
        {"logprobs": True},
        {"temprature": 0.2},
        {"temperature": -1},
        {"temperature": "hot"},
        {"max_tokens": 0},
        {"max_completion_tokens": 1.5},
        {"stop": [""]},
        {"top_k": 5},  # OpenAI's API, behind the endpoint, has no such field.
        {"n": 129},
        {"stream": "yes"},
        {"messages": []},
        {"messages": [user([{"type": "image_url", "image_url": {"url": "a.png"}}])]},
        {"messages": [user("a") | {"function_call": {"name": "f"}}]},
        {"tools": [{"type": "web_search"}]},
        {"tool_choice": "required"},
    ],
    ids=str,
)
def test_a_field_that_cannot_be_applied_gets_a_400_that_names_it(served, provider, field):
    response = served.post(json=HELLO | field)
    assert response.status_code == 400
    assert next(iter(field)) in response.json()["error"]["message"]
    assert provider.bodies == []


def test_fields_that_ask_for_nothing_are_taken(served):
    idle = {"logprobs": False, "logit_bias": {}, "seed": None, "user": "me", "top_k": -1}
    assert served.post(json=HELLO | idle | {"tools": [], "tool_choice": "auto"}).status_code == 200


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff\xfe\x00", b"[" * 100_000], ids=len)
def test_a_body_that_is_no_json_object_gets_a_400(served, body):
    assert served.post(content=body).status_code == 400


def test_text_that_is_not_unicode_is_passed_on_and_stored(served, provider):
    provider.script = lambda _: {"content": "b\ud83d", "reasoning_content": "\ud83d"}
    answer = served.post(content=json.dumps({"messages": [user("a\ud83d\x00")]})).json()
    assert answer["choices"][0]["message"]["content"] == "b\ud83d"
    assert served.prompts()[-1] == ["a\ud83d\x00"]


@pytest.mark.parametrize("header", ["", "Bearer", f"Bearer {KEY}x", f"Bearer {PROVIDER_KEY}", KEY])
def test_every_route_wants_the_key(served, provider, header):
    headers = {"Authorization": header}
    assert served.post(json=HELLO, headers=headers).status_code == 401
    assert httpx2.get(served.url + "/models", headers=headers, trust_env=False).status_code == 401
    assert provider.bodies == []


def test_neither_key_reaches_the_other_side_or_a_file(served, provider):
    served.post(json=HELLO, headers={"Authorization": f"Bearer {KEY}", "x-api-key": KEY})
    assert KEY not in repr(provider.seen)
    provider.intercept = lambda seen: refusal(401, f"bad key {seen.headers['Authorization']}")
    response = served.post(json=HELLO)
    assert response.status_code == 502
    assert "bad key" in response.text
    written = "".join(path.read_text() for path in [*served.folder.iterdir(), served.log])
    assert not any(key in response.text + written for key in (KEY, PROVIDER_KEY))


def test_a_providers_fault_ends_only_its_own_request(served, provider):
    for status, passed_on in [(400, 400), (429, 429), (500, 502), (404, 502)] * 3:
        provider.intercept = lambda _, status=status: refusal(status, "not now")
        assert served.post(json=HELLO).status_code == passed_on
    provider.intercept = lambda _: None
    assert served.post(json=HELLO).status_code == 200


def raw_request(served, head, body=b""):
    address = urlsplit(served.url)
    connection = socket.create_connection((address.hostname, address.port), timeout=60)
    start = f"POST /v1/chat/completions HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {KEY}\r\n"
    connection.sendall(f"{start}{head}\r\n\r\n".encode() + body)
    return connection


def test_an_oversized_body_is_refused_before_its_end(served):
    with raw_request(served, f"Content-Length: {2**40}") as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    chunks = b"100000\r\n%b\r\n" % (b" " * 2**20) * 33
    with raw_request(served, "Transfer-Encoding: chunked", chunks) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_hangs_up_on_the_provider(tmp_path, stream):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        flags = ["--model", MODEL, "--backend", "openai", "--base_url", address]
        with serving(tmp_path / "out", *flags) as served:
            body = json.dumps(HELLO | {"stream": stream}).encode()
            with raw_request(served, f"Content-Length: {len(body)}", body):
                upstream, _ = listener.accept()
                upstream.settimeout(60)
                while b"Hello" not in (part := upstream.recv(2**16)):
                    assert part
            with upstream:
                assert upstream.recv(2**16) == b""
            wait_until(served.lines, "the record")
            assert "the client left" in served.lines()[0]["fault"]


def test_it_listens_on_loopback_with_a_new_key_and_stops_cleanly(provider, tmp_path):
    has_arrived, may_end = threading.Event(), threading.Event()
    with serving(tmp_path / "out", *provider.flags, key="") as served, ThreadPoolExecutor() as pool:
        assert urlsplit(served.url).hostname == "127.0.0.1"
        assert len(served.key) > 30
        assert served.chat([user("a")]).choices[0].message.content == "reply 1"
        assert "only POST /v1/chat/completions" in served.post("/responses", json={}).text
        provider.intercept = lambda _: has_arrived.set() or (may_end.wait(60) and None)
        pool.submit(served.post, json=HELLO)
        assert has_arrived.wait(60)
        served.process.terminate()
        assert served.process.wait(60) == 0
        may_end.set()
    assert "was stopped" in served.lines()[-1]["fault"]
    assert "Traceback" not in served.log.read_text()
    assert served.key not in served.log.read_text()


def test_a_port_in_use_is_named_and_leaves_no_folder(served, provider, overt_cli, tmp_path):
    port = urlsplit(served.url).port
    result = overt_cli("serve", *provider.flags, "--port", port, "--output", tmp_path / "out")
    assert (result.code, result.out) == (2, "")
    assert f"cannot listen on port {port}" in result.err
    assert not (tmp_path / "out").exists()
