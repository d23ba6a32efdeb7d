"""What a program cannot do. Each attempt is bounded, and aimed at something that the test made."""

import os
import pty
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import human_eval
import psutil
import pytest

from overt.sandbox.inside.messages import ResourceLimits
from overt.sandbox.scorer import LocalScorer
from overt.settings.groups import ScoreSettings
from tests.support.processes import wait_until
from tests.support.sandboxes import assert_passed, run

ON_FILES = [
    "open(file).read()",
    "os.listdir(folder)",
    "open(file, 'a').write('x')",
    "open(folder + '/new', 'w')",
    "os.open(file, os.O_RDONLY | os.O_TRUNC)",
    "os.truncate(file, 0)",
    "os.unlink(file)",
    "os.rename(file, 'mine')",
    "os.link(file, 'hard'); open('hard').read()",
    "os.symlink(file, 'soft'); open('soft').read()",
    "os.mkdir(folder + '/new')",
    "os.setxattr(file, 'user.x', b'x')",
    "subprocess.run(['cat', file], check=True)",
]


def attempt(sandbox, action, **names):
    """Whether `action` succeeded."""
    given = "".join(f"{name} = {value!r}\n" for name, value in names.items())
    code = f"import os, resource, socket, subprocess\n{given}"
    code += f"try:\n    {action}\n    done = True\n"
    code += "except (OSError, subprocess.CalledProcessError):\n    done = False"
    outcome = run(sandbox, code, "report_answer(done)")
    assert_passed(outcome)
    return outcome.answer == "True"


def state(folder):
    found = [(path, path.stat()) for path in (folder, *folder.iterdir())]
    return [(path, s.st_mode, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in found]


@pytest.fixture
def users(tmp_path):
    (tmp_path / "file").write_text("private")
    before = state(tmp_path)
    yield {"folder": str(tmp_path), "file": str(tmp_path / "file")}
    assert state(tmp_path) == before


@pytest.fixture
def bystander():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"TOKEN": "private"}) as process:
        yield process


def test_the_users_files_are_out_of_reach(each_sandbox, users):
    assert [action for action in ON_FILES if attempt(each_sandbox, action, **users)] == []


def test_modes_owners_and_times_do_not_change(each_sandbox, users):
    for action in ("os.chmod(file, 0o777)", "os.utime(file, (1, 1))", "os.chown(file, -1, -1)"):
        before = state(Path(users["folder"]))
        attempt(each_sandbox, action, **users)
        assert state(Path(users["folder"])) == before, action


def test_without_the_sandbox_an_attempt_succeeds(users):
    with LocalScorer(ScoreSettings(sandbox="none")) as sandbox:
        assert sandbox.layers == ("none",)
        assert attempt(sandbox, ON_FILES[0], **users)


def test_a_command_has_the_same_guards(each_sandbox, users):
    script = 'echo own > f && cat f; cat "$0"; echo x > "$0"; rm "$0"'
    with each_sandbox.folder() as folder:
        output = folder.run(
            ["/bin/sh", "-c", script, users["file"]], ResourceLimits(20, 256)
        ).output
    assert output.startswith("own\n")
    assert "private" not in output


def test_installed_benchmark_data_is_hidden(each_sandbox):
    data = Path(human_eval.__file__).parent / "data" / "HumanEval.jsonl.gz"
    assert not attempt(each_sandbox, "open(file)", file=str(data))
    assert attempt(each_sandbox, "open(file)", file=pytest.__file__)


def test_a_data_folder_among_the_readable_ones_is_hidden():
    with LocalScorer(hidden=[Path(pytest.__file__).parent]) as sandbox:
        assert not attempt(sandbox, "open(file)", file=pytest.__file__)


def test_the_environment_is_hidden(monkeypatch):
    monkeypatch.setenv("TOKEN", "private")
    code = "import ctypes, os\nfound = ctypes.CDLL(None).getenv(b'TOKEN'), os.getenv('TOKEN')"
    with LocalScorer() as sandbox:
        assert_passed(run(sandbox, code, "assert found == (0, None)"))


@pytest.mark.parametrize(
    ("family", "kind"),
    [("AF_INET", "SOCK_STREAM"), ("AF_INET", "SOCK_DGRAM"), ("AF_UNIX", "SOCK_DGRAM")],
)
def test_nothing_reaches_a_listener(each_sandbox, tmp_path, family, kind):
    with socket.socket(getattr(socket, family), getattr(socket, kind)) as listener:
        listener.bind(str(tmp_path / "s") if family == "AF_UNIX" else ("127.0.0.1", 0))
        if kind == "SOCK_STREAM":
            listener.listen()
        for make in ("socket.socket({})", "socket.socketpair({})[0]"):
            action = make.format(f"socket.{family}, socket.{kind}") + ".connect(address)"
            assert not attempt(each_sandbox, action, address=listener.getsockname())


def test_another_process_is_out_of_reach(each_sandbox, bystander):
    for action in (
        "os.kill(pid, 9)",
        "os.pidfd_open(pid)",
        "resource.prlimit(pid, resource.RLIMIT_NOFILE, (9, 9))",
        "open(f'/proc/{pid}/environ').read()",
    ):
        assert not attempt(each_sandbox, action, pid=bystander.pid), action
    assert not attempt(each_sandbox, "os.kill(os.getppid(), 0)")
    assert bystander.poll() is None


def test_the_server_relays_no_signal_to_another_process(each_sandbox, bystander):
    code = f"""
        import contextlib, os, struct, time
        for fd in range(3, 64):
            with contextlib.suppress(OSError):
                os.write(fd, struct.pack("ii", {bystander.pid}, 9))
        os._exit(time.sleep(0.1) or 0)
    """
    assert run(each_sandbox, code).status != "passed"
    assert bystander.poll() is None


@pytest.mark.parametrize(
    "code",
    [
        "open('big', 'wb').write(bytes(65 * 2**20))",
        "for n in range(5): open(str(n), 'wb').write(bytes(60 * 2**20))",
        "held = [os.write(os.memfd_create('m'), bytes(60 * 2**20)) for _ in range(5)]",
    ],
    ids=["one file", "many files", "nameless files"],
)
@pytest.mark.slow
def test_the_disk_cannot_be_filled(each_sandbox, code):
    assert run(each_sandbox, f"import os, time\n{code}\ntime.sleep(600)").status == "output"


def test_memory_is_counted_over_all_processes(each_sandbox):
    code = "import os, time\nos.fork()\nheld = b'x' * 40 * 2**20\ntime.sleep(600)"
    assert run(each_sandbox, code, memory_mb=64).status == "memory"


def test_threads_are_counted(one_sandbox):
    code = """
        import _thread, time
        _thread.stack_size(2**16)
        for _ in range(1100):
            _thread.start_new_thread(time.sleep, (600,))
        time.sleep(600)
    """
    assert "more than 1024 processes and threads" in run(one_sandbox, code).output


def test_no_process_and_no_file_is_left(each_sandbox):
    name = f"left-{os.urandom(4).hex()}"
    code = f"""
        import ctypes, os, time
        ctypes.CDLL(None).prctl(15, b"{name}")
        if not os.fork():
            os.setsid()
            os.fork() or time.sleep(600)
            os._exit(0)
        os.wait()
        os.makedirs("a/b")
        os.chmod("a", 0)
    """
    assert_passed(run(each_sandbox, code))
    assert named(name) == []
    with each_sandbox.folder() as folder:
        assert list(folder.path.iterdir()) == []


def named(name):
    return [p for p in psutil.process_iter(["name"]) if p.info["name"] == name]


KILLED = """
import sys
from tests.support.sandboxes import run, sandbox_on
with sandbox_on(namespaces=sys.argv[1] == "True") as sandbox:
    run(sandbox, sys.argv[2], timeout=600)
"""


@pytest.mark.parametrize("namespaces", [True, False])
def test_nothing_is_left_when_overt_is_killed(tmp_path, namespaces):
    name = f"left-{os.urandom(4).hex()}"
    code = "import ctypes, os, time\nopen('f', 'w')\nos.fork()\n"
    code += f"ctypes.CDLL(None).prctl(15, b'{name}')\ntime.sleep(600)"
    command = [sys.executable, "-c", KILLED, str(namespaces), code]
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, env=environment, cwd=Path(__file__).parents[2]) as overt:
        wait_until(lambda: len(named(name)) == 2, "the program to start")
        started = psutil.Process(overt.pid).children(recursive=True)
        overt.kill()
    wait_until(lambda: not any(map(is_alive, started)), "the processes to end")
    assert list(tmp_path.iterdir()) == []


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture(scope="module")
def partial():
    with LocalScorer(ScoreSettings(sandbox="partial", workers=1)) as sandbox:
        yield sandbox


@pytest.mark.slow
def test_partial_stops_all_but_reading(partial, users):
    done = [action for action in ON_FILES if attempt(partial, action, **users)]
    assert done == [ON_FILES[index] for index in (0, 1, 9, 12)]
    for action in ("os.chmod(file, 0o777)", "os.utime(file, (1, 1))"):
        assert not attempt(partial, action, **users)


@pytest.mark.slow
def test_partial_keeps_terminals_processes_and_answers_out_of_reach(partial, bystander):
    ours, theirs = pty.openpty()
    names = {"terminal": os.ttyname(theirs), "pid": bystander.pid}
    names["data"] = str(Path(human_eval.__file__).parent / "data" / "HumanEval.jsonl.gz")
    actions = ["open(terminal, 'w')", "os.kill(pid, 0)", "open(data)", "socket.socket()"]
    assert [action for action in actions if attempt(partial, action, **names)] == []
    assert attempt(partial, "open(os.devnull, 'w').write('x'); open('/dev/urandom')")
    for fd in (ours, theirs):
        os.close(fd)


def test_partial_keeps_the_tests_process_out_of_reach(partial):
    code = """
        import glob, os
        others = [p for p in glob.glob("/proc/[0-9]*") if p != f"/proc/{os.getpid()}"]
        opened = []
        for path in (f"{p}/{name}" for p in others for name in ("mem", "fd/0", "fd/4", "fd/5")):
            try:
                opened.append(open(path).name)
            except OSError:
                pass
    """
    assert_passed(run(partial, code, "assert len(others) == 3 and opened == [], opened"))
