"""`evaluate`: generate a model's samples for some tasks, and score them."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from overt.checkpoints.memory_files import MemoryFiles
from overt.config.choosing import MODEL_DEFAULT, Choice
from overt.errors import InputError
from overt.files import AnyPath
from overt.models.model import Model, parts_of
from overt.models.spec import specify
from overt.runs.experiments.repeat import repeat, repetition
from overt.runs.pipeline.model_run import run_model
from overt.runs.pipeline.plan import RunRequest, TaskChoice, task_choices
from overt.runs.store.run import Run, run_with_tasks
from overt.settings.groups import GROUPS, arguments, declared
from overt.settings.loading import LoadSettings

log = logging.getLogger(__name__)


def evaluate(
    model: Model | AnyPath | None = None,
    tasks: TaskChoice | Sequence[TaskChoice] | None = None,
    *,
    output: AnyPath | None = None,
    generation_config: Choice = MODEL_DEFAULT,
    like: AnyPath | None = None,
    token: str | bool | None = None,
    **settings: Any,
) -> Run:
    """Generate a model's samples and score them. The same call again resumes.

    Args:
        model: A loaded `Model`, a folder, a Hub id, or the model's name on a server.
        tasks: Task names or patterns, files of problems, `hf:NAME`, or `Task` objects. Or your
            own problems, as a list of rows or a `datasets.Dataset`.
        output: The run folder. Default: a new one under `runs/`.
        generation_config: Replaces the model's own; see `Model.from_pretrained`.
        like: A run folder to repeat. The other arguments override what it recorded.
        token: For the Hub. It is never stored.
        **settings: Any setting of `overt run`, such as `n_samples` or `temperature`.
    """
    loaded = isinstance(model, Model)
    taken = declared(group for group in GROUPS if not (loaded and group is LoadSettings))
    caller = "evaluate, given a loaded model," if loaded else "evaluate"
    layer = arguments(settings, {*taken, "generation_config"}, caller)
    request = RunRequest(task_choices(tasks), Path(output) if output else None, [layer])
    if isinstance(model, Model):
        if like:
            raise InputError("like loads the model as that run did", "pass its name, or no model")
        spec, backend = parts_of(model)
        started_on = spec.devices
        spec = spec.choosing(generation_config).adding(request.layers)
        if spec.devices != started_on:
            raise InputError(
                "devices is set, but this model's server is already running",
                "remove devices, or pass the model's name",
            )
        resolved = request.resolve(spec)
        on_cluster = resolved[0].run.devices or resolved[0].run.scheduler
        if on_cluster and isinstance(spec.files, MemoryFiles):
            raise InputError(
                "a cluster's workers cannot load a model that is only in this process's memory",
                "remove devices and scheduler, or save the model and pass its folder",
            )
        return run_model(spec, resolved, request, backend)
    if like:
        again = repeat(run_with_tasks(like), model, generation_config, request, token)
        log.info("%s", repetition(Run(like), again))
        return again
    return run_named(model, generation_config, request, token)


def run_named(
    model: AnyPath | None, choice: Choice, request: RunRequest, token: str | bool | None = None
) -> Run:
    """Run the model of that name under the generation config `choice`."""
    if model is None:
        raise InputError("no model was given", "pass --model with a folder or a Hub id")
    spec = specify(model, choice, request.layers, token)
    return run_model(spec, request.resolve(spec), request)
