"""Each tracker is tested with its real client, by reading back what that client has stored."""

import json
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest

import overt
from overt.errors import require_extra
from overt.runs.tracking.content import tracked_result
from tests.support.stand_ins import MODEL, OpenAIStandIn, refusal
from tests.support.stored_runs import stored_run

SECRET = "s3cr3t-of-the-lab"


def wandb_records(path):
    """The file is in LevelDB's log format: blocks of 32 KiB that hold the parts of records."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, place, parts = path.read_bytes(), 7, b""
    while place + 7 <= len(data):
        _, length, kind = struct.unpack_from("<IHB", data, place)
        parts += data[place + 7 : place + 7 + length]
        place += 7 + length
        place += left if (left := -place % 32768) < 7 else 0
        if kind in (1, 4):
            yield Record.FromString(parts)
            parts = b""


def wandb_runs():
    def values(items):
        return {i.key or ".".join(i.nested_key): json.loads(i.value_json) for i in items}

    for path in sorted(Path("wandb").glob("offline-run-*/*.wandb")):
        records = list(wandb_records(path))
        start = next(record.run for record in records if record.HasField("run"))
        config = values(start.config.update)
        for record in records:
            config |= values(record.config.update)
        rows = [values(record.history.item) for record in records if record.HasField("history")]
        yield start, config, rows


def tensorboard_of(folder):
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
    from tensorboard.plugins.hparams.metadata import (
        SESSION_START_INFO_TAG,
        parse_session_start_info_plugin_data,
    )
    from tensorboard.util.tensor_util import make_ndarray

    events = EventAccumulator(str(Path(folder, "tensorboard"))).Reload()
    scalars = {
        tag: [make_ndarray(event.tensor_proto).item() for event in events.Tensors(tag)]
        for tag in events.PluginTagToContent("scalars")
    }
    content = events.PluginTagToContent("hparams")[SESSION_START_INFO_TAG]
    hparams = parse_session_start_info_plugin_data(content).hparams
    return scalars, {name: getattr(v, v.WhichOneof("kind")) for name, v in hparams.items()}


def interval_of(folder):
    return overt.Run(folder).summary["tasks"]["add"]["intervals"]["pass@1"]


@pytest.mark.slow
def test_wandb_gets_scores_and_settings_under_one_id_and_no_secret(task, tmp_path):
    """In a process of its own, as W&B uploads the command line of the one that it runs in."""
    with OpenAIStandIn() as server:
        command = [sys.executable, "-m", "overt", "run", "--model", MODEL, "--tasks", task]
        command += ["--base_url", server.url, "--backend", "openai", "--max_new_tokens", "4"]
        command += ["--extra_headers", json.dumps({"Authorization": SECRET})]
        command += ["--output", "first", "--tracker", "wandb"]
        for _ in range(2):
            done = subprocess.run(command, capture_output=True, text=True)
            assert "Logged to wandb: offline" in done.stderr, done.stderr
    (start, config, [row]), *again = wandb_runs()
    assert {other.run_id for other, _, _ in again} == {start.run_id}
    assert (start.project, start.display_name) == ("overt", "first")
    assert [row["add/pass@1_low"], row["add/pass@1_high"]] == interval_of("first")
    assert (row["add/pass@1"], row["add/samples"]) == (0, 4)
    stored = overt.Run("first").record.settings
    assert {name: config[name] for name in stored} == {k: e.value for k, e in stored.items()}
    assert (config["model"], config["source/max_new_tokens"]) == (MODEL, "argument")
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if SECRET.encode() in path.read_bytes()] == []


@pytest.mark.slow
@pytest.mark.parametrize("tracker", ["wandb", "mlflow", "tensorboard"])
def test_only_a_final_score_goes_out_and_no_secret(overt_cli, monkeypatch, task, tmp_path, tracker):
    monkeypatch.setenv("LAB_KEY", f"{SECRET}-1")
    with OpenAIStandIn(key=f"{SECRET}-1") as server:
        server.intercept = lambda seen: len(server.bodies) == 4 and refusal(400, str(seen))
        command = ["run", "--model", MODEL, "--tasks", task, "--backend", "openai", "--json"]
        command += ["--base_url", f"{server.url}/v1?api-key={SECRET}-2", "--api_key_env", "LAB_KEY"]
        command += ["--extra_headers", json.dumps({"X-Lab": f"{SECRET}-3"}), "--max_requests", 1]
        command += ["--max_new_tokens", 4, "--output", "a", "--tracker", tracker]
        results = [overt_cli(*command), overt_cli("score", "a", "--json", "--tracker", tracker)]
        assert {*tmp_path.iterdir(), *tmp_path.glob("a/*/")} == {task, tmp_path / "a"}
        results.append(overt_cli(*command))
    tasks = [json.loads(result.out)["tasks"]["add"] for result in results]
    assert [(t["pending"], "pass@1" in t) for t in tasks] == [(1, False), (1, False), (0, True)]
    assert f"Logged to {tracker}" in results[-1].err and SECRET not in str(results)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if SECRET.encode() in path.read_bytes()] == []


@pytest.mark.slow
@pytest.mark.parametrize("under_trainer", [False, True])
def test_an_open_wandb_run_gets_the_scores_and_loses_none_of_its_own(model, task, under_trainer):
    import wandb

    def evaluate(output, **settings):
        overt.evaluate(model, task, output=output, tracker="wandb", **settings)

    try:
        with wandb.init(config={"seed": 7}, settings=wandb.Settings(console="off")) as training:
            if under_trainer:
                training.define_metric("*", step_metric="train/global_step", step_sync=True)
                training.log({"train/global_step": 500})
                evaluate("a")
                training.log({"train/global_step": 510})
            else:
                training.log({"loss": 0.3}, step=500)
                evaluate("a")
                evaluate("a")
                training.log({"lr": 0.1}, step=500)
                evaluate("b", limit=1)
            assert wandb.run is training
    finally:
        wandb.teardown()
    [(_, config, rows)] = wandb_runs()
    assert (config["seed"], config["overt"]["seed"]) == (7, 0)
    if under_trainer:
        assert [row["train/global_step"] for row in rows if "add/pass@1" in row] == [500]
    else:
        names = ("_step", "loss", "lr", "add/pass@1")
        assert [[*map(row.get, names)] for row in rows] == [
            [500, 0.3, 0.1, 0.5],
            [501, None, None, 1],
        ]


@pytest.mark.slow
def test_mlflow_gets_a_result_once_and_a_changed_one_as_another_run(
    overt_cli, model, task, tmp_path
):
    import mlflow

    command = ("run", "--model", model, "--tasks", task, "--output", "a", "--tracker", "mlflow")
    for flags in (["--limit", 1], [], ["--workers", 1]):
        assert "Logged to mlflow" in (err := overt_cli(*command, *flags).err), err
    client = mlflow.MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    whole, part = client.search_runs(["0"])
    assert (whole.info.status, whole.info.run_name) == ("FINISHED", "a")
    assert (part.data.params["limit"], part.data.metrics["add/pass_at_1"]) == ("1", 1)
    ends = [whole.data.metrics[f"add/pass_at_1_{end}"] for end in ("low", "high")]
    assert ends == interval_of("a")
    history = client.get_metric_history(whole.info.run_id, "add/pass_at_1")
    assert [metric.value for metric in history] == [0.5]
    assert overt.Run("a").record.settings.keys() <= whole.data.params.keys()


@pytest.mark.slow
def test_an_open_mlflow_run_gets_the_scores_at_its_step_and_a_child(model, task, tmp_path):
    import mlflow

    mlflow.set_tracking_uri(f"sqlite:///{tmp_path}/lab.db")
    client = mlflow.MlflowClient()
    odd = task.rename(tmp_path / "c++ (v2).jsonl")
    try:
        with mlflow.start_run(experiment_id=client.create_experiment("training")) as training:
            for step, limit in ((100, 1), (200, 4)):
                mlflow.log_metric("loss", 0.3, step=step)
                overt.evaluate(model, odd, output=f"at-{step}", limit=limit, tracker="mlflow")
            id = mlflow.active_run().info.run_id
            assert client.get_run(id).info.status == "RUNNING"
    finally:
        mlflow.set_tracking_uri(None)
    history = client.get_metric_history(id, "c_2b__2b_ _28_v2_29_/pass_at_1")
    assert [(metric.step, metric.value) for metric in history] == [(100, 1), (200, 0.5)]
    children = client.search_runs(
        [training.info.experiment_id], f"tags.mlflow.parentRunId = '{id}'"
    )
    assert [child.data.params["limit"] for child in children] == ["4", "1"]


@pytest.mark.slow
def test_tensorboard_holds_the_latest_result_of_a_scored_folder(overt_cli, task):
    overt.score(tasks=task, references=True, output="a", tracker="tensorboard")
    result = overt_cli("score", "a", "--timeout", 9, "--tracker", "tensorboard")
    scalars, hparams = tensorboard_of("a")
    assert (result.code, scalars["add/pass@1"], hparams["timeout"]) == (0, [1], 9)
    assert scalars["add/pass@1_low"] == [pytest.approx(interval_of("a")[0])]
    assert overt.Run("a").record.settings.keys() <= hparams.keys()


@pytest.mark.slow
def test_a_sweep_logs_each_cell_also_if_it_finished_earlier(overt_cli, scripted, model, task):
    Path("grid.json").write_text(json.dumps({"grid": {"limit": [1, 4]}}))
    command = ("sweep", "grid.json", "--model", model, "--tasks", task, "--output", "grid")
    assert overt_cli(*command).code == 0
    for _ in range(2):
        assert overt_cli(*command, "--tracker", "tensorboard").err.count("Logged to") == 2
    cells = sorted(path.parent for path in Path("grid").glob("*/run.json"))
    assert [tensorboard_of(cell)[0]["add/pass@1"] for cell in cells] == [[1], [0.5]]
    assert len(scripted.made) == 5


@pytest.mark.slow
def test_a_tracker_that_hangs_or_fails_loses_no_run(overt_cli, monkeypatch, scripted, model, task):
    command = ("run", "--model", model, "--tasks", task, "--output", "a", "--tracker", "mlflow")
    with socket.create_server(("127.0.0.1", 0)) as mute, monkeypatch.context() as impatient:
        address = f"http://me:{SECRET}@127.0.0.1:{mute.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        impatient.setattr("overt.runs.tracking.track._TIMEOUT_SECONDS", 2)
        hung = overt_cli(*command)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    refused = overt_cli(*command)
    assert "not logged to mlflow: it had not finished after 2 s" in hung.err
    assert "Connection refused" in refused.err and SECRET not in refused.err
    assert (hung.code, refused.code, len(scripted.made)) == (0, 0, 4)
    assert "50.0%" in hung.out


@pytest.mark.parametrize("tracker", ["wandb", "mlflow", "tensorboard"])
def test_a_missing_client_is_refused_before_any_work(overt_cli, monkeypatch, model, task, tracker):
    monkeypatch.setitem(sys.modules, tracker, None)
    for command in (["run", "--model", model], ["score", "--references"]):
        result = overt_cli(*command, "--tasks", task, "--output", "a", "--tracker", tracker)
        assert result.code == 2 and f".[{tracker}]" in result.err
    assert not Path("a").exists()


def test_a_folder_of_logs_does_not_pass_for_the_client(monkeypatch, tmp_path):
    (tmp_path / "some_tracker").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(overt.InputError, match="not installed"):
        require_extra("wandb", "some_tracker")


def test_an_unfinished_run_is_not_logged(overt_cli, scripted, model, task):
    command = ["run", "--model", model, "--tasks", task]
    command += ["--output", "a", "--tracker", "tensorboard"]
    scripted.fail_after, scripted.failure = 2, overt.MachineError("the card is gone")
    assert overt_cli(*command).code == 1
    scripted.fail_after = None
    assert "for lack of a final score" in overt_cli(*command, "--generation_only").err
    assert not Path("a/tensorboard").exists()


def test_a_stored_tracker_logs_nothing_by_itself(overt_cli, model, task):
    command = ("run", "--model", model, "--output", "a", "--tasks")
    overt_cli(*command, task, "--tracker", "tensorboard", "--generation_only")
    other = task.with_name("other.jsonl")
    other.write_text(task.read_text())
    later = [(*command, other), ("score", "a"), ("run", "--like", "a", "--output", "b")]
    assert [overt_cli(*words).code for words in later] == [0, 0, 0]
    assert list(Path().glob("*/tensorboard")) == []


def test_groups_and_each_k_get_their_scores_and_intervals(tmp_path):
    groups = {"level": {"easy": ("toy/0",), "hard": ("toy/1",)}}
    run = stored_run(tmp_path / "a", ["ppppp", "pffff"], task={"groups": groups})
    summary = run.summary["tasks"]
    metrics = tracked_result(run, summary).metrics
    assert (metrics["toy/pass@5"], metrics["toy/by_level/hard/pass@1"]) == (1, pytest.approx(0.2))
    high = summary["toy"]["by_level"]["hard"]["intervals"]["pass@1"][1]
    assert metrics["toy/by_level/hard/pass@1_high"] == high


def test_each_turn_is_a_metric_and_no_named_sample(tmp_path):
    named = {"passed_only_here": [{"problem_id": "toy/0", "sample": 0}], "agree": 3}
    summary = {"toy": {"pass@1_by_turn": [0.25, 0.5], "published": named}}
    assert tracked_result(stored_run(tmp_path / "a", "p"), summary).metrics == {
        "toy/pass@1_by_turn/1": 0.25,
        "toy/pass@1_by_turn/2": 0.5,
        "toy/published/agree": 3,
    }
