"""Reads the tool calls of a reply, whole or streamed, and gives each an id of its own."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import replace

from overt.backends.servers.dialect import Fold, Json
from overt.records import Message, ToolCall

_NAMELESS = "invalid_call"
_ID_LENGTH = 9
"""Mistral's API and templates take no other."""


def tool_call(call_id: object, name: object, arguments: object) -> ToolCall:
    """A call whose arguments came as a text or as a value. `with_ids` fills in a missing id."""
    return ToolCall(str(call_id or ""), str(name or _NAMELESS), _as_text(arguments))


def read_calls(message: Json) -> tuple[ToolCall, ...]:
    """The calls of a message in OpenAI's or Ollama's form."""
    parts = ((part, part.get("function") or {}) for part in message.get("tool_calls") or ())
    return tuple(tool_call(p.get("id"), f.get("name"), f.get("arguments")) for p, f in parts)


def unparsed_call(complaint: str) -> Json:
    """A message that stands for a call of which the server gives only its `complaint`."""
    function = {"name": _NAMELESS, "arguments": f"The server could not parse the call: {complaint}"}
    return {"content": "", "tool_calls": [{"id": _NAMELESS, "function": function}]}


def unparsed_answer(complaint: str) -> Json:
    """The same in OpenAI's form, both as a whole answer and as the last event of a stream."""
    message = unparsed_call(complaint)
    return {"choices": [{"message": message, "delta": message, "finish_reason": "tool_calls"}]}


def cut_off(call: ToolCall) -> ToolCall:
    """Reopen the arguments of an unfinished call that a server has closed, so that none runs it."""
    if call.error:
        return call
    return replace(call, arguments_text=call.arguments_text.rstrip().removesuffix("}") or "{")


def with_ids(
    calls: Iterable[ToolCall], before: Sequence[Message], seed: int
) -> tuple[ToolCall, ...]:
    """Replace each id that is empty, or that the conversation `before` or another call has."""
    taken = {"", _NAMELESS, *(call.id for turn in before for call in turn.tool_calls)}
    named: list[ToolCall] = []
    for call in calls:
        call_id = call.id
        while call_id in taken:
            key = f"{seed} {len(before)} {len(named)} {call_id}".encode(errors="replace")
            call_id = hashlib.sha256(key).hexdigest()[:_ID_LENGTH]
        taken.add(call_id)
        named.append(replace(call, id=call_id))
    return tuple(named)


class StreamedCalls:
    """Adds up the pieces of calls in OpenAI's chunks, which may alternate between the calls."""

    def __init__(self) -> None:
        self._calls: list[Fold] = []
        self._by_key: dict[object, Fold] = {}

    def add(self, part: Json) -> None:
        function = part.get("function") or {}
        piece = part | function | {"arguments": _as_text(function.get("arguments"))}
        key = part.get("id") or None if part.get("index") is None else part["index"]
        call = self._by_key.get(key)
        if call is None or _begins_another(piece, call):
            self._calls.append(call := Fold("arguments"))
        # A piece with neither an index nor an id belongs to the latest call.
        self._by_key[key] = self._by_key[None] = call
        call.add(piece)

    def total(self) -> list[Json]:
        return [whole | {"function": whole} for whole in map(Fold.total, self._calls)]


def _begins_another(piece: Json, call: Fold) -> bool:
    """Whether `piece` is no part of `call`. Some servers give all calls one index, or none."""
    if not piece.get("name"):
        return False
    so_far = call.total()
    if any(piece.get(key) and so_far.get(key, piece[key]) != piece[key] for key in ("id", "name")):
        return True
    written = so_far.get("arguments")
    return bool(piece["arguments"] and written and not ToolCall("", "", written).error)


def _as_text(arguments: object) -> str:
    if arguments is None or isinstance(arguments, str):
        return arguments or ""
    return json.dumps(arguments, ensure_ascii=False)
