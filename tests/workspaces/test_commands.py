"""What `exec`, `read` and `write` promise, on every runtime."""

import os
import signal
import threading
import uuid

import pytest

import overt
from overt.workspaces.output import BoundedOutput
from tests.support.images import image
from tests.support.processes import wait_until
from tests.support.workspaces import named, processes_with


@pytest.mark.slow
def test_python_is_found_through_bashrc(runtime):
    with overt.Workspace(image("django"), runtime=runtime) as workspace:
        workspace.write("/testbed/a.py", "print(1)")
        result = workspace.exec("python a.py", cwd="/testbed", timeout=60)
        assert (result.exit_code, result.output, result.timed_out) == (0, "1\n", False)
        assert workspace.read("/testbed/a.py") == "print(1)"
        assert workspace.exec(["python", "a.py"]).exit_code == 127


@pytest.mark.parametrize("command", ["kill -9 $$", "sh -c 'kill -9 $$'; true"])
def test_a_command_that_the_kernel_ends_for_memory_is_the_machines_fault(monkeypatch, command):
    with overt.Workspace(image("toy")) as workspace:
        assert workspace.exec(command).exit_code in (0, 137)
        monkeypatch.setattr("overt.workspaces.workspace.oom_kills", lambda: -1)
        assert workspace.exec("false").exit_code == 1
        with pytest.raises(overt.MachineError, match="ran out of memory"):
            workspace.exec(command)


def test_a_command_runs_as_root_in_the_images_folder_with_no_input(workspace):
    result = workspace.exec("id -u; pwd >&2; cat; umask >/dev/stdout; exit 3")
    assert (result.exit_code, result.output) == (3, "0\n/testbed\n0022\n")
    assert workspace.exec(["pwd"], cwd="../etc").output == "/etc\n"


def test_a_list_is_run_as_it_is(workspace):
    words = ["$HOME", "a b", "'\"\\", "\n", "\x01\x7f", "é", "", "-n"]
    assert workspace.exec(["printf", "%s|", *words]).output == "|".join(words) + "|"
    lines = workspace.exec(["env"], env={"a.b": "c=d", "UID": "7"}).output.splitlines()
    assert {line.partition("=")[0] for line in lines} == {"PATH", "HOME", "a.b", "UID"}
    assert workspace.exec(["a=b"]).exit_code == 127


def test_a_command_ignores_no_signal(workspace):
    mask = workspace.exec(["grep", "SigIgn", "/proc/self/status"]).output.split()[1]
    assert int(mask, 16) & (1 << 31) - 1 == 0


def test_a_background_process_lasts_and_writes_to_no_other_command(workspace):
    child = "until [ -e /tmp/go ]; do sleep 0.01; done; seq 200000 && touch /tmp/done"
    assert workspace.exec(f"({child}) & echo started").output == "started\n"
    result = workspace.exec(
        "touch /tmp/go; until [ -e /tmp/done ]; do sleep 0.01; done", timeout=60
    )
    assert (result.exit_code, result.output) == (0, "")


def test_a_timeout_ends_all_that_the_command_started_and_no_more(workspace):
    earlier, later = (f"sleeper-{uuid.uuid4()}" for _ in range(2))
    workspace.exec(f"(exec -a {earlier} sleep 600) &")
    wait_until(lambda: named(earlier), "the background process")
    hidden = f"setsid --fork env -i bash -c 'trap \"\" TERM; echo $0; exec -a $0 sleep 600' {later}"
    seconds = 0.1
    while not (result := workspace.exec(f"{hidden}; kill -STOP $$", timeout=seconds)).output:
        seconds *= 4
    assert (result.exit_code, result.timed_out, result.output) == (-1, True, f"{later}\n")
    assert not processes_with(later)
    assert named(earlier)
    assert workspace.exec("echo on").output == "on\n"


def test_ctrl_c_ends_the_command_and_leaves_the_workspace_usable(workspace):
    name = f"sleeper-{uuid.uuid4()}"

    def interrupt():
        wait_until(lambda: processes_with(name), "the command")
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        workspace.exec(f"exec -a {name} sleep 600")
    assert not processes_with(name)
    assert workspace.exec("echo on").output == "on\n"


def test_long_output_keeps_its_ends_and_counts_the_rest(workspace):
    result = workspace.exec("printf 'a\\xff'; yes é | head -n 1000000; printf z", max_output=6)
    assert (result.output, result.omitted) == ("a\ufffdéé\nz", 2_000_003 - 6)
    endless = workspace.exec("yes", timeout=0.1, max_output=4)
    assert endless.timed_out
    assert len(endless.output) <= 4


@pytest.mark.parametrize("step", [1, 3, 99])
@pytest.mark.parametrize("most", [0, 1, 7, 11, 12, 13])
def test_output_is_cut_as_if_it_had_been_decoded_whole(step, most):
    data = "aé€\U0001f600bc".encode() + b"\xff\xe2\x82def\xf0\x9f"
    kept = BoundedOutput(most)
    for start in range(0, len(data), step):
        kept.add(data[start : start + step])
    text = data.decode(errors="replace")
    omitted = max(0, len(text) - most)
    assert kept.finish() == (text[: most // 2] + text[most // 2 + omitted :], omitted)


@pytest.mark.parametrize(
    ("command", "options", "code", "said"),
    [
        ("pwd", {"cwd": "/missing"}, 126, "cannot enter the folder /missing"),
        ("echo a\0b", {}, 126, "NUL"),
        ("echo a\ud800", {}, 0, "a\ufffd"),
        ("echo " + "a" * 200_000, {}, 126, "Argument list too long"),
        (["missing"], {}, 127, "No such file"),
        ("echo 'a", {}, 2, "unexpected EOF"),
        ("echo a >/dev/full", {}, 1, "No space left"),
        ("kill -TERM 0", {}, 143, ""),
        ("exec >&- 2>&-; exit 4", {}, 4, ""),
        ("cd /.overt; echo; echo ???????????????? 0; touch a; exit 5", {}, 5, "Read-only"),
        ("for fd in /proc/1/fd/*; do printf 'a 0\\nb' >$fd; done; exit 6", {}, 6, ""),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_an_odd_command_has_an_ordinary_result(workspace, command, options, code, said):
    result = workspace.exec(command, **options)
    assert result.exit_code == code
    assert said in result.output
    assert workspace.exec("echo on").output == "on\n"


def test_no_signal_ends_the_workspace(doomed):
    doomed.exec("sleep 600 &")
    assert doomed.exec("kill -9 -1; echo left").output == "left\n"
    every_signal = "for number in {1..64}; do kill -$number 1; sleep 0.001; done; exit 3"
    assert doomed.exec(every_signal).exit_code == 3
    every_shell = "cd /proc; for p in [0-9]*; do grep -qs bash $p/comm && kill -9 $p; done; sleep 9"
    assert doomed.exec(every_shell).exit_code == 137
    assert doomed.exec("sleep 600", timeout=0.01).timed_out
    assert doomed.exec("echo on").output == "on\n"


@pytest.mark.slow
def test_removing_every_file_harms_only_that_workspace(doomed, runtime):
    doomed.exec("rm -rf --no-preserve-root /")
    assert doomed.exec("ls").exit_code == 126
    assert doomed.exec("ls", cwd="/").exit_code == 127
    with pytest.raises(overt.InputError, match="cannot write"):
        doomed.write("/a", "")
    with overt.Workspace(image("toy"), runtime=runtime) as fresh:
        assert "median" in fresh.read("stats.py")


def test_write_makes_folders_and_takes_any_bytes(workspace):
    workspace.write("/new/a b/-c", bytes(range(256)) * 20_000)
    assert workspace.exec(["stat", "-c", "%s %a", "/new/a b/-c"]).output == "5120000 644\n"
    workspace.write("relative", "é\r\n\0")
    assert workspace.read("/testbed/relative") == "é\r\n\0"
    workspace.write("/top", b"\xff")
    assert workspace.read("/top") == "\ufffd"


def test_a_link_does_not_lead_outside(workspace, tmp_path):
    (tmp_path / "secret").write_text("ours")
    for index, start in enumerate(["", "/../../..", "/proc/1/root", "/.overt/../.."]):
        workspace.exec(["ln", "-s", f"{start}{tmp_path}/secret", f"/link{index}"])
        with pytest.raises(overt.InputError, match="no such file"):
            workspace.read(f"/link{index}")
        with pytest.raises(overt.InputError, match="cannot write"):
            workspace.write(f"/link{index}", "theirs")
    assert (tmp_path / "secret").read_text() == "ours"


def test_only_a_regular_file_of_bounded_size_is_read(workspace):
    workspace.exec("mkfifo /tmp/fifo; truncate -s 65M /tmp/large")
    for path in ("/tmp/fifo", "/dev/zero", "/etc"):
        with pytest.raises(overt.InputError, match=f"read {path} .* not a regular file"):
            workspace.read(path)
        with pytest.raises(overt.InputError, match=f"write {path} .* not a regular file"):
            workspace.write(path, "")
    with pytest.raises(overt.InputError, match="larger than 64 MiB"):
        workspace.read("/tmp/large")
    with pytest.raises(overt.InputError, match="NUL"):
        workspace.read("a\0")


@pytest.mark.parametrize(
    ("command", "options", "said"),
    [
        ([], {}, "the command is"),
        (b"ls", {}, "the command is"),
        (["ls", 1], {}, "the command is"),
        ("ls", {"timeout": 0}, "timeout is 0"),
        ("ls", {"timeout": float("nan")}, "timeout is nan"),
        ("ls", {"max_output": -1}, "max_output is -1"),
        ("ls", {"env": {"A": 1}}, "env cannot set 'A'"),
        ("ls", {"env": {"A=": ""}}, "env cannot set 'A='"),
    ],
)
def test_a_wrong_call_is_refused(workspace, command, options, said):
    with pytest.raises(overt.InputError, match=said):
        workspace.exec(command, **options)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"runtime": "chroot"}, "rootless"),
        ({"memory_mb": 1}, "memory_mb"),
        ({"netwrok": True}, "did you mean network"),
        ({"timeout": 3}, "Workspace does not take timeout"),
        ({"runtime": "docker", "image_cache_gb": 5}, "Docker keeps its own"),
        *(
            ({"runtime": name, "network": True}, "this machine's own services")
            for name in ("docker", "podman", "apptainer")
        ),
    ],
)
def test_a_setting_that_cannot_be_applied_is_refused(given, said):
    with pytest.raises(overt.ConfigError, match=said):
        overt.Workspace("oci:unused", **given)
