"""Agents whose workspaces are on real Dask workers, and what a killed driver leaves behind."""

import os
import re
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from uuid import uuid4

import psutil
import pytest

import overt
from tests.support.agents import AgentStandIn, bash
from tests.support.dask_cluster import Desk
from tests.support.instances import FIX, SUBMIT, write_instances
from tests.support.processes import running, wait_until
from tests.support.stand_ins import MODEL

pytestmark = pytest.mark.slow

STATEFUL = (bash("touch /made; sleep 600 &"), bash(f"test -e /made && {FIX}"), bash(SUBMIT))
"""It passes only if all of its commands run in one workspace."""


def sleepers(marker):
    """The processes of a command that `sleeping` gave."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += [process] if process.cmdline()[:1] == [marker] else []
    return found


def sleeping():
    marker = f"sleeper-{uuid4().hex}"
    return marker, bash(f"exec -a {marker} sleep 600")


@pytest.fixture
def desk(tmp_path_factory):
    with Desk(tmp_path_factory.mktemp("desk")) as desk:
        desk.start_scheduler()
        desk.start_workers(2)
        yield desk


def command(server, tmp_path, *ids):
    flags = ["--tasks", write_instances(tmp_path, *ids), "--output", tmp_path / "run"]
    return ["run", *server.flags, *flags, "--command_timeout", 600]


def test_workspaces_run_on_the_workers_and_requests_come_from_the_driver(
    desk, tmp_path, overt_cli, monkeypatch
):
    monkeypatch.delattr("overt.workspaces.workspace.Workspace._of")
    with AgentStandIn(*STATEFUL) as server:
        words = [*command(server, tmp_path, "a", "b"), "--scheduler", desk.address]
        result = overt_cli(*words, "--n_samples", 3)
    assert result.code == 0, result.err
    assert overt.Run(tmp_path / "run").summary["tasks"]["mine"]["passed"] == 6


def test_a_lost_worker_leaves_its_episode_pending(desk, tmp_path, overt_cli):
    marker, sleep = sleeping()
    with AgentStandIn(sleep) as server:
        words = [*command(server, tmp_path, "a"), "--scheduler", desk.address]
        with running([sys.executable, "-m", "overt", *words], tmp_path / "log") as driver:
            wait_until(lambda: sleepers(marker), "the command")
            [pid] = {parent.pid for parent in sleepers(marker)[0].parents()} & desk.workers.keys()
            desk.workers[pid].kill()
            assert driver.wait(60) == 1
        assert "is gone, with its workspaces" in (tmp_path / "log").read_text()
        assert list(overt.Run(tmp_path / "run").verdicts()) == []
        server.script = STATEFUL
        assert overt_cli(*words).code == 0
    assert [verdict.status for verdict in overt.Run(tmp_path / "run").verdicts()] == ["passed"]


@pytest.mark.parametrize("signal", [2, 9])
@pytest.mark.parametrize("on_cluster", [False, True])
def test_a_stopped_driver_leaves_no_command_running(request, tmp_path, on_cluster, signal):
    marker, sleep = sleeping()
    where = ["--scheduler", request.getfixturevalue("desk").address] if on_cluster else []
    with AgentStandIn(sleep) as server:
        words = [sys.executable, "-m", "overt", *command(server, tmp_path, "a", "b"), *where]
        with running([*words, "--generation_only"], tmp_path / "log") as driver:
            wait_until(lambda: len(sleepers(marker)) == 2, "both commands")
            driver.send_signal(signal)
            assert driver.wait(30) == {2: 130, 9: -9}[signal]
            wait_until(lambda: not sleepers(marker), "their end", 30)


def test_the_manuals_recipe_runs_on_slurm(tmp_path, monkeypatch):
    if "SLURM_CONF" not in os.environ:
        pytest.skip(".ci/slurm runs this test")
    import dask_jobqueue

    manual = (Path(__file__).parents[3] / "docs/clusters.md").read_text()
    [recipe] = [b for b in re.findall(r"```py\n(.*?)```", manual, re.S) if "swebench" in b]
    on_loopback = {"interface": "lo", "log_directory": str(tmp_path)}
    monkeypatch.setattr(
        dask_jobqueue, "SLURMCluster", partial(dask_jobqueue.SLURMCluster, **on_loopback)
    )
    monkeypatch.delattr("overt.workspaces.workspace.Workspace._of")
    monkeypatch.chdir(tmp_path)
    with AgentStandIn(*STATEFUL) as server:
        ours = {"M": MODEL, "swebench-verified": write_instances(tmp_path, *"abcdef")}
        for theirs, value in {**ours, "http://gpu-1:8000/v1": server.url}.items():
            recipe = recipe.replace(f'"{theirs}"', f'"{value}"')
        exec(recipe, {})
    assert overt.Run("runs/swe").summary["tasks"]["mine"]["passed"] == 6
