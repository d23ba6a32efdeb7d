"""Runs a Python program on a worker, and turns how it ended into an `Outcome`."""

import signal
import sys
from typing import IO, Any

from overt.errors import InputError, MachineError
from overt.records import Outcome, Program, Status
from overt.sandbox.inside.messages import (
    MEMORY_STATUS,
    SHARED_ADVICE,
    ProcessResult,
    PythonJob,
    ResourceLimits,
    idle_seconds,
)
from overt.sandbox.worker import Worker

_PRINTED_CHARACTERS = 1000
_UNCHARGED_SECONDS = 20
"""The most that a shared program may spend on its tests' imports and on starting a framework."""
_SLOW_CROSSING = "The cause may be the time that values take between the two processes"


def run_python(
    worker: Worker,
    program: Program,
    limits: ResourceLimits,
    values: IO[bytes] | None = None,
    shared: bool = False,
    stop_at_failure: bool = False,
) -> Outcome:
    """`limits.cpu_seconds` applies to each call. `values` is the file of an oracle's values."""
    seconds = limits.cpu_seconds
    texts = (program.code, program.tests, program.setup, program.entry_point)
    # Only on Linux does the fork server see the CPU time of a running program.
    time_each_call = program.time_factor != 1 or (sys.platform != "linux" and not shared)
    files = tuple(dict(program.files).items())
    job = PythonJob(*texts, program.script, seconds, time_each_call, shared, stop_at_failure, files)
    allowed = seconds * program.time_factor
    whole = limits._replace(
        cpu_seconds=allowed + shared * _UNCHARGED_SECONDS, idle_seconds=idle_seconds(seconds)
    )
    result, report = worker.run_job(job, whole, values.fileno() if values else None)
    charged = max(result.cpu_seconds - report.get("uncharged", 0), 0)
    if shared and charged > allowed and report.get("status") != "timeout":
        result = result._replace(exceeded="timeout", reason=_too_slow(allowed))
    if program.needs and report.get("status") == "missing module":
        report["status"] = "error"
    _raise_faults(report, program)
    status, detail = _status(result, report, limits)
    if status == "timeout" and report.get("heavy"):
        detail += f"\n{_SLOW_CROSSING}. {SHARED_ADVICE}."
    printed = result.output[-_PRINTED_CHARACTERS:].strip()
    return Outcome(
        status,
        "" if status == "passed" else _storable("\n".join(filter(None, [printed, detail]))),
        round(charged, 4),
        report.get("base_passed"),
        _storable(report["answer"]) if "answer" in report else None,
        *_counts(report, status),
    )


def _raise_faults(report: dict[str, Any], program: Program) -> None:
    """Raise if the tests or the interpreter are at fault, so that the answer gets no verdict."""
    status, detail = report.get("status"), report.get("detail", "")
    if status == "missing module":
        raise MachineError(
            f"the tests need a package that is missing. No module named {report['module']!r}",
            "install it, or pass --python with an interpreter that has it",
        )
    if status == "no tests":
        raise InputError(
            f"no test can be run: {detail}. The tests begin with {program.tests.strip()[:200]!r}",
            "write asserts, a unittest class, or functions whose names begin with test",
        )


def _status(
    result: ProcessResult, report: dict[str, Any], limits: ResourceLimits
) -> tuple[Status, str]:
    status, detail = report.get("status"), report.get("detail", "")
    # A failure outranks a limit: the candidate ran on after it, so it hit the limit later.
    if status in ("failed", "error", "syntax"):
        return status, detail
    if status == "exit":
        return "exited", f"exited before the tests ended\n{detail}"
    if result.exceeded:
        return result.exceeded, f"{result.reason}\n{report.get('case', '')}".strip()
    if status is None:
        return "error", f"the tests' process crashed on a value from the code. {SHARED_ADVICE}."
    if status != "exited":
        return status, detail
    if report.get("ended") and result.returncode == 0:  # As in a handler of `atexit`.
        return "passed", ""
    if result.returncode == -signal.SIGPROF:
        return "timeout", f"{_too_slow(limits.cpu_seconds)}\n{detail}".strip()
    if result.returncode == MEMORY_STATUS:
        return "memory", f"MemoryError\n{detail}".strip()
    return "exited", f"{_ending(result.returncode)} before the tests ended\n{detail}".strip()


def _counts(report: dict[str, Any], status: Status) -> tuple[int, int]:
    """The tests that passed, and all tests. Only a pass gets as many of the one as of the other."""
    passed, total = report.get("passed", 0), max(report.get("total", 0), 1)
    return (total, total) if status == "passed" else (passed, max(total, passed + 1))


def _too_slow(seconds: float) -> str:
    return f"used more than {seconds:g} s of CPU time"


def _ending(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with status {returncode}"
    return f"was ended by a signal ({signal.strsignal(-returncode)})"


def _storable(text: str) -> str:
    """Escape lone surrogates, which a UTF-8 file cannot hold."""
    return text.encode(errors="backslashreplace").decode()
