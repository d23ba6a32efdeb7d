"""`Protocol`: reads a protocol's file, and gives its values for one task and form."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from overt.errors import ConfigError, suggestion, within_edits
from overt.files import read_config_file
from overt.settings.groups import declared, in_scope
from overt.settings.layers import Layer, show
from overt.settings.loading import LoadSettings
from overt.settings.resolution import Fault, raise_faults, unknown_keys
from overt.tasks.benchmark import Benchmark
from overt.tasks.builtin_task import Builtin
from overt.tasks.harbor.task import HarborTask
from overt.tasks.workspace_task import WorkspaceTask

_PUBLISHED = Path(__file__).with_name("published")
_OWN_TASKS, _WORKSPACE_TASKS = "(own)", "(workspace)"
_IN_WORDS = {_OWN_TASKS: "a task of your own", _WORKSPACE_TASKS: "a task in workspaces"}
_FORMS = ("base", "chat")
_HEADINGS = ("description", "tasks", "protocol", "for_tasks")


@dataclass(frozen=True)
class Protocol:
    """The checked content of a protocol's file."""

    name: str
    """A published protocol's name, or the absolute path of the user's file."""
    content: Mapping[str, Any]
    parent: "Protocol | None" = None
    """The published protocol that this one builds on."""

    @property
    def description(self) -> str:
        return str(self.content.get("description", ""))

    @property
    def tasks(self) -> list[str]:
        """Patterns for the tasks that it suits."""
        patterns = self.content.get("tasks", self.parent.tasks if self.parent else ["*"])
        return re.split(r"\s*,\s*", patterns) if isinstance(patterns, str) else list(patterns)

    @property
    def suited(self) -> str:
        """The tasks that it suits, in words."""
        return ", ".join(_IN_WORDS.get(pattern, pattern) for pattern in self.tasks)

    @property
    def fingerprint(self) -> str:
        """Changes whenever the content does, though not with its comments or layout."""
        digest = hashlib.sha256(json.dumps(self.content, default=str).encode())
        return f"content {digest.hexdigest()[:12]}"

    @property
    def published(self) -> "Protocol | None":
        """The published protocol that this one is, or builds on."""
        return self if self.name in published_protocols() else self.parent

    def suits(self, task: Benchmark) -> bool:
        """Whether a pattern matches. A published protocol is for agents or for code, never both."""
        if self.published and isinstance(task, HarborTask):
            return False
        in_workspaces = isinstance(task, WorkspaceTask)
        if self.published and in_workspaces != (_WORKSPACE_TASKS in self.published.tasks):
            return False
        return any(_matches(task, pattern) for pattern in self.tasks)

    def asks_for_chat(self, task: Benchmark | None) -> bool:
        """Whether it sets `chat` to true, in place of having a chat form."""
        return any(part.get("chat") is True for part in self._parts(task))

    def has_form(self, task: Benchmark | None, chat: bool) -> bool:
        return not any(part.get("base") is False for part in self._parts(task)) or chat

    def layer(self, task: Benchmark | None, chat: bool) -> Layer:
        """Its settings for `task`. Those of the form win over those beside it."""
        values: dict[str, Any] = {}
        for part in self._parts(task):
            form = part.get(_FORMS[chat])
            stated = _settings_in(part) | (dict(form) if isinstance(form, Mapping) else {})
            if stated.get("temperature") == 0:  # It would contradict an inherited `do_sample`.
                values.pop("do_sample", None)
            values |= stated
        return Layer("protocol", self.name, values)

    def likely_mistakes(self, task: Benchmark | None, chat: bool) -> Iterator[str]:
        """Describe what is valid in the file, but probably not what its writer meant."""
        values = self.layer(task, chat).values
        stops = values.get("stop_strings") or ()
        for stop in [stops] if isinstance(stops, str) else stops:
            if "\\n" in stop:
                yield (
                    f"the stop string {stop} holds a backslash and an n. "
                    f'For a newline, write "{stop}", with double quotes and one backslash'
                )
        for key, value in values.items():
            if isinstance(value, str) and value.startswith("“") and value.endswith("”"):
                yield f"{key} stands in curly quotes, which are sent with it. Use straight ones"
        for pattern in map(str, self.content.get("for_tasks", {})):
            if task and not _matches(task, pattern) and _misspells(pattern, task):
                yield f"for_tasks names {pattern}, so it does not hold for {task.name}"

    def _parts(self, task: Benchmark | None) -> Iterator[Mapping[str, Any]]:
        """The parts of the file that hold for `task`, lowest first."""
        if self.parent:
            yield from self.parent._parts(task)
        yield {key: value for key, value in self.content.items() if key not in _HEADINGS}
        for pattern, part in self.content.get("for_tasks", {}).items():
            if task and _matches(task, str(pattern)):
                yield part


@cache
def published_protocols() -> tuple[str, ...]:
    """The names of the protocols that come with Overt."""
    return tuple(sorted(path.stem for path in _PUBLISHED.glob("*.yaml")))


def full_name(name: str) -> str:
    """A published protocol's name as it is, or else the absolute path of a file."""
    return name if name in published_protocols() else str(Path(name).expanduser().resolve())


def load_protocol(name: str) -> Protocol:
    """The published protocol of that name, or the one in the file at that path."""
    if name in published_protocols():
        return _published(name)
    path = Path(name).expanduser()
    if not path.suffix and len(path.parts) < 2 and not path.is_file():
        guess = suggestion(name, published_protocols())
        raise ConfigError(
            f"there is no protocol called {name}",
            (f"did you mean {guess}? " if guess else "")
            + f"Give one of {', '.join(published_protocols())}, or a YAML, TOML or JSON file",
        )
    return _read(full_name(name), path)


def default_protocol(task: Benchmark) -> Protocol | None:
    """Return the published protocol that gives the task's defaults, if it has one."""
    return _published(task.protocol) if isinstance(task, Builtin) and task.protocol else None


@cache
def _published(name: str) -> Protocol:
    return _read(name, _PUBLISHED / f"{name}.yaml")


def _read(name: str, path: Path) -> Protocol:
    content = read_config_file(path)
    raise_faults(list(_faults(content, name)))
    parent = content.get("protocol")
    return Protocol(name, content, _published(parent) if parent else None)


def _matches(task: Benchmark, pattern: str) -> bool:
    if pattern == _OWN_TASKS:
        return not isinstance(task, Builtin)
    if pattern == _WORKSPACE_TASKS:
        return isinstance(task, WorkspaceTask)
    return fnmatchcase(task.name, pattern)


def _misspells(pattern: str, task: Benchmark) -> bool:
    """Whether `pattern` is a typo of the name. Names with hyphens are too alike to tell."""
    return "-" not in task.name and within_edits(pattern.lower(), task.name.lower(), 1)


def _settings_in(part: Mapping[str, Any]) -> dict[str, Any]:
    """`part` without its forms. `chat` is a setting if it is true or false, and else a form."""
    forms = ("base",) if isinstance(part.get("chat"), bool) else _FORMS
    return {key: value for key, value in part.items() if key not in forms}


def _faults(content: Mapping[str, Any], name: str) -> Iterator[Fault]:
    """What is wrong anywhere in a file, also in the parts that this run does not use."""

    def misshapen(key: str, value: Any, shape: str) -> Fault:
        return Fault(f"{key} is {show(value)[:60]}, but it must be {shape}", name, "edit that file")

    if not content:
        yield Fault("the protocol is empty", name, "write settings in it, such as prompt_template")
    if content.get("protocol") not in (None, *published_protocols()):
        known = ", ".join(published_protocols())
        yield misshapen("protocol", content["protocol"], f"one to build on: {known}")
    tasks = content.get("tasks", "*")
    if not tasks or not isinstance(tasks, str | list) or not all(isinstance(t, str) for t in tasks):
        yield misshapen("tasks", tasks, "a list of task names or patterns")
    parts = [{key: value for key, value in content.items() if key not in _HEADINGS}]
    by_task = content.get("for_tasks", {})
    if isinstance(by_task, dict) and all(isinstance(part, dict) for part in by_task.values()):
        parts += by_task.values()
    else:
        yield misshapen("for_tasks", by_task, "settings under each task's name or pattern")
    for part in parts:
        yield from _setting_faults(_settings_in(part), name, (*_HEADINGS, "base"))
        for key in filter(part.__contains__, _FORMS):
            if isinstance(form := part[key], dict):
                yield from _setting_faults(form, name)
                if "chat" in form:
                    yield Fault(f"chat is set under {key}, which it chooses", name, "remove it")
            elif form is not False and (key, form) != ("chat", True):
                yield misshapen(key, form, "the settings of that form")


def _setting_faults(
    values: Mapping[str, Any], name: str, headings: tuple[str, ...] = ()
) -> Iterator[Fault]:
    """A protocol may be somebody else's, so it grants no rights and says nothing of the machine."""
    known = declared()
    barred = {*declared([LoadSettings]), *in_scope("permission", "machine")}
    barred |= {"protocol", "generation_only"}
    unbarred = Layer("protocol", name, values).only(values.keys() - barred)
    yield from unknown_keys(unbarred, [*known.keys() - barred, *headings])
    for key, value in values.items():
        if key in barred:
            yield Fault(f"a protocol cannot set {key}", name, f"remove it, and pass --{key}")
        elif value is None and key in ("prompt_template", "prefill"):
            fix = 'quote its text, since # starts a comment; "" turns it off'
            yield Fault(f"{key} has no value", name, fix)
        elif key in known:
            try:
                known[key].check(value)
            except ValueError as rule:
                message = f"{key} is {show(value)[:60]}, but it must be {rule}"
                yield Fault(message, name, "edit that file")
