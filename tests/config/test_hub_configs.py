"""The real huggingface_hub client against a stand-in Hub."""

import json
import pickle

import huggingface_hub
import pytest

from overt.checkpoints.model_files import open_model_files
from overt.config.generation_config import GenerationConfig
from overt.config.migration import plan_migration
from overt.errors import InputError, MachineError
from tests.support.hub import TOKEN, stand_in_hub
from tests.support.model_folders import GPT2, model_folder, settings_of

load = GenerationConfig.from_pretrained
LEGACY = {"config.json": GPT2 | {"num_beams": 2, "eos_token_id": 1}}
BOTH = LEGACY | {"generation_config.json": {"num_beams": 3}}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with stand_in_hub(monkeypatch, tmp_path) as running:
        yield running


def go_offline(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


def test_revisions_and_subfolders(hub):
    repo = hub.add("org/m", BOTH | {"small/generation_config.json": {"num_beams": 5}})
    first = repo.refs["main"]
    repo.commit({"generation_config.json": {"num_beams": 4}}, "refs/pr/1")
    assert load("org/m").num_beams == load("org/m", revision=first).num_beams == 3
    assert load("org/m", revision="refs/pr/1").num_beams == 4
    assert load("org/m", subfolder="small").num_beams == 5
    with pytest.raises(InputError, match="has no revision v9"):
        load("org/m", revision="v9")


def test_all_files_come_from_one_commit_also_in_another_process(hub):
    repo = hub.add("org/m", BOTH)
    first, files = repo.refs["main"], open_model_files("org/m")
    repo.commit({"generation_config.json": {"num_beams": 9}, "new.json": {}})
    files = pickle.loads(pickle.dumps(files))
    assert files.read_json("generation_config.json") == {"num_beams": 3}
    assert (files.find("new.json"), files.record().commit) == (None, first)


def test_private_and_gated_models_need_a_token(hub):
    hub.add("org/private", BOTH, private=True)
    hub.add("org/gated", BOTH, gated=True)
    for name, message in {"org/private": "for a private model", "org/gated": "is gated"}.items():
        with pytest.raises(InputError, match=message):
            load(name)
        assert load(name, token=TOKEN).num_beams == 3
    assert TOKEN not in repr(open_model_files("org/private", token=TOKEN))
    with pytest.raises(InputError, match="none is stored"):
        load("org/private", token=True)


def test_a_mistyped_folder_is_suggested(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model_folder(tmp_path / "models" / "tuned")
    with pytest.raises(InputError, match="did you mean the folder models/tuned"):
        load("models/tunde")


@pytest.mark.parametrize("status", [404, 429, 500, 503])
def test_a_failed_download_is_never_taken_for_a_missing_file(hub, status):
    hub.add("org/m", BOTH)
    hub.failures["generation_config.json"] = status
    with pytest.raises(MachineError):
        load("org/m")


def test_a_hub_that_is_down_is_the_machines_fault(hub):
    hub.failures["/"] = 503
    with pytest.raises(MachineError, match=r"not in the cache, and .*503"):
        load("org/m")
    hub.stop()
    with pytest.raises(MachineError, match="refused"):
        load("org/m")


def test_the_cache_serves_when_the_hub_is_down(hub, caplog):
    hub.add("org/m", LEGACY | {"later_generation_config.json": {}})
    online = load("org/m")
    hub.stop()
    assert load("org/m") == online
    assert "using the cached commit" in caplog.text
    with pytest.raises(MachineError, match="later_generation_config"):
        load("org/m", "later")


def test_offline_mode_sends_nothing_and_knows_which_files_are_missing(hub, monkeypatch):
    hub.add("org/m", {"config.json": GPT2 | {"task_specific_params": {"sum": {"num_beams": 4}}}})
    load("org/m")
    go_offline(monkeypatch)
    hub.requests.clear()
    assert (load("org/m").num_beams, load("org/m", "sum").num_beams, hub.requests) == (1, 4, [])


def test_offline_use_follows_the_last_online_run_of_each_revision(hub, monkeypatch):
    repo = hub.add("org/m", BOTH)
    load("org/m")
    repo.commit({"generation_config.json": {"num_beams": 4}})
    repo.commit({"generation_config.json": {"num_beams": 5}}, "refs/pr/1")
    revisions = (None, "refs/pr/1", repo.refs["main"])
    online = [load("org/m", revision=revision).num_beams for revision in revisions]
    go_offline(monkeypatch)
    assert [load("org/m", revision=revision).num_beams for revision in revisions] == online
    assert online == [4, 5, 4]


def test_a_revision_that_has_not_moved_costs_one_request(hub):
    hub.add("org/m", BOTH)
    load("org/m")
    hub.requests.clear()
    load("org/m")
    assert hub.requests == [("GET", "/api/models/org/m")]


def test_offline_with_a_cache_that_another_tool_filled(hub, monkeypatch):
    hub.add("org/whole", LEGACY)
    hub.add("org/part", BOTH)
    huggingface_hub.snapshot_download("org/whole")
    huggingface_hub.hf_hub_download("org/part", "config.json")
    go_offline(monkeypatch)
    assert load("org/whole").num_beams == 2
    with pytest.raises(MachineError, match=r"whether it has generation_config\.json"):
        load("org/part")


def test_no_config_is_fetched_for_a_model_that_cannot_generate(hub):
    hub.add("org/bert", BOTH | {"config.json": {"architectures": ["BertForMaskedLM"]}})
    with pytest.raises(InputError, match="cannot generate"):
        settings_of("org/bert")
    assert not [path for _, path in hub.requests if "generation" in path]


def test_a_pushed_config_is_read_back_by_overt_and_transformers(hub):
    from transformers import GenerationConfig as Theirs

    config = GenerationConfig(temperature=0.8)
    url = config.push_to_hub("new", private=True, token=TOKEN)
    repo = hub.repos["me/new"]
    assert (url, repo.private) == (f"{hub.url}/me/new/commit/{repo.refs['main']}", True)
    assert load("me/new", token=TOKEN) == config
    theirs = Theirs.from_pretrained("me/new", token=TOKEN)
    assert (theirs.do_sample, theirs.temperature, theirs.top_k) == (True, 0.8, 0)


def test_a_push_to_a_branch_and_a_subfolder_leaves_the_rest(hub):
    repo = hub.add("me/m", BOTH)
    repo.refs["dev"] = main = repo.refs["main"]
    config, place = GenerationConfig(top_k=3), {"revision": "dev", "subfolder": "a"}
    config.push_to_hub("me/m", "narrow", token=TOKEN, **place)
    assert load("me/m", "narrow", **place) == config
    assert (repo.refs["main"], len(repo.files("dev"))) == (main, 3)


def test_anothers_model_takes_only_a_pull_request(hub, overt_cli, monkeypatch):
    repo = hub.add("org/m", BOTH)
    save = ("config", "save", "org/m", "--name", "narrow", "--top_k", 3)
    assert "looks like an id on the Hub" in overt_cli(*save).err
    assert "hf auth login" in overt_cli(*save, "--open_pr").err
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert "may not write to org/m" in overt_cli(*save, "--push_to_hub").err
    assert overt_cli(*save, "--open_pr").out == f"{hub.url}/org/m/discussions/1\n"
    assert load("org/m", "narrow", revision="refs/pr/1").top_k == 3
    assert repo.files().keys() == BOTH.keys()


def test_migration_opens_one_pull_request(hub, overt_cli, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    repo = hub.add("org/m", LEGACY)
    shown = overt_cli("config", "migrate", "org/m")
    assert '-  "num_beams": 2' in shown.out
    assert overt_cli("config", "migrate", "org/m", "--write").code == 2
    assert {method for method, _ in hub.requests} == {"GET", "HEAD"}
    for _ in range(2):
        result = overt_cli("config", "migrate", "org/m", "--open_pr")
        assert result.out == f"{shown.out}{hub.url}/org/m/discussions/1\n"
    assert (len(repo.pull_requests), repo.files().keys()) == (1, LEGACY.keys())
    assert json.loads(repo.files("refs/pr/1")["config.json"]) == GPT2 | {"eos_token_id": 1}
    assert load("org/m", revision="refs/pr/1") == load("org/m")


def test_a_pull_request_builds_on_the_commit_that_was_read(hub):
    repo = hub.add("org/m", LEGACY)
    migration = plan_migration(open_model_files("org/m", token=TOKEN))
    repo.commit({"later.json": {}})
    migration.open_pull_request(None)
    assert "later.json" not in repo.files("refs/pr/1")


def test_diff_of_two_revisions(hub, overt_cli):
    hub.add("org/m", BOTH).commit({"generation_config.json": {"num_beams": 4}}, "v2")
    (row,) = overt_cli("config", "diff", "org/m", "org/m@v2").out.splitlines()[1:]
    assert row.split()[::3] == ["num_beams", "4"]
