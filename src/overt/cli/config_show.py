"""`overt config show`. It imports no ML framework, and reads neither weights nor benchmarks."""

import argparse
import json
import logging
from collections.abc import Mapping
from typing import Any

from overt.backends.registry import example_request, refuse_unsupported
from overt.cli import options
from overt.errors import InputError
from overt.models.spec import ModelSpec, ResolvedGeneration, specify
from overt.run_record import format_model
from overt.settings.base import Explanation, pick
from overt.settings.groups import GROUPS, DecodeSettings, RunSettings, ScoreSettings, TaskSettings
from overt.settings.layers import Entry, Layer
from overt.settings.table import format_settings, split_shared

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="MODEL", help="A folder or a Hub id")
    parser.add_argument("--model", help="The same as MODEL, so that a run's flags can be pasted")
    parser.add_argument("--json", action="store_true", help="Print JSON")
    options.add_tasks_option(parser)
    options.add_model_options(parser)
    options.add_settings(parser, GROUPS)


def run(args: argparse.Namespace) -> None:
    if bool(args.name) == bool(args.model):
        raise InputError("name exactly one model", "overt config show MODEL")
    typed = options.typed_layer(args)
    spec = specify(args.name or args.model, options.generation_choice(args), [typed])
    recipe, by_task = _with_tasks(spec, args.tasks, typed) if args.tasks else _alone(spec, typed)
    shared, own = split_shared(by_task)
    own = {task: entries for task, entries in own.items() if task}
    request = example_request(spec.name, spec.load, recipe.config, recipe.decoding)
    if args.json:
        print(json.dumps(_as_json(spec, shared, own, request), indent=2))
    else:
        _print_tables(spec, shared, own, request)
    try:
        refuse_unsupported(spec.load.backend, recipe.entries)
    except InputError as refusal:
        log.warning("a run would be refused: %s", refusal)


ByTask = dict[str, dict[str, Entry]]


def _alone(spec: ModelSpec, typed: Layer) -> tuple[ResolvedGeneration, ByTask]:
    """A benchmark's settings appear only if they were typed."""
    recipe = spec.recipe()
    entries = dict(recipe.entries)
    for group in (TaskSettings, RunSettings, ScoreSettings):
        explained = pick(group, [typed]).explain()
        entries |= {name: entry for name, entry in explained.items() if name in typed.values}
    return recipe, {"": entries}


def _with_tasks(
    spec: ModelSpec, specs: list[str], typed: Layer
) -> tuple[ResolvedGeneration, ByTask]:
    from overt.tasks.registry import load_tasks

    chat = pick(DecodeSettings, [typed]).chat
    tasks = load_tasks(specs, [typed], spec.files)
    by_task = {
        task.name: {
            **spec.recipe(task.layer(chat)).entries,
            **pick(RunSettings, [typed]).explain(),
            **task.settings.explain(),
            **pick(ScoreSettings, [task.layer(chat), typed]).explain(),
        }
        for task in tasks
    }
    return spec.recipe(tasks[0].layer(chat)), by_task


def _as_json(
    spec: ModelSpec, shared: Mapping[str, Entry], own: ByTask, request: object
) -> dict[str, Any]:
    told: dict[str, Any] = {
        "model": {"name": spec.name, "commit": spec.commit},
        "settings": Explanation(shared).to_json(),
    }
    if own:
        told["tasks"] = {task: {"settings": Explanation(e).to_json()} for task, e in own.items()}
    if request is not None:
        told["request"] = request
    return told


def _print_tables(
    spec: ModelSpec, shared: Mapping[str, Entry], own: ByTask, request: object
) -> None:
    print(format_model(spec.name, spec.commit))
    for task, entries in own.items():
        print(f"Task {task}")
        if entries:
            print(format_settings(entries))
    print(f"Settings\n{format_settings(shared)}")
    if request is not None:
        print(f"Request\n{json.dumps(request, indent=2)}")
