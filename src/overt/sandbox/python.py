"""Runs a Python program on a worker, and turns how its two processes ended into an `Outcome`."""

import signal
import sys
from typing import IO, Any

from overt.errors import MachineError
from overt.records import Outcome, Program, Status
from overt.sandbox.inside.messages import (
    MEMORY_STATUS,
    ProcessResult,
    PythonJob,
    ResourceLimits,
    idle_seconds,
)
from overt.sandbox.worker import Worker

_PRINTED_CHARACTERS = 1000


def run_python(
    worker: Worker, program: Program, limits: ResourceLimits, values: IO[bytes] | None = None
) -> Outcome:
    """`limits.cpu_seconds` applies to each call. `values` is the file of an oracle's values."""
    seconds = limits.cpu_seconds
    texts = (program.code, program.tests, program.setup, program.entry_point)
    # Only on Linux does the server see the CPU time of a running program.
    time_each_call = program.time_factor != 1 or sys.platform != "linux"
    job = PythonJob(*texts, program.script, seconds, time_each_call)
    whole = limits._replace(
        cpu_seconds=seconds * program.time_factor, idle_seconds=idle_seconds(seconds)
    )
    result, report = worker.judge(job, whole, values.fileno() if values else None)
    status, detail = _status(result, report, limits)
    if status == "passed":
        text = ""
    else:
        text = "\n".join(filter(None, [result.output[-_PRINTED_CHARACTERS:].strip(), detail]))
    return Outcome(
        status,
        _storable(text),
        round(result.cpu_seconds, 4),
        report.get("base_passed"),
        _storable(report["answer"]) if "answer" in report else None,
    )


def _status(
    result: ProcessResult, report: dict[str, Any], limits: ResourceLimits
) -> tuple[Status, str]:
    status, detail = report.get("status"), report.get("detail", "")
    if status == "missing module":
        raise MachineError(
            f"the tests need a package that is missing. {detail.splitlines()[-1]}",
            "install it in the environment that runs Overt",
        )
    # A failure outranks a limit: the candidate runs ahead of the tests, so it hit the limit later.
    if status in ("failed", "error", "syntax"):
        return status, detail
    if result.exceeded:
        return result.exceeded, result.reason
    if status is None:
        return "error", "the tests' process crashed on a value from the code"
    if status != "exited":
        return status, detail
    if result.returncode == -signal.SIGPROF:
        return "timeout", f"used more than {limits.cpu_seconds:g} s of CPU time\n{detail}".strip()
    if result.returncode == MEMORY_STATUS:
        return "memory", f"MemoryError\n{detail}".strip()
    return "exited", f"{_ending(result.returncode)} before the tests ended\n{detail}".strip()


def _ending(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with status {returncode}"
    return f"was ended by a signal ({signal.strsignal(-returncode)})"


def _storable(text: str) -> str:
    """Escape lone surrogates, which a UTF-8 file cannot hold."""
    return text.encode(errors="backslashreplace").decode()
