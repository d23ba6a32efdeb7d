"""How workspaces end, and what they leave."""

import os
import signal
import subprocess
import sys
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import overt
from overt.workspaces.keeper import first_process
from overt.workspaces.programs import program
from tests.support.images import image
from tests.support.processes import wait_until
from tests.support.workspaces import named, processes_with

SLEEPS = """
import sys, overt
workspace = overt.Workspace(sys.argv[1], runtime=sys.argv[2])
workspace.exec("mkdir -p /a/b; chmod 0 /a/b /a; setsid --fork sleep 600")
workspace.exec(f"exec -a sleeper-{sys.argv[3]} sleep 600")
"""


@pytest.fixture
def scratch(monkeypatch):
    """The folder in which this test's workspaces are made."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)


def leftovers(scratch, runtime):
    names = [*scratch.iterdir(), *processes_with(str(scratch))]
    names += [line for line in Path("/proc/mounts").read_text().split() if str(scratch) in line]
    if runtime == "podman":
        listed = ["podman", "ps", "--all", "--format={{.Names}}"]
        names += [n for n in subprocess.check_output(listed, text=True).split() if "overt" in n]
    return names


def sleeping(runtime):
    """Start a program that sleeps in a workspace. Return it, and the processes of the workspace."""
    name = str(uuid.uuid4())
    command = [sys.executable, "-c", SLEEPS, image("toy"), runtime, name]
    child = subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True)
    wait_until(lambda: named(f"sleeper-{name}") or child.poll(), "the command")
    [sleeper] = named(f"sleeper-{name}")
    return child, [sleeper.parent(), *sleeper.parent().children()]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_nothing_outlives_overt(runtime, scratch, number):
    child, inside = sleeping(runtime)
    assert len(inside) == 3
    os.killpg(child.pid, number)
    child.wait()
    wait_until(lambda: not leftovers(scratch, runtime), "the keeper")
    assert not any(process.is_running() for process in inside)


@pytest.mark.slow
def test_a_later_run_removes_what_a_killed_keeper_left(runtime, scratch):
    child, inside = sleeping(runtime)
    [keeper] = psutil.Process(child.pid).children()
    child.send_signal(signal.SIGSTOP)
    keeper.kill()
    # It holds the folder's lock until it has exited. Its stopped parent cannot reap it.
    wait_until(lambda: keeper.status() == psutil.STATUS_ZOMBIE, "the keeper")
    child.kill()
    child.wait()
    [abandoned] = scratch.iterdir()
    with overt.Workspace(image("toy"), runtime=runtime):
        assert not abandoned.exists()
    wait_until(lambda: not any(process.is_running() for process in inside), "the processes")
    wait_until(lambda: not leftovers(scratch, runtime), "the runtime")


@pytest.mark.slow
def test_a_later_run_spares_a_workspace_in_use(scratch):
    child, _ = sleeping("rootless")
    try:
        [in_use] = scratch.iterdir()
        overt.Workspace(image("toy")).close()
        assert list(scratch.iterdir()) == [in_use]
    finally:
        child.send_signal(signal.SIGINT)
        child.wait()


def test_it_outlives_its_thread_and_closes_from_another(runtime, scratch):
    name, files = f"sleeper-{uuid.uuid4()}", psutil.Process().num_fds()
    with ThreadPoolExecutor(1) as threads:
        workspace = threads.submit(overt.Workspace, image("toy"), runtime=runtime).result()
    with ThreadPoolExecutor(1) as threads:
        running = threads.submit(workspace.exec, f"exec -a {name} sleep 600")
        wait_until(lambda: processes_with(name) or running.done(), "the command")
        workspace.close()
    for call in (running.result, lambda: workspace.read("stats.py")):
        with pytest.raises(overt.MachineError, match="the workspace is closed"):
            call()
    workspace.close()
    assert not processes_with(name)
    assert psutil.Process().num_fds() <= files
    wait_until(lambda: not leftovers(scratch, runtime), "the runtime")


def test_it_ends_when_it_is_collected(scratch):
    assert overt.Workspace(image("toy")).exec("true").exit_code == 0
    assert not leftovers(scratch, "rootless")


@pytest.mark.slow
def test_many_workspaces_are_used_from_many_threads(scratch):
    def use(index):
        workspace = workspaces[index % 64]
        workspace.write(f"/{index}", str(index))
        return workspace.exec(f"cat /{index}").output

    with ThreadPoolExecutor(128) as threads:
        workspaces = list(threads.map(overt.Workspace, [image("toy")] * 64))
        assert list(threads.map(use, range(640))) == [str(index) for index in range(640)]
        assert len(workspaces[0].exec("ls -d /[0-9]*").output.split()) == 10
        list(threads.map(overt.Workspace.close, workspaces))
    assert not leftovers(scratch, "rootless")


def test_a_runtime_that_dies_is_a_fault_of_the_machine(scratch):
    with overt.Workspace(image("toy")) as workspace:
        [keeper] = [p for p in processes_with(str(scratch)) if p.ppid() == os.getpid()]
        os.kill(first_process(keeper.pid), signal.SIGKILL)
        with pytest.raises(overt.MachineError, match="the runtime rootless has ended"):
            workspace.exec("true")
    assert not leftovers(scratch, "rootless")


def test_a_runtime_that_is_missing_is_named(scratch, monkeypatch):
    monkeypatch.setenv("PATH", str(scratch))
    with pytest.raises(overt.MachineError, match="no docker on the PATH"):
        overt.Workspace(image("toy"), runtime="docker")
    assert not leftovers(scratch, "docker")


def said_in_bubblewrap(options, code):
    """The last error of a Python program, on a machine that `options` make."""
    view = [program("bwrap"), "--dev-bind", "/", "/", *options]
    command = [*view, sys.executable, "-c", f"import overt; image = {image('toy')!r}\n{code}"]
    return subprocess.run(command, capture_output=True, text=True).stderr.rpartition("errors.")[2]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["yes >/a", "yes >/a; sleep 600; rm /a"])
def test_a_full_disk_is_a_fault_of_the_machine(scratch, command):
    small_disk = ["--size", str(64 << 20), "--tmpfs", scratch]
    said = said_in_bubblewrap(small_disk, f"overt.Workspace(image).exec({command!r})")
    assert said.startswith(f"MachineError: the disk of {scratch}, to which workspaces write")


@pytest.mark.slow
def test_a_machine_without_user_namespaces_gets_the_fix():
    overt.Workspace(image("toy")).close()
    options = ["--unshare-user", "--disable-userns"]
    said = said_in_bubblewrap(options, "overt.Workspace(image)")
    assert said.startswith("MachineError: this user may not make namespaces")
    assert "user.max_user_namespaces" in said


@pytest.mark.slow
def test_a_folder_that_takes_no_overlay_gets_the_fix(scratch):
    options = ["--overlay-src", scratch, "--tmp-overlay", scratch]
    said = said_in_bubblewrap(options, "overt.Workspace(image)")
    assert said.startswith(f"MachineError: this user cannot mount an overlay in {scratch}")
    assert "set TMPDIR" in said
