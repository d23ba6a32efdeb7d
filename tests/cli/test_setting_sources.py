"""Every source of settings, through the command line: a right value, a wrong one and a typo."""

import json
from pathlib import Path

import pytest

from overt.config.choosing import PRESETS
from tests.support.scripted import write_model, write_task

COMMANDS = {
    "show": ("config", "show", "model", "--tasks", "add.jsonl", "--json"),
    "generate": ("generate", "a", "--model", "model"),
    "run": ("run", "--model", "model", "--tasks", "add.jsonl", "--generation_only", "--output=run"),
}
FORMATS = {
    ".json": lambda key, value: json.dumps({key: value}),
    ".yaml": lambda key, value: f"{key}: {value}",
    ".toml": lambda key, value: f"{key} = {value}",
}
# The file, the word that chooses it, and the source and origin that are shown.
FILES = {
    "model": ("model/generation_config.json", None, "model", "generation_config.json"),
    "model, old name": ("model/generate_config.json", None, "model", "generate_config.json"),
    "legacy": ("model/config.json", None, "model", "config.json, legacy"),
    "name": ("model/a_generation_config.json", "a", "file", "a_generation_config.json"),
    "json": ("a.json", "a.json", "file", "a.json"),
    "yaml": ("a.yaml", "a.yaml", "file", "a.yaml"),
    "toml": ("a.toml", "a.toml", "file", "a.toml"),
    "folder": ("c/generation_config.json", "./c", "file", "c/generation_config.json"),
}
SOURCES = [*FILES, "flag"]


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch, scripted):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "model")
    write_task(tmp_path / "add.jsonl", problems=1)


def put(source, key, value):
    """Set `key` in `source`, and return the flags that this takes."""
    if source == "flag":
        return [f"--{key}", value]
    name, word, *_ = FILES[source]
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    if source == "legacy":
        path.write_text(json.dumps(json.loads(path.read_text()) | {key: value}))
    else:
        path.write_text(FORMATS[path.suffix](key, value))
    return ["--generation_config", word] if word else []


@pytest.fixture
def traced(overt_cli, scripted):
    """A setting's value, source and origin, once all places that hold it are seen to agree."""

    def trace(name, *flags):
        shown = json.loads(overt_cli(*COMMANDS["show"], *flags).out)["settings"][name]
        ran = overt_cli(*COMMANDS["run"], *flags)
        assert ran.code == 0, ran.err
        stored = json.loads(Path("run/run.json").read_text())["settings"][name]
        assert stored == shown
        applied = getattr(scripted.jobs[-1].config, name)
        assert json.loads(json.dumps(applied)) == shown["value"]
        return shown["value"], shown["source"], shown.get("origin", "")

    return trace


@pytest.mark.parametrize("source", SOURCES)
def test_a_value_is_shown_applied_and_stored(traced, overt_cli, scripted, source):
    flags = put(source, "repetition_penalty", 1.3)
    where = FILES[source][2:] if source in FILES else ("argument", "")
    assert traced("repetition_penalty", *flags) == (1.3, *where)
    assert overt_cli(*COMMANDS["generate"], *flags).code == 0
    assert scripted.jobs[-1].config.repetition_penalty == 1.3


def test_the_default(traced):
    assert traced("repetition_penalty") == (1.0, "default", "")


def test_a_tasks_value_beats_the_models(traced):
    put("model", "stop_strings", ["END"])
    value, source, _ = traced("stop_strings")
    assert ("\ndef" in value, "END" in value, source) == (True, False, "task")


@pytest.mark.parametrize(
    ("preset", "name"), [(preset, name) for preset, values in PRESETS.items() for name in values]
)
def test_a_preset(traced, preset, name):
    expected = (PRESETS[preset][name], "file", f"preset {preset}")
    assert traced(name, "--generation_config", preset) == expected


def test_a_flag_beats_a_file_which_beats_the_model(traced):
    put("model", "top_k", 1)
    assert traced("top_k", *put("json", "top_k", 2), *put("flag", "top_k", 3))[:2] == (
        3,
        "argument",
    )


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("source", SOURCES)
def test_a_wrong_value_is_refused_with_its_source(overt_cli, scripted, source, command):
    result = overt_cli(*COMMANDS[command], *put(source, "min_p", 7))
    origin = FILES[source][3] if source in FILES else "an argument"
    assert (result.code, scripted.loads, Path("run").exists()) == (2, 0, False)
    assert "min_p is 7" in result.err and f"set by: {origin}" in result.err


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("source", [source for source in SOURCES if source != "legacy"])
def test_a_typo_is_an_error_from_the_user_and_a_warning_from_the_model(overt_cli, source, command):
    result = overt_cli(*COMMANDS[command], *put(source, "temprature", 0.2))
    assert result.code == (0 if source.startswith("model") else 2)
    assert result.err.replace("--", "").count("did you mean temperature?") == 1


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("source", SOURCES)
def test_another_unknown_key_gets_one_warning_in_a_file(overt_cli, source, command):
    result = overt_cli(*COMMANDS[command], *put(source, "best_of", 2))
    # The other keys of config.json describe the model, so they are not unknown.
    expected = {"flag": (2, 1), "legacy": (0, 0)}.get(source, (0, 1))
    assert (result.code, result.err.count("best_of")) == expected


@pytest.mark.parametrize("command", COMMANDS)
def test_a_misspelt_preset_is_refused(overt_cli, command):
    result = overt_cli(*COMMANDS[command], "--generation_config", "gredy")
    assert (result.code, "did you mean greedy?" in result.err) == (2, True)
