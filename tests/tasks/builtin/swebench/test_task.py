import json
import lzma

import pytest
from huggingface_hub import constants

import overt
from overt.errors import InputError, MachineError
from overt.tasks.own_file.task import OwnFile
from overt.tasks.registry import find_tasks
from tests.support.hub import stand_in_hub
from tests.support.instances import instance
from tests.support.scoring_tasks import load
from tests.support.swebench import ROW, as_parquet, task_of_rows, write_rows

ON_HUB = "data/test-00000-of-00001.parquet"
OLD_ROW = {name: value for name, value in ROW.items() if name not in ("image", "eval_script")}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    monkeypatch.delenv("OVERT_DATA_DIR", raising=False)
    with stand_in_hub(monkeypatch, tmp_path) as hub:
        yield hub


def publish(hub, *rows, name="Verified"):
    return hub.add(f"datasets/SWE-bench/SWE-bench_{name}", {ON_HUB: as_parquet(list(rows))})


def revision_of(spec, **settings):
    task = load(spec, **settings)
    return task.details(task.problems())["data_version"]


def test_every_kind_of_file_gives_the_same_instances(tmp_path):
    as_strings = ROW | {name: json.dumps(ROW[name]) for name in ("FAIL_TO_PASS", "PASS_TO_PASS")}
    contents = {
        "mine.json": json.dumps([as_strings], indent=2).encode(),
        "mine.jsonl.xz": lzma.compress(json.dumps(ROW).encode(), preset=0),
        "mine.parquet": as_parquet([ROW]),
    }
    expected = task_of_rows(tmp_path, ROW)
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
        [task] = find_tasks([str(tmp_path / name)])
        assert (task.name, task.problems()) == ("mine", expected.problems())
        assert task.data_sha256() == expected.data_sha256()


def test_an_ordinary_task_file_may_have_an_instance_id(tmp_path):
    row = {"instance_id": 1, "task_id": "a", "prompt": "def f():\n", "test": "assert f()"}
    assert isinstance(task_of_rows(tmp_path, row), OwnFile)


@pytest.mark.parametrize(
    ("image", "expected"),
    [("oci:images/a:v1", "oci:{}/images/a:v1"), ("oci:/a", "oci:/a"), ("a/b:c", "a/b:c")],
)
def test_a_relative_image_lies_beside_the_file(tmp_path, image, expected):
    task = task_of_rows(tmp_path, ROW | {"image": image})
    assert task.image(task.problems()[0]) == expected.format(tmp_path)


def test_all_bad_rows_are_named_at_once(tmp_path):
    changes = [
        {"log_parser": "parse_log_pytset"},
        {"image": None, "FAIL_TO_PASS": "test_a"},
        {"image": "", "eval_type": "all", "patch": 1},
        {"image_assets": '{"test_patch": [{"path": "a.png"}]}'},
        {"instance_id": "0"},
    ]
    rows = [ROW | {"instance_id": str(n)} | change for n, change in enumerate(changes)]
    with pytest.raises(InputError) as raised:
        task_of_rows(tmp_path, *rows, []).problems()
    assert raised.value.message.split("\n  ")[1:] == [
        'row 1: log_parser is "parse_log_pytset", not one of swebench\'s, such as parse_log_pytest',
        "row 2, row 3: image missing or empty",
        "row 2: FAIL_TO_PASS is not a list of tests' names",
        "row 3: patch is not text",
        'row 3: eval_type is "all", not pass_and_fail or fail_only',
        "row 4: its tests need the files of image_assets, which Overt does not download",
        'row 5: the instance_id "0" is repeated',
        "row 6: not a JSON object",
    ]


def test_a_damaged_parquet_file_is_named(tmp_path):
    (tmp_path / "a.parquet").write_bytes(as_parquet([ROW])[:-9])
    with pytest.raises(InputError, match=r"cannot read .*a\.parquet as Parquet"):
        load(str(tmp_path / "a.parquet")).problems()


def test_an_instance_needs_no_gold_patch_until_it_is_asked_for(tmp_path):
    task = task_of_rows(tmp_path, ROW)
    with pytest.raises(InputError, match="no solution of its own for toy__stats-1"):
        task.reference(task.problems()[0])


def test_scores_are_split_by_repository(tmp_path):
    task = task_of_rows(tmp_path, ROW, ROW | {"instance_id": "a__b-2", "repo": "a/b"})
    groups = {"a/b": ("a__b-2",), "toy/stats": ("toy__stats-1",)}
    assert task.details(task.problems()) == {"groups": {"repository": groups}}


@pytest.mark.parametrize("name", ["Verified", "Lite", "Multilingual"])
def test_the_command_shows_only_the_statement_of_an_instance_from_the_hub(hub, overt_cli, name):
    publish(hub, ROW | {"hints_text": "SECRET", "patch": "SECRET"}, name=name)
    overt_cli("tasks")
    assert hub.requests == []
    result = overt_cli("tasks", f"swebench-{name.lower()}")
    assert "SECRET" not in result.out
    assert f"the following PR description:\n{ROW['problem_statement']}" in result.out


def test_the_revision_stays_until_another_is_asked_for(hub):
    repository = publish(hub, ROW)
    first = repository.refs["main"]
    assert revision_of("swebench-verified") == first
    second = repository.commit({ON_HUB: as_parquet([ROW | {"version": "2"}])})
    assert revision_of("swebench-verified") == first
    assert revision_of("swebench-verified@main") == second
    hub.failures[""] = 404
    assert revision_of(f"swebench-verified@{first}") == first
    assert (
        load(f"swebench-verified@{first}").data_sha256() != load("swebench-verified").data_sha256()
    )
    with pytest.raises(InputError, match="all 40 digits"):
        load(f"swebench-verified@{first[:7]}")


def test_data_from_before_version_5_is_refused_and_does_not_stay_cached(hub):
    repository = publish(hub, OLD_ROW)
    with pytest.raises(InputError, match=r"image, eval_script missing.*\n.*version 5"):
        load("swebench-verified").problems()
    newer = repository.commit({ON_HUB: as_parquet([ROW])})
    assert revision_of("swebench-verified") == newer


def test_without_the_hub_the_file_goes_in_the_data_folder(hub, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    (tmp_path / "swebench").mkdir()
    write_rows(tmp_path / "swebench/verified.jsonl.xz", [ROW])
    with pytest.raises(MachineError, match=r"as swebench/verified\.parquet under --data_dir"):
        load("swebench-verified", data_dir=str(tmp_path)).problems()
    (tmp_path / "swebench/verified.parquet").write_bytes(as_parquet([ROW]))
    assert revision_of("swebench-verified", data_dir=str(tmp_path)) is None
    assert revision_of(f"swebench-verified@{'a' * 40}", data_dir=str(tmp_path)) is None
    assert "stands in for the revision aaaa" in caplog.text


def test_a_run_stores_the_revision_and_refuses_other_rows(hub, overt_cli, tmp_path, monkeypatch):
    monkeypatch.setattr("overt.runs.pipeline.instances.user_cache_path", tmp_path.joinpath)
    repository = publish(hub, instance("a"), name="Multilingual")
    first = repository.refs["main"]

    def score(spec):
        return overt_cli("score", "--references", "--tasks", spec, "--output", tmp_path / "run")

    assert score("swebench-multilingual").code == 0
    run = overt.Run(tmp_path / "run")
    assert run.record.tasks["swebench-multilingual"].data_version == first
    assert [verdict.status for verdict in run.verdicts()] == ["passed"]
    repository.commit({ON_HUB: as_parquet([instance("a", version="2")])})
    refused = score("swebench-multilingual@main")
    assert refused.code == 2 and "cannot resume" in refused.err
    assert overt_cli("export", run.path, "--format", "swebench").code == 0
    assert score(f"swebench-multilingual@{first}").code == 0
