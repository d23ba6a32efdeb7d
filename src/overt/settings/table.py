"""The settings table as plain text, for the log and the command line."""

import textwrap
from collections.abc import Mapping

from overt.settings.layers import Entry, show

_WIDTH = 100
_VALUE_COLUMN = 22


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


def format_settings(entries: Mapping[str, Entry]) -> str:
    """List each value that was set on a line with its source, then the defaults in a block."""
    listed = {name: entry for name, entry in entries.items() if _is_notable(entry)}
    name_width = max(map(len, listed), default=0)
    lines = [
        f"  {name:<{name_width}}  {show(entry.value):<{_VALUE_COLUMN}}  {_remarks(entry)}"
        for name, entry in listed.items()
    ]
    folded = " ".join(
        f"{name}={show(entry.value)}" for name, entry in entries.items() if name not in listed
    )
    if folded:
        lines += textwrap.wrap(
            folded,
            _WIDTH,
            initial_indent="  default: ",
            subsequent_indent="    ",
            break_long_words=False,
            break_on_hyphens=False,
        )
    return "\n".join(lines)


def _is_notable(entry: Entry) -> bool:
    told = entry.active and bool(entry.note)
    return entry.source != "default" or told or bool(entry.unused)


def _remarks(entry: Entry) -> str:
    remarks = [entry.where]
    if not entry.active:
        remarks.append(f"inactive: {entry.note}")
    elif entry.note:
        remarks.append(entry.note)
    if entry.support in ("emulated", "unsupported"):
        remarks.append(str(entry.support))
    highest_setter = {show(other.value): other for other in reversed(entry.unused)}
    for value, other in highest_setter.items():
        remarks.append(f"unused: {value} from {other.origin or other.source}")
    return "; ".join(remarks)
