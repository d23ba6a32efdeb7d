import subprocess
import sys

import pytest

from overt.backends.registry import (
    check_support,
    open_backend,
    refuse_unsupported,
    rules_of,
    settle_backend,
)
from overt.backends.support import SETTINGS
from overt.config.generation_config import GenerationConfig
from overt.errors import ConfigError, InputError, ServerError
from overt.settings.base import declarations, resolve
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Layer
from overt.settings.loading import SERVERS, LoadSettings
from tests.support.generated_docs import assert_page_holds
from tests.support.stand_ins import STAND_INS, OpenAIStandIn, VllmStandIn

BACKENDS = declarations(LoadSettings)["backend"].choices


def from_the_model(**values):
    return resolve(GenerationConfig, [Layer("model", "generation_config.json", values, True)])


def marked(backend, config):
    return check_support(backend, config, DecodeSettings())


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


@pytest.mark.parametrize("backend", SERVERS)
def test_there_is_no_default_address(backend):
    with pytest.raises(InputError, match="--base_url"):
        open_backend("m", None, LoadSettings(backend=backend))


def test_a_refusal_names_each_setting_with_its_source_and_its_fix():
    config = from_the_model(num_beams=4, do_sample=True).override(top_k=5)
    with pytest.raises(ConfigError) as raised:
        refuse_unsupported("openai", marked("openai", config))
    told = str(raised.value)
    assert "top_k is 5, which the openai backend cannot honour" in told
    assert "set by: generation_config.json" in told
    assert "--num_beams '1', pass --generation_config none" in told


def test_an_inactive_setting_stops_nothing():
    entries = marked("openai", from_the_model(top_k=20, min_length=0, pad_token_id=2))
    refuse_unsupported("openai", entries)
    assert (entries["top_k"].value, entries["top_k"].active) == (20, False)


def test_what_the_server_decides_is_never_recorded_as_our_value():
    entries = marked("openai", from_the_model(do_sample=True, eos_token_id=2))
    left = {name: entry.value for name, entry in entries.items() if entry.source == "server"}
    names = "top_k min_p typical_p repetition_penalty eos_token_id skip_special_tokens"
    assert left == dict.fromkeys(names.split())
    assert entries["eos_token_id"].unused[0].value == [2]


@pytest.mark.parametrize("backend", SERVERS)
def test_end_tokens_that_nobody_named_are_the_servers(backend):
    assert marked(backend, GenerationConfig())["eos_token_id"].source == "server"


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_setting_has_a_rule_and_the_defaults_run(backend):
    assert rules_of(backend).keys() == SETTINGS.keys()
    refuse_unsupported(backend, marked(backend, GenerationConfig()))


def test_a_server_needs_no_framework():
    code = (
        "import sys, overt.backends.registry, overt.backends.servers.backend;"
        "print({'torch', 'transformers', 'keras', 'jax', 'distributed'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_docs_table_is_the_codes():
    words = {"applied": "yes", "emulated": "emulated", "unsupported": "no"}
    rows = {}
    for name in SETTINGS:
        kinds = (rules_of(backend)[name].kind for backend in BACKENDS)
        rows.setdefault(tuple(words.get(kind, kind) for kind in kinds), []).append(f"`{name}`")
    lines = [("Setting", *BACKENDS), ("---",) * (len(BACKENDS) + 1)]
    lines += [(", ".join(names), *cells) for cells, names in rows.items()]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    assert_page_holds("backends.md", "support", table)
