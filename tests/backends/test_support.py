import json

import pytest

from overt.backends.registry import (
    check_support,
    open_backend,
    refuse_unsupported,
    rules_of,
)
from overt.backends.support import UNLISTED
from overt.config.generation_config import GenerationConfig
from overt.errors import ConfigError
from overt.settings.base import declarations, resolve
from overt.settings.groups import DecodeSettings, declared
from overt.settings.layers import Layer
from overt.settings.loading import SERVERS, LoadSettings
from tests.support.generated_docs import assert_page_holds
from tests.support.source_copy import SourceCopy

BACKENDS = declarations(LoadSettings)["backend"].choices
GROUPS = (GenerationConfig, DecodeSettings, LoadSettings)


def from_the_model(**values):
    return resolve(GenerationConfig, [Layer("model", "generation_config.json", values, True)])


def marked(backend, config):
    return check_support(backend, config, DecodeSettings())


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
def test_only_real_settings_are_listed_and_the_defaults_run(backend):
    assert {*rules_of(backend), *rules_of(backend, beams=True)} <= declared(GROUPS).keys()
    groups = LoadSettings(backend=backend), GenerationConfig(), DecodeSettings()
    refuse_unsupported(backend, check_support(backend, *groups))


@pytest.mark.parametrize(
    ("backend", "beams", "unread"),
    [
        ("torch", 1, "pad_token_id renormalize_logits"),
        ("torch", 2, "pad_token_id batch_size share_rows"),
        ("jax", 1, "pad_token_id renormalize_logits"),
    ],
)
def test_a_setting_that_a_path_never_reads_is_not_shown_as_applied(backend, beams, unread):
    config = GenerationConfig(num_beams=beams, pad_token_id=1, renormalize_logits=True)
    entries = check_support(backend, config, DecodeSettings(batch_size=2, share_rows=False))
    given = {name: entry for name, entry in entries.items() if entry.source == "argument"}
    assert {name for name, e in given.items() if e.support != "applied"} == set(unread.split())
    refuse_unsupported(backend, entries)


@pytest.mark.parametrize(
    "setting",
    [{"peft_model": "adapter"}, {"automodel_kwargs": {"n_layer": 1}}, {"modeltype": "seq2seq"}],
)
def test_keras_refuses_a_load_setting_of_pytorch(setting):
    with pytest.raises(ConfigError, match=f"{next(iter(setting))} is .* jax backend cannot honour"):
        open_backend("m", None, LoadSettings(backend="jax", **setting))


def test_keras_takes_a_hub_token_and_a_causal_model():
    load = LoadSettings(backend="jax", modeltype="causal", automodel_kwargs={"token": "t"})
    assert check_support("jax", load) == dict(load.explain())


NEW_SETTINGS = {
    "new_generation": ("settings/generation.py", "GenerationSettings"),
    "new_decoding": ("settings/groups.py", "DecodeSettings"),
    "new_loading": ("settings/loading.py", "LoadSettings"),
}
PATHS = {backend: ["--backend", backend] for backend in BACKENDS}
PATHS["torch beams"] = ["--backend", "torch", "--num_beams", "2"]


@pytest.fixture(scope="module")
def with_new_settings(tmp_path_factory):
    """What each command says on each backend, once settings are declared and nothing else done."""
    folder = tmp_path_factory.mktemp("new-settings")
    source = SourceCopy(folder)
    for name, (file, group) in NEW_SETTINGS.items():
        source.add_field(file, group, f'{name}: int = setting(0, "No backend has code for it")')
    (folder / "model").mkdir()
    (folder / "model/config.json").write_text('{"model_type": "llama", "eos_token_id": 2}')
    commands = {}
    for path, backend in PATHS.items():
        model = ["--model", str(folder / "model"), *backend]
        commands[path, "neutral"] = ["config", "show", *model, "--json"]
        for name in NEW_SETTINGS:
            flags = [*model, f"--{name}", "3"]
            commands[path, name, "show"] = ["config", "show", *flags, "--json"]
            commands[path, name, "generate"] = ["generate", *flags, "x"]
            run = ["run", *flags, "--tasks", "starter", "--output", str(folder / "run")]
            commands[path, name, "run"] = run
    # No backend is opened, so the test needs no framework and no server.
    stub = "import unittest.mock as m, overt.backends.registry as r; r.open_backend = m.MagicMock()"
    return dict(zip(commands, source.run(list(commands.values()), stub), strict=True))


@pytest.mark.parametrize("name", NEW_SETTINGS)
@pytest.mark.parametrize("path", PATHS)
def test_a_new_setting_is_unsupported_until_a_backend_lists_it(with_new_settings, path, name):
    neutral, shown = with_new_settings[path, "neutral"], with_new_settings[path, name, "show"]
    assert (neutral.code, "cannot honour" in neutral.text) == (0, False)
    assert json.loads(shown.out)["settings"][name]["support"] == "unsupported"
    for command in ("generate", "run"):
        refused = with_new_settings[path, name, command]
        assert refused.code == 2
        assert f"{name} is 3, which the {path.split()[0]} backend cannot honour" in refused.text
        assert "use --backend torch" not in refused.text


def test_the_docs_table_is_the_codes():
    words = {"applied": "yes", "unsupported": "no"}
    columns = {"torch": rules_of("torch"), "torch, beams": rules_of("torch", beams=True)}
    columns |= {backend: rules_of(backend) for backend in BACKENDS}
    rows = {}
    for name in declared(GROUPS[:2]):
        kinds = (rules.get(name, UNLISTED).kind for rules in columns.values())
        rows.setdefault(tuple(words.get(kind, kind) for kind in kinds), []).append(f"`{name}`")
    lines = [("Setting", *columns), ("---",) * (len(columns) + 1)]
    lines += [(", ".join(names), *cells) for cells, names in rows.items()]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    assert_page_holds("backends.md", "support", table)
