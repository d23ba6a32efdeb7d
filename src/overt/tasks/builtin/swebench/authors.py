"""Answers questions with the `swebench` package, in a process of its own.

It is run as a script, with a line of JSON for each question and answer, and imports nothing of
Overt's.
"""

import fcntl
import importlib
import importlib.util
import json
import os
import signal
import sys
import tempfile
from types import ModuleType
from typing import Any


class _Unused(ModuleType):
    """Stands for a library that the package imports, but does not use to grade."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda: None


def _import_harness() -> Any:
    """Import the modules that grade, without Docker's, Modal's and the Hub's slow clients."""
    sys.modules.update({name: _Unused(name) for name in ("datasets", "dotenv", "tqdm")})
    spec = importlib.util.find_spec("swebench.harness")
    assert spec
    harness = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    importlib.import_module("swebench.harness.grading")
    importlib.import_module("swebench.harness.utils")
    return harness


def _answer(harness: Any, question: dict[str, Any]) -> Any:
    if "instance" not in question:
        return list(harness.log_parsers.PARSER_REGISTRY)
    spec = harness.utils.make_test_spec(question["instance"])
    if "log" not in question:
        return spec.eval_script
    prediction = {"instance_id": spec.instance_id, "model_patch": ""}
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        log.write(question["log"])
        log.seek(0)
        signal.setitimer(signal.ITIMER_PROF, question["seconds"])
        try:
            path = f"/dev/fd/{log.fileno()}"
            reports = harness.grading.get_eval_report(spec, prediction, path, True)
        except (OSError, MemoryError):
            raise
        except Exception as error:  # The authors' harness counts this against the patch too.
            return {"exception": f"{type(error).__name__}: {error}"[:500]}
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    return reports[spec.instance_id]


def _end_by_signals(lifeline: int) -> None:
    """Let the kernel end this process, as a regex may not yield to a handler for hours.

    SIGPROF comes when a parser's time is up, and SIGIO when Overt's end of `lifeline` closes.
    """
    for number in (signal.SIGPROF, signal.SIGIO):
        signal.signal(number, signal.SIG_DFL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def main() -> None:
    answers, sys.stdout = sys.stdout, sys.stderr  # Some parsers print.
    _end_by_signals(int(sys.argv[1]))
    try:
        harness = _import_harness()
        for line in sys.stdin:
            answer = {"value": _answer(harness, json.loads(line))}
            print(json.dumps(answer), file=answers, flush=True)
    except Exception as error:
        print(json.dumps({"fault": f"{type(error).__name__}: {error}"}), file=answers, flush=True)


if __name__ == "__main__":
    main()
