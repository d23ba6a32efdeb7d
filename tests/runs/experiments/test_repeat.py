import json
import shutil

import pytest

import overt
from overt.analysis.differences import Setup
from overt.backends.interface import Description
from overt.checkpoints.model_files import ModelFiles
from overt.run_record import ModelRecord
from overt.runs.experiments import recorded_settings
from overt.runs.experiments.recorded_settings import inherited
from overt.settings.layers import Entry, Layer
from tests.support.scripted import write_model, write_task
from tests.support.stand_ins import OpenAIStandIn, refusal
from tests.support.stored_runs import record_of, stored_run


@pytest.fixture
def first(tmp_path, scripted):
    """Makes the run to repeat. The scripted backend's texts show each sample's random draw."""
    model = write_model(tmp_path / "model", repetition_penalty=1.1, top_k=7)
    task = write_task(tmp_path / "add.jsonl", problems=4)

    def run(**settings):
        settings = {"generation_only": True, "tasks": task, **settings}
        return overt.evaluate(model, output=tmp_path / "a", **settings)

    return run


@pytest.fixture
def repeat(tmp_path, overt_cli):
    return lambda *flags: overt_cli(
        "run", "--like", tmp_path / "a", "--output", tmp_path / "b", *flags
    )


def values(path, task="add"):
    return {name: e.value for name, e in overt.Run(path).record.settings_of(task).items()}


def test_a_repeat_needs_only_the_record(first, repeat, tmp_path):
    config = tmp_path / "creative.json"
    config.write_text('{"temperature": 0.8, "top_p": 0.9}')
    first(
        generation_config=config, seed=5, n_samples=3, limit=2, limit_start=1, generation_only=False
    )
    config.unlink()
    assert "add: 6 of 6 samples identical to those of" in repeat().out
    assert values(tmp_path / "b") == values(tmp_path / "a")
    assert overt.Run(tmp_path / "b").summary == overt.Run(tmp_path / "a").summary


def test_a_later_edit_of_the_models_config_does_not_reach_the_repeat(first, tmp_path):
    original = first()
    write_model(tmp_path / "model", do_sample=True, min_p=0.3)
    again = overt.evaluate(like=original, output=tmp_path / "b")
    assert values(again) == values(original)
    assert (values(again)["repetition_penalty"], values(again)["do_sample"]) == (1.1, False)


def test_flags_go_on_top_and_are_named(first, repeat):
    first(temperature=0.8, n_samples=2)
    out = repeat("--seed", 1, "--n_samples", 3).out
    assert "0 of 8 samples identical" in out
    assert "lacks the other 4" in out
    assert "seed was 0 (default), and is 1 (argument)" in out


@pytest.mark.parametrize(
    ("before", "flags", "after"),
    [
        ({}, ["--temperature", 0.5], {"do_sample": True, "top_k": 7}),
        ({"top_p": 0.5}, ["--temperature", 0], {"do_sample": False}),
        ({"max_new_tokens": 9}, ["--max_length", 99], {"max_new_tokens": None, "max_length": 99}),
        ({"max_length": 99}, ["--max_new_tokens", 9], {"max_new_tokens": 9, "max_length": None}),
        ({}, ["--chat"], {"stop_strings": []}),
        ({"top_p": 0.5, "seed": 3}, ["--generation_config", "none"], {"top_p": 1, "seed": 3}),
    ],
)
def test_a_flag_has_the_consequences_that_it_has_in_a_new_run(
    first, repeat, tmp_path, before, flags, after
):
    first(**before)
    assert repeat(*flags).code == 0
    assert values(tmp_path / "b").items() >= after.items()


def test_tasks_added_with_other_settings_keep_them(first, repeat, tmp_path):
    first(limit=1)
    first(tasks=write_task(tmp_path / "more.jsonl", problems=2), temperature=0.3)
    out = repeat().out
    assert "add: 1 of 1 sample identical" in out
    assert "more: 2 of 2 samples identical" in out


def test_a_changed_model_is_refused_and_another_keeps_its_own_token_ids(first, repeat, tmp_path):
    first()
    other = shutil.copytree(tmp_path / "model", tmp_path / "other")
    for folder in (tmp_path / "model", other):
        (folder / "config.json").write_text(json.dumps({"model_type": "gpt2", "eos_token_id": 9}))
    refused = repeat()
    assert (refused.code, "have changed since the run" in refused.err) == (2, True)
    assert repeat("--model", other).code == 0
    assert values(tmp_path / "b").items() >= {"eos_token_id": [9], "top_k": 7}.items()


def test_a_record_grants_no_rights(first, repeat, tmp_path):
    first(trust_remote_code=True, sandbox="none")
    refused = repeat()
    assert (refused.code, "pass --trust_remote_code" in refused.err) == (2, True)
    assert "ran without a sandbox" in repeat("--trust_remote_code").err
    assert values(tmp_path / "b")["sandbox"] == "confined"


def test_a_local_run_is_repeated_on_a_server(first, repeat, scripted, tmp_path):
    found = {"device": Entry("cpu", "argument"), "modeltype": Entry("causal")}
    scripted.describe = lambda *_: Description(found)
    first(backend="torch", generation_config=None)
    with OpenAIStandIn() as server:
        result = repeat("--base_url", server.url)
    assert (result.code, values(tmp_path / "b")["backend"]) == (0, "openai"), result.err


def test_a_servers_model_keeps_its_commit(monkeypatch):
    monkeypatch.setattr(recorded_settings, "open_model_files", ModelFiles)
    recorded = ModelRecord(name="org/model", commit="a" * 40)
    layers = [Layer("file", "", {"backend": "openai", "revision": recorded.commit})]
    assert recorded_settings.specify_again(recorded, None, layers).record() == recorded


def taken_over(typed=(), **settings):
    entries = inherited(Setup.of(record_of([], 1, **settings), "toy"), dict(typed))
    return {name: entry.value for name, entry in entries.items()}


def test_the_commit_is_pinned_and_the_other_machine_left_behind():
    assert taken_over(revision="main", scheduler="a:1", workers=64, data_dir="/no/such/folder") == {
        "revision": "a" * 40
    }


def test_devices_replace_the_recorded_device():
    assert "device" in taken_over(device="cuda:1")
    assert "device" not in taken_over({"devices": ["0", "1"]}, device="cuda:1")


def test_a_hidden_secret_is_not_sent_as_a_value():
    assert taken_over(automodel_kwargs={"token": "x", "a": 1})["automodel_kwargs"] == {"a": 1}


def test_only_the_user_names_a_server_elsewhere():
    assert "base_url" in taken_over(base_url="http://127.0.0.1:8080/v1")
    assert "base_url" in taken_over({"base_url": "x"}, base_url="https://llm.example/v1")
    with pytest.raises(overt.InputError, match="pass --base_url"):
        taken_over(base_url="https://llm.example/v1", api_key_env="HF_TOKEN")


def test_what_cannot_be_repeated(tmp_path, overt_cli):
    run = stored_run(tmp_path / "a", "p")
    assert "a folder of its own" in overt_cli("run", "--like", run.path, "--output", run.path).err
    scored = stored_run(tmp_path / "s", "p", run={"kind": "score", "model": None})
    result = overt_cli("run", "--like", scored.path, "--output", tmp_path / "b")
    assert (result.code, "cannot be repeated" in result.err) == (2, True)


@pytest.mark.parametrize("scored_first", [True, False])
def test_the_sandbox_is_no_difference_if_a_run_only_generates(first, repeat, scored_first):
    first(generation_only=not scored_first, limit=1)
    out = repeat("--generation_only", str(scored_first).lower(), "--timeout", 9).out
    assert "1 of 1 sample identical" in out
    assert " was " not in out.partition("identical")[2]


def test_secrets_that_are_given_again_are_sent_and_never_shown(repeat, tmp_path):
    task = write_task(tmp_path / "add.jsonl", 1)
    secrets = {"extra_headers": {"x-team": "blue-7f3a"}, "extra_body": {"api_key": "red-91c4"}}
    with OpenAIStandIn() as server:
        given = {"base_url": server.url, "backend": "openai", "generation_only": True}
        given["extra_headers"] = secrets["extra_headers"]
        overt.evaluate("served", tasks=task, output=tmp_path / "a", max_new_tokens=30, **given)
        server.intercept = lambda seen: refusal(
            400, f"not for {seen.headers['x-team']} with {seen.body['api_key']}"
        )
        result = repeat(*(f"--{name}={json.dumps(value)}" for name, value in secrets.items()))
    assert "not for <hidden> with <hidden>" in " ".join(result.err.split())
    assert "goes without" not in result.err
