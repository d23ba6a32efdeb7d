"""`--like`: repeats a run from its record."""

import hashlib
import logging
import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from overt.analysis.comparison import paired_tasks
from overt.analysis.differences import Setup, differences, prompt_difference
from overt.analysis.formatting import counted
from overt.config.choosing import MODEL_DEFAULT, Choice
from overt.errors import InputError
from overt.models.spec import specify
from overt.runs.experiments.recorded_settings import inherited, specify_again
from overt.runs.pipeline.model_run import run_model
from overt.runs.pipeline.plan import RunRequest
from overt.runs.store.files import RECORD
from overt.runs.store.run import Run
from overt.settings.generation import GenerationSettings
from overt.settings.groups import declared, in_scope
from overt.settings.layers import Layer, recorded_defaults, stored_layers
from overt.settings.loading import SERVERS
from overt.tasks.protocols.layers import without_protocol
from overt.tasks.registry import find_tasks
from overt.tasks.workspace_task import AnyTask

log = logging.getLogger(__name__)

_STEER_REASONING = {"chat_template", "chat_template_kwargs", "reasoning_effort", "system_prompt"}
"""With another value of one of these, a task may choose another budget and prefill."""


def repeat(
    like: Run,
    model: str | os.PathLike[str] | None,
    choice: Choice,
    request: RunRequest,
    token: str | bool | None = None,
) -> Run:
    """Repeat the run `like`. `model`, the config `choice` and `request` override its record."""
    original = like.record.model
    if original is None:
        raise InputError(
            f"{like.path} scored samples that no model of Overt's wrote, so it cannot be repeated",
            "pass --like a folder of overt run; overt score scores samples again",
        )
    request = replace(request, output=request.folder())
    if request.folder().resolve() == like.path.resolve():
        raise InputError(f"a repeat of {like.path} needs a folder of its own", "change --output")
    typed = {name: value for layer in request.layers for name, value in layer.values.items()}
    spellings = [original.name] if model is None else [os.fspath(model), str(Path(model).resolve())]
    dropped = _dropped(like, typed, original.name not in spellings, choice)
    chosen_tasks = find_tasks(request.tasks) if request.tasks else []
    named = {task.name for task in chosen_tasks}
    other_tasks = not named <= like.record.tasks.keys()
    for layers, names in _alike_tasks(like, typed, dropped, named):
        tasks = [like.record.tasks[name] for name in names]
        specs: list[str | AnyTask] = [
            task for task in chosen_tasks if other_tasks or task.name in names
        ]
        specs = specs or [task.spec for task in tasks]
        part = replace(request, tasks=specs, layers=[*layers, *request.layers])
        if not typed.keys() & {"problems", "limit", "limit_start"}:
            part = replace(part, problem_ids={task.name: task.problem_ids for task in tasks})
        chosen = None if choice is MODEL_DEFAULT else choice
        if model is None:
            spec = specify_again(original, chosen, part.layers, token)
        else:
            spec = specify(model, chosen, part.layers, token)
        run_model(spec, part.resolve(spec), part)
        if other_tasks:
            break
    return Run(request.folder())


def repetition(original: Run, again: Run) -> str:
    """How many samples came out identical, and what differs between the runs."""
    lines = []
    for old, new in paired_tasks(original.record, again.record).items():
        before, after = _digests(original, old), _digests(again, new)
        shared = before.keys() & after.keys()
        same = sum(before[sample] == after[sample] for sample in shared)
        identical = f"{same:,} of {counted(len(shared), 'sample')} identical to those of"
        lines.append(f"{new}: {identical} {original.path}")
        if not before:
            lines[-1] = f"{new}: the folder of that {RECORD} holds no sample to compare"
        elif extra := len(after) - len(shared):
            lines[-1] += f", which lacks the other {extra:,}"
        changes = differences(Setup.of(original.record, old), Setup.of(again.record, new))
        changes += filter(None, [prompt_difference(original, old, again, new)])
        telling = (d for d in changes if d.effect not in ("extent", "none"))
        lines += [f"  {d.name} was {d.a}, and is {d.b}" for d in telling]
    return "\n".join(lines) or f"No sample has a counterpart in {original.path}"


def _dropped(like: Run, typed: Mapping[str, Any], other_model: bool, choice: Choice) -> set[str]:
    """The recorded settings that belong to something the user has replaced."""
    dropped = set(in_scope("model") if other_model else ())
    if "problems" in typed:
        dropped |= {"limit", "limit_start"}
    if choice is not MODEL_DEFAULT:
        dropped |= set(declared([GenerationSettings]))
    backend = like.record.settings.get("backend")
    if backend and (
        typed.get("backend", backend.value) != backend.value
        or (typed.get("base_url") and backend.value not in SERVERS)
    ):
        dropped |= set(in_scope("backend"))
    if typed.get("base_url"):
        dropped.add("server_args")
    sandbox = like.record.settings.get("sandbox")
    if sandbox and sandbox.value == "none" and "sandbox" not in typed:
        log.warning(
            "%s ran without a sandbox. This run has one, unless you pass --sandbox none", like.path
        )
    return dropped


def _alike_tasks(
    like: Run, typed: Mapping[str, Any], dropped: Collection[str], named: set[str]
) -> list[tuple[list[Layer], list[str]]]:
    """Group the run's tasks by their layers, as a protocol or a later command may give others.

    If the user `named` some of the run's tasks, only those count.
    """
    other_tasks = not named <= like.record.tasks.keys()
    groups: list[tuple[list[Layer], list[str]]] = []
    for name in (n for n in like.record.tasks if other_tasks or not named or n in named):
        setup, origin = Setup.of(like.record, name), str(like.path / RECORD)
        entries = inherited(setup, typed, dropped)
        other_form = typed.get("chat", setup.value("chat")) != setup.value("chat")
        if "protocol" in typed or other_form or other_tasks:
            # The stored values are those of one protocol for one task and form, so it is read anew.
            again = Layer("file", origin, {"protocol": setup.value("protocol")})
            layers = [*stored_layers(without_protocol(entries), origin), again]
        else:
            layers = stored_layers(entries, origin)
            same_model = set(dropped) <= {"limit", "limit_start", "server_args"}
            if same_model and not typed.keys() & _STEER_REASONING:
                layers += recorded_defaults(setup.settings)
        if all(layers != other for other, _ in groups):
            groups.append((layers, []))
        next(names for other, names in groups if other == layers).append(name)
    return groups


def _digests(run: Run, task: str) -> dict[tuple[str, int], bytes]:
    """Hash each sample's text. A trial has none, so its replies stand for it."""
    digests: dict[tuple[str, int], bytes] = {}
    replies = (step.reply for step in run.steps())
    for reply in replies if run.record.tasks[task].harbor else run.completions():
        if reply.task == task:
            key, text = (reply.problem_id, reply.sample), reply.text.encode(errors="surrogatepass")
            digests[key] = hashlib.sha256(digests.get(key, b"") + text).digest()
    return digests
