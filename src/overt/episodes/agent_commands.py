"""Reads an agent's commands from its reply, and its patch from a command's output.

The tool's definition and the errors' words are mini-swe-agent's, since the model reads them.
"""

import json
import re
from typing import Any, NamedTuple

from overt.records import CommandResult, Completion, ToolCall, Tools
from overt.settings.agent import AgentSettings
from overt.tasks.protocols.agent_templates import Malformed

_PARAMETERS = {
    "type": "object",
    "properties": {"command": {"type": "string", "description": "The bash command to execute"}},
    "required": ["command"],
}
_FUNCTION = {"name": "bash", "description": "Execute a bash command", "parameters": _PARAMETERS}
_BASH_TOOL = Tools(json.dumps([{"type": "function", "function": _FUNCTION}]))

_NO_CALL = (
    "No tool calls found in the response. Every response MUST include at least one tool call."
)
_MAX_ARGUMENT_BYTES = 128 * 1024 - 1
"""Linux starts no program with a longer argument."""
_FIRST_LINE = re.compile(r"\s*+([^\r\n]{0,1000}+)(?:\r\n?|\n|\Z)")


class AgentCommand(NamedTuple):
    """One command of a reply."""

    text: str
    call_id: str | None
    """The id of its tool call. None for a fenced command."""
    error: str
    """Why no shell can be given it, or empty."""


def tools_for(settings: AgentSettings) -> Tools | None:
    """Return the tools that go with each prompt. Fenced commands need none."""
    return _BASH_TOOL if settings.command_fence is None else None


def commands_in(reply: Completion, fence: str | None) -> list[AgentCommand] | Malformed:
    """Return the reply's commands, or what is wrong with it. Without `fence`, they are calls."""
    if fence is not None:
        blocks = _fenced(reply.text, fence)
        if len(blocks) == 1:
            return [_command(blocks[0].strip(), None)]
        error = f"Expected exactly 1 action, found {len(blocks)}."
        return Malformed(error, len(blocks), reply.finish_reason)
    commands = []
    for call in reply.tool_calls:
        value, error = _argument(call)
        if error:
            return Malformed(error, len(reply.tool_calls), reply.finish_reason)
        commands.append(_command(value, call.id))
    return commands or Malformed(_NO_CALL, 0, reply.finish_reason)


def submission(result: CommandResult, settings: AgentSettings) -> str | None:
    """Return the patch that the command submits, if it does. Its line ends stay as they are."""
    if result.timed_out or (result.exit_code and settings.submit_needs_success):
        return None
    first = _FIRST_LINE.match(result.output)
    return (
        result.output[first.end() :]
        if first and first[1].strip() in settings.submit_lines
        else None
    )


def _fenced(text: str, fence: str) -> list[str]:
    # Past the last closing fence nothing matches, and the search would take quadratic time.
    closed = text[: text.rfind("\n```") + len("\n```")]
    return re.findall(rf"```{re.escape(fence)}\s*\n(.*?)\n```", closed, re.DOTALL)


def _argument(call: ToolCall) -> tuple[Any, str]:
    """Return the call's `command`, and all that is wrong with the call."""
    arguments, errors = None, ""
    try:
        arguments = json.loads(call.arguments_text)
    except (ValueError, RecursionError) as error:
        errors += f"Error parsing tool call arguments: {error}."
    if call.name != "bash":
        errors += f"Unknown tool '{call.name}'."
    if isinstance(arguments, dict) and "command" in arguments:
        return arguments["command"], errors
    return None, errors + "Missing 'command' argument in bash tool call."


def _command(value: Any, call_id: str | None) -> AgentCommand:
    if not isinstance(value, str):
        error = f"expected str, bytes or os.PathLike object, not {type(value).__name__}"
        return AgentCommand(json.dumps(value), call_id, error)
    try:
        is_too_long = len(value.encode()) > _MAX_ARGUMENT_BYTES
    except UnicodeEncodeError as error:
        return AgentCommand(value.encode(errors="backslashreplace").decode(), call_id, str(error))
    if "\0" in value:
        return AgentCommand(value, call_id, "embedded null byte")
    return AgentCommand(value, call_id, "[Errno 7] Argument list too long" if is_too_long else "")
