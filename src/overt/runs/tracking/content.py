"""Turns a run into the flat names and values that trackers take."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from overt.runs.store.run import Run
from overt.settings.groups import effect_of
from overt.settings.layers import Entry

_TASK_FACTS = {"spec", "version", "data_version", "data_sha256", "edition", "toolchain"}


@dataclass(frozen=True)
class TrackedResult:
    """What a tracker gets. It comes from the folder's files alone, which hold no secret."""

    id: str
    """Equal for the same folder with the same result, so that logging it again adds no run."""
    name: str
    folder: str
    metrics: Mapping[str, float]
    settings: Mapping[str, Any]


def tracked_result(run: Run, finished: Mapping[str, Mapping[str, Any]]) -> TrackedResult:
    """Describe the tasks of `run` whose summaries are in `finished`."""
    record, folder = run.record, run.path.resolve()
    metrics = dict(_numbers(finished))
    facts = {"folder": str(folder), "tasks": list(finished), "samples_file": record.samples_file}
    if model := record.model:
        facts |= {"model": model.name, "model_version": model.commit or model.fingerprint}
    settings = _with_sources(record.settings)
    settings |= {f"libraries/{name}": version for name, version in record.libraries.items()}
    deciding = []
    for name in finished:
        task = record.tasks[name]
        own = task.model_dump(include=_TASK_FACTS, exclude_none=True) | _with_sources(task.settings)
        settings |= {f"{name}/{key}": value for key, value in own.items()}
        entries = record.settings_of(name)
        values = {key: entry.value for key, entry in entries.items() if effect_of(key) != "none"}
        deciding.append([task.version, task.data_sha256, values])
    identity = json.dumps([record.created, facts, deciding, metrics], sort_keys=True)
    id = hashlib.sha256(identity.encode()).hexdigest()[:16]
    return TrackedResult(id, folder.name, str(folder), metrics, facts | settings)


def _with_sources(entries: Mapping[str, Entry]) -> dict[str, Any]:
    """Give each value, and under `source/` who set it, unless it is a default."""
    sources = {f"source/{name}": e.where for name, e in entries.items() if e.source != "default"}
    return {name: entry.value for name, entry in entries.items()} | sources


def _numbers(part: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Name each number of a summary by its path. An interval's ends get `_low` and `_high`."""
    for key, value in part.items():
        if key == "intervals" and "pass@1" in part:
            for score, (low, high) in value.items():
                yield from ((f"{prefix}{score}_low", low), (f"{prefix}{score}_high", high))
        elif isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{key}/")
        elif key == "pass@1_by_turn":  # The other lists name samples.
            turns = enumerate(value, 1)
            yield from ((f"{prefix}{key}/{turn}", score) for turn, score in turns)
        elif type(value) in (int, float):
            yield prefix + key, value
