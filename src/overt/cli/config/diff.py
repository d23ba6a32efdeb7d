"""`overt config diff`: the settings in which two generation configs or protocols differ."""

import argparse
import json
import logging
from pathlib import Path

from overt.checkpoints.model_files import open_model_files
from overt.cli.options import add_settings, typed_layer
from overt.cli.results import aligned
from overt.config.choosing import MODEL_DEFAULT, NONE, PRESETS, generation_layers
from overt.config.generation_config import is_config_file
from overt.errors import InputError, did_you_mean, suggestions
from overt.files import read_config_file
from overt.settings.base import pick
from overt.settings.groups import GROUPS, DecodeSettings, TaskSettings, declared
from overt.settings.layers import Entry, Layer, show
from overt.tasks.protocols.layers import protocol_layers
from overt.tasks.protocols.protocol import load_protocol, published_protocols
from overt.tasks.registry import find_tasks
from overt.tasks.workspace_task import AnyTask

log = logging.getLogger(__name__)

_WIDEST_CELL = 70
_PROTOCOL_KEYS = {*declared([TaskSettings]), "base", "chat", "for_tasks", "system_prompt"}

EXAMPLES = (
    "overt config diff MODEL bigcode",
    "overt config diff --model MODEL creative careful",
    "overt config diff evalplus mine.yaml --chat --tasks mbppplus",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "a", metavar="A", help="A model, MODEL@REVISION, a file, a preset, a protocol or none"
    )
    parser.add_argument("b", metavar="B", nargs="?", help="The same")
    parser.add_argument(
        "--model",
        help="Read A and B as --generation_config for this model, so stored names work too. "
        "Without B, compare the model's own config with A",
    )
    parser.add_argument("--subfolder", default="", help="The folder inside each model")
    parser.add_argument("--json", action="store_true", help="Print JSON")
    parser.add_argument("--tasks", metavar="TASK", help="Compare protocols as this task gets them")
    add_settings(parser, [DecodeSettings], only=["chat"])


def run(args: argparse.Namespace) -> None:
    sides = _sides(args)
    a, b = (_entries(layers) for _, layers in sides)
    differences = {name: (a[name], b[name]) for name in a if a[name].value != b[name].value}
    labels = [label for label, _ in sides]
    if args.json:
        pairs = {name: {"a": x.to_json(), "b": y.to_json()} for name, (x, y) in differences.items()}
        print(json.dumps({"a": labels[0], "b": labels[1], "differences": pairs}, indent=2))
    elif differences:
        print(*_lines(labels, differences), sep="\n")
    else:
        print(f"{labels[0]} and {labels[1]} have the same settings")
    _say_what_is_left_out(args)


def _say_what_is_left_out(args: argparse.Namespace) -> None:
    """A protocol's chat form and its settings by task are compared only on request."""
    keys: set[str] = set()
    for word in _protocols(args):
        protocol = load_protocol(word)
        for member in filter(None, [protocol, protocol.parent]):
            keys |= {key for key, value in member.content.items() if isinstance(value, dict)}
    if "chat" in keys and not typed_layer(args).values:
        log.info("Pass --chat to compare the chat forms.")
    if "for_tasks" in keys and not args.tasks:
        log.info("Pass --tasks to include what a protocol sets for one task alone.")


def _protocols(args: argparse.Namespace) -> list[str]:
    return [word for word in (args.a, args.b) if word and _is_protocol(word)]


def _task(name: str | None) -> AnyTask | None:
    tasks = find_tasks([name]) if name else []
    if len(tasks) > 1:
        raise InputError(f"{name} names {len(tasks)} tasks", "compare for one task at a time")
    return tasks[0] if tasks else None


def _lines(labels: list[str], differences: dict[str, tuple[Entry, Entry]]) -> list[str]:
    """A column for each side, or a line for each if a value, such as a template, is long."""
    cells = {name: list(map(_cell, pair)) for name, pair in differences.items()}
    if all(len(cell) <= _WIDEST_CELL for pair in cells.values() for cell in pair):
        return aligned([["setting", *labels], *([name, *pair] for name, pair in cells.items())])
    rows = [row for name, (a, b) in cells.items() for row in ([name, f"A: {a}"], ["", f"B: {b}"])]
    return [f"A: {labels[0]}", f"B: {labels[1]}", *aligned(rows, "  ")]


def _entries(layers: list[Layer]) -> dict[str, Entry]:
    return {name: e for group in GROUPS for name, e in pick(group, layers).explain().items()}


def _sides(args: argparse.Namespace) -> list[tuple[str, list[Layer]]]:
    typed, task = typed_layer(args), _task(args.tasks)
    protocols = {
        word: list(protocol_layers(task, [Layer("argument", "", {"protocol": word}), typed]).layers)
        for word in _protocols(args)
    }
    if (typed.values or task) and not protocols:
        flag = "--tasks" if task else "--chat"
        raise InputError(f"{flag} chooses a part of a protocol, and neither is one", "remove it")
    if args.model is not None:
        files = open_model_files(*_name_and_revision(args.model), args.subfolder)
        own = generation_layers(files, MODEL_DEFAULT) if protocols or args.b is None else []
        sides = [
            (
                word,
                [*own, *protocols[word]] if word in protocols else generation_layers(files, word),
            )
            for word in (args.a, args.b)
            if word is not None
        ]
        return [(args.model, own), *sides] if args.b is None else sides
    if args.b is None:
        raise InputError("there is only one config to compare", "name a second, or pass --model")
    if args.subfolder and _is_config(args.a) and _is_config(args.b):
        raise InputError("--subfolder is for a model, and neither config is one", "remove it")
    return [(w, protocols.get(w) or _layers(w, args.subfolder)) for w in (args.a, args.b)]


def _is_protocol(word: str) -> bool:
    """Whether `word` names one, or a file with a key that no generation config has."""
    if word in published_protocols():
        return True
    return Path(word).is_file() and bool(read_config_file(Path(word)).keys() & _PROTOCOL_KEYS)


def _is_config(word: str) -> bool:
    return word in PRESETS or word.lower() == NONE or is_config_file(word)


def _layers(word: str, subfolder: str) -> list[Layer]:
    if _is_config(word):
        return generation_layers(None, word)
    if Path(word, "run.json").is_file():
        raise InputError(
            f"{word} is a run", "overt compare lists the settings in which runs differ"
        )
    try:
        return generation_layers(open_model_files(*_name_and_revision(word), subfolder))
    except InputError as error:
        guess = did_you_mean(suggestions(word, [*published_protocols(), *PRESETS]))
        raise InputError(error.message, guess or error.hint) from None


def _name_and_revision(word: str) -> tuple[str, str | None]:
    name, _, revision = word.partition("@")
    return (word, None) if Path(word).is_dir() else (name, revision or None)


def _cell(entry: Entry) -> str:
    inactive = "" if entry.active else ", inactive"
    where = f"protocol {entry.origin}" if entry.source == "protocol" else entry.origin
    return f"{show(entry.value)} ({where or entry.source}{inactive})"
