"""`evaluate`: generate a model's samples for some tasks, and score them."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from overt.config.choosing import MODEL_DEFAULT, Choice
from overt.errors import InputError
from overt.files import AnyPath
from overt.models.model import Model, parts_of
from overt.models.spec import specify
from overt.runs.experiments.repeat import repeat, repetition
from overt.runs.pipeline.model_run import run_model
from overt.runs.pipeline.plan import RunRequest, TaskChoice, task_choices
from overt.runs.store.run import Run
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
    """Generate and score, into the folder `output`. The same call again resumes.

    `model` is a loaded `Model`, a folder or a Hub id. `like` is a run to repeat, with all else that
    is given on top. `settings` are the flags of `overt run`.
    """
    if isinstance(model, Model):
        taken = declared(group for group in GROUPS if group is not LoadSettings)
        layer = arguments(settings, taken, "evaluate, given a loaded model,")
    else:
        layer = arguments(settings, declared(), "evaluate")
    order = RunRequest(task_choices(tasks), Path(output) if output else None, [layer])
    if isinstance(model, Model):
        if like:
            raise InputError("like loads the model as that run did", "pass its name, or no model")
        spec, backend = parts_of(model)
        return run_model(spec.choosing(generation_config).adding(order.layers), order, backend)
    if like:
        again = repeat(Run(like), model, generation_config, order, token)
        log.info("%s", repetition(Run(like), again))
        return again
    return run_named(model, generation_config, order, token)


def run_named(
    model: AnyPath | None, choice: Choice, order: RunRequest, token: str | bool | None = None
) -> Run:
    """Run the model of that name under the generation config `choice`."""
    if model is None:
        raise InputError("no model was given", "pass --model with a folder or a Hub id")
    return run_model(specify(model, choice, order.layers, token), order)
