import json
import subprocess
import sys

import pytest

from overt.config.generation_config import GenerationConfig
from overt.errors import ConfigError, InputError
from overt.settings.layers import Unused
from overt.settings.transformers_keys import INERT_KEYS, SETTINGS, UNSUPPORTED_KEYS
from tests.support.model_folders import model_folder, settings_of

OWN = {"do_sample": True, "temperature": 0.7, "repetition_penalty": 1.1, "eos_token_id": [2, 7]}


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    summarization = {"prefix": "summarize: ", "num_beams": 4}
    return model_folder(
        tmp_path / "model",
        {"eos_token_id": 2, "pad_token_id": 0, "task_specific_params": {"sum": summarization}},
        generation_config=OWN,
        creative_generation_config={"do_sample": True, "top_p": 0.9},
    )


def test_the_generation_file_wins_and_the_legacy_value_is_shown_as_unused(tmp_path):
    legacy = {"temperature": 0.3, "num_beams": 4}
    config = settings_of(model_folder(tmp_path, legacy, generation_config={"temperature": 0.7}))
    entry = config.explain()["temperature"]
    assert (entry.value, entry.source, entry.origin) == (0.7, "model", "generation_config.json")
    assert entry.unused == (Unused(0.3, "model", "config.json, legacy"),)
    assert config.num_beams == 1


def test_without_a_generation_file_the_legacy_keys_hold(tmp_path):
    config = settings_of(model_folder(tmp_path, {"temperature": 0.3, "prefix": " "}))
    entry = config.explain()["temperature"]
    assert (entry.value, entry.origin, entry.active) == (0.3, "config.json, legacy", False)
    assert config.prefix == ""


def test_generate_config_json_comes_second(tmp_path):
    model_folder(tmp_path, {"num_beams": 2}, generate_config={"num_beams": 3})
    assert settings_of(tmp_path).num_beams == 3
    model_folder(tmp_path, {"num_beams": 2}, generation_config={})
    assert settings_of(tmp_path).num_beams == 1


@pytest.mark.parametrize("nest", ["decoder", "generator", "text_config"])
def test_legacy_keys_are_read_as_transformers_reads_them(tmp_path, nest):
    from transformers import GenerationConfig as Theirs

    inner = {"num_beams": 3, "min_length": 5, "max_length": 9, "eos_token_id": 4}
    outer = {"max_length": 30, "min_length": None, "bos_token_id": 1}
    outer |= {"force_bos_token_to_be_generated": True, nest: inner}
    ours, theirs = settings_of(model_folder(tmp_path, outer)), Theirs.from_model_config(outer)
    for name in ("num_beams", "min_length", "max_length", "forced_bos_token_id"):
        assert getattr(ours, name) == getattr(theirs, name) is not None
    assert ours.eos_token_id == (theirs.eos_token_id,)


def test_a_callers_value_equal_to_the_default_beats_the_models(model):
    entry = settings_of(model, temperature=1.0).explain()["temperature"]
    assert (entry.value, entry.source) == (1.0, "argument")


def test_a_models_penalty_is_active_under_greedy_decoding(model):
    config = settings_of(model, do_sample=False)
    assert (config.repetition_penalty, config.explain()["repetition_penalty"].active) == (1.1, True)


def test_a_callers_max_length_beats_the_models_max_new_tokens(tmp_path):
    model_folder(tmp_path, generation_config={"max_new_tokens": 2048})
    config = settings_of(tmp_path, max_length=40)
    assert (config.max_length, config.max_new_tokens) == (40, None)


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        (None, {}),
        ("none", {}),
        ("greedy", {}),
        ("bigcode", {"temperature": 0.2, "top_p": 0.95, "max_length": 512}),
        ("creative", {"top_p": 0.9}),
        ("creative_generation_config.json", {"top_p": 0.9}),
        ("sum", {"prefix": "summarize: ", "num_beams": 4}),
        ({"top_k": 5}, {"top_k": 5}),
        (GenerationConfig(top_k=5), {"top_k": 5}),
    ],
    ids=str,
)
def test_a_choice_replaces_the_models_values_but_not_its_special_ids(model, choice, expected):
    config = settings_of(model, choice)
    assert config == GenerationConfig(**expected, eos_token_id=[2, 7], pad_token_id=0)
    entries = config.explain()
    assert all(entries[name].source == "file" for name in expected)
    assert entries["repetition_penalty"].unused[0].value == 1.1
    assert entries["pad_token_id"].origin == "config.json"


def test_a_transformers_object_counts_as_the_users_unless_it_was_loaded(model, tmp_path):
    from transformers import GenerationConfig as Theirs

    made = settings_of(model, Theirs(temperature=0.5, sequence_bias={(5, 6): -1.0}))
    assert (made.do_sample, made.sequence_bias) == (True, (((5, 6), -1.0),))
    other = model_folder(tmp_path / "other", generation_config={"temperature": 0.5})
    loaded = settings_of(model, Theirs.from_pretrained(other))
    assert (loaded.do_sample, loaded.temperature) == (False, 0.5)


def test_every_key_of_transformers_has_a_kind():
    from transformers import GenerationConfig as Theirs

    assert set(Theirs().to_dict()) <= {*SETTINGS, *INERT_KEYS, *UNSUPPORTED_KEYS}


def test_a_sampling_value_turns_sampling_on_only_in_a_users_file(model):
    model_folder(model, warm_generation_config={"temperature": 0.9})
    assert not settings_of(model, "warm").do_sample
    assert settings_of(model, model / "warm_generation_config.json").do_sample


CLEAN = {"temperature": 1.0, "epsilon_cutoff": 0.0003, "eos_token_id": [2], "stop_strings": ["\n#"]}
USERS_FILES = {
    "whole.json": b'{"temperature": 1, "epsilon_cutoff": 3e-4, "eos_token_id": 2.0, '
    b'"stop_strings": "\\n#", "top_k": null, "seed": null, "use_cache": true}',
    "windows.json": json.dumps(CLEAN, indent=1).replace("\n", "\r\n").encode("utf-16"),
    "no-suffix": json.dumps(CLEAN).encode("utf-8-sig"),
    "a.toml": b"\xef\xbb\xbftemperature = 1\r\nepsilon_cutoff = 3e-4\r\neos_token_id = 2\r\n"
    b'stop_strings = ["\\n#"] # why',
    "a.YML": 'temperature: 1\nepsilon_cutoff: 3e-4\neos_token_id:\n- 2\nstop_strings: ["\\n#"]\n'
    "top_k:\n".encode("utf-16"),
}


@pytest.mark.parametrize("name", USERS_FILES)
def test_a_users_file_gives_the_same_config_however_it_was_saved(model, name):
    (model.parent / name).write_bytes(USERS_FILES[name])
    assert settings_of(None, name) == GenerationConfig(**CLEAN)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"temp": 0.2}', "temp is not a setting\n.*a.json\n.*temperature"),
        ("a.json", '{"top_p": 7}', "top_p is 7, .*\n.*a.json"),
        ("a.json", '{"seed": 1}', "not a generation setting(.*\n)*.*--seed"),
        ("a.json", '{"penalty_alpha": 0.6}', "contrastive search"),
        ("a.json", '{"top_k": 1,\n"top_k": 2}', "repeated at line 2"),
        ("a.json", "[1]", "does not hold settings"),
        ("a.json", " " * 2**22 + "{}", "limit of 4 MiB"),
        ("a.toml", "top_k = 1\ntop_k = 2", "repeated .*line 2"),
        ("a.toml", "a = " + "[" * 10**5, "nested more deeply"),
        ("a.toml", "a." * 10**5 + "a = 1", "nested more deeply"),
        ("a.yaml", "top_k: 1\ntop_k: 2", "line 2: .*repeated"),
        ("a.yaml", "a:\n- b: 1\n  b: 2", "line 3: .*repeated"),
        ("a.yaml", "a: " + "[" * 10**5, "line 1: .*nest"),
        ("a.yaml", "a: " + "[" * 65 + "]" * 65, "line 1: nested more deeply"),
        ("a.yaml", "a: &x [1]\nb: [*x, *x]", "line 2: the alias"),
        ("a.yaml", "a: !!python/name:len ''", "line 1: .*constructor"),
        ("a.yaml", "top_k: 1\n  top_p: 2", "line 2"),
    ],
    ids=lambda value: value[:16],
)
def test_a_mistake_in_a_users_file_is_named(model, name, text, message):
    (model.parent / name).write_text(text)
    with pytest.raises(ConfigError, match=message):
        settings_of(model, name)


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ("creativ", "did you mean creative.*creative, sum, greedy, bigcode, none"),
        ("configs/missing.json", "cannot read configs/missing.json"),
        ("missing.yaml", "cannot read missing.yaml"),
        ("", "empty"),
        ('{"top_k": 1}', "not JSON"),
        (7, "of type int"),
    ],
)
def test_a_wrong_choice_is_explained(model, choice, message):
    with pytest.raises(ConfigError, match=message):
        settings_of(model, choice)


@pytest.mark.parametrize("text", ['{"temperature": 0.7,}', "", "[]"])
def test_a_corrupt_file_of_a_model_is_never_passed_over(tmp_path, text):
    model_folder(tmp_path, {"temperature": 0.3}, generation_config=text)
    with pytest.raises(ConfigError, match=r"generation_config\.json"):
        settings_of(tmp_path)


def test_a_broken_link_is_not_a_missing_file(tmp_path):
    (model_folder(tmp_path) / "generation_config.json").symlink_to("gone")
    with pytest.raises(InputError, match="cannot read"):
        settings_of(tmp_path)


def test_only_the_unknown_keys_of_a_model_are_warned_of(tmp_path, caplog):
    own = {"temprature": 0.2, "use_cache": True, "num_beam_groups": 1, "transformers_version": "4"}
    assert settings_of(model_folder(tmp_path, generation_config=own)) == GenerationConfig()
    (warning,) = caplog.messages
    assert "temprature in generation_config.json" in warning and "temperature?" in warning


def test_a_strategy_that_overt_lacks_is_refused_until_another_config_is_chosen(tmp_path):
    model_folder(tmp_path, generation_config={"num_beams": 4, "num_beam_groups": 2})
    with pytest.raises(ConfigError, match=r"(?s)group beam search.*--generation_config none"):
        settings_of(tmp_path)
    assert settings_of(tmp_path, None) == GenerationConfig()


@pytest.mark.parametrize(
    "vocabulary",
    [
        {"tokenizer": {"added_tokens": [{"id": 9, "content": "</s>"}]}},
        {"tokenizer": {"model": {"vocab": {"</s>": 9}}}},
        {"tokenizer": {"model": {"vocab": [[str(i), 0] for i in range(9)] + [["</s>", 0]]}}},
        {"vocab": {"</s>": 9}},
        {"tokenizer_config": {"added_tokens_decoder": {"9": {"content": "</s>"}}}},
    ],
)
def test_an_end_id_that_no_config_has_comes_from_the_tokenizer(tmp_path, vocabulary):
    model_folder(tmp_path, special_tokens_map={"eos_token": {"content": "</s>"}}, **vocabulary)
    entry = settings_of(tmp_path, None).explain()["eos_token_id"]
    assert (entry.value, entry.origin) == ([9], "special_tokens_map.json")
    model_folder(tmp_path, generation_config={"eos_token_id": [2, 7]})
    assert settings_of(tmp_path).eos_token_id == (2, 7)


@pytest.mark.parametrize(
    ("model_type", "classes", "generates"),
    [
        ("bert", ["BertForMaskedLM"], False),
        ("bert", ["BertModel"], False),
        ("xlm-roberta", None, False),
        ("llama", ["LlamaForSequenceClassification"], False),
        ("t5", ["T5EncoderModel"], False),
        ("bert", ["BertLMHeadModel"], True),
        ("bart", ["BartModel"], True),
        ("marian", ["MarianMTModel"], True),
        ("gpt2", None, True),
    ],
)
def test_a_model_that_cannot_generate_is_refused_before_its_config_is_read(
    tmp_path, model_type, classes, generates
):
    config = {"model_type": model_type, "architectures": classes}
    model_folder(tmp_path, config, generation_config="corrupt")
    with pytest.raises(InputError, match="not valid JSON" if generates else "cannot generate"):
        settings_of(tmp_path)


def test_a_folder_is_resolved_without_the_heavy_libraries(model):
    script = (
        f"import sys, overt; overt.GenerationConfig.from_pretrained({str(model)!r});"
        "print(sorted({'torch', 'transformers', 'huggingface_hub', 'yaml'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.slow
def test_published_models():
    t5 = settings_of("google-t5/t5-small", "translation_en_to_de")
    assert (t5.prefix, t5.num_beams, t5.eos_token_id) == ("translate English to German: ", 4, (1,))
    bart = settings_of("facebook/bart-large-cnn")
    assert (bart.min_length, bart.max_length, bart.forced_eos_token_id) == (56, 142, (2,))
    with pytest.raises(InputError, match="cannot generate"):
        settings_of("google-bert/bert-base-uncased")
