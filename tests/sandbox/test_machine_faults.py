"""Where the machine fails or cannot confine, there is an error and never a verdict."""

import errno
import os
import subprocess
import sys

import psutil
import pytest

from overt.errors import MachineError
from overt.records import Program
from overt.sandbox import scorer
from overt.sandbox.policy import protections
from overt.sandbox.scorer import LocalScorer
from overt.settings.groups import ScoreSettings
from tests.support.processes import wait_until
from tests.support.sandboxes import assert_passed, run, run_body, sandbox_on


def refusal():
    with pytest.raises(MachineError) as caught, LocalScorer():
        pass
    assert "--generation_only" in caught.value.hint
    assert "--sandbox none" in caught.value.hint
    return caught.value.message


def test_another_system_is_refused(monkeypatch):
    monkeypatch.setattr(protections.platform, "machine", lambda: "riscv64")
    assert "needs Linux on x86-64 or arm64" in refusal()


def test_a_kernel_without_landlock_is_refused(monkeypatch):
    def missing():
        raise OSError(errno.ENOSYS, "")

    monkeypatch.setattr("overt.sandbox.inside.process.landlock.abi", missing)
    assert "Landlock is missing" in refusal()


def test_the_test_at_the_start_notices_a_guard_that_does_nothing(monkeypatch):
    def leaky(*arguments):
        return protections.fork_server_config(*arguments)._replace(readable=("/.",))

    monkeypatch.setattr(scorer, "fork_server_config", leaky)
    assert "a program could read a file" in refusal()


def score_add(cases, tmp_path, *wrapper):
    command = [sys.executable, "-m", "overt", "score", "--references", "--output", tmp_path / "run"]
    command += ["--tasks", cases / "add-task.jsonl"]
    return subprocess.run([*wrapper, *command], capture_output=True, text=True, check=False)


def test_a_limit_that_the_system_refuses_gives_no_score(cases, tmp_path):
    done = score_add(cases, tmp_path, "sh", "-c", 'ulimit -v 3000000 && exec "$@"', "sh")
    assert (done.returncode, "score     none" in done.stdout) == (1, True)
    assert "ulimit -v allows 2929 MB, less than memory_mb" in done.stderr


def test_a_package_that_the_tests_need_is_the_machines_fault(one_sandbox):
    with pytest.raises(MachineError, match="no_such_package"):
        run(one_sandbox, "", "import no_such_package")


@pytest.mark.parametrize("victim", ["server", "examiner", "parent"])
def test_a_killed_helper_gives_no_verdict_and_is_replaced(victim):
    name, limits = f"wait-{os.urandom(4).hex()}", ScoreSettings(workers=1, timeout=600)
    code = f"import ctypes, time\nctypes.CDLL(None).prctl(15, b'{name}')\ntime.sleep(600)"

    def candidates():
        return [p for p in psutil.Process().children(recursive=True) if p.name() == name]

    with sandbox_on(limits, namespaces=False) as sandbox:
        assert_passed(run(sandbox, "", timeout=600))
        future = sandbox.submit(Program(code, ""), limits)
        wait_until(candidates, "the program to start")
        parent = candidates()[0].parent()
        server = parent.parent()
        (examiner,) = set(server.children()) - {parent}
        {"server": server, "examiner": examiner, "parent": parent}[victim].kill()
        with pytest.raises(MachineError, match="was killed"):
            future.result()
        assert_passed(run_body(sandbox, "return a + b"))


def test_leaving_the_sandbox_ends_a_running_program():
    limits = ScoreSettings(timeout=600)
    with LocalScorer(limits) as sandbox:
        future = sandbox.submit(Program("import time\ntime.sleep(600)", ""), limits)
        wait_until(future.running, "the program to start")
    assert isinstance(future.exception(), MachineError)
