"""A typo in a user's config is refused, and any other unknown key gets a warning."""

import json
import re
from pathlib import Path

import pytest

import overt
from overt.config.generation_config import GenerationConfig
from overt.errors import ConfigError
from overt.settings.groups import declared
from overt.settings.transformers_keys import SETTINGS
from tests.support.model_folders import model_folder, settings_of
from tests.support.scripted import write_model, write_task

TYPOS = {
    "temprature": "temperature",
    "tempreture": "temperature",
    "Temperature": "temperature",
    " temperature ": "temperature",
    "--temperature": "temperature",
    "temp": "temperature",
    "top-p": "top_p",
    "topP": "top_p",
    "TOP K": "top_k",
    "tpo_p": "top_p",
    "maxNewTokens": "max_new_tokens",
    "max_new_token": "max_new_tokens",
    "max_len": "max_length",
    "min_lenght": "min_length",
    "num_beam": "num_beams",
    "do_sampel": "do_sample",
    "eso_token_id": "eos_token_id",
    "repitition_penalty": "repetition_penalty",
}
KEYS_OF_OTHERS = """
    chat_format max_window_size user_token_id assistant_token_id eot_token_id boi_token_id
    mask_token_id sep_token_id model_type trust_remote_code forced_decoder_ids _comment
    _temperature best_of ignore_eos logprobs bad_words
    spaces_between_special_tokens repetition_context_size xtc_probability top_a top_n_sigma
    mirostat tfs_z num_ctx max_num_tokens max_input_length model stream n_batch eos_token
""".split()  # noqa: SIM905


@pytest.mark.parametrize("value", [1, None])
@pytest.mark.parametrize("key", TYPOS)
def test_a_near_miss_is_refused_with_the_name(key, value):
    with pytest.raises(ConfigError, match=f"did you mean {TYPOS[key]}\\?"):
        settings_of(None, {key: value})


@pytest.mark.parametrize("name", [n for n in declared() if n not in GenerationConfig.model_fields])
def test_a_setting_of_another_group_points_to_its_flag(name):
    with pytest.raises(ConfigError, match=f"did you mean {name}.*pass --{name}"):
        settings_of(None, {name.upper(): 1})


def test_a_dropped_or_doubled_letter_is_caught_in_every_name():
    for name in SETTINGS:
        for i in range(1, len(name) - 1):
            for key in (name[:i] + name[i + 1 :], name[:i] + name[i] + name[i:]):
                with pytest.raises(ConfigError, match="did you mean"):
                    settings_of(None, {key: 1})


@pytest.mark.parametrize("value", [1, None])
def test_the_keys_of_other_tools_only_warn(caplog, value):
    assert settings_of(None, dict.fromkeys(KEYS_OF_OTHERS, value)) == GenerationConfig()
    assert [message.split()[0] for message in caplog.messages] == KEYS_OF_OTHERS


@pytest.mark.parametrize(
    ("content", "fix"),
    [
        ({"max_tokens": 9}, "Overt calls it max_new_tokens"),
        ({"maxOutputTokens": 9}, "Overt calls it max_new_tokens"),
        ({"stop": ["\n"]}, "Overt calls it stop_strings"),
        ({"generation": {"top_k": 1, "a": {"top_p": 1}}}, "move top_k, top_p to the top level"),
        ({"seed": None}, "pass --seed"),
        ({7: 1}, "so it is ignored"),
    ],
    ids=str,
)
def test_the_warning_says_what_to_write_instead(caplog, content, fix):
    assert settings_of(None, content) == GenerationConfig()
    (warning,) = caplog.messages
    assert warning.endswith(fix)


def test_an_unknown_key_of_a_users_file_is_neither_shown_nor_saved(tmp_path, caplog):
    path = settings_of(None, {"top_k": 3, "api_key": "sk-1"}).save_pretrained(tmp_path)
    assert "api_key" in caplog.text
    assert "sk-1" not in caplog.text + path.read_text()


def test_a_typo_that_was_saved_from_a_models_file_still_opens(tmp_path, caplog):
    model = model_folder(tmp_path / "m", generation_config={"temprature": 0.2, "seed": 1})
    config = GenerationConfig.from_pretrained(model)
    path, named = (config.save_pretrained(tmp_path / "mine", name) for name in (None, "named"))
    caplog.clear()
    for place in [(path,), (path.parent,), (named,), (path.parent, "named")]:
        assert GenerationConfig.from_pretrained(*place) == config
    assert caplog.text.count("did you mean temperature?") == 4


@pytest.fixture
def here(tmp_path, monkeypatch, scripted):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "model")
    write_task(tmp_path / "add.jsonl", problems=1)


def written(path, text):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text)
    return path


def as_transformers(key, *, loaded):
    from transformers import GenerationConfig as Theirs

    config = Theirs()
    if loaded:
        config.save_pretrained("theirs")
        config = Theirs.from_pretrained("theirs")
    setattr(config, key, 1)
    return config


FORMS = {
    "json": lambda key: written("a.json", json.dumps({key: 1})),
    "null": lambda key: written("a.json", json.dumps({key: None})),
    "yaml": lambda key: written("a.yaml", f"{key}: 1"),
    "toml": lambda key: written("a.toml", f"{key} = 1"),
    "folder": lambda key: written("c/generation_config.json", json.dumps({key: 1})) and "./c",
    "name": lambda key: written("model/a_generation_config.json", json.dumps({key: 1})) and "a",
    "mapping": lambda key: {key: 1},
    "transformers": lambda key: as_transformers(key, loaded=False),
    "transformers, loaded": lambda key: as_transformers(key, loaded=True),
}
CALLS = {
    "from_pretrained": lambda c: overt.Model.from_pretrained("model", generation_config=c),
    "generate": lambda c: overt.Model.from_pretrained("model").generate("a", generation_config=c),
    "evaluate": lambda c: overt.evaluate(
        "model", "add.jsonl", generation_config=c, generation_only=True
    ),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("form", FORMS)
def test_every_function_treats_every_form_alike(here, caplog, form, call):
    with pytest.raises(ConfigError, match="did you mean temperature"):
        CALLS[call](FORMS[form]("temprature"))
    CALLS[call](FORMS[form]("chat_format"))
    assert caplog.text.count("chat_format") == 1


@pytest.mark.parametrize("form", ["json", "null", "yaml", "toml", "folder", "name"])
def test_loading_a_config_agrees_and_its_use_warns_no_more(here, caplog, form):
    def load(key):
        word = FORMS[form](key)
        return GenerationConfig.from_pretrained(*(["model", word] if form == "name" else [word]))

    with pytest.raises(ConfigError, match="did you mean temperature"):
        load("temprature")
    CALLS["generate"](load("chat_format"))
    assert caplog.text.count("chat_format") == 1


STORED = {
    "name": lambda key: GenerationConfig.from_pretrained("model", FORMS["name"](key)),
    "folder without a model": lambda key: GenerationConfig.from_pretrained(FORMS["folder"](key)),
    "transformers, loaded": lambda key: settings_of(None, as_transformers(key, loaded=True)),
}


@pytest.mark.parametrize("key", ["seed", "batch_size"])
@pytest.mark.parametrize("form", STORED)
def test_a_stored_config_with_a_setting_of_another_group_still_opens(here, caplog, form, key):
    STORED[form](key)
    (warning,) = (message for message in caplog.messages if message.startswith(key))
    assert warning.endswith(f"pass --{key}")
    with pytest.raises(ConfigError, match=f"did you mean {key}"):
        STORED[form](key + key[-1])


@pytest.mark.parametrize("form", ["json", "folder", "mapping", "transformers"])
def test_a_config_that_the_user_passes_may_not_hold_a_setting_of_another_group(here, form):
    with pytest.raises(ConfigError, match=r"seed is not a generation setting(?s:.*)pass --seed"):
        settings_of(None, FORMS[form]("seed"))


RUN = "run --model model --tasks add.jsonl --generation_only"


@pytest.mark.parametrize("form", ["json", "null", "folder", "name"])
@pytest.mark.parametrize(
    "command",
    [
        f"{RUN} --generation_config",
        "run --like first --generation_config",
        "generate a --model model --generation_config",
        "config show model --tasks add.jsonl --generation_config",
        "config diff --model model",
        "config save model --name new --generation_config",
        "config save new --model model --generation_config",
        "bigcode --model model --tasks add.jsonl --generation_only --generation_config",
    ],
)
def test_every_command_agrees(here, overt_cli, command, form):
    if "--like" in command:
        assert overt_cli(*RUN.split(), "--output", "first").code == 0
    refused = overt_cli(*command.split(), FORMS[form]("temprature"))
    assert (refused.code, "did you mean temperature?" in refused.err) == (2, True)
    warned = overt_cli(*command.split(), FORMS[form]("chat_format"))
    assert (warned.code, len(re.findall("warning: chat_format", warned.err))) == (0, 1), warned.err


@pytest.mark.parametrize("form", ["json", "folder"])
def test_diff_without_a_model_agrees(here, overt_cli, form):
    assert overt_cli("config", "diff", "greedy", FORMS[form]("temprature")).code == 2
    warned = overt_cli("config", "diff", "greedy", FORMS[form]("chat_format"))
    assert (warned.code, warned.err.count("chat_format")) == (0, 1)
