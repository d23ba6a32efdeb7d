"""`compare`: whether two runs differ by more than noise, and why."""

import os
from pathlib import Path
from typing import Any

from overt.analysis.comparison import Comparison, compare_runs
from overt.errors import InputError
from overt.runs.store.run import run_with_tasks
from overt.settings.groups import arguments


def compare(
    a: str | os.PathLike[str],
    b: str | os.PathLike[str],
    *,
    attribute: bool = False,
    output: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Comparison:
    """Compare two run folders, or `Run`s, over the problems that both have.

        task = compare("runs/a", "runs/b").tasks[0]
        task.scores["pass@1"].difference, task.lost, task.differences

    Args:
        a: The baseline.
        b: The run that is compared with it.
        attribute: Also run A again once for each difference, to measure what each one explains.
        output: The folder for those trials. Default: one beside A.
        **settings: Where the trials run and with which rights, such as `device` or `sandbox`.
    """
    first, second = run_with_tasks(a), run_with_tasks(b)
    comparison = compare_runs(first, second)
    if not attribute:
        refuse_unused([*settings, *(["output"] if output else [])])
        return comparison
    from overt.runs.experiments.attribution import TRIAL_SETTINGS, Study

    typed = arguments(settings, TRIAL_SETTINGS, "compare")
    study = Study(first, second, comparison, typed, Path(output) if output else None)
    study.announce()
    return study.run()


def refuse_unused(names: list[str]) -> None:
    """Refuse the options `names`, which mean something only with `attribute`."""
    if names:
        raise InputError(
            f"a plain comparison runs nothing, so it has no use for {', '.join(names)}",
            "remove that, or add --attribute",
        )
