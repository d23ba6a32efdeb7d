"""The pipeline of a model's run: plan, check against the folder, generate, judge."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass

from overt.backends.protocol import Backend, SamplesLeft
from overt.backends.registry import refuse_unsupported
from overt.models.spec import ModelSpec
from overt.run_record import RunRecord
from overt.runs.cluster.placement import check_devices, named_cluster, open_generator
from overt.runs.pipeline.generating import Generation, model_file_notice
from overt.runs.pipeline.judging import Judging
from overt.runs.pipeline.plan import RunRequest, blank_record, plan_task
from overt.runs.pipeline.start import begin, continuation_in, open_scorer, with_scorer
from overt.runs.store.resume import check_prompts, with_tasks
from overt.runs.store.run import Run
from overt.runs.store.writer import RunWriter, open_run
from overt.sandbox.cores import usable_cores
from overt.settings.base import pick
from overt.settings.groups import DecodeSettings

log = logging.getLogger(__name__)

_CORES_FOR_OVERLAP = 4


def run_model(spec: ModelSpec, order: RunRequest, loaded: Backend | None = None) -> Run:
    """Everything that can be refused is refused before weights are read or a file is changed."""
    check_devices(spec, order.settings)
    tasks = order.load_tasks(spec.files)
    chat = pick(DecodeSettings, spec.user_layers).chat
    recipes = {task.name: spec.recipe(task.layer(chat)) for task in tasks}
    for recipe in recipes.values():
        refuse_unsupported(spec.load.backend, recipe.entries)
    with open_run(order.folder()) as writer, ExitStack() as stack:
        plans = {task.name: plan_task(task, order, chat, writer.completed) for task in tasks}
        cluster = stack.enter_context(named_cluster(order.settings))
        backend = stack.enter_context(open_generator(spec, order.settings, cluster, loaded))
        generations = {
            name: Generation(plan, recipes[name], backend, order.settings)
            for name, plan in plans.items()
        }
        run = _ModelRun(order, backend, generations, writer)
        record = run.described(blank_record("run").model_copy(update={"model": spec.record()}))
        judging = None
        if not order.settings.generation_only and any(plan.scored for plan in plans.values()):
            scorer = stack.enter_context(open_scorer(order, cluster))
            record = with_scorer(record, plans, scorer)
            judging = Judging(scorer, plans, writer, order.progress)
        run.begin(record)
        left = run.generate(record, judging if cluster or _has_spare_cores(record) else None)
        if judging:
            judging.finish()
        if left:
            raise left
    return Run(writer.path)


@dataclass(frozen=True)
class _ModelRun:
    order: RunRequest
    backend: Backend
    generations: Mapping[str, Generation]
    writer: RunWriter

    def described(self, record: RunRecord) -> RunRecord:
        """`record` with the tasks' settings, as the backend describes them now."""
        libraries, tasks = dict(record.libraries), []
        for name, generation in self.generations.items():
            task, used = generation.describe()
            toolchain = record.tasks[name].toolchain if name in record.tasks else None
            tasks.append(task.model_copy(update={"toolchain": toolchain}))
            libraries |= used
        return with_tasks(record.model_copy(update={"libraries": libraries}), tasks)

    def begin(self, record: RunRecord) -> None:
        step = continuation_in(self.writer, record)
        prompts = [p for each in self.generations.values() for p in each.rendered_prompts()]
        if self.writer.earlier:
            check_prompts(self.writer.earlier.prompts(), prompts, self.writer.completed)
        begin(self.writer, step)
        self.writer.set_prompts(self.generations, prompts)
        if self.order.reuse:
            self.writer.import_completions(self.order.reuse)
        notices = {model_file_notice(record.settings_of(name)) for name in record.tasks}
        for notice in sorted(filter(None, notices)):
            log.info("%s", notice)

    def generate(self, record: RunRecord, judging: Judging | None) -> SamplesLeft | None:
        """A prompt that a server refuses holds up neither the other tasks nor the scoring."""
        writer, progress = self.writer, self.order.progress
        pending = {name: each.pending(writer.completed) for name, each in self.generations.items()}
        if not any(pending.values()):
            return None
        self.backend.load()
        # With its weights, a backend may find that it has to take another decoding path.
        writer.set_record(continuation_in(writer, self.described(record)).record)
        done = sum(sample.task in self.generations for sample in writer.completed)
        total = done + sum(len(request.samples) for each in pending.values() for request in each)
        progress("generating", done, total)
        left = None
        for name in filter(pending.get, pending):
            try:
                with closing(self.generations[name].run(pending[name])) as completions:
                    for completion in completions:
                        writer.add_completion(completion)
                        done += 1
                        progress("generating", done, total)
                        if judging:
                            judging.offer(completion)
            except SamplesLeft as error:
                left = error
        return left


def _has_spare_cores(record: RunRecord) -> bool:
    """On a few cores that a model keeps busy, one running program stalls all of its threads."""
    device = record.settings["device"].value
    return device != "cpu" or usable_cores() > _CORES_FOR_OVERLAP
