"""A model's run: plan it, check it against the folder, and drive each task's episodes."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from overt.backends.interface import Backend, SamplesLeft, Session
from overt.backends.launch.backend import StartedBackend
from overt.checkpoints.tokenizer_loading import RETURNS_CODE, changes_code
from overt.models.spec import ModelSpec
from overt.records import Completion, RenderedPrompt, Step, Unanswered, Verdict
from overt.run_record import OF_SCORER, RunRecord
from overt.runs.pages import refresh_sweep_page
from overt.runs.pipeline.driver import Driver, Scorer
from overt.runs.pipeline.episodes import Episodes
from overt.runs.pipeline.folder import open_run
from overt.runs.pipeline.generating import TaskPrompts, announce_model_file, suggest_chat
from overt.runs.pipeline.instances import made_ready
from overt.runs.pipeline.plan import RunRequest, TaskPlan, blank_record, plan_tasks
from overt.runs.pipeline.reopening import check_feedback_holds, check_held_turns, void_verdicts
from overt.runs.pipeline.resolve import ResolvedTask, check_runnable
from overt.runs.pipeline.resources import Resources
from overt.runs.pipeline.server_facts import ServerFacts
from overt.runs.pipeline.start import AnyScorer, begin, store_statements, with_scorer
from overt.runs.pipeline.started_server import resumed_entries
from overt.runs.pipeline.workspace_rules import NO_COST
from overt.runs.pipeline.workspaces import Workspaces
from overt.runs.store.resume import ResumePlan, check_prompts, with_tasks
from overt.runs.store.run import Run
from overt.runs.store.writer import RunWriter
from overt.sandbox.cores import usable_cores
from overt.settings.batching import invariance_of
from overt.settings.layers import Entry, Layer

if TYPE_CHECKING:
    from overt.runs.pipeline.trials import TaskTrials

log = logging.getLogger(__name__)

_CORES_FOR_OVERLAP = 4


def run_model(
    spec: ModelSpec,
    tasks: Sequence[ResolvedTask],
    request: RunRequest,
    loaded: Backend | None = None,
    resources: Resources | None = None,
) -> Run:
    """Generate and score `tasks`, with the backend `loaded` if the user has one open.

    A series of runs passes the same `resources` to each, so that a model is loaded once.
    Everything that can be refused is refused before weights are read or a file is changed.
    """
    for resolved in tasks:
        check_runnable(resolved)
    settings, is_alone = tasks[0].run, resources is None
    with open_run(request.folder()) as writer, ExitStack() as stack:
        plans = plan_tasks(tasks, request, writer.started)
        resources = resources or stack.enter_context(closing(Resources()))
        run = _ModelRun(spec, request, plans, resources.backend(spec, settings, loaded), writer)
        # A backend may refuse a prompt. That must show before the long check of the references.
        record, prompts = run.first_record(blank_record("run")), run.rendered_prompts()
        scorer = None
        if workspaces := stack.enter_context(resources.workspaces(tasks)):
            record = run.with_workspaces(record, workspaces, resources)
        if run.scored:
            scorer = stack.enter_context(resources.scorer(tasks))
            record = with_scorer(record, plans, scorer)
        run.begin(record, prompts, scorer)
        suggest_chat(spec, tasks)
        run.reads_weights = not (loaded or run.is_served)
        run.finish(scorer, workspaces)
    if is_alone:  # A sweep writes its page once, at its end.
        refresh_sweep_page(writer.path)
    return Run(writer.path)


def check_model_run(
    spec: ModelSpec,
    request: RunRequest,
    resources: Resources,
    writer: RunWriter,
    check_scorer: Callable[[Mapping[str, TaskPlan]], RunRecord],
) -> tuple[dict[str, TaskPlan], bool]:
    """Raise what `run_model` would refuse. Reads no weights, and writes nothing.

    Returns the plans, and whether running them would do nothing at all. `check_scorer`
    gives a blank record with what `with_scorer` adds.
    """
    tasks = request.resolve(spec)
    for resolved in tasks:
        check_runnable(resolved)
    plans = plan_tasks(tasks, request, writer.started)
    run = _ModelRun(spec, request, plans, resources.backend(spec, tasks[0].run), writer)
    prompts = run.rendered_prompts()
    record = run.first_record(check_scorer(plans))
    with resources.workspaces(tasks) as workspaces:
        if any(plan.workspace for plan in plans.values()):
            record = run.with_workspaces(record, workspaces, resources)
    resume = writer.plan_resume(record)
    run.check_prompts(prompts)
    check_held_turns(writer, plans)
    return plans, not tasks[0].run.tracker and run.is_finished(resume)


def checked_scorer(
    resources: Resources,
    check: Callable[[RunRecord, Mapping[str, TaskPlan], AnyScorer], RunRecord],
    plans: Mapping[str, TaskPlan],
) -> RunRecord:
    """A blank record of `plans`, with what `check` adds if any of them needs the sandbox."""
    record = with_tasks(blank_record("run"), (plan.record(None) for plan in plans.values()))
    scored = [plan for plan in plans.values() if plan.scored and not plan.run.generation_only]
    with resources.scorer(scored) if scored else nullcontext() as scorer:
        return check(record, plans, scorer) if scorer else record


class _ModelRun:
    def __init__(
        self,
        spec: ModelSpec,
        request: RunRequest,
        plans: Mapping[str, TaskPlan],
        backend: Backend,
        writer: RunWriter,
    ) -> None:
        self.request, self.plans, self.backend, self.writer = request, plans, backend, writer
        self.spec = spec
        self.trials: dict[str, TaskTrials] = {}
        self.prompts = {name: TaskPrompts(p, backend, writer.earlier) for name, p in plans.items()}
        self.scored = {n: p for n, p in plans.items() if p.scored and not p.run.generation_only}
        self.facts = ServerFacts(backend, plans, writer)
        self.is_served = any(p.generation and p.generation.load.is_served for p in plans.values())
        stored = writer.earlier.record if writer.earlier and writer.started else None
        self.priced = {
            name
            for name in (stored.tasks if stored else ())
            if stored and stored.settings_of(name).get("max_cost", Entry(None, active=False)).active
        }
        """The agents' tasks for which the server has reported a cost."""
        self.is_loaded = self.reads_weights = False
        self.renders_later = isinstance(backend, StartedBackend) and not backend.is_started
        """Only the server can render the prompts, and it starts once a sample needs it."""

    def first_record(self, blank: RunRecord) -> RunRecord:
        record = self.described(blank.model_copy(update={"model": self.spec.record()}))
        if RETURNS_CODE in record.settings and any(plan.scored for plan in self.plans.values()):
            raise changes_code(self.spec.name)
        return record

    def with_workspaces(
        self, record: RunRecord, workspaces: Workspaces | None, resources: Resources
    ) -> RunRecord:
        """`record` with the images and the check of each task in workspaces."""
        self.writer.plan_resume(record)  # It may refuse, and the check can take hours.
        earlier = [self.writer.earlier.record] if self.writer.earlier else []
        self.plans = made_ready(self.plans, workspaces, earlier if self.writer.started else [])
        model = self.spec.load.served_model_name or self.spec.name
        for name in (name for name, plan in self.plans.items() if plan.harbor):
            from overt.runs.pipeline.trials import TaskTrials  # It imports what only Linux has.

            trials = self.trials[name] = TaskTrials(
                self.plans[name], self.writer, resources.harbor, model
            )
            self.plans = {
                **self.plans,
                name: trials.make_ready(workspaces, record.settings_of(name)),
            }
        return self.described(record)

    def described(self, record: RunRecord) -> RunRecord:
        """`record` with the tasks' settings, as the backend describes them now."""
        libraries, tasks = dict(record.libraries), []
        for name, plan in self.plans.items():
            reported = self.prompts[name].describe()
            entries = self._as_resumed(name, {**plan.entries, **reported.entries})
            if name in self.priced and entries["max_cost"].note == NO_COST:
                entries["max_cost"] = replace(entries["max_cost"], active=True, note="")
            task = plan.with_entries(entries).record(plan.run.n_samples)
            checked = task if plan.workspace else record.tasks.get(name, task)
            tasks.append(task.model_copy(update={key: getattr(checked, key) for key in OF_SCORER}))
            libraries |= reported.libraries
        return with_tasks(record.model_copy(update={"libraries": libraries}), tasks)

    def _as_resumed(self, task: str, entries: dict[str, Entry]) -> dict[str, Entry]:
        earlier = self.writer.earlier
        if not (isinstance(self.backend, StartedBackend) and earlier and earlier.record.model):
            return entries
        if not any(sample.task == task for sample in self.writer.started):
            return entries
        stored = earlier.record.settings_of(task)
        return resumed_entries(stored, entries, is_started=self.backend.is_started)

    def rendered_prompts(self) -> list[RenderedPrompt]:
        if self.renders_later:
            return []
        return [prompt for task in self.prompts.values() for prompt in task.rendered()]

    def check_prompts(self, prompts: list[RenderedPrompt]) -> list[RenderedPrompt]:
        """The prompts to store. Raises if one differs from that of a stored sample."""
        stored = self.writer.earlier.prompts() if self.writer.earlier else ()
        return check_prompts(stored, prompts, self.writer.started, any_date=self.is_served)

    def is_finished(self, resume: ResumePlan) -> bool:
        """Whether the folder holds this record, every sample and verdict, and their report."""
        writer = self.writer
        if resume.changed_prices or not writer.holds_concluded(resume.record):
            return False
        episodes = Episodes(writer, resume.record, self.plans, self.prompts, self.request.progress)
        has_work = any(
            self.trials[name].has_work if plan.harbor else any(episodes.of_task(name))
            for name, plan in self.plans.items()
        )
        return not has_work and not void_verdicts(writer, self.plans, resume.rescore)

    def begin(
        self, record: RunRecord, prompts: list[RenderedPrompt], scorer: Scorer | None
    ) -> None:
        self.record = record
        resume = self.writer.plan_resume(record)
        prompts = self.check_prompts(prompts)
        check_held_turns(self.writer, self.plans)
        if scorer:
            check_feedback_holds(self.writer, scorer, self.scored, resume.rescore)
        begin(self.writer, resume, self.plans, has_model=True)
        if not self.renders_later:
            self.writer.set_prompts(self.plans, prompts)
        store_statements(self.writer, self.plans)
        if any(plan.run.turns > 1 for plan in self.plans.values()):
            self.writer.import_steps([Step(reply)] for reply in self.request.reuse)
        else:
            self.writer.import_completions(self.request.reuse)
        announce_model_file(self.plans.values())

    def finish(self, scorer: Scorer | None, workspaces: Workspaces | None) -> None:
        """Run all episodes. If a server refuses some prompts, the others are finished first."""
        while True:
            left = None
            episodes = Episodes(
                self.writer, self.record, self.plans, self.prompts, self.request.progress
            )
            for name in self.plans:
                try:
                    self._drive(episodes, name, scorer, workspaces)
                except SamplesLeft as error:
                    left = error
                self._store_facts()
            if not self.facts.revise_replies():
                break
        if left:
            raise left
        episodes.raise_faults()

    def _drive(
        self, episodes: Episodes, task: str, scorer: Scorer | None, workspaces: Workspaces | None
    ) -> None:
        agent = self.plans[task].agent

        def open_session() -> Session:
            self._load()
            episodes.report_start("generating")
            return stack.enter_context(self.backend.session(self.prompts[task].job))

        def store(record: Step | Completion | Verdict | Unanswered) -> None:
            has_cost = isinstance(record, Step) and record.reply.cost is not None
            if agent and has_cost and task not in self.priced:
                self.priced.add(task)
                self._store_record()
            self._store_facts()
            episodes.store(record)

        if task in self.trials:
            self._run_trials(episodes, task, store)
            return
        with ExitStack() as stack:
            if agent:
                most = agent.max_episodes
                driver = Driver(None, store, open_session, workspaces=workspaces, max_episodes=most)
            else:
                in_rounds = task in self.scored and self._needs_rounds(task)
                driver = Driver(scorer, store, open_session, in_rounds=in_rounds)
            driver.run(episodes.of_task(task))

    def _run_trials(self, episodes: Episodes, task: str, store: Callable[[Any], None]) -> None:
        trials, plan = self.trials[task], self.plans[task]
        if not trials.has_work:
            return
        from overt.runs.harbor.endpoint import open_endpoint  # It needs an extra.

        self._load()
        episodes.report_start("generating")
        dated = Layer(
            "default", "", {"template_date": self.prompts[task].job.decoding.template_date}
        )
        settings = self.described(self.record).settings_of(task)
        try:
            with (
                open_endpoint(
                    self.spec, [dated, *plan.layers], self.backend, settings, self.facts.note_change
                ) as endpoint,
                trials.running(endpoint, settings) as running,
            ):
                Driver(None, store, max_episodes=trials.at_once).run(
                    episodes.of_trials(task, running)
                )
        finally:
            self.plans = {**self.plans, task: trials.plan}
            self._store_record()

    def _needs_rounds(self, task: str) -> bool:
        """Whether programs have to wait until the model is idle.

        On few cores, one program stalls all of the model's threads. And where the batch can change
        a text, no program's speed may decide which turns are generated together.
        """
        if self.is_served:
            return False
        settings, run = self.record.settings_of(task), self.plans[task].run
        shares_cores = settings["device"].value == "cpu" and not run.scheduler
        is_crowded = shares_cores and usable_cores() <= _CORES_FOR_OVERLAP
        return is_crowded or (run.turns > 1 and not invariance_of(settings).value)

    def _load(self) -> None:
        if self.is_loaded:
            return
        if self.reads_weights and self.record.model:
            log.info("Loading %s.", self.record.model.name)
        self.backend.load()
        # With its weights, a backend may find that it has to take another decoding path.
        for caution in self._store_record().cautions:
            log.warning("the remaining samples may differ from an unbroken run's: %s", caution)
        if self.renders_later:
            self.renders_later = False
            self.writer.set_prompts(self.plans, self.check_prompts(self.rendered_prompts()))
        self.is_loaded = True

    def _store_facts(self) -> None:
        """Write to run.json what the server has reported since the last write."""
        if self.facts.changed():
            self._store_record()

    def _store_record(self) -> ResumePlan:
        """Store the settings as they are now. Raises if those of earlier samples no longer hold."""
        resume = self.writer.plan_resume(self.described(self.record))
        self.writer.set_record(resume.record)
        return resume
