"""The adapter for Docker, on podman's imitation of its command line."""

import json
import os
import subprocess
import tempfile

import pytest

import overt
from overt.workspaces.spec import WorkspaceSpec
from overt.workspaces.workspace import runtime_facts
from tests.support.images import image
from tests.support.processes import program

INFO = {
    "ServerVersion": "27.0.1",
    "DockerRootDir": "/var/lib/docker",
    "MemoryLimit": False,
    "PidsLimit": False,
    "SecurityOptions": ["name=seccomp,profile=builtin"],
}


@pytest.fixture
def install_docker(tmp_path, monkeypatch):
    def install(info, otherwise="exit 1"):
        script = f"#!/bin/sh\n[ $1 = info ] && exec echo '{json.dumps(info)}'\n{otherwise}\n"
        (tmp_path / "docker").write_text(script)
        (tmp_path / "docker").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    return install


def facts():
    return runtime_facts(WorkspaceSpec("", None, "docker", False, 512, 1))


def test_the_facts_follow_what_the_daemon_can_enforce(install_docker):
    install_docker(INFO | {"MemoryLimit": True})
    runtime, limits = facts()
    assert runtime == "Docker 27.0.1"
    assert limits["memory"] == "512 MB for the whole workspace, by a control group"
    assert limits["processes"].startswith("not enforced")


def test_a_daemon_that_is_down_is_reported(install_docker):
    install_docker({"ServerErrors": ["Cannot connect"]})
    with pytest.raises(overt.MachineError, match="Docker does not work: Cannot connect"):
        facts()


@pytest.mark.slow
def test_a_layout_is_loaded_and_run(install_docker, tmp_path, request):
    scratch = tempfile.TemporaryDirectory()  # podman takes only a short path for this.
    request.addfinalizer(scratch.cleanup)
    run_root = scratch.name
    podman = f"{program('podman', 'runtimes')} --root={tmp_path}/root --runroot={run_root}"
    limits = "--ulimit=nofile=1024 --ulimit=nproc=4096"
    run = f'[ $1 = run ] && shift && exec {podman} run {limits} "$@"'
    install_docker(INFO, f'{run}\nexec {podman} "$@"')
    try:
        with overt.Workspace(image("toy"), runtime="docker") as workspace:
            assert workspace.exec("pwd; ls /opt").output == "/testbed\nforeign\n"
            assert workspace.exec("sleep 600", timeout=0.1).timed_out
        assert subprocess.check_output(["docker", "ps", "--all", "--quiet"]) == b""
        with pytest.raises(overt.MachineError, match="its digest is no longer"):
            overt.Workspace._of(
                WorkspaceSpec(image("toy"), f"sha256:{'0' * 64}", "docker", False, 512, 1)
            )
    finally:
        subprocess.run(["docker", "rmi", "--all"], capture_output=True)
