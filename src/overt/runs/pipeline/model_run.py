"""The pipeline of a model's run: plan, check against the folder, generate, judge."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Self

from overt.backends.interface import Backend, SamplesLeft
from overt.checkpoints.tokenizer_loading import RETURNS_CODE, changes_code
from overt.models.spec import ModelSpec
from overt.records import RenderedPrompt
from overt.run_record import OF_SCORER, RunRecord
from overt.runs.pipeline.episodes import Episodes, check_held_turns
from overt.runs.pipeline.generating import TaskGenerator, announce_model_file
from overt.runs.pipeline.judging import Judging, Scorer, still_valid
from overt.runs.pipeline.learning import Learning
from overt.runs.pipeline.plan import RunRequest, TaskPlan, blank_record, plan_task
from overt.runs.pipeline.rejudging import check_feedback_holds
from overt.runs.pipeline.resolve import ResolvedTask, check_runnable
from overt.runs.pipeline.resources import Resources
from overt.runs.pipeline.start import begin, with_scorer
from overt.runs.store.resume import ResumePlan, check_prompts, with_tasks
from overt.runs.store.run import Run
from overt.runs.store.sweep_folder import refresh_sweep_page
from overt.runs.store.writer import RunWriter, open_run
from overt.sandbox.cores import usable_cores
from overt.settings.loading import SERVERS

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
        plans = {each.task.name: plan_task(each, request, writer.completed) for each in tasks}
        resources = resources or stack.enter_context(closing(Resources()))
        cluster, backend = resources.scheduler(settings), resources.backend(spec, settings, loaded)
        run = _ModelRun.of(request, plans, backend, writer)
        # A backend may refuse a prompt. That must show before the long check of the references.
        record, prompts = run.first_record(spec, blank_record("run")), run.rendered_prompts()
        scorer = judging = None
        revise = run.learning.revise_completions
        if not settings.generation_only and any(plan.scored for plan in plans.values()):
            scorer = stack.enter_context(resources.scorer(tasks))
            record = with_scorer(record, plans, scorer)
            judging = Judging(scorer, plans, writer, request.progress, revise)
        run.begin(record, prompts, scorer)
        left = run.generate(record, judging if cluster or _has_spare_cores(record) else None)
        if scorer and judging:
            judging.finish()
            left = run.episodes(record, scorer, judging).run() or left
        else:
            revise()
        if left:
            raise left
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

    Returns the plans, and whether running them would leave the folder as it is. `check_scorer`
    gives a blank record with what `with_scorer` adds.
    """
    tasks = request.resolve(spec)
    for resolved in tasks:
        check_runnable(resolved)
    plans = {each.task.name: plan_task(each, request, writer.completed) for each in tasks}
    run = _ModelRun.of(request, plans, resources.backend(spec, tasks[0].run), writer)
    prompts = run.rendered_prompts()
    resume = writer.plan_resume(run.first_record(spec, check_scorer(plans)))
    run.check_prompts(prompts)
    check_held_turns(writer, plans)
    return plans, run.is_finished(resume)


@dataclass
class _ModelRun:
    request: RunRequest
    plans: Mapping[str, TaskPlan]
    backend: Backend
    generators: Mapping[str, TaskGenerator]
    writer: RunWriter
    learning: Learning
    is_loaded: bool = False

    @classmethod
    def of(
        cls, request: RunRequest, plans: Mapping[str, TaskPlan], backend: Backend, writer: RunWriter
    ) -> Self:
        generators = {name: TaskGenerator(p, backend, writer.earlier) for name, p in plans.items()}
        return cls(request, plans, backend, generators, writer, Learning(backend, plans, writer))

    def first_record(self, spec: ModelSpec, blank: RunRecord) -> RunRecord:
        record = self.described(blank.model_copy(update={"model": spec.record()}))
        if RETURNS_CODE in record.settings and any(plan.scored for plan in self.plans.values()):
            raise changes_code(spec.name)
        return record

    def described(self, record: RunRecord) -> RunRecord:
        """`record` with the tasks' settings, as the backend describes them now."""
        libraries, tasks = dict(record.libraries), []
        for name, plan in self.plans.items():
            reported = self.generators[name].describe()
            task = plan.with_entries(reported.entries).record(plan.run.n_samples)
            found = record.tasks.get(name, task)
            tasks.append(task.model_copy(update={key: getattr(found, key) for key in OF_SCORER}))
            libraries |= reported.libraries
        return with_tasks(record.model_copy(update={"libraries": libraries}), tasks)

    def rendered_prompts(self) -> list[RenderedPrompt]:
        return [p for each in self.generators.values() for p in each.rendered_prompts()]

    def check_prompts(self, prompts: list[RenderedPrompt]) -> list[RenderedPrompt]:
        """The prompts to store. Raises if one differs from that of a stored sample."""
        if not self.writer.earlier:
            return prompts
        served = any(plan.entries["backend"].value in SERVERS for plan in self.plans.values())
        stored = self.writer.earlier.prompts()
        return check_prompts(stored, prompts, self.writer.completed, any_date=served)

    def is_finished(self, resume: ResumePlan) -> bool:
        """Whether the folder holds this record, every sample and verdict, and their report.

        With turns, only the run itself can tell whether a sample is owed another try.
        """
        writer, plans = self.writer, self.plans
        if not writer.holds_concluded(resume.record) or any(
            p.run.turns > 1 for p in plans.values()
        ):
            return False
        if any(each.pending(writer.completed) for each in self.generators.values()):
            return False
        scored = {name for name, p in plans.items() if p.scored and not p.run.generation_only}
        valid = still_valid(writer, plans, resume.rescore)
        return all(sample in valid for sample in writer.completed if sample.task in scored)

    def begin(
        self, record: RunRecord, prompts: list[RenderedPrompt], scorer: Scorer | None
    ) -> None:
        resume = self.writer.plan_resume(record)
        prompts = self.check_prompts(prompts)
        check_held_turns(self.writer, self.plans)
        if scorer:
            check_feedback_holds(self.writer, scorer, self.plans, resume.rescore)
        begin(self.writer, resume, self.plans)
        self.writer.forget_broken_conversations(self.plans)
        self.writer.set_prompts(self.generators, prompts)
        if self.request.reuse:
            self.writer.import_completions(self.request.reuse)
        announce_model_file(self.plans.values())

    def load(self, record: RunRecord) -> None:
        if self.is_loaded:
            return
        self.backend.load()
        # With its weights, a backend may find that it has to take another decoding path.
        resume = self.writer.plan_resume(self.described(record), generating=True)
        self.writer.set_record(resume.record)
        for caution in resume.cautions:
            log.warning("the remaining samples may differ from an unbroken run's: %s", caution)
        self.is_loaded = True

    def episodes(self, record: RunRecord, scorer: Scorer, judging: Judging) -> Episodes:
        load = partial(self.load, record)
        learn = partial(self.learning.store, partial(self.described, record))
        parts = (self.plans, self.generators, self.writer, scorer, judging, self.request.progress)
        return Episodes(record, *parts, load, learn)

    def generate(self, record: RunRecord, judging: Judging | None) -> SamplesLeft | None:
        """Generate the missing samples.

        A server's refusal of some prompts is returned, not raised, so that the rest is scored.
        """
        writer, progress = self.writer, self.request.progress
        pending = {name: each.pending(writer.completed) for name, each in self.generators.items()}
        if not any(pending.values()):
            return None
        self.load(record)
        done = sum(sample.task in self.generators for sample in writer.completed)
        total = done + sum(len(request.samples) for each in pending.values() for request in each)
        progress("generating", done, total)
        left, describe = None, partial(self.described, record)
        for name in filter(pending.get, pending):
            try:
                with closing(self.generators[name].run(pending[name])) as completions:
                    for completion in completions:
                        self.learning.store(describe)
                        writer.add_completion(completion)
                        done += 1
                        progress("generating", done, total)
                        if judging:
                            judging.offer(completion)
            except SamplesLeft as error:
                left = error
            self.learning.store(describe)
        return left


def _has_spare_cores(record: RunRecord) -> bool:
    """Whether to score while generating. On few cores, one program stalls all model threads."""
    device = record.settings["device"].value
    return device != "cpu" or usable_cores() > _CORES_FOR_OVERLAP
