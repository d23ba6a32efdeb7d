"""The settings table as plain text, for the log and the command line."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_args

from overt.settings.declarations import TOPICS, Topic
from overt.settings.layers import Entry, Source, show

_WIDTH = 100
_VALUE_COLUMN = 22
_LONG_TEXT, _START_OF_TEXT = 200, 60
_NEUTRAL_TOPICS = ("filters", "beams", "penalties")
"""Their defaults, such as a penalty of 1.0, change nothing."""


def split_shared(
    by_task: Mapping[str, Mapping[str, Entry]],
) -> tuple[dict[str, Entry], dict[str, dict[str, Entry]]]:
    """Split the entries into those that all tasks share, and the rest for each task."""
    first, *others = by_task.values()
    shared = {k: entry for k, entry in first.items() if all(o.get(k) == entry for o in others)}
    return shared, {
        task: {k: entry for k, entry in entries.items() if k not in shared}
        for task, entries in by_task.items()
    }


def format_settings(entries: Mapping[str, Entry], *, brief: bool = False) -> str:
    """Every value, with what is in force first.

    A value that was set has a line with its source, the highest source first. The defaults follow
    in blocks: those that do something, then the rest by topic. With `brief`, a long text such as a
    template is given by its start and its length.
    """
    shown = _briefly if brief else show
    listed = sorted(((name, e) for name, e in entries.items() if _is_notable(e)), key=_place)
    name_width = max((len(name) for name, _ in listed), default=0)
    lines = [
        f"  {name:<{name_width}}  {shown(entry.value):<{_VALUE_COLUMN}}  {_remarks(entry, shown)}"
        for name, entry in listed
    ]
    in_force: list[str] = []
    off: dict[str, list[str]] = {topic: [] for topic in (*get_args(Topic), "other")}
    for name, entry in entries.items():
        if not _is_notable(entry):
            topic = TOPICS.get(name, "other")
            block = off[topic] if _is_off(entry, topic) else in_force
            block.append(f"{name}={show(entry.value)}")
    lines += _wrapped(in_force, "  default, in force: ", "    ")
    if any(off.values()):
        lines.append("  default, unset or without effect:")
    for topic, values in off.items():
        lines += _wrapped(values, f"    {topic:<11}", " " * 15)
    return "\n".join(lines)


def _briefly(value: Any) -> str:
    if isinstance(value, str) and len(value) > _LONG_TEXT:
        return f"{show(value[:_START_OF_TEXT])}... ({len(value):,} characters)"
    return show(value)


def _place(row: tuple[str, Entry]) -> tuple[bool, bool, int]:
    _, entry = row
    is_unchosen = entry.source in ("server", "default")
    return not entry.active, is_unchosen, -get_args(Source).index(entry.source)


def _is_off(entry: Entry, topic: str) -> bool:
    unset = entry.value is False or entry.value in (None, "", [], {})
    return unset or not entry.active or topic in _NEUTRAL_TOPICS


def _wrapped(values: Sequence[str], first: str, indent: str) -> list[str]:
    return textwrap.wrap(
        " ".join(values),
        _WIDTH,
        initial_indent=first,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _is_notable(entry: Entry) -> bool:
    has_note = entry.active and bool(entry.note)
    return entry.source != "default" or has_note or bool(entry.unused)


def _remarks(entry: Entry, shown: Callable[[Any], str]) -> str:
    remarks = [entry.where]
    if not entry.active:
        remarks.append(f"inactive: {entry.note}")
    elif entry.note:
        remarks.append(entry.note)
    if entry.support in ("emulated", "unsupported"):
        remarks.append(str(entry.support))
    highest_setter = {shown(other.value): other for other in reversed(entry.unused)}
    for value, other in highest_setter.items():
        remarks.append(f"unused: {value} from {other.origin or other.source}")
    return "; ".join(remarks)
