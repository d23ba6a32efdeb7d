"""Writes messages in the form that a chat template reads."""

import json
import re
from dataclasses import dataclass
from typing import Any

from overt.records import Message, ToolCall

REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
_HALF_CHARACTER = re.compile(r"[\ud800-\udfff]")
"""JSON's escapes can write one, but no tokenizer takes it."""


@dataclass(frozen=True)
class TurnForm:
    """How one template wants its messages."""

    in_parts: bool = False
    """Whether it, like some made for images, reads a message's content only as a list."""
    knows_developer: bool = False
    reasoning_key: str | None = None
    one_text_with_calls: bool = False
    """Whether a turn with calls may have content or reasoning, but not both, as in gpt-oss."""
    calls_in_content: bool = False
    """Whether it asks the model for `<tool_call>` blocks, and leaves them to the content."""

    def turn(self, message: Message) -> dict[str, Any]:
        role, content, calls = message.role, message.content, message.tool_calls
        if role == "developer" and not self.knows_developer:
            role = "system"
        reasoning = message.reasoning if self.reasoning_key else None
        if calls and self.calls_in_content:
            blocks = (json.dumps(_function(call), ensure_ascii=False) for call in calls)
            written = [content, *(f"<tool_call>\n{block}\n</tool_call>" for block in blocks)]
            content, calls = "\n".join(filter(None, written)), ()
        if calls and content and reasoning and self.one_text_with_calls:
            content, reasoning = "", f"{reasoning}\n\n{content}"
        turn: dict[str, Any] = {
            "role": role,
            "content": [{"type": "text", "text": content}] if self.in_parts else content,
        }
        if calls:
            turn["tool_calls"] = [
                {"id": call.id, "type": "function", "function": _function(call)} for call in calls
            ]
        if message.tool_call_id:
            turn["tool_call_id"] = message.tool_call_id
        if message.name:
            turn["name"] = message.name
        if reasoning and self.reasoning_key:
            turn[self.reasoning_key] = reasoning
        return turn


def _function(call: ToolCall) -> dict[str, Any]:
    """Templates loop over the arguments, so a malformed call's text becomes one of them."""
    arguments = call.arguments
    if call.error or _HALF_CHARACTER.search(json.dumps(arguments, ensure_ascii=False)):
        arguments = call.wrapped().arguments
    return {"name": call.name, "arguments": arguments}
