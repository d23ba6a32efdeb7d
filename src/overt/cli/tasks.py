"""`overt tasks`: list the tasks and protocols, or show a task with a rendered prompt."""

import argparse
import json
import logging
from collections.abc import Sequence
from typing import Any

from overt.checkpoints.model_files import open_model_files
from overt.cli.options import add_settings, typed_layer
from overt.cli.results import aligned
from overt.config.generation_config import GenerationConfig
from overt.errors import InputError
from overt.models.spec import ModelSpec, ResolvedGeneration
from overt.records import Problem, Prompt
from overt.runs.pipeline.announcing import without_repeats
from overt.runs.pipeline.resolve import resolve_tasks
from overt.settings.base import declarations, pick
from overt.settings.generation import GenerationSettings
from overt.settings.groups import DecodeSettings, TaskSettings
from overt.settings.layers import Layer, in_order, show
from overt.settings.loading import LoadSettings
from overt.tasks.builtin.livecodebench.task import LiveCodeBench
from overt.tasks.builtin_task import Builtin
from overt.tasks.configuring import honours, prompt_formats, task_layer
from overt.tasks.data import PinnedTask
from overt.tasks.prompts import fields_of, prompt_for
from overt.tasks.protocols.layers import protocol_layers
from overt.tasks.protocols.protocol import load_protocol, published_protocols
from overt.tasks.registry import builtin_tasks, find_tasks, load_tasks, plugin_names
from overt.tasks.workspace_task import AnyTask, WorkspaceTask

log = logging.getLogger(__name__)

EXAMPLES = (
    "overt tasks",
    "overt tasks humaneval --problem 3",
    "overt tasks mbppplus --chat --protocol evalplus",
)
COMMON = ("chat", "protocol", "prompt_template", "prefill")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "task", nargs="?", help="A name or a file, to see it with a prompt; a pattern, to list some"
    )
    parser.add_argument("--problem", metavar="ID", help="Whose prompt to show (default: the first)")
    parser.add_argument("--model", help="Whose tokenizer gives the fill-in-the-middle tokens")
    parser.add_argument("--json", action="store_true", help="Print JSON")
    add_settings(parser, [DecodeSettings], only=["chat", "system_prompt"])
    add_settings(parser, [GenerationSettings], only=["prefix"])
    add_settings(parser, [TaskSettings])


def run(args: argparse.Namespace) -> None:
    tasks = find_tasks([args.task]) if args.task else _all_tasks()
    layer = typed_layer(args)
    if len(tasks) == 1:
        with without_repeats():
            _show(tasks[0], layer, args)
        return
    if args.problem or args.model or layer.values.keys() - {"data_dir"}:
        raise InputError(
            "these flags choose a prompt, so they need exactly one task",
            "name it, as in: overt tasks humaneval --problem 3",
        )
    print(json.dumps([_facts(task) for task in tasks], indent=2) if args.json else _table(tasks))
    if not (args.json or args.task):
        rows = [(name, load_protocol(name).description) for name in published_protocols()]
        print("", *aligned([("protocol", "what it reproduces"), *rows]), sep="\n")


def _all_tasks() -> list[AnyTask]:
    """A plugin that is broken does not hide the other tasks."""
    tasks = {task.name: task for task in builtin_tasks()}
    for name in plugin_names():
        try:
            if name in tasks:
                log.warning("a package offers a task called %s, but Overt's own is used", name)
            else:
                [tasks[name]] = find_tasks([name])
        except InputError as error:
            log.warning("%s", error)
    return list(tasks.values())


def _table(tasks: Sequence[AnyTask]) -> str:
    rows = [("task", "version", "licence", "credit")]
    for task in tasks:
        data_version = isinstance(task, Builtin) and task.data_version
        data = f", data {data_version}" if data_version else ""
        rows.append((task.name, f"{task.version}{data}", task.licence or "-", task.credit or "-"))
    return "\n".join(aligned(rows))


def _facts(task: AnyTask) -> dict[str, Any]:
    """What is known of a task without reading its data."""
    facts: dict[str, Any] = {
        "name": task.name,
        "description": task.description,
        "version": task.version,
        "language": task.language,
        "licence": task.licence,
        "credit": task.credit,
        "data_version": task.data_version if isinstance(task, Builtin) else None,
        "data_versions": list(task.versions) if isinstance(task, Builtin) else [],
        "prompt_settings": [name for name in declarations(TaskSettings) if honours(task, name)],
        "prompt_formats": prompt_formats(task),
        "protocols": [name for name in published_protocols() if load_protocol(name).suits(task)],
    }
    if isinstance(task, PinnedTask):
        facts |= {"file": task.file.path, "url": task.file.url, "sha256": task.file.sha256}
    return facts


def _show(chosen: AnyTask, layer: Layer, args: argparse.Namespace) -> None:
    # The model is named only for its tokenizer, so its generation config is left out.
    files = open_model_files(args.model) if args.model else None
    spec = ModelSpec(files.name, files, LoadSettings(), (), (layer,)) if files else None
    [resolved] = resolve_tasks(spec, [chosen], [layer])
    task, chat = resolved.task, resolved.chat
    task = task.preview() if isinstance(task, LiveCodeBench) else task
    layers = in_order([task_layer(task, chat), *protocol_layers(task, [layer]).layers])
    if isinstance(task, WorkspaceTask):  # Without a model, the agent's prompt was left out.
        [task] = load_tasks([chosen], [*layers, layer])
    values = {name: value for source in layers for name, value in source.values.items()}
    values |= layer.only(values).values
    needs = {name: getattr(task.settings, name, value) for name, value in values.items()}
    if not args.json:
        # These come first, so that they are seen even if the data is out of reach.
        print(_lines(_facts(task) | needs), flush=True)
    problem = _problem(task, args.problem)
    prompt = _as_a_run_sends(prompt_for(task, problem, chat), [*layers, layer])
    broken = task.broken_references if isinstance(task, Builtin) else {}
    counts = {
        "problems": len(task.problems()),
        "fields": fields_of(task),
        "broken_references": dict(broken),
    }
    if args.json:
        rendered = prompt if isinstance(prompt, str) else [turn.to_openai() for turn in prompt]
        shown = {"settings": needs, **counts, "problem_id": problem.id, "prompt": rendered}
        print(json.dumps(_facts(task) | shown, indent=2))
        return
    print(_lines(counts | {"broken_references": list(broken)}))
    if isinstance(prompt, str):
        turns = [("prompt", prompt)]
    else:
        turns = [(f"{turn.role} message", turn.content) for turn in prompt]
    for what, text in turns:
        ending = "with" if text.endswith("\n") else "without"
        print(f"\nThe {what} of {problem.id}, which ends {ending} a newline:\n\n{text}")


def _as_a_run_sends(prompt: Prompt, layers: Sequence[Layer]) -> Prompt:
    """Add the prefix and the system prompt, as a run does."""
    config, decoding = pick(GenerationConfig, layers), pick(DecodeSettings, layers)
    generation = ResolvedGeneration(LoadSettings(), config, decoding, {})
    generation.warn_without_chat()
    return generation.finish(prompt)


def _problem(task: AnyTask, problem_id: str | None) -> Problem:
    first = next(iter(task.problems()), None)
    problem = first if problem_id is None else task.find(problem_id)
    if problem is None:
        raise InputError(
            f"{task.name} has no problem {problem_id or 'at all'}",
            f"its ids look like {first.id}" if first else "check its data",
        )
    return problem


def _lines(facts: dict[str, Any]) -> str:
    def worded(name: str, value: Any) -> str:
        if isinstance(value, list | tuple) and name not in ("stop_strings", "examples"):
            return ", ".join(map(str, value))
        return value if isinstance(value, str) and "\n" not in value else show(value)

    shown = {name: value for name, value in facts.items() if value not in (None, "", (), [])}
    return "\n".join(f"{name:<18} {worded(name, value)}" for name, value in shown.items())
