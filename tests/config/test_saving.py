import json

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from overt.config.generation_config import GenerationConfig
from overt.errors import ConfigError, InputError
from overt.settings.base import resolve
from overt.settings.layers import Layer
from overt.settings.transformers_keys import SETTINGS
from tests.support.model_folders import contents, model_folder, settings_of

load = GenerationConfig.from_pretrained

ID, COUNT, SHARE = st.integers(1, 9), st.integers(1, 300), st.floats(0.01, 0.99)
IDS = st.lists(ID, max_size=3)
SEQUENCE = st.lists(ID, min_size=1, max_size=3)
BY_TYPE = {bool: st.booleans(), int: COUNT, float: SHARE, str: st.text(), tuple[int, ...]: IDS}
BY_NAME = {
    "temperature": st.sampled_from([0, 1]) | SHARE,
    "num_return_sequences": st.integers(1, 2),
    "stop_strings": st.lists(st.text(min_size=1), max_size=2),
    "bad_words_ids": st.lists(SEQUENCE, max_size=2),
    "sequence_bias": st.lists(st.tuples(SEQUENCE, st.floats(allow_nan=False)), max_size=2),
    "exponential_decay_length_penalty": st.tuples(COUNT, SHARE),
    "early_stopping": st.sampled_from([False, True, "never"]),
}
VALUES = st.fixed_dictionaries(
    {},
    optional={
        name: (BY_NAME[name] if name in BY_NAME else BY_TYPE[d.kind]) | st.just(d.default)
        for name, d in SETTINGS.items()
    },
)
seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)


@st.composite
def configs(draw):
    """A user's values over a model's, so that some are inactive or overruled."""
    layers = [Layer("model", "m", draw(VALUES), shipped=True), Layer("argument", "", draw(VALUES))]
    try:
        return resolve(GenerationConfig, layers)
    except ConfigError:
        assume(False)


@pytest.mark.slow
@seeded
@given(configs(), st.sampled_from([None, "named"]))
def test_save_then_load_is_the_identity(tmp_path_factory, config, name):
    from transformers import GenerationConfig as Theirs

    own = {"eos_token_id": [2, 7], "min_length": 3, "top_p": 0.5, "chat_format": "x"}
    folder = model_folder(tmp_path_factory.mktemp("m"), generation_config=own)
    path = config.save_pretrained(folder, name)
    assert load(folder, name) == load(path) == config
    assert load(load(folder, name).save_pretrained(folder / "again")) == config
    theirs = Theirs.from_pretrained(folder, path.name)
    is_set = config.explain()["max_new_tokens"].source != "default"
    budget = config.max_new_tokens if is_set else None
    assert (theirs.do_sample, theirs.max_new_tokens) == (config.do_sample, budget)


INDEPENDENT = ("repetition_penalty", "no_repeat_ngram_size", "guidance_scale", "pad_token_id")
SOME = st.dictionaries(st.sampled_from(INDEPENDENT), st.integers(1, 3))


@seeded
@given(SOME, SOME, st.none() | SOME, SOME)
def test_the_highest_layer_that_sets_a_key_wins(tmp_path_factory, legacy, own, chosen, typed):
    folder = model_folder(tmp_path_factory.mktemp("m"), legacy, generation_config=own, mine=chosen)
    choice = [] if chosen is None else [folder / "mine.json"]
    entries = settings_of(folder, *choice, **typed).explain()
    for name in INDEPENDENT:
        of_model = (legacy | own) if name == "pad_token_id" else own if chosen is None else {}
        stack = [("argument", typed), ("file", chosen or {}), ("model", of_model)]
        setters = [(source, values[name]) for source, values in stack if name in values]
        expected = [*setters, ("default", SETTINGS[name].default)][0]
        assert (entries[name].source, entries[name].value) == expected


def test_a_default_stays_unset_until_it_is_edited(tmp_path):
    path = GenerationConfig(temperature=0.8).save_pretrained(tmp_path)
    saved = json.loads(path.read_text())
    assert (saved["do_sample"], saved["top_k"], "max_new_tokens" in saved) == (True, 0, False)
    assert load(tmp_path).explain()["top_k"].source == "default"
    path.write_text(json.dumps(saved | {"top_k": 9}))
    assert load(tmp_path).top_k == 9


def test_an_emptied_list_stays_set(tmp_path):
    path = GenerationConfig(eos_token_id=[]).save_pretrained(tmp_path)
    assert "eos_token_id" not in json.loads(path.read_text())
    assert settings_of(model_folder(tmp_path / "m", {"eos_token_id": 2}), path).eos_token_id == ()


def test_saving_keeps_a_models_unknown_keys_and_special_ids(tmp_path):
    own = {"eos_token_id": [2, 7], "chat_format": {"a": 1}, "use_cache": False, "num_beams": 2}
    model = model_folder(tmp_path / "m", {"pad_token_id": 0}, generation_config=own)
    elsewhere = load(model).save_pretrained(tmp_path / "elsewhere")
    assert own.items() <= json.loads(elsewhere.read_text()).items()
    replaced = json.loads(GenerationConfig(top_k=3).save_pretrained(model).read_text())
    assert (replaced["chat_format"], replaced["pad_token_id"]) == ({"a": 1}, 0)
    assert settings_of(model) == GenerationConfig(top_k=3, eos_token_id=[2, 7], pad_token_id=0)


def test_what_transformers_saves_is_read(tmp_path):
    from transformers import GenerationConfig as Theirs

    values = {"do_sample": True, "top_p": 0.9, "eos_token_id": 2, "stop_strings": "\n"}
    values |= {"bad_words_ids": [[1, 2]], "exponential_decay_length_penalty": (3, 1.5)}
    Theirs(**values, sequence_bias={(5,): -1.0}, use_cache=True).save_pretrained(tmp_path)
    assert load(tmp_path) == GenerationConfig(**values, sequence_bias=[[[5], -1.0]])


@pytest.mark.parametrize("name", [None, "named"])
def test_transformers_generates_from_a_saved_file_as_from_complete_arguments(tmp_path, name):
    import torch
    from transformers import AutoModelForCausalLM
    from transformers import GenerationConfig as Theirs

    from tests.support.tiny_models import tiny_gpt2

    def generate(model, **options):
        torch.manual_seed(0)
        return model.generate(torch.tensor([[5, 6, 7]]), **options).tolist()

    folder = tiny_gpt2(tmp_path / "m")
    plain = AutoModelForCausalLM.from_pretrained(folder)
    expected = generate(plain, do_sample=True, temperature=9.0, top_k=0, max_new_tokens=30)
    load(folder, repetition_penalty=50, no_repeat_ngram_size=1, top_p=0.1).save_pretrained(folder)
    path = GenerationConfig(temperature=9, max_new_tokens=30).save_pretrained(folder, name)
    options = {"generation_config": Theirs.from_pretrained(folder, path.name)} if name else {}
    assert generate(AutoModelForCausalLM.from_pretrained(folder), **options) == expected


@pytest.mark.parametrize("name", ["greedy", "None", "../up", "a b", "", "a.json"])
def test_a_name_that_could_not_be_loaded_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="name"):
        GenerationConfig().save_pretrained(tmp_path / "m", name)
    assert not list(tmp_path.iterdir())


def test_loading_names_the_stored_configs(tmp_path):
    GenerationConfig(top_k=3).save_pretrained(tmp_path, "narrow")
    for name in (None, "wide"):
        with pytest.raises(ConfigError, match="narrow"):
            load(tmp_path, name)
    assert load(tmp_path, "narrow", top_p=0.5) == GenerationConfig(top_k=3, top_p=0.5)


def test_the_save_command(tmp_path, overt_cli):
    model = model_folder(tmp_path, generation_config={"num_beams": 2})
    save = ("config", "save", model, "--name")
    result = overt_cli(*save, "a", "--generation_config", "bigcode", "--top_k", 5)
    assert result.out == f"{model}/a_generation_config.json\n"
    overt_cli(*save, "b", "--generation_config", "a", "--temperature", 0.6)
    assert load(model, "b") == GenerationConfig(
        temperature=0.6, top_p=0.95, top_k=5, max_length=512
    )
    overt_cli(*save, "c", "--model", model, "--length_penalty", 2)
    assert load(model, "c") == GenerationConfig(num_beams=2, length_penalty=2)

    before = contents(model)
    for more, message in {
        ("a", "--top_k", 6): "--overwrite",
        ("d",): "nothing to save",
        ("d", "--top_p", 7): "top_p is 7",
        ("d", "--top_k", 6, "--private"): "--push_to_hub",
    }.items():
        result = overt_cli(*save, *more)
        assert (result.code, message in result.err, contents(model)) == (2, True, before)
    overt_cli(*save, "a", "--top_k", 6, "--overwrite")
    assert load(model, "a") == GenerationConfig(top_k=6)


def test_the_diff_command(tmp_path, overt_cli):
    model = model_folder(tmp_path, generation_config={"temperature": 0.6, "eos_token_id": 2})
    path = GenerationConfig(temperature=0.8).save_pretrained(model, "warm")
    told = json.loads(overt_cli("config", "diff", "--model", model, "warm", "--json").out)
    values = {name: (d["a"]["value"], d["b"]["value"]) for name, d in told["differences"].items()}
    assert values == {"do_sample": (False, True), "temperature": (0.6, 0.8)}
    table = overt_cli("config", "diff", model, path).out
    assert "0.6 (generation_config.json, inactive)" in table and "eos_token_id" in table
    assert "the same settings" in overt_cli("config", "diff", "greedy", "none").out
    assert overt_cli("config", "diff", "greedy").code == 2
