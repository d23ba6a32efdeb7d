"""Messages whose parts can be found again in a template's output, which shows what it does."""

import json

from overt.records import Message, ToolCall, Tools


def placeholder(number: int | str) -> str:
    """Stands for a message's content, so that it can be found in a template's output."""
    return f"OVERT{number}MESSAGE"


SYSTEM, USER, ANSWER, NEXT = (
    Message(role, placeholder(at))
    for at, role in enumerate(("system", "user", "assistant", "user"))
)
THOUGHT = placeholder("THOUGHT")
TOOL = "overt_probe"

_ARGUMENTS = {"code": f'    x = "{placeholder("CALL")}"\n\n', "count": 7, "digits": "123"}
_PARAMETERS = {
    name: {"type": "integer" if isinstance(value, int) else "string", "description": "A value."}
    for name, value in _ARGUMENTS.items()
}
_SCHEMA = {"type": "object", "properties": _PARAMETERS, "required": list(_PARAMETERS)}
_FUNCTION = {"name": TOOL, "description": "A tool.", "parameters": _SCHEMA}

TOOLS = Tools(json.dumps([{"type": "function", "function": _FUNCTION}]))
CALL = ToolCall("overt0001", TOOL, json.dumps(_ARGUMENTS))
CALLING = Message("assistant", "", (CALL,))
RESULT = Message("tool", placeholder("RESULT"), tool_call_id=CALL.id, name=TOOL)
