"""Joins what a run stored of a server that Overt started with what is known of it now."""

from collections.abc import Mapping
from dataclasses import replace

from overt.backends.launch.engines import SERVER_ENVIRONMENT
from overt.backends.launch.parsers import REASONING_PARSER, TOOL_PARSER
from overt.backends.launch.planning import SERVER_COMMAND
from overt.backends.support import is_asked_for
from overt.errors import InputError
from overt.settings.batching import BATCH_INVARIANT
from overt.settings.generation import ROOM_TO_REASON
from overt.settings.groups import declared
from overt.settings.layers import Entry, show
from overt.settings.server_args import ServerArgs

_CHANGE_TEXTS = (SERVER_ENVIRONMENT, REASONING_PARSER, TOOL_PARSER, "context_size")


def resumed_entries(
    stored: Mapping[str, Entry], now: Mapping[str, Entry], *, is_started: bool
) -> dict[str, Entry]:
    """Give the entries of a task that has samples, or refuse a server that would write others.

    Until the server `is_started`, what it reported last time stands for what it will report.
    """
    if SERVER_COMMAND not in stored:  # The user started that one.
        return dict(now)
    entries = {**now, **({} if is_started else _reported(stored, now))}
    old, new = ({name: e.value for name, e in side.items()} for side in (stored, entries))
    changes = [
        f"{name} was {show(old.get(name))}, and is {show(new.get(name))}"
        for name in _CHANGE_TEXTS
        if old.get(name) != new.get(name)
    ]
    if changes:
        raise InputError(
            "cannot resume with another server\n  " + "\n  ".join(changes),
            "start it as before, or pass another --output",
        )
    before, typed = stored["server_args"], now["server_args"].value
    if ServerArgs.of(typed).gives_the_texts_of(ServerArgs.of(before.value)):
        note = f"resumed with {show(typed)}" if typed != before.value else before.note
        entries["server_args"] = replace(before, note=note)
    return entries


def _reported(stored: Mapping[str, Entry], now: Mapping[str, Entry]) -> dict[str, Entry]:
    """Those of `stored` that only the running server could give again."""
    settings = declared()

    def is_reported(name: str) -> bool:
        if name not in settings:
            return name == BATCH_INVARIANT or name not in (*now, SERVER_ENVIRONMENT)
        decided = stored[name].source == "server" and not is_asked_for(now[name])
        return decided or now[name].origin == ROOM_TO_REASON

    return {name: entry for name, entry in stored.items() if is_reported(name)}
