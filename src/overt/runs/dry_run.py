"""Checks a model's run or a sweep, and says what it would generate and download."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass, field
from functools import partial

from huggingface_hub import constants

from overt.analysis.formatting import counted
from overt.checkpoints.missing_weights import missing_weight_bytes
from overt.checkpoints.weight_files import require_whole_weights
from overt.errors import MachineError, some_of
from overt.models.spec import ModelSpec
from overt.runs.pipeline.announcing import announce, without_repeats
from overt.runs.pipeline.episodes import retries_of
from overt.runs.pipeline.folder import CommandWriter, check_output
from overt.runs.pipeline.generating import announce_model_file, suggest_chat
from overt.runs.pipeline.model_run import check_model_run, checked_scorer
from overt.runs.pipeline.plan import RunRequest, TaskPlan
from overt.runs.pipeline.resolve import ResolvedTask, check_runnable
from overt.runs.pipeline.resources import Resources
from overt.runs.pipeline.start import with_toolchains
from overt.tasks.environments.task import EnvironmentTask
from overt.tasks.workspace_task import AnyTask, WorkspaceTask
from overt.workspaces.programs import PROGRAMS


@dataclass(frozen=True)
class PlannedTask:
    """What a run would do for one task."""

    problems: int
    samples: int
    to_generate: int
    max_new_tokens: int | None
    rescore: str | None
    """Why the stored samples would be scored again."""


@dataclass
class DryRun:
    """What a run would do. `check` fills it in."""

    tasks: dict[str, PlannedTask] = field(default_factory=dict)
    downloads: dict[str, int | None] = field(default_factory=dict)
    """The bytes of each thing that this machine lacks, or None if they are not known."""
    unchecked: list[str] = field(default_factory=list)
    """What only the run itself would check."""

    def check(
        self, spec: ModelSpec, request: RunRequest, resources: Resources, prefix: str = ""
    ) -> None:
        """Raise what the run would refuse at its start, and add its tasks under `prefix`."""
        tasks = request.resolve(spec)
        for resolved in tasks:
            check_runnable(resolved)
        check_output(request.folder())
        check_weights(spec)
        if lacking := [resolved.task for resolved in tasks if not _has_data(resolved.task)]:
            self.downloads |= {f"the data of {task.name}": None for task in lacking}
            fetch = f"overt tasks {lacking[0].spec or lacking[0].name}"
            self.unchecked.append(f"all that needs the data, which `{fetch}` downloads")
        planned = {} if lacking else self._planned_tasks(spec, request, resources)
        self.tasks |= {prefix + name: task for name, task in planned.items()}
        generates = lacking or any(task.to_generate for task in planned.values())
        if generates and spec.files and (spec.load.starts_server or not spec.load.is_served):
            self.unchecked.append("whether the model loads")
            for files in filter(None, [spec.files, spec.files.adapter]):
                if size := missing_weight_bytes(files):
                    self.downloads[f"the weights of {files.name}"] = size
        self.unchecked = list(dict.fromkeys(self.unchecked))

    def _planned_tasks(
        self, spec: ModelSpec, request: RunRequest, resources: Resources
    ) -> dict[str, PlannedTask]:
        writer, planned = CommandWriter(request.folder()), {}
        check_scorer = partial(checked_scorer, resources, with_toolchains)
        plans, _ = check_model_run(spec, request, resources, writer, check_scorer)
        announce(writer.resume.record)
        announce_model_file(plans.values())
        suggest_chat(spec, plans.values())
        for name, plan in plans.items():
            samples = len(plan.problems) * plan.run.n_samples
            budget, rescore = writer.resume.record.budget_of(name), writer.resume.rescore.get(name)
            to_generate = samples - sum(_kept_samples(writer, name))
            planned[name] = PlannedTask(len(plan.problems), samples, to_generate, budget, rescore)
            if plan.workspace:
                self._check_images(plan)
                references = "solutions" if plan.harbor else "gold patches"
                self.unchecked.append(f"the runtime and the {references} of {name}")
            elif isinstance(plan.task, EnvironmentTask):
                self.unchecked.append(f"the reference solutions of {name}")
        return planned

    def _check_images(self, plan: TaskPlan) -> None:
        from overt.workspaces.images.store import missing_bytes  # It imports what only Linux has.

        task, images = plan.task, plan.images
        if isinstance(task, WorkspaceTask) and not (plan.run.generation_only or plan.run.scheduler):
            task.grader()
        is_here = plan.pulls_images and not plan.run.scheduler
        if not (is_here and PROGRAMS.state == "built"):
            self.downloads[f"up to {counted(len(images), 'image')} of {task.name}"] = None
            if is_here:
                self.downloads["the programs that run workspaces"] = int(PROGRAMS.download_gb * 1e9)
            return
        size, faults = missing_bytes(images)
        if faults:
            raise MachineError(
                f"{len(faults)} of {counted(len(images), 'image')} of {task.name} cannot be used, "
                f"so their samples would stay pending: {some_of(sorted(faults.values()), 1)}",
                "remove the cause, or leave those instances out with --problems",
            )
        if size:
            self.downloads[f"the images of {task.name}"] = size


def dry_run(spec: ModelSpec, request: RunRequest) -> DryRun:
    planned = DryRun()
    with without_repeats(), closing(WithoutWorkspaces()) as resources:
        planned.check(spec, request, resources)
    return planned


def check_weights(spec: ModelSpec) -> None:
    """Refuse a folder whose weights are not whole, which a run finds only when it loads them."""
    load = spec.load
    is_started = load.starts_server and load.backend != "llamacpp"
    is_local = load.backend == "torch" and "gguf_file" not in load.automodel_kwargs
    if spec.files and (is_started or is_local):
        require_whole_weights(spec.files)


class WithoutWorkspaces(Resources):
    """Opens no workspaces, whose check would pull the images and run the gold patches."""

    def workspaces(self, tasks: Sequence[ResolvedTask]) -> AbstractContextManager[None]:
        return nullcontext()


def _has_data(task: AnyTask) -> bool:
    """Read the task's problems with downloads switched off, as `HF_HUB_OFFLINE` does."""
    was_offline, variable = constants.HF_HUB_OFFLINE, os.environ.get("HF_HUB_OFFLINE")
    with ExitStack() as restore:
        restore.callback(setattr, constants, "HF_HUB_OFFLINE", was_offline)
        if variable is not None:
            restore.callback(os.environ.update, HF_HUB_OFFLINE=variable)
        restore.callback(os.environ.pop, "HF_HUB_OFFLINE")
        constants.HF_HUB_OFFLINE, os.environ["HF_HUB_OFFLINE"] = True, "1"
        try:
            task.problems()
        except MachineError:
            if was_offline:  # The run could not download it either.
                raise
            return False
    return True


def _kept_samples(writer: CommandWriter, task: str) -> Iterator[bool]:
    """Say of each stored sample of `task` whether it needs no further reply."""
    record, earlier = writer.resume.record, writer.earlier
    if earlier is None or task not in earlier.record.tasks:
        return
    is_raised = (record.budget_of(task) or 0) > (earlier.record.budget_of(task) or 0)
    retries = retries_of(record, task)
    for steps in writer.samples().episodes():
        last = steps[-1]
        if last.id.task == task and last.id in writer.completed and record.counts(last.id):
            is_cut_off = is_raised and any(s.reply.finish_reason == "length" for s in steps)
            is_due = retries and last.verdict and retries.is_due(last.verdict, last.number)
            yield not (is_cut_off or is_due)
