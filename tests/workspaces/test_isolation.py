"""What a workspace sees of this machine, what holds it, and what it offers to test suites."""

import ctypes
import os
import shutil
import socket
import subprocess
import uuid

import pyseccomp
import pytest

import overt
from overt.workspaces.limits import WorkspaceLimits
from overt.workspaces.spec import WorkspaceSpec
from overt.workspaces.workspace import runtime_facts
from tests.support.images import image


def python(workspace, code):
    return workspace.exec(["python3", "-I", "-S", "-c", code], timeout=120)


def limits_of(runtime, memory_mb=8192):
    return runtime_facts(WorkspaceSpec("", None, runtime, False, memory_mb, 1)).limits


def test_it_sees_no_file_variable_process_or_terminal_of_ours(runtime, monkeypatch, tmp_path):
    for name in ("API_KEY", "http_proxy", "APPTAINERENV_KEY"):
        monkeypatch.setenv(name, "our-secret")
    monkeypatch.setenv("APPTAINER_BIND", str(tmp_path))
    with overt.Workspace(image("toy"), runtime=runtime) as workspace:
        everything = workspace.exec("env; cat /proc/[0-9]*/{environ,cmdline}").output
        assert "HOME=/root" in everything
        assert "our-secret" not in everything
        assert "pytest" not in everything
        assert workspace.exec(["test", "-e", str(tmp_path)]).exit_code == 1
        assert "No such device" in workspace.exec("echo >/dev/tty").output
        assert workspace.exec("ls /proc/self/fd").output.split() == ["0", "1", "2", "3"]


def test_it_cannot_reach_our_keyring(workspace):
    add_key, keyctl = (
        pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name) for name in ("add_key", "keyctl")
    )
    name, libc = f"overt-{uuid.uuid4()}", ctypes.CDLL(None)
    own_keyring, set_permissions, read, invalidate = -2, 5, 11, 21
    key = libc.syscall(add_key, b"user", name.encode(), b"secret", 6, own_keyring)
    try:
        assert libc.syscall(keyctl, set_permissions, key, 0x3F3F0000) == 0
        asked = f"import ctypes; print(ctypes.CDLL(None).syscall({keyctl}, {read}, {key}, 0, 0))"
        assert python(workspace, asked).output == "-1\n"
        assert name not in workspace.exec("cat /proc/keys").output
    finally:
        libc.syscall(keyctl, invalidate, key)


def test_it_has_only_a_loopback_of_its_own(workspace):
    with socket.create_server(("127.0.0.1", 0)) as ours:
        port = ours.getsockname()[1]
        assert "refused" in workspace.exec(f"echo >/dev/tcp/127.0.0.1/{port}").output
    code = """import socket
server = socket.create_server(("", 80))
for host in ("localhost", socket.gethostname()):
    socket.create_connection((host, 80))
print(socket.if_nameindex())"""
    assert python(workspace, code).output == "[(1, 'lo')]\n"


def test_it_cannot_change_this_machines_devices_or_kernel(runtime, workspace):
    if runtime != "rootless":
        pytest.skip("does not apply: other runtimes make their own /dev and /proc")
    # Each of these would change nothing if it worked.
    for command in (
        "chmod 666 /dev/null",
        "chmod 444 /proc/meminfo",
        "test -w /proc/sys/kernel/core_pattern",
        "test -w /sys/devices/system/cpu/uevent",
        "head -c1 /proc/slabinfo | grep -q .",
        "unshare --user true",
        "mount -o remount,bind,rw /.overt",
    ):
        assert workspace.exec(command).exit_code not in (0, 126, 127), command


def test_test_suites_find_what_they_need(workspace):
    code = "import multiprocessing, os; multiprocessing.Lock(); os.openpty(); print(os.cpu_count())"
    assert python(workspace, code).output == f"{os.cpu_count()}\n"
    assert workspace.exec("stat -c %a /tmp /dev/shm").output == "1777\n1777\n"
    workspace.exec("tmux new-session -d 'echo in tmux; tmux wait-for -S shown; sleep 600'")
    shown = "tmux wait-for shown; until tmux capture-pane -p | grep 'in tmux'; do :; done"
    assert workspace.exec(shown, timeout=60).output == "in tmux\n"
    assert workspace.exec("mv /usr/share/perl5 /opt/moved && echo >>/etc/hosts").exit_code == 0


def test_an_archive_with_other_owners_unpacks(runtime, workspace):
    if runtime == "podman" and os.geteuid():
        pytest.skip("does not apply: podman has other owners only with subordinate ids")
    archive = (
        "tar -c --owner=1000 --group=197609 stats.py | tar -x -C /tmp && chown 33 /tmp/stats.py"
    )
    assert workspace.exec(archive).exit_code == 0
    assert workspace.exec("chown 0:0 /missing").exit_code == 1


def test_memory_and_file_size_are_held_as_the_facts_say(runtime):
    limits = limits_of(runtime, 100)
    assert limits["memory"].startswith("100 MB")
    assert limits["file_size"].startswith("8192 MB")
    with overt.Workspace(image("toy"), runtime=runtime, memory_mb=100) as workspace:
        assert python(workspace, "b'a' * 20_000_000").exit_code == 0
        code = python(workspace, "b'a' * 200_000_000").exit_code
        assert code == (137 if "control group" in limits["memory"] else 1)
        assert workspace.exec("truncate -s 8192M /tmp/a").exit_code == 0
        assert workspace.exec("ulimit -f unlimited; truncate -s 8193M /tmp/a").exit_code != 0


def test_processes_are_held_as_the_facts_say(monkeypatch, request, runtime):
    monkeypatch.setattr("overt.workspaces.limits.PROCESSES", 30)
    workspace, said = request.getfixturevalue("doomed"), limits_of(runtime)["processes"]
    forks = "import os, time\nfor _ in range(40):\n    os.fork() or (time.sleep(600), os._exit(0))"
    is_held = "BlockingIOError" in python(workspace, forks).output
    assert said.startswith("30 processes" if is_held else "not enforced")
    assert is_held or os.geteuid() == 0
    workspace.exec("kill -9 -1")
    assert workspace.exec("/bin/echo on; exit").output.endswith("on\n")


@pytest.mark.slow
@pytest.mark.parametrize("command", ["java -version", "node -e 0", "go version"])
def test_runtimes_that_reserve_much_address_space_start(command):
    if not shutil.which(command.split()[0]):
        pytest.skip(f"{command.split()[0]} is not installed")
    subprocess.run(["bash", "-ec", f"{WorkspaceLimits(8192).ulimit()}; {command}"], check=True)
