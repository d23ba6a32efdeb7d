"""Asks the `swebench` package for eval scripts and verdicts.

One child process holds it, since its import changes the environment, it opens logs in the locale's
encoding, and its regexes read what a model's code printed.
"""

import atexit
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from overt.errors import MachineError, require_extra

MAX_SECONDS = 120
"""The CPU time in which a log must be parsed."""

_COLUMNS = (
    *("instance_id", "image", "repo", "version", "FAIL_TO_PASS", "PASS_TO_PASS"),
    *("eval_script", "eval_type", "log_parser"),
)


def grader_version() -> str:
    """Return the package's name and version, without importing it."""
    from importlib.metadata import version

    require_extra("swebench", "swebench")
    return f"swebench {version('swebench')}"


def parser_names() -> list[str]:
    """Return the values that a row's `log_parser` may have."""
    return list(_CHILD.ask({}))


def eval_script(instance: Mapping[str, Any]) -> str:
    """Return the script as the authors run it: it also prints the tests' exit code."""
    return str(_CHILD.ask(_about(instance)))


def eval_report(instance: Mapping[str, Any], log: str) -> dict[str, Any]:
    """Return the authors' report, or `exception` if their parser raised. May raise TimeoutError."""
    return dict(_CHILD.ask(_about(instance) | {"log": log, "seconds": MAX_SECONDS}))


def _about(instance: Mapping[str, Any]) -> dict[str, Any]:
    return {"instance": {column: instance[column] for column in _COLUMNS}}


class _GraderProcess:
    """Runs `authors.py` from the first question on, and again if it has died."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._lifeline: tuple[int, int] | None = None
        atexit.register(self._stop)

    def ask(self, question: Mapping[str, Any]) -> Any:
        with self._lock:
            process = self._process = self._process or self._start()
            assert process.stdin and process.stdout
            try:
                with suppress(BrokenPipeError):
                    process.stdin.write(json.dumps(question).encode() + b"\n")
                    process.stdin.flush()
                line = process.stdout.readline()
                answer = json.loads(line) if line.endswith(b"\n") else {}
                if "value" in answer:
                    return answer["value"]
                if not answer and process.wait() == -signal.SIGPROF:
                    raise TimeoutError
                cause = answer.get("fault") or f"its process ended with {process.wait()}"
                raise MachineError(
                    f"the swebench package failed: {cause}",
                    "check this machine's memory and disk, and that Overt's swebench extra is "
                    "installed whole; then try again",
                )
            except BaseException:  # After Ctrl-C, the next question would get this one's answer.
                self._stop()
                raise

    def _start(self) -> subprocess.Popen[bytes]:
        require_extra("swebench", "swebench")
        self._lifeline = self._lifeline or os.pipe()
        script = Path(__file__).with_name("authors.py")
        try:
            return subprocess.Popen(
                [sys.executable, "-P", "-X", "utf8", script, str(self._lifeline[0])],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                pass_fds=self._lifeline[:1],
                start_new_session=True,
            )
        except OSError as error:
            raise MachineError(
                f"cannot start the swebench package: {error}",
                "check this machine's memory and limits, then try again",
            ) from error

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(BrokenPipeError), process:
                process.kill()


_CHILD = _GraderProcess()
