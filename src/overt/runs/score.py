"""`score`: judge samples that exist already."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from overt.runs.pipeline.plan import RunRequest, TaskChoice, task_choices
from overt.runs.pipeline.score_run import score_samples
from overt.runs.store.run import Run
from overt.settings.groups import SCORING_NAMES, arguments


def score(
    samples: str | os.PathLike[str] | None = None,
    tasks: TaskChoice | Sequence[TaskChoice] | None = None,
    *,
    output: str | os.PathLike[str] | None = None,
    references: bool = False,
    **settings: Any,
) -> Run:
    """Score another tool's samples file, a run folder, or with `references` a task's solutions.

    A run folder is scored in place unless `output` names another. `settings` are the flags of
    `overt score`.
    """
    layer = arguments(settings, SCORING_NAMES, "score")
    order = RunRequest(task_choices(tasks), Path(output) if output else None, [layer])
    return score_samples(Path(samples) if samples else None, references, order)
