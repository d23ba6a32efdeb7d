"""Finds how a model calls tools: its chat template writes a known call, and a format reads it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from overt.backends.chat.calls import CallFormat, CallSpan
from overt.backends.chat.probes import CALL, CALLING, RESULT, TOOL, TOOLS, USER
from overt.backends.chat.response_templates import CALL_FIELDS
from overt.backends.chat.template import ChatTemplate
from overt.errors import InputError
from overt.records import Tools

_AFTER_NAME = re.compile(r"[^\w<\[{( ]*")


class Calling(NamedTuple):
    """How one model calls tools."""

    format: CallFormat
    example: str
    """The known call, as the template writes it."""
    end_token: int | None
    """The token that ends a turn with a call, if the template writes one."""
    takes_several: bool
    """Whether the template can write a turn with more than one call."""

    def beginning(self, tools: Tools) -> str:
        """The text with which a call that `tools` requires begins."""
        before, _, after = self.example.partition(TOOL)
        if tools.forced is None:
            return before
        delimiter = _AFTER_NAME.match(after)
        return before + tools.forced + (delimiter[0] if delimiter else "")


def find_calling(
    template: ChatTemplate,
    values: Mapping[str, Any],
    response_template: Any,
    added_tokens: Mapping[str, int],
) -> Calling:
    """Use the tokenizer's `response_template`, unless it has none that returns a call exactly."""
    prompt = template.text([USER], values, tools=TOOLS)
    if TOOL not in prompt:
        raise InputError(
            "the chat template leaves out the tools, so the model would never see them",
            "use a model that was trained to call tools, or pass another --chat_template "
            "(an agent: --protocol mini-swe-agent-text)",
        )
    written = _after_question(template.text([USER, CALLING, RESULT], values, tools=TOOLS))
    for call_format in _formats(response_template):
        if span := _known_call(call_format, written):
            break
    else:
        raise InputError(
            "no response template reads back a call as the chat template writes it, "
            "so this model's calls could not be read",
            "add a response_template to its tokenizer_config.json, or run it with --backend vllm",
        )
    second = replace(CALL, id="overt0002")
    twice = [USER, replace(CALLING, tool_calls=(CALL, second)), RESULT]
    doubled = _after_question(template.attempt(twice, values, tools=TOOLS))
    several = len(call_format.opening.findall(doubled)) > 1
    # A token that belongs to the call comes again with a second one. The turn's end does not.
    last = max(written.find(key, span.start) for key in CALL.arguments)
    rest = written[last:].partition(RESULT.content)[0]
    closing = next(
        (m for m in call_format.closing.finditer(rest) if last + m.end() == span.end), None
    )
    rest = rest[closing.start() if closing else 0 :]
    ends = [
        (rest.index(token), -len(token), token_id)
        for token, token_id in added_tokens.items()
        if token in rest and token.strip()
        if not several or doubled.count(token) == written.count(token)
    ]
    # The opening may reach back into what the prompt has written already.
    example = written[span.start : span.end].removeprefix(_after_question(prompt))
    return Calling(call_format, example, min(ends)[-1] if ends else None, several)


def _after_question(conversation: str) -> str:
    return conversation.partition(USER.content)[2]


def _formats(response_template: Any) -> Iterator[CallFormat]:
    with suppress(ValueError, LookupError, TypeError):  # There is none, or it describes no calls.
        yield CallFormat(response_template["fields"]["tool_calls"])
    yield from map(CallFormat, CALL_FIELDS)


def _known_call(call_format: CallFormat, written: str) -> CallSpan | None:
    opening = call_format.opening.search(written)
    span = call_format.span_at(written, opening, TOOLS) if opening else None
    calls = [(call.name, call.arguments) for call in span.calls] if span else []
    return span if calls == [(CALL.name, CALL.arguments)] else None
