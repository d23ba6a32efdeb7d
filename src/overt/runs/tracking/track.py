"""Hands a run's finished scores to its tracker, whose failure is never the run's."""

import json
import logging
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from overt.errors import MachineError
from overt.runs.store.run import Run
from overt.runs.tracking.content import TrackedResult, tracked_result
from overt.settings.secrets import without_secrets

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 120
_SENDER = Path(__file__).with_name("sender.py")


def track(run: Run, tracker: str) -> None:
    """Log the tasks of `run` that have their final score. A failure is only a warning."""
    tasks = run.summary["tasks"]
    finished = {name: task for name, task in tasks.items() if "pass@1" in task}
    if others := [name for name in tasks if name not in finished]:
        log.warning("%s gets nothing of %s, for lack of a final score", tracker, ", ".join(others))
    if not finished:
        return
    try:
        place = _log(tracked_result(run, finished), tracker)
    except Exception as error:  # A client may raise anything, and a training run must go on.
        log.warning(
            "the scores were not logged to %s: %s. The run is stored. With --output %s, the same "
            "command tries again, and generates nothing",
            tracker,
            without_secrets(str(error)).rstrip("."),
            run.path,
        )
    else:
        log.info("Logged to %s: %s", tracker, without_secrets(place))


def _log(result: TrackedResult, tracker: str) -> str:
    """Log `result`, and say where it went. A client that is not imported has no open run."""
    client = sys.modules.get(tracker)
    if client and tracker == "wandb" and client.run:
        return _add_to_wandb_run(client.run, result)
    parent = client.active_run() if client and tracker == "mlflow" else None
    return _send(tracker, {**vars(result), "parent": parent and parent.info.run_id})


def _add_to_wandb_run(open_run: Any, result: TrackedResult) -> str:
    """Add the scores to the current step of the user's own run.

    W&B drops what is logged to a step that has ended, so the step stays open for the user's
    values. It is ended if it holds scores already, and under transformers' Trainer, which names no
    step and would otherwise show the scores at the `global_step` of its next log.
    """
    last = open_run.config.get("overt", {})
    if last.get("id") != result.id:
        if last.get("step") == open_run.step:
            open_run.log({}, commit=True)
        settings = {**result.settings, "id": result.id, "step": open_run.step}
        open_run.config.update({"overt": settings}, allow_val_change=True)
        under_trainer = open_run.summary.get("train/global_step") is not None
        open_run.log({**result.metrics, "overt/folder": result.folder}, commit=under_trainer)
    return f"the open run {open_run.name or open_run.id}"


def _send(tracker: str, content: dict[str, Any]) -> str:
    """Run the client in a process of its own.

    There it can be ended if it hangs, and it sees neither this process's output nor its command
    line, which W&B uploads and which may hold a key.
    """
    with tempfile.TemporaryFile("w+") as answer:  # A client's helper may keep a pipe open.
        try:
            code = subprocess.run(
                [sys.executable, "-P", _SENDER, tracker],
                input=json.dumps(content).encode(),
                stdout=answer,
                stderr=subprocess.DEVNULL,
                timeout=_TIMEOUT_SECONDS,
            ).returncode
        except subprocess.TimeoutExpired:
            raise MachineError(f"it had not finished after {_TIMEOUT_SECONDS} s") from None
        answer.seek(0)
        lines = answer.read().splitlines() or [f"its client ended with the exit code {code}"]
    if code:
        raise MachineError(lines[-1])
    return lines[-1]
