"""Finds and downloads the tasks of a data set, and says what each needs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harbor.job_plan import JobPlan
from harbor.models.job.config import DatasetConfig
from harbor.models.job.lock import build_trial_lock
from harbor.models.task.task import Task
from harbor.models.task.verifier_mode import resolve_verifier_environment_definition
from harbor.models.trial.config import TaskConfig, TrialConfig
from harbor.utils.env import get_required_host_vars

_ROOT = (None, "root", 0, "0")


async def list_tasks(dataset: dict[str, Any] | None, tasks: list[dict[str, Any]]) -> dict[str, Any]:
    """Describe `tasks`, or else those of `dataset`. Harbor itself would skip an invalid folder."""
    configs = [TaskConfig.model_validate(task) for task in tasks]
    if dataset and not configs:
        resolved = DatasetConfig.model_validate(dataset)
        configs = await resolved.get_task_configs()
        dataset = resolved.model_dump(mode="json", exclude_defaults=True)
    downloads = await JobPlan.cache_tasks(configs)
    listed, invalid = [], []
    for config in configs:
        download = downloads[config.get_task_id()]
        try:
            listed.append(_described(config, download))
        except (OSError, ValueError, RuntimeError) as error:
            invalid.append(f"{download.path}: {' '.join(str(error).split())}")
    return {"dataset": dataset, "tasks": listed, "invalid": invalid}


def _described(config: Any, download: Any) -> dict[str, Any]:
    task = Task(download.path)
    own, steps = task.config, task.config.steps or []
    verifiers = [
        resolve_verifier_environment_definition(own, task.paths, s) for s in steps or [None]
    ]
    environments = [(own.environment, task.paths.environment_dir)]
    environments += [(verifier.config, verifier.directory) for verifier in verifiers if verifier]
    lock = build_trial_lock(trial_config=TrialConfig(task=config), task_download_result=download)
    solutions = [task.paths.solution_dir, *(task.paths.step_solution_dir(s.name) for s in steps)]
    variables = [own.environment.env, own.verifier.env, own.solution.env]
    variables += [step.verifier.env for step in steps] + [each.env for each, _ in environments]
    return {
        "name": task.name,
        "config": config.model_dump(mode="json", exclude_defaults=True),
        "name_in_dataset": config.get_task_id().get_name(),
        "folder": str(download.path),
        "instruction": task.instruction
        or "\n\n".join(task.step_instruction(s.name) for s in steps),
        "metadata": own.model_dump(mode="json")["metadata"],
        "images": sorted({each.docker_image for each, _ in environments} - {None}),
        "has_solution": any(folder.is_dir() for folder in solutions),
        "needs": sorted(set(_needs(own, environments))),
        "variables": {
            name: default is None
            for env in variables
            for name, default in get_required_host_vars(env)
        },
        "setup": {
            "digest": lock.task.digest,
            "image": own.environment.docker_image,
            "cpus": own.environment.cpus,
            "memory_mb": own.environment.memory_mb,
            "network": own.environment.network_mode.value,
            "agent_seconds": own.agent.timeout_sec,
            "verifier_seconds": own.verifier.timeout_sec,
            "start_seconds": own.environment.build_timeout_sec,
        },
    }


def _needs(task: Any, environments: list[tuple[Any, Path]]) -> Iterator[str]:
    """Say what the task needs beyond one ready image of Linux, in which all runs as root."""
    for environment, folder in environments:
        if environment.gpus:
            yield "a GPU"
        if environment.tpu:
            yield "a TPU"
        if environment.os.value != "linux":
            yield "Windows"
        if environment.network_mode.value == "allowlist":
            yield "a list of allowed hosts"
        if (folder / "docker-compose.yaml").exists():
            yield "several containers"
        elif not environment.docker_image:
            yield "a build"
    for part in (task, *(task.steps or ())):
        if part.agent.user not in _ROOT or part.verifier.user not in _ROOT:
            yield "several users"
        phases = [part.agent] if len(environments) > 1 else [part.agent, part.verifier]
        if any(phase.network_mode not in (None, task.environment.network_mode) for phase in phases):
            yield "a network that changes"
