"""One of Harbor's tasks in a run: checks it, runs the trials that it lacks, and keeps its job."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from overt.analysis.formatting import describe_unsound_instances
from overt.errors import InputError, OvertError, require_extra, some_of
from overt.records import Completion, Verdict
from overt.run_record import HarborRecord, TaskRecord, TrialSetup, WorkspaceRecord
from overt.runs.harbor.checks import SOLUTION, TaskCheck
from overt.runs.harbor.job_folder import JobFolder
from overt.runs.harbor.options import HarborAgent, TrialLimits
from overt.runs.harbor.trials import ModelAccess, Trials, ending_trials
from overt.runs.pipeline.driver import Driver
from overt.runs.pipeline.plan import TaskPlan
from overt.runs.pipeline.workspaces import Workspaces
from overt.runs.store.writer import RunWriter
from overt.sandbox.cores import usable_cores
from overt.settings.layers import Entry, show
from overt.tasks.harbor.process import VERSION, Harbor
from overt.tasks.harbor.task import HarborTask

if TYPE_CHECKING:
    from overt.runs.harbor.endpoint import TrialEndpoint

log = logging.getLogger(__name__)


class TaskTrials:
    """`harbor` gives the process for a runtime. With no `model`, the trials run the solutions."""

    def __init__(
        self, plan: TaskPlan, writer: RunWriter, harbor: Callable[[str], Harbor], model: str | None
    ) -> None:
        assert isinstance(plan.task, HarborTask)
        self.plan, self._task, self._writer = plan, plan.task, writer
        self._harbor_for, self._model = harbor, model
        self._limits = TrialLimits.of(plan.entries)
        self._job = JobFolder(writer.path, plan.task.name)
        self.at_once = plan.agent.max_episodes if plan.agent else usable_cores()
        stored = writer.earlier.record.tasks if writer.earlier and writer.started else {}
        self._earlier: TaskRecord = stored.get(plan.task.name, plan.identity)
        self._machine: object = None

    def make_ready(self, workspaces: Workspaces | None, settings: Mapping[str, Entry]) -> TaskPlan:
        """Refuse what cannot run under the run's `settings`, find the images, and run the checks.

        Without `workspaces`, as in a dry run, it only refuses.
        """
        setups, unfinished = self._setups(), self._unfinished()
        if not unfinished:
            kept = {
                k: getattr(self._earlier, k) for k in ("harbor", "workspaces", "failed_references")
            }
            return self._with_identity(**kept)
        record = self._record.model_copy(update={"version": VERSION, "problems": setups})
        if self._model:
            require_extra("harbor", "starlette", "uvicorn")
            assert self.plan.generation
            options = dict(self._agent.options)
            if not self.plan.generation.load.starts_server:  # That tells its context once it runs.
                options |= self._agent_options(settings)
            update = {"agent": self._agent.name, "agent_options": options}
            record = record.model_copy(update=update)
        self._with_identity(
            harbor=record if self._model else record.model_copy(update={"agent": SOLUTION})
        )
        self._name_unserved(unfinished)
        if not self._limits.in_workspaces:
            self._limits.check(self._harbor)
        elif workspaces:
            self._find_images(workspaces, unfinished)
        if workspaces and self._model:
            self.check([id for id in unfinished if id not in self.plan.faults])
        return self.plan

    def check(self, ids: Collection[str], solutions: Iterable[Verdict] = ()) -> TaskPlan:
        """Find those of `ids` that cannot pass or cannot fail. `solutions` replace the cache."""
        setups = dict(self._record.problems)
        check = TaskCheck(self._trials({}), {id: setups[id] for id in ids}, self._machine)
        for verdict in solutions:
            check.adopt(verdict)
        with check.episodes() as episodes:
            Driver(None, max_episodes=self.at_once).run(episodes)
        failed = {id: why for id, why in self._earlier.failed_references.items() if id not in ids}
        failed |= {id: why for id in ids if (why := check.failure(id))}
        for sentence in describe_unsound_instances(
            {k: v.model_dump() for k, v in failed.items()}, is_harbor=True
        ):
            log.warning("%s: %s", self._task.name, sentence)
        for id in ids:
            setups[id] = setups[id].model_copy(
                update={"enforced": setups[id].enforced | check.enforced(id)}
            )
        self._add_faults(check.faults)
        record = self._record.model_copy(update={"problems": setups})
        return self._with_identity(harbor=record, failed_references=failed)

    @property
    def has_work(self) -> bool:
        """Whether a trial is lacking, or the job does not hold the very trials that count."""
        return bool(self._unfinished()) or not self._job.is_finished_with(self._counted())

    @contextmanager
    def running(
        self, endpoint: "TrialEndpoint | None", settings: Mapping[str, Entry]
    ) -> Iterator[Trials]:
        """What runs the trials. However that ends, the job and `plan` are brought up to date."""
        agent, access = {"name": SOLUTION}, None
        if endpoint and self._model and self.plan.agent:
            options = self._agent_options(settings)
            update = {"agent_options": {**self._agent.options, **options}}
            self._with_identity(harbor=self._record.model_copy(update=update))
            agent = self._agent.config(options, self._model, endpoint.url)
            access = ModelAccess(endpoint, self.plan.agent, self._agent.is_installed)
        trials = replace(self._trials(agent), job_id=self._job.id, model=access)
        self._job.keep_only(self._counted())
        self._write_job(trials)
        try:
            with ending_trials(self._harbor):
                yield trials
        except BaseException:
            with suppress(OvertError):  # The first fault is the one to report.
                self._write_job(trials)
            raise
        self._write_job(trials)

    def _write_job(self, trials: Trials) -> None:
        counts = {"n_attempts": self.plan.run.n_samples, "n_concurrent_trials": self.at_once}
        self._job.write(trials, self.plan.problems, counts)
        update = {"mean": self._job.mean(), "agent_versions": self._job.agent_versions()}
        self._with_identity(harbor=self._record.model_copy(update=update))

    def _setups(self) -> dict[str, TrialSetup]:
        """What each problem runs with. Refuses to go on from trials that had anything else."""
        stored, unfinished = self._earlier.harbor or HarborRecord(), self._unfinished()
        begun = {s.problem_id for s in self._writer.completed if s.task == self._task.name}
        setups = {id: self._limits.setup_of(self._task.listed[id]) for id in self.plan.problems}
        changes = defaultdict[str, list[str]](list)
        for id in (id for id in setups if id in begun and id in stored.problems):
            old, new = stored.problems[id], setups[id]
            # A finished problem keeps its runtime, so that another can take those that are left.
            moved = id not in unfinished and old.runtime != new.runtime
            for name in TrialSetup.model_fields.keys() - {
                "enforced",
                *(("runtime", "memory_mb") if moved else ()),
            }:
                if (was := getattr(old, name)) != (now := getattr(new, name)):
                    changes[f"{name} was {show(was)}, and is {show(now)}"].append(id)
            setups[id] = old
        if begun and unfinished and stored.version != VERSION:
            changes[f"Harbor was {stored.version}, and is {VERSION}"] = sorted(begun)
        if changes:
            lines = [f"{change}, for {some_of(ids, 3)}" for change, ids in sorted(changes.items())]
            raise InputError(
                f"cannot resume {self._task.name}, whose trials cannot be graded again\n  "
                + "\n  ".join(lines[:10]),
                "repeat the stored settings and tasks, or pass another --output",
            )
        return setups

    def _name_unserved(self, ids: Collection[str]) -> None:
        whys = {id: why for id in ids if (why := self._limits.why_unserved(self._task.listed[id]))}
        if len(whys) == len(self.plan.problems):
            lines = "\n  ".join(_by_cause(whys))
            raise InputError(f"no task of {self._task.name} can run here\n  {lines}")
        self._add_faults(whys)

    def _find_images(self, workspaces: Workspaces, unfinished: Collection[str]) -> None:
        listed, setups = self._task.listed, dict(self._record.problems)
        ids = [id for id in unfinished if id not in self.plan.faults]
        pinned = self._earlier.workspaces.images if self._earlier.workspaces else {}
        # An image stays pinned only by a trial, so that a broken one can be replaced.
        begun = {s.problem_id for s in self._writer.completed if s.task == self._task.name}
        used = {image for id in begun & listed.keys() for image in listed[id].images}
        digests = {image: digest for image, digest in pinned.items() if image in used}
        network = any(setups[id].network == "public" for id in ids)
        spec = self._limits.spec("", None, network and self._limits.runtime == "rootless", None)
        facts, _ = workspaces.check(spec, None)
        wanted = {image: digests.get(image) for id in ids for image in listed[id].images}
        found, faults = workspaces.survey(wanted, spec)
        self._add_faults({id: faults[i] for id in ids for i in listed[id].images if i in faults})
        memory = {
            mb: workspaces.check(replace(spec, memory_mb=mb, network=False), None)[0].limits[
                "memory"
            ]
            for mb in {setups[id].memory_mb or spec.memory_mb for id in ids}
        }
        cpus = f"not enforced: it may use each of the {usable_cores()} cores"
        for id in ids:
            enforced = {"cpus": cpus, "memory": memory[setups[id].memory_mb or spec.memory_mb]}
            setups[id] = setups[id].model_copy(update={"enforced": enforced})
        limits = {name: limit for name, limit in facts.limits.items() if name != "memory"}
        self._machine = facts.runtime.partition(",")[0], limits
        self._with_identity(
            workspaces=WorkspaceRecord(
                images=found | digests, runtime=facts.runtime, limits=limits
            ),
            harbor=self._record.model_copy(update={"problems": setups}),
        )

    def _add_faults(self, faults: Mapping[str, str]) -> None:
        for line in _by_cause(faults):
            log.warning("%s: the run will leave pending %s", self._task.name, line)
        self.plan = replace(self.plan, faults={**self.plan.faults, **faults})

    def _with_identity(self, **fields: Any) -> TaskPlan:
        self.plan = replace(self.plan, identity=self.plan.identity.model_copy(update=fields))
        return self.plan

    def _trials(self, agent: Mapping[str, Any]) -> Trials:
        digests = self.plan.identity.workspaces.images if self.plan.identity.workspaces else {}
        return Trials(self._harbor, self._task, self._limits, digests, agent, self._job.path)

    def _agent_options(self, settings: Mapping[str, Entry]) -> dict[str, Any]:
        context, budget = (
            settings.get(n, Entry(None)).value for n in ("context_size", "max_new_tokens")
        )
        return self._agent.told_of(context, budget)

    def _trials_done(self) -> list[Completion]:
        trials = (c for c in self._writer.samples().completions if c.id in self._writer.judged)
        return [
            c for c in trials if c.task == self._task.name and c.sample < self.plan.run.n_samples
        ]

    def _counted(self) -> set[str]:
        return {trial.text for trial in self._trials_done()}

    def _unfinished(self) -> list[str]:
        done = {(trial.problem_id, trial.sample) for trial in self._trials_done()}
        samples = range(self.plan.run.n_samples)
        return [id for id in self.plan.problems if any((id, n) not in done for n in samples)]

    @property
    def _record(self) -> HarborRecord:
        assert self.plan.identity.harbor
        return self.plan.identity.harbor

    @property
    def _harbor(self) -> Harbor:
        return self._harbor_for(self._limits.runtime)

    @cached_property
    def _agent(self) -> HarborAgent:
        settings = self.plan.harbor
        assert settings and self._model
        return HarborAgent.described(
            self._harbor, settings.agent, settings.agent_kwargs, self._model, self._limits
        )


def _by_cause(faults: Mapping[str, str]) -> list[str]:
    problems = defaultdict[str, list[str]](list)
    for id, fault in faults.items():
        problems[fault].append(id)
    return [f"{some_of(ids, 100)}: {fault}" for fault, ids in problems.items()]
