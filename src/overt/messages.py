"""Reads messages and tools in OpenAI's form, in which users and clients give them."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeGuard

from overt.errors import InputError
from overt.records import Message, ToolCall, Tools

_TEXT_PARTS = ("text", "input_text", "output_text")
_KEYS = frozenset(
    {"role", "content", "refusal", "name", "tool_calls", "tool_call_id"}
    | {"reasoning_content", "reasoning", "reasoning_details"}
    # Clients add these to a message for their own use. No model reads them.
    | {"cache_control", "provider_specific_fields", "annotations", "parsed"}
)
_TOOL = '{"type": "function", "function": {"name": ..., "parameters": {...}}}'
_CALL = '{"id": ..., "type": "function", "function": {"name": ..., "arguments": "{...}"}}'


def read_messages(messages: object) -> tuple[Message, ...]:
    if not _is_list(messages) or not messages:
        raise InputError(
            f"messages is {messages!r:.80}, which is no conversation",
            "pass a list of {'role': ..., 'content': ...} messages",
        )
    return tuple(_message(message, f"messages[{at}]") for at, message in enumerate(messages))


def read_tools(tools: object, choice: object = None, parallel: object = None) -> Tools | None:
    """`choice` and `parallel` are OpenAI's `tool_choice` and `parallel_tool_calls`."""
    if tools is not None and not _is_list(tools):
        raise InputError(f"tools is {tools!r:.80}, which is no list", f"pass [{_TOOL}]")
    names = [_function_name(tool, f"tools[{at}]", _TOOL) for at, tool in enumerate(tools or ())]
    forced = None
    if isinstance(choice, Mapping):
        choice, forced = "required", _function_name(choice, "tool_choice", _TOOL)
    if choice not in (None, "auto", "none", "required"):
        fix = "pass auto, none, required or one function"
        raise InputError(f"tool_choice is {choice!r:.80}, which is no choice", fix)
    if choice == "required" and (not names or forced not in (None, *names)):
        raise InputError("tool_choice asks for a tool that tools lacks", "add that tool to tools")
    if parallel is not None and not isinstance(parallel, bool):
        raise InputError(f"parallel_tool_calls is {parallel!r:.80}", "pass true or false")
    if not names:
        return None
    return Tools(_as_text(tools, "tools"), choice or "auto", forced, parallel is not False)


def _message(message: object, place: str) -> Message:
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise InputError(
            f"{place} is {message!r:.80}, which is no message",
            "write it as {'role': ..., 'content': ...}",
        )
    _refuse_other_keys(message, _KEYS, place)
    role, calls = message["role"], message.get("tool_calls") or ()
    if not _is_list(calls):
        raise InputError(f"{place}.tool_calls is no list", f"pass [{_CALL}]")
    content = message.get("content")
    if content is None and role == "assistant":
        content = message.get("refusal") or ""
    reasoning = "reasoning_content" if message.get("reasoning_content") else "reasoning"
    details = message.get("reasoning_details")
    if details and not (_is_list(details) and all(isinstance(d, Mapping) for d in details)):
        raise InputError(f"{place}.reasoning_details is no list of objects", "return it as it came")
    return Message(
        role,
        _content(content, f"{place}.content"),
        tuple(_call(call, f"{place}.tool_calls[{at}]") for at, call in enumerate(calls)),
        _text(message, "tool_call_id", place),
        _text(message, "name", place),
        _text(message, reasoning, place),
        _as_text(details, f"{place}.reasoning_details") if details else None,
    )


def _content(content: object, place: str) -> str:
    """The text of a message. Several parts are joined with newlines, as vLLM does."""
    if isinstance(content, str):
        return content
    if not _is_list(content):
        raise InputError(f"{place} is {content!r:.80}, which is no text", "pass a text")
    for at, part in enumerate(content):
        kind = part.get("type") if isinstance(part, Mapping) else None
        if kind not in _TEXT_PARTS or not isinstance(part.get("text"), str):
            raise InputError(
                f"{place}[{at}] has the type {kind!r:.40}, but Overt takes only text",
                "write each part as {'type': 'text', 'text': ...}",
            )
    return "\n".join(part["text"] for part in content)


def _call(call: Any, place: str) -> ToolCall:
    name = _function_name(call, place, _CALL)
    arguments = call["function"].get("arguments") or ""
    written = arguments if isinstance(arguments, str) else _as_text(arguments, place)
    return ToolCall(_text(call, "id", place) or "", name, written)


def _function_name(holder: object, place: str, form: str) -> str:
    is_function = isinstance(holder, Mapping) and holder.get("type") in (None, "function")
    function = holder.get("function") if isinstance(holder, Mapping) and is_function else None
    if not isinstance(function, Mapping) or not isinstance(name := function.get("name"), str):
        raise InputError(f"{place} is {holder!r:.80}, which names no function", f"write {form}")
    return name


def _text(holder: Mapping[str, Any], key: str, place: str) -> str | None:
    value = holder.get(key)
    if value is not None and not isinstance(value, str):
        raise InputError(f"{place}.{key} is {value!r:.80}, which is no text", "pass a text")
    return value or None


def _as_text(value: object, place: str) -> str:
    try:
        return json.dumps(value, ensure_ascii=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{place} is not JSON: {error}", "pass plain dicts and lists") from None


def _refuse_other_keys(holder: Mapping[str, Any], known: Collection[str], place: str) -> None:
    for key in holder:
        if key not in known and holder[key]:
            raise InputError(f"{place} has {key!r:.40}, which Overt cannot pass on", "remove it")


def _is_list(value: object) -> TypeGuard[Sequence[Any]]:
    return isinstance(value, list | tuple)
