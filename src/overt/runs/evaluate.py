"""`evaluate`: generate a model's samples for some tasks, and score them."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from overt.backends.protocol import Backend
from overt.backends.registry import refuse_unsupported
from overt.backends.spec import ModelSpec, specify
from overt.config.choosing import MODEL_DEFAULT, Choice
from overt.config.decoding import DecodeSettings
from overt.config.generation import GenerationConfig
from overt.config.groups import GROUPS, arguments, declared
from overt.config.loading import LoadSettings
from overt.config.run_record import RunRecord
from overt.config.settings import pick
from overt.errors import InputError
from overt.model import Model, parts_of
from overt.runs.folder import Run
from overt.runs.generating import Generation, model_file_notice
from overt.runs.judging import Judging
from overt.runs.pipeline import begin, continuation_in, open_scorer, with_scorer
from overt.runs.plan import Order, TaskChoice, TaskPlan, blank_record, plan_task, task_choices
from overt.runs.resume import check_prompts, with_tasks
from overt.runs.writer import RunWriter, open_run
from overt.tasks.registry import load_tasks

log = logging.getLogger(__name__)

_CORES_FOR_OVERLAP = 4


def evaluate(
    model: Model | str | os.PathLike[str] | None = None,
    tasks: TaskChoice | Sequence[TaskChoice] | None = None,
    *,
    output: str | os.PathLike[str] | None = None,
    generation_config: Choice = MODEL_DEFAULT,
    token: str | bool | None = None,
    **settings: Any,
) -> Run:
    """Generate and score, into the folder `output`. The same call again resumes.

    `model` is a loaded `Model`, a folder or a Hub id. `settings` are the flags of `overt run`.
    """
    loaded = isinstance(model, Model)
    groups = [group for group in GROUPS if not (loaded and group is LoadSettings)]
    layer = arguments(settings, declared(groups), "evaluate, given a loaded model,")
    order = Order(task_choices(tasks), Path(output) if output else None, [layer])
    if isinstance(model, Model):
        spec, backend = parts_of(model)
        return run_model(spec.choosing(generation_config).adding(order.layers), order, backend)
    return run_named(model, generation_config, order, token)


def run_named(
    model: str | os.PathLike[str] | None,
    choice: Choice,
    order: Order,
    token: str | bool | None = None,
) -> Run:
    """Run the model of that name under the generation config `choice`."""
    if model is None:
        raise InputError("no model was given", "pass --model with a folder or a Hub id")
    return run_model(specify(model, choice, order.layers, token), order)


def run_model(spec: ModelSpec, order: Order, loaded: Backend | None = None) -> Run:
    """Everything that can be refused is refused before weights are read or a file is changed."""
    if not order.tasks:
        raise InputError("no task was given", "pass --tasks; overt tasks lists them")
    tasks = load_tasks(order.tasks, order.layers, spec.files)
    chat = pick(DecodeSettings, spec.user_layers).chat
    recipes = {task.name: spec.recipe(task.layer(chat)) for task in tasks}
    for recipe in recipes.values():
        refuse_unsupported(spec.load.backend, recipe.entries)
    with open_run(order.folder()) as writer, ExitStack() as stack:
        plans = {task.name: plan_task(task, order, chat, writer.completed) for task in tasks}
        backend = loaded or stack.enter_context(closing(spec.open()))
        generations = {
            name: Generation(plan, recipes[name], backend, order.settings.n_samples)
            for name, plan in plans.items()
        }
        record = _record(spec, order, plans, generations)
        judging = None
        if not order.settings.generation_only and any(plan.scored for plan in plans.values()):
            scorer = stack.enter_context(open_scorer(order))
            record = with_scorer(record, plans, scorer)
            judging = Judging(scorer, plans, writer, order.progress)
        _begin(writer, record, generations)
        if order.reuse:
            writer.import_completions(order.reuse)
        _generate(writer, order, generations, judging if _has_spare_cores(record) else None)
        if judging:
            judging.finish()
    return Run(writer.path)


def _record(
    spec: ModelSpec,
    order: Order,
    plans: Mapping[str, TaskPlan],
    generations: Mapping[str, Generation],
) -> RunRecord:
    settings = order.settings
    blank = blank_record("run")
    libraries = {**blank.libraries, **next(iter(generations.values())).description.libraries}
    return with_tasks(
        blank.model_copy(update={"model": spec.record(), "libraries": libraries}),
        (
            plan.record({**generations[name].entries(), **settings.explain()}, settings.n_samples)
            for name, plan in plans.items()
        ),
    )


def _begin(writer: RunWriter, record: RunRecord, generations: Mapping[str, Generation]) -> None:
    step = continuation_in(writer, record)
    prompts = [p for generation in generations.values() for p in generation.rendered_prompts()]
    if writer.earlier:
        check_prompts(writer.earlier.prompts(), prompts, writer.completed)
    begin(writer, step)
    writer.set_prompts(generations, prompts)
    neutral = GenerationConfig().explain()
    notices = {model_file_notice(record.settings_of(name), neutral) for name in record.tasks}
    for notice in sorted(filter(None, notices)):
        log.info("%s", notice)


def _generate(
    writer: RunWriter, order: Order, generations: Mapping[str, Generation], judging: Judging | None
) -> None:
    pending = {name: each.pending(writer.completed) for name, each in generations.items()}
    done = sum(sample.task in generations for sample in writer.completed)
    total = done + sum(len(request.samples) for each in pending.values() for request in each)
    for name, requests in pending.items():
        if not requests:
            continue
        order.progress("generating", done, total)
        with closing(generations[name].run(requests)) as completions:
            for completion in completions:
                writer.add_completion(completion)
                done += 1
                order.progress("generating", done, total)
                if judging:
                    judging.offer(completion)


def _has_spare_cores(record: RunRecord) -> bool:
    """On a few cores that a model keeps busy, one running program stalls all of its threads."""
    device = record.settings["device"].value
    return device != "cpu" or (os.cpu_count() or 1) > _CORES_FOR_OVERLAP
