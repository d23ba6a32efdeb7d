import pytest

from overt.backends.registry import (
    settle_backend,
)
from overt.errors import InputError, ServerError
from overt.settings.loading import LoadSettings
from tests.support.source_copy import SourceCopy
from tests.support.stand_ins import MODEL, STAND_INS, OpenAIStandIn, VllmStandIn


@pytest.mark.parametrize("suffix", ["", "/", "/v1", "/v1/"])
@pytest.mark.parametrize("backend", STAND_INS)
def test_a_server_is_recognised_by_its_address(backend, suffix):
    with STAND_INS[backend]() as server:
        entry = settle_backend(LoadSettings(base_url=server.url + suffix)).explain()["backend"]
    assert (entry.value, entry.source) == (backend, "server")


def test_a_locked_server_is_recognised_only_where_it_can_be():
    with VllmStandIn(key="k") as vllm:
        assert settle_backend(LoadSettings(base_url=vllm.url)).backend == "vllm"
    with OpenAIStandIn(key="k") as other, pytest.raises(InputError, match="pass --backend"):
        settle_backend(LoadSettings(base_url=other.url))


def test_a_chosen_backend_is_not_second_guessed():
    with VllmStandIn() as server:
        assert (
            settle_backend(LoadSettings(base_url=server.url, backend="openai")).backend == "openai"
        )
    assert server.seen == []


def test_a_stopped_server_is_a_fault_of_the_machine():
    with OpenAIStandIn() as server:
        settings = LoadSettings(base_url=server.url, max_retries=0)
    with pytest.raises(ServerError, match="cannot reach"):
        settle_backend(settings)


OTHER_ROUTES = ["/props", "/api/tags", "/api/version"]


@pytest.mark.parametrize(
    ("answers", "backend", "asked"),
    [
        ({"/v1/models": {"data": [{"owned_by": "llamacpp"}]}}, "llamacpp", []),
        ({"/props": {"default_generation_settings": {}}}, "llamacpp", OTHER_ROUTES[:1]),
        ({"/api/tags": {"models": []}, "/version": {"version": 1}}, "ollama", OTHER_ROUTES[:2]),
        ({"/version": {"version": 1}}, "vllm", [*OTHER_ROUTES, "/version"]),
        ({"/v1/models": {"data": [{}]}, "/version": {"version": 1}}, "openai", OTHER_ROUTES),
    ],
)
def test_probes_go_from_the_surest_sign_to_the_weakest(answers, backend, asked):
    with OpenAIStandIn() as server:
        server.tell = lambda route, body: answers.get(route)
        assert settle_backend(LoadSettings(base_url=server.url)).backend == backend
    assert [seen.route for seen in server.seen] == ["/v1/models", *asked]


NEW_DIALECT = """
from overt.backends.servers.dialects.openai import OpenAI
from overt.backends.support import server_rules


class Novel(OpenAI):
    probes = (("/novel", "ready"),)
    rules = server_rules("max_new_tokens")


DIALECT = Novel()
"""


def test_a_new_server_is_one_file_and_its_name(tmp_path):
    source = SourceCopy(tmp_path)
    source.replace("settings/loading.py", '"llamacpp", "vllm",', '"novel", "llamacpp", "vllm",')
    (source.package / "backends/servers/dialects/novel.py").write_text(NEW_DIALECT)
    with OpenAIStandIn() as server:
        server.tell = lambda route, body: {"ready": True} if route == "/v1/novel" else None
        command = ["generate", "x", "--model", MODEL, "--base_url", server.url]
        command += ["--max_new_tokens", "32"]
        plain, sampled = source.run([command, [*command, "--temperature", "0.5"]])
    assert "return a + b" in plain.text
    assert "temperature is 0.5, which the novel backend cannot honour" in sampled.text
