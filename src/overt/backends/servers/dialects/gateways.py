"""Returns reasoning to a server with OpenAI's chat API in the way that it came.

Each such server has a field of its own for it, and some refuse any other. So a reply's
`signed_reasoning` also notes the field, unless that is the usual `reasoning_content`.
"""

import re

from overt.backends.servers.dialect import Call, Fold, Json
from overt.backends.servers.dialects.history import (
    CACHE_MARK,
    chat_message,
    last_cached,
    reasoning_lost,
    sendable,
)
from overt.backends.servers.dialects.signed import parts_of, split_parts
from overt.errors import InputError
from overt.reasoning.formats import marks_in
from overt.reasoning.splitting import find_spans
from overt.records import Completion, Message, ToolCall

_DETAILS, _FIELD, _SIGNATURE = "reasoning.", "reasoning_field", "thought_signature"
_PLAIN_TAG = re.compile(r"<[\w:]+>")
_GROWING = ("text", "summary")


def is_openrouter(call: Call) -> bool:
    return f".{call.host}".endswith(".openrouter.ai")


def _is_openai(call: Call) -> bool:
    return f".{call.host}".endswith((".api.openai.com", ".openai.azure.com"))


def items_to_return(message: Json, reply: Completion, call: Call) -> str | None:
    """The `signed_reasoning` of `reply`, which was read from `message`."""
    parts: list[ToolCall | Json] = list(message.get("reasoning_details") or ())
    if not parts and (way := _way_of_reasoning(message, reply)):
        parts.append({"type": _FIELD, **way})
    # Gemini signs a call, or else the message. A call's signature follows it here.
    holders = [message, *(message.get("tool_calls") or ())]
    for holder, made in zip(holders, [None, *reply.tool_calls], strict=True):
        parts += [made] if made else []
        if holder.get("extra_content"):
            parts.append({"type": _SIGNATURE, "extra_content": holder["extra_content"]})
    return split_parts(parts, call)[2]


def _way_of_reasoning(message: Json, reply: Completion) -> Json:
    if reply.reasoning is None:
        marks = find_spans(reply.text)[0].marks if marks_in(reply.text) else None
        return {"field": "content", "start": marks.start, "end": marks.end} if marks else {}
    if message.get("reasoning_content"):
        return {}
    in_field = message.get("reasoning") and not message.get("in_parts")
    return {"field": "reasoning" if in_field else "parts"}


def gateway_messages(call: Call) -> list[Json]:
    if call.decoding.keep_reasoning and _is_openai(call):
        raise InputError(
            "keep_reasoning is true, but OpenAI's chat API neither gives nor takes reasoning",
            "remove keep_reasoning, or pass --backend openai-responses",
        )
    messages = [_message(at, turn, call) for at, turn in enumerate(sendable(call.prompt))]
    # OpenRouter's other providers cache without being asked.
    if is_openrouter(call) and "anthropic/" in call.model:
        at = last_cached(call)
        if at is not None and isinstance(text := messages[at]["content"], str) and text:
            messages[at]["content"] = [{"type": "text", "text": text, **CACHE_MARK}]
    return messages


def _message(at: int, turn: Message, call: Call) -> Json:
    message = chat_message(turn)
    if turn.role == "tool":
        message.pop("name", None)
    if turn.role == "developer" and _is_openai(call):
        message["role"] = turn.role
    has_reasoning = turn.role == "assistant" and (turn.reasoning or turn.signed_reasoning)
    if not has_reasoning or _is_openai(call):
        return message
    way, details, signed, calls = {}, [], message, iter(message.get("tool_calls", ()))
    for part in parts_of(turn, call, _DETAILS, _FIELD, _SIGNATURE):
        match part:
            case ToolCall():
                signed = next(calls)
            case {"type": kind, "extra_content": signature} if kind == _SIGNATURE:
                signed["extra_content"] = signature
            case dict() if part["type"] == _FIELD:
                way = part
            case dict() if part["type"] != _SIGNATURE:
                details.append(part)
    if details:
        return message | {"reasoning_details": details}
    if not turn.reasoning:
        return message
    if not (fields := _reasoning_fields(turn, way)) and call.decoding.keep_reasoning:
        raise reasoning_lost(at, "the server has no field for it", "use the server's own backend")
    return message | fields


def _reasoning_fields(turn: Message, way: Json) -> Json:
    match way:
        case {"field": "content", "start": str(start), "end": end}:
            # Templates refuse other marks in a message, such as gpt-oss's channels.
            inline = f"{start}\n{turn.reasoning}{end}{turn.content}"
            return {"content": inline} if _PLAIN_TAG.fullmatch(start) else {}
        case {"field": "parts"}:  # Mistral's.
            thinking = {"type": "thinking", "thinking": [{"type": "text", "text": turn.reasoning}]}
            return {"content": [thinking, {"type": "text", "text": turn.content}]}
        case {"field": "reasoning"}:
            return {"reasoning": turn.reasoning}
    return {"reasoning_content": turn.reasoning}


class StreamedDetails:
    """Adds up streamed `reasoning_details`. A signature holds only for the whole of its text."""

    def __init__(self) -> None:
        self._details: list[tuple[Json, Fold]] = []
        self._open: object = None

    def add(self, part: Json) -> None:
        key = part.get("type"), part.get("index")
        if key != self._open:
            self._details.append((part, Fold(*_GROWING)))
        self._details[-1][1].add(part)
        self._open = None if part.get("signature") or part.get("data") else key

    def total(self) -> list[Json]:
        return [first | grown.total() for first, grown in self._details]
