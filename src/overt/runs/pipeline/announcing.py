"""Logs a run's settings. In a series of runs, it says nothing twice."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from overt.run_record import RunRecord, format_model, format_record
from overt.settings.layers import Entry
from overt.settings.table import format_settings, split_shared

log = logging.getLogger(__name__)

_shown: ContextVar[list[RunRecord] | None] = ContextVar("shown", default=None)
"""Within `without_repeats`, holds the record whose settings were logged in full."""


def announce(record: RunRecord) -> None:
    """Log every setting, or within `without_repeats` those that differ from the first run's."""
    shown = _shown.get()
    first = shown[0] if shown else None
    if shown is not None and first is None:
        shown.append(record)
    log.info("%s", _format_changes(first, record) if first else format_record(record))


@contextmanager
def without_repeats() -> Iterator[None]:
    """For a series of runs: log the settings in full once, and each other message once."""
    with ExitStack() as stack:
        stack.callback(_shown.reset, _shown.set([]))
        for handler in logging.getLogger("overt").handlers:
            handler.addFilter(once := _Once())
            stack.callback(handler.removeFilter, once)
        yield


class _Once(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._seen: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        message = record.getMessage()
        new = message not in self._seen
        self._seen.add(message)
        return new or record.name == __name__


def _format_changes(first: RunRecord, record: RunRecord) -> str:
    changes: dict[str, dict[str, Entry]] = {}
    for name in record.tasks:
        before = first.settings_of(name if name in first.tasks else next(iter(first.tasks)))
        now = record.settings_of(name)
        changes[name] = {key: new for key, new in now.items() if _differs(before.get(key), new)}
    shared, own = split_shared(changes)
    lines = [format_settings(shared, brief=True)] if shared else []
    for name, task in record.tasks.items():
        if (
            own[name]
            or name not in first.tasks
            or task.problem_ids != first.tasks[name].problem_ids
        ):
            lines.append(f"Task {name}: {len(task.problem_ids)} of {task.total_problems} problems")
        if own[name]:
            lines.append(format_settings(own[name], brief=True))
    if record.model and record.model != first.model:
        lines.insert(0, format_model(record.model.name, record.model.commit))
    return "\n".join([*lines, "  All other settings are as shown in full above."])


def _differs(old: Entry | None, new: Entry) -> bool:
    return old is None or (old.value, old.active) != (new.value, new.active)
