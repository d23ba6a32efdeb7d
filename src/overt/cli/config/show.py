"""`overt config show`. It imports no ML framework, and reads neither weights nor benchmarks."""

import argparse
import json
import logging
from collections.abc import Mapping

from overt.backends.chat.files import added_tokens, read_template
from overt.backends.chat.settings import check_template, check_thinking_budget, describe_template
from overt.backends.launch.planning import plan_command
from overt.backends.registry import example_request
from overt.cli import options
from overt.errors import InputError
from overt.models.spec import ModelSpec, ResolvedGeneration, specify
from overt.run_record import format_model
from overt.runs.pipeline.resolve import check_runnable, resolve_tasks, typed_entries
from overt.settings.base import Explanation
from overt.settings.groups import GROUPS
from overt.settings.layers import Entry
from overt.settings.table import format_settings, split_shared
from overt.tasks.protocols.layers import protocol_layers

log = logging.getLogger(__name__)

EXAMPLES = (
    "overt config show MODEL",
    "overt config show MODEL --tasks humaneval --chat --temperature 0.2",
)
COMMON = ("chat", "protocol", "temperature", "max_new_tokens", "revision")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="MODEL", help="A folder or a Hub id")
    parser.add_argument("--model", help="The same as MODEL, so that a run's flags can be pasted")
    parser.add_argument("--json", action="store_true", help="Print JSON")
    options.add_tasks_option(parser)
    options.add_config_option(parser)
    options.add_settings(parser, GROUPS)


def run(args: argparse.Namespace) -> None:
    if bool(args.name) == bool(args.model):
        raise InputError("name exactly one model", "overt config show MODEL")
    typed = options.typed_layer(args)
    spec = specify(args.name or args.model, args.generation_config, [typed])
    tasks = resolve_tasks(spec, args.tasks, [typed]) if args.tasks else []
    protocol = () if tasks else protocol_layers(None, [typed], from_model=spec.from_model).layers
    generation = tasks[0].generation if tasks and tasks[0].generation else spec.resolve(*protocol)
    if tasks:
        by_task = {t.task.name: {**t.entries, **_from_template(spec, t.generation)} for t in tasks}
        shared, own = split_shared(by_task)
    else:
        of_flags = typed_entries([*protocol, typed])
        shared, own = {**generation.entries, **_from_template(spec, generation), **of_flags}, {}
    shared |= _of_started_server(spec)
    request = example_request(spec.name, spec.load, generation.config, generation.decoding)
    if args.json:
        parts = {
            "model": {"name": spec.name, "commit": spec.commit},
            "settings": Explanation(shared).to_json(),
            "tasks": {task: {"settings": Explanation(e).to_json()} for task, e in own.items()},
            "request": request,
        }
        print(json.dumps({key: part for key, part in parts.items() if part}, indent=2))
    else:
        print(format_model(spec.name, spec.commit))
        for task, entries in own.items():
            print(f"Task {task}\n{format_settings(entries)}" if entries else f"Task {task}")
        print(f"Settings\n{format_settings(shared)}")
        if request:
            print(f"Request\n{json.dumps(request, indent=2)}")
    try:
        generation.check()
        for resolved in tasks:
            check_runnable(resolved)
    except InputError as refusal:
        log.warning("a run would be refused: %s", refusal)


def _of_started_server(spec: ModelSpec) -> Mapping[str, Entry]:
    """The command of a server that Overt would start, with its parsers."""
    entries: Mapping[str, Entry] = {}
    try:
        if spec.load.starts_server:
            command = plan_command(spec.name, spec.files, spec.load, spec.devices)
            entries = command.entries
            command.find_program()
    except InputError as refusal:
        log.warning("a run would be refused: %s", refusal)
    return entries


def _from_template(spec: ModelSpec, generation: ResolvedGeneration | None) -> dict[str, Entry]:
    """What a local model's chat template reads and adds."""
    if not (generation and generation.decoding.chat and spec.files) or spec.load.is_served:
        return {}
    config, decoding = generation.config, generation.decoding
    try:
        if template := read_template(spec.files, decoding):
            check_template(template, decoding)
            check_thinking_budget(template, config, decoding, added_tokens(spec.files))
            return describe_template(template, decoding)
    except InputError as refusal:
        log.warning("a run would be refused: %s", refusal)
    return {}
