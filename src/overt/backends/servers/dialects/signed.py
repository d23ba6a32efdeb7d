"""Keeps what a provider wants back with a reply, and returns it to that provider alone.

`signed_reasoning` is a JSON list of the provider's own items. Each has one more key, `overt`, for
the host that issued it and its place in the reply. That key is never sent.
"""

import json
from collections.abc import Iterable, Iterator

from overt.backends.servers.dialect import Call, Json
from overt.records import Message, ToolCall

_NOTE = "overt"


def split_parts(
    parts: Iterable[str | ToolCall | Json], call: Call
) -> tuple[str, tuple[ToolCall, ...], str | None]:
    """The text, the calls and the `signed_reasoning` of a reply that consists of `parts`."""
    text, calls, items = "", [], []
    for part in parts:
        if isinstance(part, str):
            text += part
        elif isinstance(part, ToolCall):
            calls.append(part)
        else:
            items.append(part | {_NOTE: {"host": call.host, "after": [len(text), len(calls)]}})
    return text, tuple(calls), json.dumps(items, ensure_ascii=False) if items else None


def parts_of(turn: Message, call: Call, *types: str) -> Iterator[str | ToolCall | Json]:
    """Undo `split_parts`, leaving out the items of another host and of other `types`.

    A type that ends in a dot stands for all that begin with it.
    """
    text_at = calls_at = 0
    for item in json.loads(turn.signed_reasoning or "[]"):
        note = item.pop(_NOTE, {"host": call.host})
        family = "".join(str(item.get("type")).partition(".")[:2])
        if family not in types or not isinstance(note, dict) or note.get("host") != call.host:
            continue
        match note.get("after"):
            case [int(characters), int(calls)] if characters >= text_at and calls >= calls_at:
                yield from filter(str.strip, [turn.content[text_at:characters]])
                yield from turn.tool_calls[calls_at:calls]
                text_at, calls_at = characters, calls
        yield item
    yield from filter(str.strip, [turn.content[text_at:]])
    yield from turn.tool_calls[calls_at:]
