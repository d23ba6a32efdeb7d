"""Addresses, headers, certificates and `extra_body`, as gateways need them."""

import json
import logging
import ssl
import subprocess

import pytest

from overt.backends.registry import check_support
from overt.config.generation_config import GenerationConfig
from overt.errors import ConfigError, InputError
from overt.settings.groups import DecodeSettings
from overt.settings.loading import LoadSettings
from tests.support.served import CHAT, Runner, connect, job, outcome, said
from tests.support.stand_ins import MODEL, STAND_INS, OpenAIStandIn, refusal

TOKEN, CODE = "blue-7f3a91", "c0de%2Fsecret"
HEADERS = ["--extra_headers", json.dumps({"x-team": f"Team {TOKEN}"})]


@pytest.fixture
def server():
    with OpenAIStandIn() as stand_in:
        yield stand_in


def test_headers_and_a_query_reach_the_server_and_nothing_else(server, overt_cli, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    url = f"{server.url}/v1/?api-version=2026-01-01&code={CODE}"
    run = Runner(overt_cli, tmp_path, url)
    server.intercept = lambda seen: refusal(
        400, f"no {TOKEN} at {seen.query}, or c0de/secret", Location=f"/?{seen.query}"
    )
    results = [run("--extra_headers", '{"x-team": "other"}', *HEADERS)]
    server.intercept = lambda seen: said(provider=TOKEN)
    results.append(run(*HEADERS))
    sent = server.seen[-1]
    assert (sent.query, sent.headers["x-team"]) == (url.partition("?")[2], f"Team {TOKEN}")
    results.append(overt_cli("config", "show", MODEL, "--base_url", url, *HEADERS))
    results.append(overt_cli("run", "--like", run.folder, "--output", tmp_path / "b"))
    assert [result.code for result in results] == [1, 0, 0, 2]
    assert "pass --base_url again" in results[-1].err
    assert run.settings["base_url"]["value"].endswith("?api-version=2026-01-01&code=<hidden>")
    assert run.settings["extra_headers"]["value"] == {"x-team": "<hidden>"}
    written = [path.read_text() for path in run.folder.iterdir()]
    everything = "".join([*written, caplog.text, *(r.out + r.err for r in results)])
    assert TOKEN not in everything
    assert "c0de" not in everything


def test_azure_gets_its_key_in_its_own_header(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-a-real-key")
    for query in ("", "?api-version=1"):
        with connect(server.url + query, backend="openai") as opened:
            outcome(opened, job())
    assert [seen.headers.get("api-key") for seen in server.seen] == [None, "not-a-real-key"]


@pytest.mark.parametrize(
    ("backend", "route"),
    [
        ("openai", "/v1/chat/completions"),
        ("openai", "/v1/completions/?a=b"),
        ("vllm", "/v1/chat/completions"),
        ("sglang", "/v1/models"),
        ("ollama", "/api/chat"),
    ],
)
def test_an_address_may_end_with_a_route(backend, route):
    with STAND_INS[backend]() as server, connect(server.url + route) as opened:
        made, error = outcome(opened, job([CHAT, "def"]))
    assert (len(made), error) == (2, None)


def test_a_certificate_is_trusted_only_if_it_is_named(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=x"
    )
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    context, server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), OpenAIStandIn()
    context.load_cert_chain(certificate, key)
    server._http.socket = context.wrap_socket(server._http.socket, server_side=True)
    url = server.url.replace("http", "https")
    with server:
        with connect(url, backend="openai") as opened:
            assert "SSL_CERT_FILE" in outcome(opened, job())[1].hint
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        with connect(url) as opened:
            assert outcome(opened, job())[1] is None
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
        with pytest.raises(InputError, match="cannot read the certificates"):
            connect(url)


def test_extra_body_and_the_penalties_are_sent_and_stored(server, overt_cli, tmp_path):
    run, extra = Runner(overt_cli, tmp_path, server.url), {"provider": {"only": ["a"]}, "top_k": 20}
    server.intercept = lambda seen: said()
    flags = ["--presence_penalty", 1.5, "--frequency_penalty", 0.5, "--temperature", 0.7]
    assert run(*flags, "--extra_body", json.dumps(extra)).code == 0
    penalties = {"presence_penalty": 1.5, "frequency_penalty": 0.5}
    assert server.bodies[0].items() >= (extra | penalties).items()
    assert {name: run.settings[name]["value"] for name in penalties} == penalties
    assert run.settings["top_k"]["note"] == "extra_body sends top_k 20"
    other = run(*flags)
    assert (other.code, "extra_body was" in other.err) == (2, True)


@pytest.mark.parametrize(
    ("backend", "extra", "allowed"),
    [
        ("openai", {"temperature": 0.7}, False),
        ("openai", {"temperature": 0}, True),
        ("openai", {"max_completion_tokens": 5}, False),
        ("openai", {"stop": ["a"]}, False),
        ("openai", {"n": 2}, False),
        ("openai", {"model": "other"}, False),
        ("openai", {"stream": True}, False),
        ("openai", {"reasoning": {"effort": "high"}}, False),
        ("openai", {"generation_config": '{"temperature": 2}'}, False),
        ("openai", {"chat_template_kwargs": {"enable_thinking": False}}, True),
        ("vllm", {"chat_template_kwargs": {"enable_thinking": False}}, False),
        ("vllm", {"truncate_prompt_tokens": 5}, False),
        ("vllm", {"priority": 1}, True),
        ("llamacpp", {"mirostat": 2}, False),
        ("ollama", {"options": {"num_predict": 5}}, False),
        ("ollama", {"options": None}, False),
        ("ollama", {"options": {"num_ctx": 8192}}, True),
        ("anthropic", {"thinking": {"type": "adaptive"}}, True),
        ("anthropic", {"system": "Be brief."}, False),
        ("torch", {"priority": 1}, False),
    ],
)
def test_extra_body_cannot_contradict_a_setting(backend, extra, allowed):
    decoding = DecodeSettings(chat=True, reasoning_effort="low", extra_body=extra)
    marked = check_support(backend, LoadSettings(backend=backend), GenerationConfig(), decoding)
    assert marked["extra_body"].support == ("applied" if allowed else "unsupported")


@pytest.mark.parametrize("setting", [{"stream": True}, {"extra_headers": {"x-team": TOKEN}}])
def test_a_local_model_refuses_the_settings_of_a_request(setting):
    with pytest.raises(ConfigError, match="torch backend cannot honour") as raised:
        connect(None, **setting)
    assert TOKEN not in str(raised.value)


def test_a_proxy_carries_requests_to_any_host_but_this_one(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url.replace("//", "//me:pw@"))
    monkeypatch.setenv("no_proxy", "")
    for url in (server.url, "http://127.0.0.2:9/v1"):
        with connect(url, backend="openai", max_retries=0) as opened:
            outcome(opened, job())
    assert [(seen.route, seen.headers.get("Proxy-Authorization")) for seen in server.seen] == [
        ("/v1/completions", None),
        ("http://127.0.0.2:9/v1/completions", "Basic bWU6cHc="),
    ]


@pytest.mark.parametrize("proxy", ["socks5://me:pw@127.0.0.1:9", "http://me:pw"])
def test_a_proxy_that_cannot_be_used_is_refused_without_its_password(monkeypatch, proxy):
    monkeypatch.setenv("http_proxy", proxy)
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(InputError, match="http:// address") as raised:
        connect("http://127.0.0.2:9/v1", backend="openai")
    assert "pw" not in str(raised.value)
