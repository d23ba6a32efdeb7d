"""`score`: judge samples that exist already."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from overt.errors import InputError
from overt.records import Completion
from overt.runs.pipeline.plan import RunRequest, TaskChoice, task_choices
from overt.runs.pipeline.score_run import score_samples
from overt.runs.store.run import Run
from overt.settings.groups import SCORING_NAMES, arguments


def score(
    samples: str | os.PathLike[str] | Iterable[Mapping[str, Any] | Completion] | None = None,
    tasks: TaskChoice | Sequence[TaskChoice] | None = None,
    *,
    output: str | os.PathLike[str] | None = None,
    references: bool = False,
    **settings: Any,
) -> Run:
    """Score samples that exist already. The same call again resumes.

    Args:
        samples: Another tool's file or folder, such as a job of Harbor's, or a run folder. Or the
            rows that a file would hold, such as `{"task_id": ..., "completion": ...}`, in a list
            or any iterable.
        tasks: The tasks whose tests judge them, as for `evaluate`. Default, for a run folder: its
            own.
        output: The folder to write. Default: a run folder itself, else a new one under `runs/`.
        references: Score the tasks' own solutions, in place of `samples`.
        **settings: Any setting of `overt score`, such as `timeout` or `chat`.
    """
    layer = arguments(settings, SCORING_NAMES, "score")
    request = RunRequest(task_choices(tasks), Path(output) if output else None, [layer])
    return score_samples(_path_or_rows(samples), references, request)


def _path_or_rows(samples: object) -> Path | list[object] | None:
    if samples is None or isinstance(samples, str | os.PathLike):
        return Path(samples) if samples else None
    if isinstance(samples, Mapping):
        return [samples]
    # Iterating over a DataFrame gives the names of its columns.
    if isinstance(samples, bytes) or not isinstance(samples, Iterable) or hasattr(samples, "iloc"):
        raise InputError(
            f"samples is of the type {type(samples).__name__}, which is neither a path nor rows",
            'pass a path or a list of dicts; for a DataFrame, frame.to_dict("records")',
        )
    return [vars(row) if isinstance(row, Completion) else row for row in samples]
