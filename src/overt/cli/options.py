"""Flags made from the settings' declarations, and the flags that several commands share."""

import argparse
import json
import logging
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from overt.cli.parser import SWITCH, TRUTH
from overt.config.choosing import MODEL_DEFAULT
from overt.files import parse_json
from overt.settings.base import Settings, declarations
from overt.settings.declarations import Declaration
from overt.settings.groups import GROUPS
from overt.settings.layers import Layer, show

log = logging.getLogger(__name__)

_DEST = "setting:"
_SET_BY_TASKS = {"max_new_tokens": "", "timeout": " (default: the task's own)"}
"""What the help says in place of a default that every task replaces."""
_RUN_FOLDER = "The run folder, which the same command resumes (default: a new one under runs/)"


def add_settings(
    parser: argparse.ArgumentParser,
    groups: Iterable[type[Settings]],
    only: Collection[str] | None = None,
) -> None:
    """Add a flag for each setting of `groups`. A flag that is not typed stays unset."""
    has_tasks = parser.get_default("tasks") is not None
    for group in groups:
        section = parser.add_argument_group(GROUPS[group])
        for name, declaration in declarations(group).items():
            if only is None or name in only:
                section.add_argument(f"--{name}", **_flag_options(declaration, has_tasks))


def _flag_options(declaration: Declaration, has_tasks: bool) -> dict[str, Any]:
    default = declaration.default
    suffix = "" if default in (None, (), "", {}) else f" (default: {show(default)})"
    if has_tasks:
        suffix = _SET_BY_TASKS.get(declaration.name, suffix)
    options = {
        "dest": _DEST + declaration.name,
        "default": argparse.SUPPRESS,
        "type": partial(_value, declaration),
        "help": (declaration.facts.help + suffix).replace("%", "%%"),
    }
    if _takes_truth(declaration):
        return {**options, "nargs": "?", "const": True, "metavar": SWITCH}
    if declaration.is_list:
        return {**options, "action": "extend", "metavar": "LIST"}
    if declaration.choices:
        return {**options, "metavar": "|".join(declaration.choices)}
    metavars = {int: "N", float: "X", str: "TEXT"}
    return {**options, "metavar": metavars.get(declaration.kind, "JSON")}


def typed_settings(args: argparse.Namespace) -> dict[str, Any]:
    """The settings that were typed. They are checked when they are resolved."""
    return {key.removeprefix(_DEST): v for key, v in vars(args).items() if key.startswith(_DEST)}


def typed_layer(args: argparse.Namespace) -> Layer:
    return Layer("argument", "", typed_settings(args))


def _value(declaration: Declaration, typed: str) -> Any:
    if declaration.is_list:
        return _items(declaration, typed)
    if _takes_truth(declaration):
        return TRUTH.get(typed.lower(), typed)
    if declaration.kind is str or declaration.choices:
        return typed
    if declaration.kind in (int, float):
        return None if typed.lower() in ("none", "null") else _number(typed)
    return parse_json(typed, f"--{declaration.name}")


def _takes_truth(declaration: Declaration) -> bool:
    return declaration.kind is bool or True in declaration.choices


def _items(declaration: Declaration, text: str) -> list[Any]:
    """Parse a list, given as JSON or with commas. A stop string is never split at commas."""
    holds_text = declaration.kind in (tuple[str, ...], tuple[str | int, ...])
    start = "".join(text.split())[:2]
    if start in ('["', "['", "[]") or (start[:1] == "[" and not holds_text):
        return list(parse_json(text, f"--{declaration.name}"))
    if declaration.name != "stop_strings":
        items = text.split(",")
        if declaration.name == "problems":
            return [item.strip() for item in items if item.strip()] or items
        return [item if holds_text else _number(item) for item in items]
    if "\\n" in text:
        log.warning(
            "the stop string %s holds a backslash and an n. For a newline, pass JSON: '[\"%s\"]'",
            text,
            text,
        )
    return [text]


def _number(text: str) -> Any:
    """`text` as a number, or unchanged, to be refused when the setting is resolved."""
    for parse in (json.loads, int, float):
        with suppress(ValueError, RecursionError):
            return parse(text)
    return text


def add_config_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--generation_config",
        default=MODEL_DEFAULT,
        metavar="CONFIG",
        help="Replaces the model's own config: none, a path, a preset (greedy, bigcode), "
        "or the name of a config stored with the model",
    )


def add_tasks_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tasks",
        action="append",
        default=[],
        help="Names or patterns with commas between them, or a file in HumanEval's format",
    )


def add_output_option(parser: argparse.ArgumentParser, help: str = _RUN_FOLDER) -> None:
    parser.add_argument("--output", type=Path, metavar="DIR", help=help)


def add_dry_run_option(parser: argparse.ArgumentParser) -> None:
    help = "Only check, and say what would be generated and downloaded"
    parser.add_argument("--dry_run", action="store_true", help=help)


def add_printing_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="Print the result as JSON")
    parser.add_argument("--quiet", action="store_true", help="Print only warnings and the result")
