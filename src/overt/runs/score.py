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
    """Score samples that exist already. The same call again resumes.

    Args:
        samples: Another tool's samples file, or a run folder.
        tasks: The tasks whose tests judge them. Default, for a run folder: its own.
        output: The folder to write. Default: a run folder itself, else a new one under `runs/`.
        references: Score the tasks' own solutions, in place of `samples`.
        **settings: Any setting of `overt score`, such as `timeout` or `chat`.
    """
    layer = arguments(settings, SCORING_NAMES, "score")
    request = RunRequest(task_choices(tasks), Path(output) if output else None, [layer])
    return score_samples(Path(samples) if samples else None, references, request)
