"""Runs on real Dask processes give what a single process gives, whatever is killed meanwhile."""

import json
import logging
import shutil
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import overt
from overt.backends import cards
from overt.backends.interface import Description
from overt.errors import InputError, MachineError
from overt.records import Request
from overt.runs.cluster import backend, local, session, worker
from overt.runs.cluster.scorer import ClusterScorer
from overt.settings.groups import ScoreSettings
from overt.settings.layers import Entry
from tests.support.dask_cluster import Desk
from tests.support.interpreters import empty_environment, install
from tests.support.processes import free_port, running, wait_until
from tests.support.scripted import write_model, write_task
from tests.support.tiny_models import tiny_llama

SAMPLING = ["--n_samples", 3, "--temperature", 0.9, "--batch_size", 2]


@pytest.fixture
def task(tmp_path):
    return write_task(tmp_path / "add.jsonl")


@pytest.fixture
def desk(tmp_path_factory):
    with Desk(tmp_path_factory.mktemp("desk")) as desk:
        yield desk


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Desk(tmp_path_factory.mktemp("cluster")) as desk:
        desk.start_scheduler()
        desk.start_workers(2)
        yield desk


def stored(folder):
    """Every line of the run, so that a sample that is stored twice shows."""
    run = overt.Run(folder)
    verdicts = [replace(verdict, cpu_seconds=0) for verdict in run.verdicts()]
    lines = [sorted(records, key=lambda r: r.id) for records in (run.completions(), verdicts)]
    return *lines, list(run.prompts()), run.summary


def lines_in(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


@pytest.mark.slow
def test_a_run_equals_that_of_one_process(cluster, task, tmp_path, scripted, overt_cli):
    command = ["run", "--model", write_model(tmp_path / "model"), "--tasks", task, *SAMPLING]
    opened, generated = len(cluster.notes("opened")), len(cluster.notes("generated"))
    result = overt_cli(*command, "--output", tmp_path / "many", "--scheduler", cluster.address)
    assert (result.code, scripted.made) == (0, []), result.err
    overt_cli(*command, "--output", tmp_path / "one")
    assert stored(tmp_path / "many") == stored(tmp_path / "one")
    assert overt.Run(tmp_path / "many").summary["tasks"]["add"]["passed"] == 12

    both = Counter(map(str, cluster.workers))
    assert Counter(pid for (pid,) in cluster.notes("opened")[opened:]) == both
    shares = cluster.notes("generated")[generated:]
    assert {pid for pid, *_ in shares} == set(both)
    assert sorted(share[1:] for share in shares) == [[f"add/{n}", "3"] for n in range(7)]


@pytest.mark.slow
def test_scoring_happens_on_the_workers(cluster, task, tmp_path, monkeypatch):
    samples = tmp_path / "samples.jsonl"
    bodies = ["return a", "return -1", "raise KeyError", "while True: pass"]
    rows = [{"task_id": "add/0", "completion": f"    {body}\n"} for body in bodies]
    samples.write_text("".join(json.dumps(row) + "\n" for row in rows))
    monkeypatch.delattr("overt.sandbox.scorer.LocalScorer.__enter__")
    run = overt.score(samples, task, output=tmp_path / "a", timeout=1, scheduler=cluster.address)
    assert [v.status for v in stored(run)[1]] == ["passed", "failed", "error", "timeout"]
    assert "seccomp" in run.record.sandbox_layers


@pytest.mark.parametrize("on_workers", [False, True])
@pytest.mark.slow
def test_the_data_folder_is_hidden_from_programs(cluster, task, tmp_path, on_workers):
    library = Path(pytest.__file__)  # Programs can read it, unless it counts as data.
    row = {"task_id": "add/0", "completion": f"    open({str(library)!r})\n    return a\n"}
    (tmp_path / "x.jsonl").write_text(json.dumps(row))
    settings = {"scheduler": cluster.address if on_workers else None}
    passed = [
        overt.score(
            tmp_path / "x.jsonl", task, output=tmp_path / name, data_dir=data, **settings
        ).summary["tasks"]["add"]["passed"]
        for name, data in (("open", None), ("hidden", str(library.parent)))
    ]
    assert passed == [1, 0]


@pytest.mark.slow
def test_a_worker_with_other_model_files_is_refused(cluster, task, tmp_path, monkeypatch):
    monkeypatch.setattr("overt.checkpoints.model_files.fingerprint", lambda _: "only the driver's")
    model = write_model(tmp_path / "model")
    with pytest.raises(InputError, match="does not have the same model"):
        overt.evaluate(model, task, output=tmp_path / "a", scheduler=cluster.address)
    assert not (tmp_path / "a").exists()


@pytest.mark.slow
def test_a_worker_reloads_an_adapter_that_has_changed(cluster, task, tmp_path):
    model, adapter = write_model(tmp_path / "model"), write_model(tmp_path / "adapter")
    before = len(cluster.notes("opened"))
    for number, weights in enumerate(["old", "old", "new"]):
        (adapter / "adapter_model.safetensors").write_text(weights)
        settings = {"peft_model": str(adapter), "limit": 1, "generation_only": True}
        output = tmp_path / str(number)
        overt.evaluate(model, task, output=output, scheduler=cluster.address, **settings)
    assert len(cluster.notes("opened")) - before == 4


@pytest.mark.slow
def test_a_worker_with_another_overt_is_refused(cluster, task, tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "version", lambda: "0.0.1")
    with pytest.raises(MachineError, match=r"but this run uses 0\.0\.1"):
        overt.score(None, task, references=True, output=tmp_path / "a", scheduler=cluster.address)


def test_what_the_workers_say_while_loading_is_shown_once(scripted, monkeypatch, caplog):
    def everywhere(call):
        results = [call(), call()]
        caplog.clear()  # Real workers log in their own processes.
        return results

    scripted.load = lambda: logging.getLogger("overt.backends").warning("100%% of %s", "kernels")
    monkeypatch.setattr(worker, "_backend", lambda _: scripted)
    spec = SimpleNamespace(files="files", record=dict, load=SimpleNamespace(peft_model=None))
    backend.ClusterBackend(SimpleNamespace(everywhere=everywhere), spec).load()
    assert [(r.levelname, r.getMessage()) for r in caplog.records] == [
        ("WARNING", "100% of kernels")
    ]


def test_workers_that_would_write_other_texts_are_refused():
    told = [Description({"precision": Entry(name)}) for name in ("float32", "bfloat16")]
    with pytest.raises(MachineError, match="do not agree on precision"):
        backend._check_alike(told)


@pytest.mark.slow
def test_a_worker_and_then_the_driver_are_killed(desk, task, tmp_path, scripted, overt_cli):
    command = ["run", "--model", write_model(tmp_path / "model"), "--tasks", task, *SAMPLING]
    folder = tmp_path / "many"
    desk.start_scheduler()
    desk.start_workers(2)
    on_cluster = [*command, "--output", folder, "--scheduler", desk.address]
    desk.hold(2)
    driver = desk.start("driver", "overt", *on_cluster)

    desk.holder(2).kill()
    survivor = desk.holder(2, times=2)
    wait_until(lambda: "the others take over" in desk.log("driver"), "the driver's warning")
    wait_until(lambda: lines_in(folder / "completions.jsonl") >= 6, "the first share")
    driver.kill()
    driver.wait()
    desk.release(2)
    samples = Counter(completion.problem_id for completion in overt.Run(folder).completions())
    assert "add/2" not in samples
    # The kill may come between two samples of a problem, which is then generated again.
    kept = {problem for problem, count in samples.items() if count == 3}
    assert kept >= {"add/0", "add/1"}
    earlier = len(desk.notes("generated"))

    result = overt_cli(*on_cluster)
    assert result.code == 0, result.err
    assert kept.isdisjoint(problem for _, problem, _ in desk.notes("generated")[earlier:])
    assert desk.notes("opened").count([str(survivor.pid)]) == 1
    overt_cli(*command, "--output", tmp_path / "one")
    assert stored(folder) == stored(tmp_path / "one")
    assert len({completion.text for completion in stored(folder)[0]}) == 21


@pytest.mark.slow
def test_a_late_worker_joins_in_and_a_lost_scheduler_loses_nothing(desk, task, tmp_path):
    command = ["run", "--model", write_model(tmp_path / "model"), "--tasks", task, *SAMPLING]
    command += ["--output", tmp_path / "a", "--generation_only"]
    desk.start_scheduler()
    desk.start_workers(1)
    desk.hold(0)
    driver = desk.start("driver", "overt", *command, "--scheduler", desk.address)
    desk.holder(0)
    desk.start_workers(1)
    wait_until(lambda: lines_in(tmp_path / "a/completions.jsonl") == 15, "the late worker")
    desk.scheduler.kill()
    assert driver.wait(180) == 1
    desk.release(0)
    assert "error: the connection to the Dask scheduler" in desk.log("driver")
    assert "Traceback" not in desk.log("driver")
    assert overt.Run(tmp_path / "a").summary["tasks"]["add"]["pending"] == 6


@pytest.mark.slow
def test_devices_start_a_cluster_of_their_own(desk, task, tmp_path, overt_cli):
    model = tiny_llama(tmp_path / "model")
    command = ["run", "--model", model, "--tasks", task, "--max_new_tokens", 12, *SAMPLING]
    driver = desk.start(
        "driver", "overt", *command, "--output", tmp_path / "many", "--devices", "cpu,cpu"
    )
    assert driver.wait(300) == 0, desk.log("driver")
    assert overt.Run(tmp_path / "many").record.settings["device"].note == "on the workers"
    result = overt_cli("run", "--like", tmp_path / "many", "--output", tmp_path / "one")
    assert "21 of 21 samples identical" in result.out
    assert stored(tmp_path / "many") == stored(tmp_path / "one")


@pytest.mark.slow
def test_local_workers_end_with_a_killed_driver(tmp_path):
    script = """
import time
from functools import partial
from overt.runs.cluster.local import local_cluster
with local_cluster(["cpu"]) as cluster:
    cluster.submit(partial(time.sleep, 300))
    print("submitted", flush=True)
    time.sleep(300)
"""
    log = tmp_path / "log"
    with running([sys.executable, "-c", script], log, TMPDIR=str(tmp_path)) as driver:
        wait_until(lambda: "submitted" in log.read_text(), "the cluster")
        (child,) = psutil.Process(driver.pid).children()
        driver.kill()
        wait_until(lambda: has_ended(child), "the worker to end")


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_local_worker_that_cannot_start_ends_the_run(task, tmp_path, monkeypatch, overt_cli):
    monkeypatch.setattr(local, "sys", SimpleNamespace(executable=shutil.which("false")))
    command = ["run", "--model", write_model(tmp_path / "model"), "--tasks", task]
    result = overt_cli(*command, "--output", tmp_path / "a", "--devices", "3")
    assert result.code == 1
    assert "the worker for cuda:3 ended with the code 1" in result.err


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        (["--devices", "0,1", "--scheduler", "tcp://127.0.0.1:1"], "scheduler names another"),
        (["--devices", "0,1", "--device", "cpu"], "says where the model runs"),
        (["--devices", "0", "--backend", "ollama"], "server picks its own"),
        (["--devices", "all"], "CUDA finds no GPU"),
        (["--scheduler", "127.0.0.1"], "not the address of a Dask scheduler"),
        (["--scheduler", "http://127.0.0.1:1"], "not the address of a Dask scheduler"),
        (["--scheduler", ""], "not the address of a Dask scheduler"),
    ],
)
def test_bad_input(task, tmp_path, overt_cli, monkeypatch, flags, told):
    monkeypatch.setattr(cards, "_cuda_devices", lambda: 0)
    command = ["run", "--model", write_model(tmp_path / "model"), "--tasks", task]
    result = overt_cli(*command, "--output", tmp_path / "a", *flags)
    assert (result.code, told in result.err) == (2, True), result.err
    assert not (tmp_path / "a").exists()


def test_a_scheduler_that_is_not_there(task, tmp_path, monkeypatch):
    monkeypatch.setattr("overt.runs.cluster.connection._CONNECT_SECONDS", 0.2)
    address = f"tcp://127.0.0.1:{free_port()}"
    with pytest.raises(MachineError, match="cannot reach a Dask scheduler"):
        overt.score(None, task, references=True, output=tmp_path / "a", scheduler=address)


def test_all_stands_for_every_gpu(monkeypatch):
    def count_three(pointer):
        pointer.contents.value = 3
        return 0

    cuda = SimpleNamespace(cuInit=lambda _: 0, cuDeviceGetCount=count_three)
    monkeypatch.setattr(cards.ctypes, "CDLL", lambda _: cuda)
    assert cards.spelt_out(["all"]) == ["cuda:0", "cuda:1", "cuda:2"]


@pytest.mark.parametrize(
    ("problems", "samples", "workers", "largest", "sizes"),
    [(7, 3, 5, 4, [3] * 7), (164, 1, 2, 128, [41] * 4), (3, 200, 8, 128, [200] * 3)],
)
def test_shares_hold_whole_problems(problems, samples, workers, largest, sizes):
    requests = [Request("t", str(n), "", tuple(range(samples))) for n in range(problems)]
    shares = list(session.shares(requests, workers, largest))
    assert [request for share in shares for request in share] == requests
    assert [len(share) * samples for share in shares] == sizes


def test_workers_may_differ_in_library_paths_but_not_in_version():
    seen = ["Python 3.11.7", "Python 3.11.7, LD_LIBRARY_PATH=/opt/cuda"]
    cluster = SimpleNamespace(
        everywhere=lambda call: seen if call.func is worker.toolchain else [()]
    )
    recorded = ClusterScorer(cluster, ScoreSettings(), ()).check("python")
    assert recorded == "; ".join(seen)
    worker.require_same_version([recorded, seen[1]])
    with pytest.raises(overt.MachineError, match="different toolchains"):
        worker.require_same_version([recorded, "Python 3.12.0"])


@pytest.mark.slow
def test_workers_use_the_chosen_interpreter_as_it_is_now(cluster, task, tmp_path, monkeypatch):
    python = empty_environment(tmp_path / "env")
    monkeypatch.chdir(tmp_path)
    rows = tmp_path / "x.jsonl"
    body = "    import offset\n    return a + offset.BY\n"
    rows.write_text(json.dumps({"task_id": "add/0", "completion": body}))
    for version, offset, status in (("1.0", 100, "failed"), ("2.0", 0, "passed")):
        install(python, "offset", version, f"BY = {offset}")
        settings = {"python": "env/bin/python", "scheduler": cluster.address}
        run = overt.score(rows, task, output=tmp_path / "run", **settings)
        assert [verdict.status for verdict in run.verdicts()] == [status]
        assert run.record.tasks["add"].interpreter.packages == {"offset": version}
