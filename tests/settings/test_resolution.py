import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from overt import ConfigError, GenerationConfig
from overt.settings.base import declarations, resolve
from overt.settings.groups import GROUPS, arguments, declared
from overt.settings.layers import Layer, as_json
from overt.settings.loading import LoadSettings


def model(**values):
    return Layer("model", "generation_config.json", values, shipped=True)


def task(**values):
    return Layer("task", "humaneval", values)


def file(**values):
    return Layer("file", "configs/creative.json", values)


def typed(**values):
    return Layer("argument", "", values)


def config_of(*layers):
    return resolve(GenerationConfig, layers)


def test_the_defaults_are_neutral():
    config = GenerationConfig()
    assert (config.do_sample, config.top_k, config.top_p) == (False, 0, 1.0)
    assert (config.max_new_tokens, config.repetition_penalty) == (256, 1.0)
    assert {entry.source for entry in config.explain().values()} == {"default"}


def test_a_value_equal_to_the_default_is_still_set():
    config = config_of(model(do_sample=True, temperature=0.01), typed(temperature=1.0))
    entry = config.explain()["temperature"]
    assert (config.temperature, entry.source) == (1.0, "argument")
    assert [(other.value, other.source) for other in entry.unused] == [(0.01, "model")]


FREE_VALUES = st.fixed_dictionaries(
    {},
    optional={
        "max_new_tokens": st.integers(1, 99),
        "repetition_penalty": st.floats(0.5, 2),
        "no_repeat_ngram_size": st.integers(0, 3),
        "prefix": st.text(max_size=3),
    },
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.tuples(*[FREE_VALUES] * 4), st.permutations(range(4)))
def test_the_highest_layer_that_sets_a_key_wins(values, order):
    layers = [make(**own) for make, own in zip((model, task, file, typed), values, strict=True)]
    config = config_of(*(layers[i] for i in order))
    expected = {
        key: (value, layer.source) for layer in layers for key, value in layer.values.items()
    }
    found = {
        name: (getattr(config, name), entry.source)
        for name, entry in config.explain().items()
        if entry.source != "default"
    }
    assert found == expected


@pytest.mark.parametrize(
    ("layers", "max_new_tokens", "max_length"),
    [
        ([model(max_new_tokens=2048), typed(max_length=40)], None, 40),
        ([model(max_length=20), task(max_new_tokens=512)], 512, None),
        ([model(max_length=142)], None, 142),
        ([typed(max_length=40, max_new_tokens=8)], 8, None),
    ],
)
def test_the_length_set_in_the_higher_layer_wins(layers, max_new_tokens, max_length):
    config = config_of(*layers)
    assert (config.max_new_tokens, config.max_length) == (max_new_tokens, max_length)


@pytest.mark.parametrize(
    ("layers", "samples"),
    [
        ([typed(temperature=0.2)], True),
        ([typed(temperature=1.0)], True),
        ([file(top_p=0.9)], True),
        ([typed(top_k=0, top_p=1.0)], False),
        ([typed(temperature=0)], False),
        ([typed(temperature=0, top_p=0.95)], False),
        ([model(temperature=0.6)], False),
        ([model(do_sample=True), typed(temperature=0)], False),
        ([model(do_sample=False), typed(min_p=0.1)], True),
        ([file(temperature=0.2), typed(do_sample=False)], False),
        ([file(do_sample=True), typed(temperature=0)], False),
        ([file(temperature=0), typed(temperature=0.5)], True),
    ],
)
def test_what_turns_sampling_on(layers, samples):
    config = config_of(*layers)
    assert config.do_sample is samples
    assert config.explain()["temperature"].active is samples


def test_a_penalty_of_the_model_stays_active_when_greedy():
    entry = config_of(model(repetition_penalty=1.1)).explain()["repetition_penalty"]
    assert (entry.value, entry.active) == (1.1, True)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"temperature": 0.2, "do_sample": False}, ["temperature is 0.2", "do_sample is false"]),
        ({"temperature": 0, "do_sample": True}, ["temperature is 0", "do_sample is true"]),
        ({"temp": 0.2}, ["temp is not a setting", "did you mean temperature?"]),
        ({"temperature": float("nan")}, ["a finite number"]),
        ({"temperature": "hot"}, ['"hot"', "a number"]),
        ({"top_k": True}, ["a whole number"]),
        ({"top_k": 1.5}, ["a whole number"]),
        ({"max_new_tokens": 0}, ["at least 1"]),
        ({"max_new_tokens": None}, ["nothing limits the output"]),
        ({"eos_token_id": [2, -1]}, ["at least 0"]),
        ({"stop_strings": ["a", ""]}, ["stop_strings holds an empty item"]),
        ({"min_new_tokens": 9, "max_new_tokens": 3}, ["min_new_tokens is 9"]),
        ({"num_return_sequences": 2}, ["greedy decoding has only one result"]),
        ({"num_return_sequences": 3, "num_beams": 2}, ["2 beams give at most 2"]),
        ({"forced_bos_token_id": 4, "suppress_tokens": [4]}, ["both forced and suppressed"]),
    ],
)
def test_a_wrong_value_is_named(values, words):
    with pytest.raises(ConfigError) as caught:
        GenerationConfig(**values)
    assert [word for word in words if word not in str(caught.value)] == []


def test_an_error_names_the_value_its_source_and_the_fix():
    with pytest.raises(ConfigError) as caught:
        config_of(file(top_p=7))
    assert str(caught.value).splitlines() == [
        "top_p is 7, but it must be above 0 and at most 1",
        "  set by: configs/creative.json",
        "  fix:    edit that file, or pass --top_p 0.95",
    ]


def test_all_problems_are_reported_at_once():
    with pytest.raises(ConfigError) as caught:
        config_of(model(top_k=-3), file(top_p=7), typed(num_beams=2, num_return_sequences=5))
    sources = [line.strip() for line in str(caught.value).splitlines() if "set by" in line]
    assert sources == [
        "set by: generation_config.json",
        "set by: configs/creative.json",
        "set by: num_return_sequences: an argument; num_beams: an argument",
    ]


def test_an_argument_gets_past_a_wrong_value_of_the_model():
    assert config_of(model(top_p=7), typed(top_p=0.9)).top_p == 0.9


def test_a_config_is_immutable_hashable_and_picklable():
    config = GenerationConfig(temperature=1, eos_token_id=2)
    with pytest.raises(ValidationError):
        config.temperature = 2
    assert config.override(temperature=0.5).temperature == 0.5
    assert config.temperature == 1.0
    assert {config, GenerationConfig(temperature=1.0, eos_token_id=[2])} == {config}
    assert pickle.loads(pickle.dumps(config)).explain() == config.explain()


def test_secrets_are_hidden_wherever_a_value_is_shown():
    kwargs = {"token": "hf_s3cret", "nested": {"api_key": "s3cret"}, "num_experts_per_token": 2}
    load = LoadSettings(automodel_kwargs=kwargs)
    assert load.automodel_kwargs == kwargs
    assert "s3cret" not in f"{load!r} {load} {load.explain()} {load.explain().to_json()}"
    assert as_json(kwargs)["num_experts_per_token"] == 2


def test_no_two_groups_share_a_name():
    assert len(declared()) == sum(len(declarations(group)) for group in GROUPS)


def test_a_setting_of_another_group_is_refused_as_such():
    with pytest.raises(ConfigError, match="generate does not take precision"):
        arguments({"precision": "bf16"}, declarations(GenerationConfig), "generate")


def test_the_table_lists_what_was_set_and_folds_the_rest():
    table = str(config_of(model(temperature=0.6), typed(max_new_tokens=8)).explain())
    assert [" ".join(line.split()) for line in table.splitlines()[:2]] == [
        "max_new_tokens 8 argument",
        "temperature 0.6 model (generation_config.json); inactive: do_sample is false",
    ]
    assert all(name in table for name in declarations(GenerationConfig))
    assert len(table.splitlines()) < 20


def test_pydantics_copy_is_checked_and_traced_like_an_override():
    copy = GenerationConfig(top_k=3).model_copy(update={"top_k": 9})
    assert copy.top_k == copy.explain()["top_k"].value == copy.override().top_k == 9
    with pytest.raises(ConfigError, match="did you mean top_k"):
        copy.model_copy(update={"topk": 9})
