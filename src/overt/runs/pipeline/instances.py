"""Makes a task in workspaces ready: finds its images, and checks the gold and the empty patch."""

import hashlib
import json
import logging
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from platformdirs import user_cache_path

from overt.analysis.formatting import counted, describe_unsound_instances
from overt.episodes.actions import Episode
from overt.episodes.patches import Grading
from overt.errors import InputError, MachineError, in_one_line
from overt.files import write_atomic
from overt.records import Outcome, Verdict
from overt.run_record import FailedReference, RunRecord, TaskRecord, WorkspaceRecord
from overt.runs.pipeline.driver import Driver
from overt.runs.pipeline.plan import TaskPlan
from overt.runs.pipeline.workspaces import Workspaces
from overt.runs.store.journal import writing
from overt.tasks.workspace_task import WorkspaceTask

log = logging.getLogger(__name__)

_REASON_CHARACTERS = 120
_PROGRESS_STEP = 20


def grading_of(plan: TaskPlan) -> Grading:
    assert isinstance(plan.task, WorkspaceTask)
    return Grading(plan.task, plan.problems.__getitem__, plan.workspace_of, plan.scoring.timeout)


def made_ready(
    plans: Mapping[str, TaskPlan],
    workspaces: Workspaces | None,
    earlier: Iterable[RunRecord] = (),
    *,
    check: bool = True,
) -> dict[str, TaskPlan]:
    """`plans` with their images' digests and their faults. Those of `earlier` runs stay pinned."""
    ready, stored = dict(plans), [task for record in earlier for task in record.tasks.values()]
    for name, plan in plans.items():
        if workspaces and isinstance(plan.task, WorkspaceTask):
            ready[name] = _with_images(plan, plan.task, workspaces, stored)
            if check and not plan.run.generation_only:
                ready[name] = InstanceCheck(ready[name], stored).run(workspaces)
    return ready


def with_empty_patches(
    record: RunRecord,
    plans: Mapping[str, TaskPlan],
    workspaces: Workspaces,
    gold: Iterable[Verdict],
) -> RunRecord:
    """Finish the check of a run of the gold patches, whose verdicts replace what is cached."""
    tasks = dict(record.tasks)
    for name, plan in plans.items():
        if plan.workspace:
            (check := InstanceCheck(plan)).adopt(gold)
            failed = check.run(workspaces).identity.failed_references
            tasks[name] = tasks[name].model_copy(update={"failed_references": failed})
    return record.model_copy(update={"tasks": tasks})


def _with_images(
    plan: TaskPlan, task: WorkspaceTask, workspaces: Workspaces, stored: Collection[TaskRecord]
) -> TaskPlan:
    images = {id: task.image(p) for id, p in plan.problems.items() if id not in plan.missing}
    pinned = {k: v for old in stored if old.workspaces for k, v in old.workspaces.images.items()}
    spec = plan.workspace_of(next(iter(images)))
    facts, grader = workspaces.check(spec, None if plan.run.generation_only else task.grader)
    wanted = {image: pinned.get(image) for image in images.values()}
    digests, faults = workspaces.survey(wanted, spec)
    digests = {image: digest for image in wanted if (digest := wanted[image] or digests.get(image))}
    record = WorkspaceRecord(images=digests, runtime=facts.runtime, limits=dict(facts.limits))
    identity = plan.identity.model_copy(update={"workspaces": record, "toolchain": grader})
    unready = {id: faults[image] for id, image in images.items() if image in faults}
    return replace(plan, identity=identity, faults=unready)


class InstanceCheck:
    """Finds the instances whose gold patch fails here, and those that pass with no patch.

    Each result is cached for the instance, its image, the limits, the runtime and the grader.
    A gold patch that timed out is tried again by the next run, as the machine may have been busy.
    """

    def __init__(self, plan: TaskPlan, stored: Iterable[TaskRecord] = ()) -> None:
        self._plan, self._grading = plan, grading_of(plan)
        self._earlier = next((t.failed_references for t in stored if t.name == plan.task.name), {})
        self._folder = user_cache_path("overt") / "references" / "instances"

    def adopt(self, verdicts: Iterable[Verdict]) -> None:
        """Take the verdicts of a run of the gold patches in place of all that is cached."""
        for verdict in verdicts:
            if verdict.task == self._plan.task.name and verdict.problem_id in self._plan.problems:
                self._store(verdict.problem_id, verdict.code, verdict)
                self._path(verdict.problem_id, "").unlink(missing_ok=True)

    def run(self, workspaces: Workspaces) -> TaskPlan:
        """The plan with its failed references. An instance that cannot be checked is a fault."""
        plan, faults = self._plan, dict(self._plan.faults)
        ids = [id for id in plan.problems if id not in faults and id not in plan.missing]
        trials = [(id, patch) for id in ids for patch in dict.fromkeys([self._gold(id), ""])]
        reasons = {trial: r for trial in trials if (r := self._cached(*trial)) is not None}
        unchecked, cached = [trial for trial in trials if trial not in reasons], len(reasons)
        if unchecked:
            amount = counted(len({id for id, _ in unchecked}), "instance")
            log.info("Checking the gold and the empty patch of %s. The result is cached.", amount)

        def check(id: str, patch: str) -> Episode[None]:
            try:
                outcome = yield from self._grading.outcome(id, patch)
            except MachineError as fault:
                faults[id] = in_one_line(fault)
                return
            reasons[id, patch] = self._store(id, patch, outcome)
            if (done := len(reasons) - cached) % _PROGRESS_STEP == 0:
                log.info("Checked %d of %d patches.", done, len(unchecked))

        Driver(None, workspaces=workspaces).run([check(*trial)] for trial in unchecked)
        failed = {}
        for id in plan.problems:
            if failure := self._earlier.get(id) if id in faults else self._failure(id, reasons):
                failed[id] = failure
        for sentence in describe_unsound_instances({k: v.model_dump() for k, v in failed.items()}):
            log.warning("%s: %s", plan.task.name, sentence)
        identity = plan.identity.model_copy(update={"failed_references": failed})
        return replace(plan, identity=identity, faults=faults)

    def _failure(self, id: str, reasons: Mapping[tuple[str, str], str]) -> FailedReference | None:
        if reasons.get((id, "")) == "":
            return FailedReference(reason="passes with no patch", expected=False, cannot_fail=True)
        reason = (gold := self._gold(id)) and reasons.get((id, gold))
        return FailedReference(reason=reason, expected=False) if reason else None

    def _gold(self, id: str) -> str:
        """Empty for an instance that has none."""
        with suppress(InputError):
            return self._plan.task.reference(self._plan.problems[id])
        return ""

    def _path(self, id: str, patch: str) -> Path:
        plan, workspaces = self._plan, self._plan.identity.workspaces
        assert workspaces
        spec = replace(plan.workspace_of(id), image="", image_cache_gb=0)
        machine = (spec, workspaces.runtime, workspaces.limits, plan.identity.toolchain)
        row = json.dumps(dict(plan.problems[id].data), sort_keys=True, default=str)
        key = repr((machine, plan.task.version, plan.scoring.timeout, row, patch))
        return self._folder / hashlib.sha256(key.encode()).hexdigest()[:32]

    def _cached(self, id: str, patch: str) -> str | None:
        with suppress(OSError, ValueError):  # A damaged entry is made again.
            return str(json.loads(self._path(id, patch).read_bytes()))
        return None

    def _store(self, id: str, patch: str, result: Outcome | Verdict) -> str:
        """Cache why `patch` failed, and return that. It is empty for a pass."""
        reason = ""
        if result.status != "passed":
            first_line = result.output.strip().partition("\n")[0] or result.status
            reason = f"{result.failed_tests[0]} fails" if result.failed_tests else first_line
            reason = reason[:_REASON_CHARACTERS]
        with writing(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
        if patch and result.status == "timeout":
            self._path(id, patch).unlink(missing_ok=True)
        else:
            write_atomic(self._path(id, patch), json.dumps(reason))
        return reason
