"""interface.txt lists what the manual shows. Programs are written against it, so it only grows."""

import importlib
import inspect
import os
from pathlib import Path

import pydantic

import overt
from overt.cli.main import COMMANDS
from overt.cli.parser import Parser

RELEASED = Path(__file__).with_name("interface.txt")
NOT_IN_THE_MANUAL = {
    "Comparison": {"to_json"},
    "GenerationConfig": {"override"},
    "Program": {"cases", "needs", "oracle", "time_factor"},
    "Task": {"code", "data_sha256", "find", "settings", "spec"},
}
"""Members that Overt's own modules use. They may change."""


def parameters(function):
    return {f"{name}=" for name in inspect.signature(function).parameters} - {"self=", "cls="}


def python_names():
    for name in overt.__all__:
        public = getattr(overt, name)
        if inspect.isfunction(public):
            yield name, parameters(public)
            continue
        unlisted = NOT_IN_THE_MANUAL.get(name, set())
        inherited = {*dir(pydantic.BaseModel), *dir(Exception)}
        members = {m for m in dir(public) if not m.startswith("_")} - inherited - unlisted
        fields = getattr(public, "__dataclass_fields__", getattr(public, "model_fields", ()))
        yield name, members | (set(fields) - unlisted)
        for member in sorted(members):
            if inspect.isroutine(method := getattr(public, member)):
                yield f"{name}.{member}", parameters(method)


def flags():
    for command in COMMANDS:
        parser = Parser()
        importlib.import_module(f"overt.cli.{command.replace(' ', '.')}").add_arguments(parser)
        yield f"overt {command}", parser.flags.keys() - {"-h", "--help", "--help-all"}


def test_no_released_name_is_lost_and_each_new_one_is_listed():
    current = dict([*python_names(), *flags()])
    lines = (line.partition(":") for line in RELEASED.read_text().splitlines())
    released = {owner: set(names.split()) for owner, _, names in lines}
    lost = {owner: names - current[owner] for owner, names in released.items()}
    assert not any(lost.values()), lost
    text = "".join(
        " ".join([f"{owner}:", *sorted(names)]) + "\n" for owner, names in current.items()
    )
    if os.environ.get("UPDATE_DOCS"):
        RELEASED.write_text(text)
    assert RELEASED.read_text() == text, "to release new names, run this test with UPDATE_DOCS=1"
