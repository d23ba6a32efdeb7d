"""`extra_body`: adds fields to each request, but never against a setting."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from json import loads
from typing import Any

from overt.backends.servers.dialect import Call, Dialect, Json
from overt.backends.servers.fields import SECTIONS, SETTING_OF
from overt.backends.support import UNLISTED
from overt.settings.layers import Entry, show

_RESERVED = {
    "model": "the setting served_model_name decides it",
    "stream": "the setting stream decides it",
    **dict.fromkeys(("n", "best_of", "n_cmpl"), "each request asks for one sample"),
    **dict.fromkeys(
        (
            *("prompt", "messages", "input_ids", "echo", "suffix", "raw", "truncate_prompt_tokens"),
            *("input", "instructions", "previous_response_id", "conversation"),
        ),
        "it would change the prompt that the run stores",
    ),
}
_TEMPLATE_FIELDS = (
    *("chat_template", "chat_template_kwargs", "reasoning_effort", "documents"),
    *("add_generation_prompt", "continue_final_message", "add_special_tokens"),
)
_OPEN_WHILE_UNSET = ("reasoning_effort", "thinking_budget", "chat_template_kwargs")


def merged(body: Json, extra: Mapping[str, Any]) -> Json:
    """`body` with the fields of `extra`. Objects that both have are merged."""
    both = [k for k in extra if isinstance(extra[k], Mapping) and isinstance(body.get(k), dict)]
    return {**body, **extra, **{key: merged(body[key], extra[key]) for key in both}}


def mark_extra_body(dialect: Dialect, call: Call, entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """The entries that `extra_body` changes.

    A field that a setting decides makes `extra_body` unsupported. A field for a setting that the
    dialect cannot send is allowed, and that setting is then recorded as the server's.
    """
    sent = dict(_fields(dialect.request(call)[1]))
    changed, clashes = {}, []
    for path, value in _fields(call.decoding.extra_body):
        field, name = ".".join(path), _setting_at(path)
        if path in sent and sent[path] == value and name != "seed":
            continue
        if why := _clash(dialect, path, name, sent, entries):
            clashes.append(f"{field} cannot be set there, as {why}")
        elif name:
            changed[name] = Entry(None, "server", note=f"extra_body sends {field} {show(value)}")
    if clashes:
        note = "; ".join(clashes)
        return {"extra_body": replace(entries["extra_body"], support="unsupported", note=note)}
    return changed


def _clash(
    dialect: Dialect,
    path: tuple[str, ...],
    name: str | None,
    sent: Mapping[tuple[str, ...], Any],
    entries: Mapping[str, Entry],
) -> str | None:
    """Why `extra_body` may not hold the field at `path`, which stands for the setting `name`."""
    if path[0] in _RESERVED:
        return _RESERVED[path[0]]
    overwrites = any(other[: len(path)] == path[: len(other)] for other in sent)
    seen_by_template = dialect.renders and path[0] in _TEMPLATE_FIELDS
    if name and dialect.rules.get(name, UNLISTED).kind in ("applied", "emulated"):
        unset = name in _OPEN_WHILE_UNSET and entries[name].value in (None, {})
        if overwrites or seen_by_template or not unset:
            return f"the setting {name} decides it"
    if name and entries[name].support == "applied" and entries[name].source != "default":
        return f"the setting {name} decides it"
    if seen_by_template:
        return "it would change the prompt that the run stores"
    return "every request sets it to keep the settings in force" if overwrites else None


def _setting_at(path: tuple[str, ...]) -> str | None:
    if path == ("reasoning", "max_tokens"):
        return "thinking_budget"
    return SETTING_OF.get(path[-1])


def _fields(body: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each field with its path, looking into the sections, even one given as JSON text."""
    for key, value in body.items():
        if key in SECTIONS and isinstance(value, str):
            with suppress(ValueError, RecursionError):
                value = loads(value)
        if key in SECTIONS and isinstance(value, Mapping):
            yield from (((key, inner), item) for inner, item in value.items())
        else:
            yield (key,), value
