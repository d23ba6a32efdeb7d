"""Prepares a conversation and its tools for a server, and checks what its template made of them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from overt.backends.interface import Rendered
from overt.backends.servers.dialect import Call, Json, is_prefilled
from overt.backends.servers.dialects.calls import with_ids
from overt.errors import InputError
from overt.records import Message, Prompt, ToolCall, Tools
from overt.settings.groups import DecodeSettings

_INSTRUCTING = ("system", "developer")
CACHE_MARK = {"cache_control": {"type": "ephemeral"}}


def sendable(prompt: Prompt) -> list[Message]:
    """The messages with what every API demands: ids, and arguments that are an object.

    A result without an id answers the first call that is still open.
    """
    turns: list[Message] = []
    unanswered: list[ToolCall] = []
    for turn in () if isinstance(prompt, str) else prompt:
        if turn.tool_calls:
            unanswered = list(map(_with_an_object, turn.tool_calls))
            if not all(call.id for call in unanswered):
                unanswered = list(with_ids(unanswered, turns, seed=0))
            if (calls := tuple(unanswered)) != turn.tool_calls:
                turn = replace(turn, tool_calls=calls)
        elif turn.role == "tool" and (
            answered := next((c for c in unanswered if turn.tool_call_id in (None, c.id)), None)
        ):
            unanswered.remove(answered)
            turn = Message(turn.role, turn.content, (), answered.id, turn.name or answered.name)
        turns.append(turn)
    return turns


def _with_an_object(call: ToolCall) -> ToolCall:
    if not call.arguments_text:
        return replace(call, arguments_text="{}")
    return call.wrapped() if call.error else call


def opening(turns: Sequence[Message]) -> list[str]:
    """The texts of the system and developer messages that a conversation begins with."""
    return [turn.content for turn in takewhile(lambda turn: turn.role in _INSTRUCTING, turns)]


def chat_message(turn: Message, reasoning_field: str | None = None) -> Json:
    """The message in OpenAI's form. Few servers and templates know the role `developer`."""
    message = turn.to_openai(with_reasoning=False)
    if turn.role in _INSTRUCTING:
        message["role"] = "system"
    if reasoning_field and turn.reasoning:
        message[reasoning_field] = turn.reasoning
    return message


def templated(prompt: Prompt, tools: Tools | None, reasoning_field: str) -> Json:
    """The fields of a prompt for a server that puts it through the model's own template."""
    if isinstance(prompt, str):
        return {"prompt": prompt}
    turns = sendable(prompt)
    # Many templates refuse a second system message, or leave it out.
    if len(instructions := opening(turns)) > 1:
        turns[: len(instructions)] = [Message("system", "\n\n".join(instructions))]
    messages = [chat_message(turn, reasoning_field) for turn in turns]
    return {"messages": messages, **tool_fields(tools)}


def tool_fields(tools: Tools | None) -> Json:
    """OpenAI's fields for `tools`. Some models refuse the last two even at their defaults."""
    if tools is None:
        return {}
    fields: Json = {"tools": [{"type": "function"} | tool for tool in tools.definitions]}
    if tools.forced:
        fields["tool_choice"] = {"type": "function", "function": {"name": tools.forced}}
    elif tools.choice != "auto":
        fields["tool_choice"] = tools.choice
    return fields if tools.parallel else fields | {"parallel_tool_calls": False}


def functions_of(tools: Tools) -> list[Json]:
    """Each tool's name, parameters and so on, without the keys that are null."""
    functions = (tool["function"] for tool in tools.definitions)
    return [
        {"parameters": {"type": "object", "properties": {}}}
        | {key: value for key, value in function.items() if value is not None}
        for function in functions
    ]


def last_cached(call: Call) -> int | None:
    """The index of the last message that is worth a cache write, which costs more than input.

    Where nothing says that a prompt comes again, its earlier replies still do: they are a
    conversation's, or examples that other prompts share.
    """
    assert not isinstance(call.prompt, str), "only a conversation has messages"
    turns = call.prompt[:-1] if is_prefilled(call.prompt) else call.prompt
    worth = [at for at, turn in enumerate(turns) if call.is_reused or turn.role == "assistant"]
    return worth[-1] if worth else None


def checked(
    rendered: Rendered, prompt: Prompt, decoding: DecodeSettings, tools: Tools | None
) -> Rendered:
    """Return what a server's template wrote, unless that lacks the tools or wanted reasoning."""
    assert not isinstance(prompt, str), "only a conversation goes through a template"
    if tools and tools.choice != "none" and not any(turn.tool_calls for turn in prompt):
        name = tools.forced or tools.definitions[0]["function"]["name"]
        if rendered.text.count(name) <= sum(turn.content.count(name) for turn in prompt):
            raise no_tools("its chat template leaves them out", "start it with one that has them")
    for at, turn in enumerate(prompt if decoding.keep_reasoning else ()):
        if (turn.reasoning or "").strip() not in rendered.text:
            raise reasoning_lost(
                at,
                "the server's template leaves it out",
                "pass the template's own switch in --chat_template_kwargs, if it has one",
            )
    return rendered


def no_tools(why: str, fix: str) -> InputError:
    return InputError(f"the server cannot take tools: {why}", f"{fix}, or remove tools")


def reasoning_lost(at: int, why: str, fix: str) -> InputError:
    return InputError(
        f"keep_reasoning is true, but the model cannot get the reasoning of messages[{at}]: {why}",
        f"remove keep_reasoning, or {fix}",
    )
