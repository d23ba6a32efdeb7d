"""Named configs that hold `chat_template_kwargs`."""

import json

import pytest

import overt
from tests.support.chat_models import TURNS
from tests.support.endpoints import Provider, serving, user
from tests.support.model_folders import model_folder
from tests.support.scripted import write_task

KWARGS = "chat_template_kwargs"
ON, OFF = {"enable_thinking": True}, {"enable_thinking": False}
TEMPLATE = TURNS + "{% if enable_thinking is false %}<think></think>{% endif %}"
load = overt.GenerationConfig.from_pretrained


@pytest.fixture
def model(overt_cli, tmp_path):
    folder = model_folder(tmp_path / "model", tokenizer_config={"chat_template": TEMPLATE})
    for name, kwargs in (("thinking", ON), ("fast", OFF)):
        saved = overt_cli(
            "config", "save", folder, "--name", name, f"--{KWARGS}", json.dumps(kwargs)
        )
        assert saved.code == 0, saved.err
    return folder


@pytest.fixture
def shown(overt_cli, model):
    def shown(*flags):
        result = overt_cli("config", "show", model, "--chat", "--json", *flags)
        printed = json.loads(result.out)
        return printed["settings"], result.err

    return shown


def test_a_preset_is_shown_with_its_file_and_a_flag_wins(shown):
    entry = shown("--generation_config", "fast")[0][KWARGS]
    assert (entry["value"], entry["source"]) == (OFF, "file")
    assert entry["origin"] == "fast_generation_config.json"
    entry = shown("--generation_config", "fast", f"--{KWARGS}", json.dumps(ON))[0][KWARGS]
    assert (entry["value"], entry["source"], entry["unused"][0]["value"]) == (ON, "argument", OFF)


@pytest.mark.parametrize(("name", "kwargs"), [("thinking", ON), ("fast", OFF)])
def test_a_preset_gives_the_budget_and_the_prefill_that_the_flag_gives(shown, name, kwargs):
    task = ("--tasks", "bigcodebench-instruct")
    by_preset = shown(*task, "--generation_config", name)[0]
    by_flag = shown(*task, f"--{KWARGS}", json.dumps(kwargs))[0]
    for setting in ("max_new_tokens", "prefill", "stop_strings"):
        assert by_preset[setting]["value"] == by_flag[setting]["value"]
    assert bool(by_preset["prefill"]["value"]) == (name == "fast")


def test_diff_compares_two_presets(overt_cli, model):
    result = overt_cli("config", "diff", "--model", model, "thinking", "fast", "--json")
    [(name, sides)] = json.loads(result.out)["differences"].items()
    assert (name, sides["a"]["value"], sides["b"]["value"]) == (KWARGS, ON, OFF)


def test_a_run_stores_the_preset_and_a_repeat_can_choose_another(
    overt_cli, scripted, model, tmp_path
):
    first = ("--model", model, "--chat", "--tasks", write_task(tmp_path / "add.jsonl", 1))
    like = ("--like", tmp_path / "0")
    commands = [
        ((*first, "--generation_only", "--generation_config", "fast"), OFF),
        (like, OFF),
        ((*like, "--generation_config", "thinking"), ON),
    ]
    for number, (flags, kwargs) in enumerate(commands):
        result = overt_cli("run", *flags, "--output", tmp_path / str(number))
        assert result.code == 0, result.err
        assert scripted.jobs[-1].decoding.chat_template_kwargs == kwargs
    entry = overt.Run(tmp_path / "0").record.settings[KWARGS]
    assert (entry.value, entry.where) == (OFF, "file (fast_generation_config.json)")


def test_a_preset_without_chat_is_refused(overt_cli, scripted, model):
    result = overt_cli("generate", "--model", model, "--generation_config", "fast", "hello")
    assert result.code == 2
    assert "set by: file (fast_generation_config.json)" in result.err


def test_a_calls_config_replaces_the_variables_only_if_it_has_some(scripted, model, monkeypatch):
    monkeypatch.setattr(scripted, "_text", lambda *_: "")
    loaded = overt.Model.from_pretrained(model, chat=True, chat_template_kwargs=OFF)
    assert loaded.generation_config.chat_template_kwargs == OFF
    choices = {"thinking": ON, "greedy": OFF}
    objects = [(load(model, "thinking"), ON), ({KWARGS: ON}, ON)]
    for choice, kwargs in [*choices.items(), *objects]:
        loaded.generate("hello", generation_config=choice)
        assert scripted.jobs[-1].decoding.chat_template_kwargs == kwargs


def test_a_config_saves_and_loads_its_variables(tmp_path):
    config = overt.GenerationConfig(temperature=0.6, chat_template_kwargs=ON)
    assert load(config.save_pretrained(tmp_path, "thinking")) == config
    assert load(tmp_path, "thinking") == config != config.override(chat_template_kwargs=OFF)


def test_what_has_no_place_for_the_variables_says_so(overt_cli, model, tmp_path, caplog):
    config = load(model, "fast")
    assert KWARGS not in config.to_vllm()
    assert KWARGS not in config.save_pretrained(tmp_path / "other").read_text()
    assert caplog.text.count("so it is left out") == 2
    result = overt_cli("config", "save", model, f"--{KWARGS}", json.dumps(ON))
    assert (result.code, "pass --name" in result.err) == (2, True)
    assert not (model / "generation_config.json").exists()


def test_a_models_own_variables_stay_ignored_and_so_does_a_copy_of_them(overt_cli, model, shown):
    (model / "generation_config.json").write_text(json.dumps({KWARGS: OFF}))
    copy = ("config", "save", model, "--model", model, "--name")
    overt_cli(*copy, "copy")
    for flags in ((), ("--generation_config", "copy")):
        settings, warnings = shown(*flags)
        assert settings[KWARGS]["value"] == {}
        assert "so it is ignored" in warnings
    overt_cli(*copy, "set", f"--{KWARGS}", json.dumps(ON))
    assert load(model, "set").chat_template_kwargs == ON


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({KWARGS: "enable_thinking=false"}, "must be a JSON object"),
        ({"chat_template_kwarg": OFF}, f"did you mean {KWARGS}?\n"),
        ({KWARGS: {"enable_thinkng": False}}, "did you mean enable_thinking?"),
    ],
)
def test_a_wrong_preset_is_named(overt_cli, model, content, message):
    (model / "mine_generation_config.json").write_text(json.dumps(content))
    result = overt_cli("config", "show", model, "--chat", "--generation_config", "mine")
    assert message in result.err
    assert "mine_generation_config.json" in result.err


@pytest.mark.slow
def test_transformers_generates_with_a_preset(tmp_path):
    import torch
    import transformers

    from tests.support.tiny_models import tiny_llama

    config = overt.GenerationConfig(max_new_tokens=3, min_new_tokens=3, chat_template_kwargs=OFF)
    path = config.save_pretrained(tiny_llama(tmp_path), "fast")
    network = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    theirs = transformers.GenerationConfig.from_pretrained(tmp_path, path.name)
    assert network.generate(torch.tensor([[5, 6]]), generation_config=theirs).shape == (1, 5)
    assert theirs.chat_template_kwargs == OFF


@pytest.mark.slow
def test_an_endpoint_puts_a_preset_above_a_request(model, tmp_path):
    preset = ("--generation_config", model / "fast_generation_config.json")
    with Provider() as provider, serving(tmp_path / "out", *provider.flags, *preset) as served:
        served.chat([user("hello")], extra_body={KWARGS: ON})
        assert provider.bodies[-1][KWARGS] == OFF
