"""Prints a run's summary."""

import textwrap
from collections.abc import Mapping
from typing import Any

from overt.analysis.formatting import cautions, counted, estimates_of, extent, percent, score_label

_WIDTH = 100
_FINISHES = {
    "stop": "at a stop string",
    "eos": "at an end token",
    "length": "ran out of tokens",
    "context": "did not fit the context",
}


def print_summary(summary: Mapping[str, Any]) -> None:
    """Each task's scores with their intervals, its counts, and what limits them."""
    print("\n\n".join(_task(name, task) for name, task in summary["tasks"].items()))


def paragraph(text: str) -> str:
    """`text` as an indented paragraph that fits the screen."""
    return textwrap.fill(
        text, _WIDTH, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False
    )


def _task(name: str, task: Mapping[str, Any]) -> str:
    rows = _score_rows(task) + _count_rows(task)
    width = max(len(label) for label, _ in rows)
    lines = [f"{name}: {extent(task)}"]
    lines += [f"  {label:<{width}}  {text}" for label, text in rows]
    return "\n".join(lines + [paragraph(caution) for caution in cautions(task)])


def _score_rows(task: Mapping[str, Any]) -> list[tuple[str, str]]:
    if not task["scored"]:
        return [("score", f"none: {counted(task['generated'], 'sample')} generated, none scored")]
    several = task["samples_per_problem"]["max"] > 1
    rows = []
    for name, (value, low, high) in estimates_of(task).items():
        text = f"{percent(value):<6}  95% interval {percent(low)} to {percent(high)}"
        if "provisional" in task:
            text += f"  (provisional: {task['scored']:,} of {task['samples']:,} samples scored)"
        elif name == "majority" or not several:
            text += f"  ({round(value * task['problems']):,} of {task['problems']:,})"
        elif name == "pass@1":
            text += f"  ({task['passed']:,} of {task['samples']:,} samples)"
        rows.append((score_label(name), text))
    unavailable = list(task.get("unavailable", {}).items()) if several else []
    return rows + [(name, f"unavailable: {reason}") for name, reason in unavailable[:1]]


def _count_rows(task: Mapping[str, Any]) -> list[tuple[str, str]]:
    statuses = dict(task["statuses"])
    if task["pending"]:
        statuses["pending"] = task["pending"]
    finishes = task["finish_reasons"]
    if finishes:
        finishes = {**finishes, "length": finishes.get("length", 0)}
    rows = {
        "statuses": [f"{count:,} {status}" for status, count in statuses.items()],
        "endings": [f"{count:,} {_FINISHES.get(why, why)}" for why, count in finishes.items()],
    }
    return [(label, ", ".join(parts)) for label, parts in rows.items() if parts]
