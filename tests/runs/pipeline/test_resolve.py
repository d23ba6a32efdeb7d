import dataclasses
import json

import pytest

import overt
from overt.models.spec import specify
from overt.runs.pipeline import model_run
from overt.runs.pipeline.resolve import resolve_tasks
from overt.settings.groups import WORKSPACE_NAMES, declared
from tests.support.scripted import write_model, write_task


@pytest.fixture
def model(tmp_path, scripted):
    return write_model(tmp_path / "model")


def test_the_record_is_frozen_and_holds_every_setting(model):
    [resolved] = resolve_tasks(specify(model, None, []), ["starter"], [])
    assert resolved.entries.keys() == declared().keys() - WORKSPACE_NAMES
    with pytest.raises(TypeError):
        resolved.entries["seed"] = None
    with pytest.raises(dataclasses.FrozenInstanceError):
        resolved.scoring = None


def test_no_step_of_a_run_resolves_a_setting_again(model, tmp_path, monkeypatch):
    check = model_run.check_runnable

    def first_step(resolved):
        monkeypatch.delattr("overt.settings.base.Resolution")
        check(resolved)

    monkeypatch.setattr(model_run, "check_runnable", first_step)
    task = write_task(tmp_path / "add.jsonl", problems=2)
    run = overt.evaluate(model, task, output=tmp_path / "run", temperature=0.5, n_samples=2)
    assert run.summary["tasks"]["add"]["pass@1"] == 0.5
    with pytest.raises(NameError, match="Resolution"):
        overt.GenerationConfig()


@pytest.mark.parametrize(
    ("flags", "refusal"),
    [
        (["--num_beams", "2", "--n_samples", "3"], "2 beams give at most 2"),
        (["--temperature", "1", "--num_return_sequences", "2"], "pass --n_samples 2"),
        (["--devices", "cpu", "--device", "cpu"], "devices says where"),
    ],
)
def test_config_show_warns_of_what_run_refuses(model, tmp_path, overt_cli, flags, refusal):
    flags = ["--model", model, "--tasks", "starter", *flags]
    shown = overt_cli("config", "show", *flags)
    ran = overt_cli("run", *flags, "--output", tmp_path / "run")
    assert (shown.code, ran.code) == (0, 2)
    assert refusal in shown.err
    assert refusal in ran.err


@pytest.mark.parametrize("flag", [False, True])
def test_the_data_folder_is_shown_and_stored_with_its_source(
    model, tmp_path, overt_cli, monkeypatch, flag
):
    monkeypatch.setenv("OVERT_DATA_DIR", str(tmp_path))
    variable = {"value": str(tmp_path), "source": "environment", "origin": "OVERT_DATA_DIR"}
    typed = {"value": str(model), "source": "argument", "unused": [variable]}
    expected = {**(typed if flag else variable), "active": True}
    flags = ["--tasks", write_task(tmp_path / "add.jsonl", 1), *["--data_dir", model] * flag]
    shown = overt_cli("config", "show", model, "--json", *flags)
    assert json.loads(shown.out)["settings"]["data_dir"] == expected
    for name, command in {"a": ["run", "--model", model], "b": ["score", "--references"]}.items():
        assert "OVERT_DATA_DIR" in overt_cli(*command, *flags, "--output", tmp_path / name).err
        stored = json.loads((tmp_path / name / "run.json").read_text())
        assert stored["settings"]["data_dir"] == expected


def test_a_repeat_reads_the_environment_afresh(model, tmp_path, monkeypatch):
    monkeypatch.setenv("OVERT_DATA_DIR", str(tmp_path))
    task = write_task(tmp_path / "add.jsonl", 1)
    first = overt.evaluate(model, task, output=tmp_path / "a", generation_only=True)
    monkeypatch.setenv("OVERT_DATA_DIR", str(model))
    entry = overt.evaluate(like=first, output=tmp_path / "b").record.settings["data_dir"]
    assert (entry.value, entry.source) == (str(model), "environment")


def test_config_show_gives_the_precision_that_the_loaders_arguments_set(model, overt_cli):
    flags = ["--automodel_kwargs", '{"torch_dtype": "half"}', "--json"]
    entry = json.loads(overt_cli("config", "show", model, *flags).out)["settings"]["precision"]
    assert (entry["value"], entry["source"]) == ("float16", "argument")


@pytest.mark.parametrize("name", ["system_prompt", "chat_template"])
@pytest.mark.parametrize("chat", [False, True])
def test_a_chat_setting_is_not_shown_as_applied_to_plain_text(
    model, tmp_path, overt_cli, scripted, name, chat
):
    flags = ["--model", model, f"--{name}", "Be brief.", f"--chat={chat}"]
    task = ["--tasks", write_task(tmp_path / "add.jsonl", 1), "--generation_only"]
    ran = overt_cli("run", *flags, *task, "--output", tmp_path / "run")
    assert overt.Run(tmp_path / "run").record.settings[name].active is chat
    for result in (ran, overt_cli("generate", *flags, "def f():")):
        assert (result.code, f"{name} has no effect" in result.err) == (0, not chat)
