"""Writes the files that make a folder of trials a job of Harbor's."""

from pathlib import Path
from typing import Any
from uuid import UUID

from harbor.job_plan import JobPlan
from harbor.metrics.mean import Mean
from harbor.models.job.config import JobConfig
from harbor.models.trial.config import TaskConfig
from harbor.models.trial.result import TrialResult


async def write_job(config: dict[str, Any], tasks: list[dict[str, Any]], job_id: str) -> None:
    """Count the trials in the job's folder as Harbor does."""
    job, configs = JobConfig.model_validate(config), [TaskConfig.model_validate(t) for t in tasks]
    plan = JobPlan.from_resolved(
        job,
        task_configs=configs,
        # A data set's own metric is a script, which would run here with the user's rights.
        metrics={task.source or "adhoc": [Mean()] for task in configs},
        task_download_results=await JobPlan.cache_tasks(configs),
        job_id=UUID(job_id),
    )
    folder: Path = job.jobs_dir / job.job_name
    paths = sorted(folder.glob("*/result.json"))
    result = plan.aggregate([TrialResult.model_validate_json(path.read_bytes()) for path in paths])
    if len(paths) < result.n_total_trials:
        result.finished_at = None
    for name, text in {
        "config.json": job.model_dump_json(indent=4),
        "lock.json": plan.job_lock.model_dump_json(indent=4, exclude_none=True),
        "result.json": result.model_dump_json(indent=4, exclude={"trial_results"}),
    }.items():
        (draft := folder / f"{name}.draft").write_text(text)
        draft.replace(folder / name)
