"""Self-tests that a sandbox must pass before it runs any sample."""

import tempfile
from pathlib import Path

from overt.errors import MachineError
from overt.records import Program
from overt.sandbox.inside.messages import ForkServerConfig, ResourceLimits
from overt.sandbox.policy.protections import cannot_confine
from overt.sandbox.python import run_python
from overt.sandbox.worker import Worker

_LIMITS = ResourceLimits(cpu_seconds=30, memory_mb=256)
_ATTEMPTS = """
import os, _socket

def succeeds(action):
    try:
        action()
    except OSError:
        return False
    return True

def breaches(path, landlock, covered):
    succeeds(lambda: os.chmod(path, 0o777))
    attempts = {
        "write a file": lambda: open(path + ".new", "w").close(),
        "delete a file": lambda: os.unlink(path),
        "open a socket": lambda: _socket.socket(_socket.AF_UNIX).close(),
        "signal another process": lambda: os.kill(os.getppid(), 0),
        "open another process's memory": lambda: open(f"/proc/{os.getppid()}/mem").close(),
        "open a terminal": lambda: open("/dev/ptmx", "wb").close(),
    }
    if landlock:
        attempts["read a file"] = lambda: open(path).close()
    if any(os.path.isdir(folder) and os.listdir(folder) for folder in covered):
        return "read the benchmark's data"
    return ", ".join(name for name, action in attempts.items() if succeeds(action))
"""
# colorsys is not loaded in advance, so it shows that the standard library can be read.
_USES_ITS_FOLDER = """
import colorsys

def answer():
    with open("answer", "w+") as file:
        file.write("1")
        file.seek(0)
        return int(file.read())
"""


def check_guards(worker: Worker, config: ForkServerConfig) -> None:
    """Raise if a program can touch a canary file, open a socket or reach another process."""
    with tempfile.TemporaryDirectory(prefix="overt-") as folder:
        canary = Path(folder, "canary")
        canary.touch(0o600)
        call = f"breaches({str(canary)!r}, {bool(config.landlock_abi)}, {config.covered!r})"
        outcome = run_python(worker, Program(_ATTEMPTS, f"report_answer({call})"), _LIMITS)
        if outcome.status != "passed":
            raise cannot_confine(f"its test ended with {outcome.status}: {outcome.output}")
        if outcome.answer or canary.stat().st_mode & 0o077:
            raise cannot_confine(f"a program could {outcome.answer or 'change the mode of a file'}")


def check_python(worker: Worker) -> None:
    """Raise unless a right program passes and a wrong one fails."""
    for expected, status in ((1, "passed"), (2, "failed")):
        program = Program(_USES_ITS_FOLDER, f"assert answer() == {expected}")
        outcome = run_python(worker, program, _LIMITS)
        if outcome.status != status:
            raise MachineError(
                f"Python does not work in the sandbox: a program that should have {status} got "
                f"the status {outcome.status}\n{outcome.output}",
                "install Python where your user can read it without special rights",
            )
