"""`--tasks hf:NAME`, through the real `datasets` library."""

import json

import pytest

import overt
from tests.support.dataset_hub import dataset_hub
from tests.support.scoring_tasks import load, record_of
from tests.support.scripted import write_model
from tests.support.swebench import as_parquet

pytestmark = pytest.mark.slow

TEST = "data/test-00000-of-00001.parquet"
CARD = """---
configs:
- {config_name: small, data_files: [{split: train, path: small.jsonl}]}
- {config_name: large, data_files: [{split: train, path: large.jsonl}]}
---
"""


def rows(*numbers):
    return [
        {"id": f"add/{n}", "question": "def add(a):\n", "test": f"assert add(2) == {2 + n}"}
        for n in numbers
    ]


def ids(spec):
    return [p.id for p in load(spec, column_map={"prompt": "question"}).problems()]


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with dataset_hub(monkeypatch, tmp_path) as hub:
        yield hub


@pytest.fixture
def repository(hub):
    files = {TEST: rows(0, 1), "data/train-00000-of-00001.parquet": rows(7)}
    return hub.add("datasets/lab/adds", {path: as_parquet(part) for path, part in files.items()})


def test_a_run_stays_with_its_commit(repository, overt_cli, scripted, tmp_path):
    first, run = repository.refs["main"], tmp_path / "run"
    model = ["--model", write_model(tmp_path / "model"), "--column_map", '{"prompt": "question"}']
    result = overt_cli("run", *model, "--tasks", "hf:lab/adds", "--output", run)
    assert result.code == 0, result.err
    assert f"split test at commit {first[:12]}" in result.err
    assert overt.Run(run).record.tasks["adds"].spec == f"hf:lab/adds@{first}"

    repository.commit({TEST: as_parquet(rows(1, 3))})
    assert overt_cli("score", run, "--timeout", 9).code == 0
    again = overt.evaluate(like=run, output=tmp_path / "again")
    for summary in (again.summary, overt.Run(run).summary):
        assert summary["tasks"]["adds"]["pass@1"] == 0.5
    refused = overt_cli("run", *model, "--tasks", "hf:lab/adds", "--output", run)
    assert refused.code == 2
    assert f"the data of hf:lab/adds@{first} was not the same" in refused.err
    assert overt_cli("run", *model, "--tasks", f"hf:lab/adds@{first}", "--output", run).code == 0


def test_a_split_and_a_subset_are_chosen(hub, repository):
    lines = {
        f"{name}.jsonl": json.dumps(rows(n)[0]).encode() for n, name in [(4, "small"), (5, "large")]
    }
    commit = hub.add("datasets/lab/sizes", {"README.md": CARD.encode(), **lines}).refs["main"]
    assert ids("hf:lab/adds:train") == ["add/7"]
    record = record_of(load("hf:lab/sizes:large:train", column_map={"prompt": "question"}))
    assert (record.name, record.problem_ids) == ("sizes-large-train", ("add/5",))
    assert record.data_version == commit
    refusals = {
        "hf:lab/adds:dev": "(?s)no split called dev.*train, test",
        "hf:lab/sizes": "(?s)small.*large.*SUBSET",
        "hf:lab/absent": "(?s)cannot load hf:lab/absent.*HF_TOKEN",
        "hf:lab/adds@v9": "v9",
        "hf:adds": "hf:OWNER/NAME",
    }
    for spec, told in refusals.items():
        with pytest.raises(overt.InputError, match=told):
            ids(spec)


def test_offline_the_cache_never_stands_in_for_another_commit(repository, monkeypatch):
    first = repository.refs["main"]
    second = repository.commit({TEST: as_parquet(rows(3))})
    assert ids("hf:lab/adds") == ["add/3"]
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert load("hf:lab/adds").source.provenance()["data_version"] == second
    assert ids(f"hf:lab/adds@{second}") == ["add/3"]
    for spec in (f"hf:lab/adds@{first}", "hf:lab/adds@v1", "hf:lab/other"):
        with pytest.raises(overt.MachineError, match="where the Hub is in reach"):
            ids(spec)
