import pytest

from overt.errors import ConfigError
from overt.settings.loading import LoadSettings

URL = "http://127.0.0.1:8080"


@pytest.mark.parametrize(
    "values",
    [
        {"base_url": "https://me:hunter2@example.org/v1"},
        {"base_url": "me:hunter2@example.org"},
        {"base_url": "example.org/v1?key=hunter2"},
        {"base_url": ["https://example.org/v1?key=hunter2"]},
        {"base_url": URL, "extra_headers": "x-team: hunter2"},
        {"base_url": URL, "extra_headers": {"x-team": ["hunter2"]}},
        {"base_url": URL, "extra_headers": {"x-team: hunter2": ""}},
        {"base_url": URL, "extra_headers": {"x-team": "hunter2\r\nx-other: 1"}},
        {"base_url": URL, "extra_headers": {"Content-Length": "hunter2"}},
        {"base_url": URL, "api_key_env": "sk-hunter2"},
    ],
)
def test_a_secret_in_a_setting_is_refused_without_repeating_it(values):
    with pytest.raises(ConfigError, match=r"base_url|api_key_env|extra_headers") as raised:
        LoadSettings(**values)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "url", ["", "localhost:8080", "ftp://a", "http://", "http://a:b", "http://[", "http://a b"]
)
def test_an_address_must_be_http(url):
    with pytest.raises(ConfigError, match="not an http or https address"):
        LoadSettings(base_url=url)


@pytest.mark.parametrize("server", [{"backend": "ollama"}, {"base_url": URL}])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("precision", "fp32"),
        ("device", "cuda"),
        ("modeltype", "causal"),
        ("peft_model", "adapter"),
        ("automodel_kwargs", {"a": 1}),
    ],
)
def test_how_to_load_weights_cannot_be_asked_of_a_server(server, name, value):
    with pytest.raises(ConfigError, match=f"{name} is .* a server loads the model by itself"):
        LoadSettings(**server, **{name: value})


def test_a_servers_precision_is_not_recorded_as_ours():
    entry = LoadSettings(backend="llamacpp", base_url=URL).explain()["precision"]
    assert (entry.value, entry.source) == (None, "server")


def test_an_address_does_not_go_with_a_local_backend_unless_that_came_later():
    with pytest.raises(ConfigError, match="base_url names a server"):
        LoadSettings(backend="torch", base_url=URL)
    assert LoadSettings(backend="vllm", base_url=URL).override(backend="torch").base_url is None
