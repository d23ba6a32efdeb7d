"""The episode of an agent that has a shell and nothing else. A protocol gives its words."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count, islice
from typing import NamedTuple, cast

from overt.episodes.actions import Episode, Exec, Generate, Store
from overt.episodes.agent_commands import AgentCommand, commands_in, submission, tools_for
from overt.errors import ConfigError
from overt.records import (
    CommandResult,
    Completion,
    Ending,
    Message,
    Prompt,
    SampleId,
    Start,
    Step,
    message_of,
)
from overt.settings.agent import AgentSettings, is_users
from overt.tasks.protocols.agent_templates import Malformed, Observation, worded

MAX_OUTPUT = 2_000_000
"""The characters of a command's output that are read. A longer submission ends as `output`."""
STORED_OUTPUT = 10_000


class _Effect(NamedTuple):
    """What came of a reply: the messages that answer it, or the episode's end."""

    messages: tuple[Message, ...] = ()
    results: tuple[CommandResult, ...] = ()
    ending: Ending | None = None
    patch: str = ""


def bash_agent(
    sample: SampleId,
    opening: tuple[Message, ...],
    folder: str,
    settings: AgentSettings,
    finish: Callable[[Prompt], Prompt],
) -> Episode[Completion]:
    """Run the model's commands in `folder` until it submits a patch, or reaches a limit.

    `opening` is the finished first prompt. `finish` applies `keep_reasoning`, and gets each reply
    once, as a conversation of its own.
    """
    tools = tools_for(settings)
    conversation, effect, start = opening, _Effect(), None
    spent, malformed_in_a_row = 0.0, 0
    for number in islice(count(1), settings.max_steps):
        step: Step = yield Generate(sample, conversation, number, tools)
        step = replace(step, messages=effect.messages, start=start)
        spent += _cost(step.reply, settings)
        commands = commands_in(step.reply, settings.command_fence)
        malformed_in_a_row = malformed_in_a_row + 1 if isinstance(commands, Malformed) else 0
        if step.reply.finish_reason == "content_filter":
            effect = _Effect(ending="content_filter")
        elif isinstance(commands, Malformed):
            effect = _reject(step.reply, commands, malformed_in_a_row, settings)
        else:
            effect = yield from _run(commands, folder, settings)
        yield Store(replace(step, commands=effect.results, tools=tools if number == 1 else None))
        if effect.ending:
            break
        if settings.max_cost is not None and spent >= settings.max_cost:
            effect = _Effect(ending="max_cost")
            break
        if malformed_in_a_row and not settings.keep_malformed:
            start = Start(sample.problem_id, number, len(conversation))
            conversation += effect.messages
        else:
            start, kept = None, cast(Message, finish((message_of(step.reply),))[-1])
            conversation += (kept, *effect.messages)
    ending = effect.ending or "max_steps"
    return Completion(*sample, effect.patch, form="patch", turn=number, ending=ending)


def _reject(reply: Completion, fault: Malformed, in_a_row: int, settings: AgentSettings) -> _Effect:
    """Tell the model why its reply holds no valid command, unless that ends the episode."""
    if reply.finish_reason == "context":
        return _Effect(ending="context")
    if in_a_row == settings.max_malformed:
        return _Effect(ending="max_malformed")
    text = worded(fault, settings)
    # An API refuses a conversation in which a call has no result.
    call_ids: list[str | None] = [call.id for call in reply.tool_calls if settings.keep_malformed]
    return _Effect(tuple(_answer(text, call_id) for call_id in call_ids or [None]))


def _run(commands: list[AgentCommand], folder: str, settings: AgentSettings) -> Episode[_Effect]:
    """Run the commands in turn. Those after a submission do not run."""
    messages, results = [], []
    for command in commands:
        result = CommandResult(command.text, -1, "")
        if not command.error:
            program, timeout = (*settings.shell, command.text), settings.command_timeout
            result = yield Exec(program, folder, timeout, settings.shell_env, MAX_OUTPUT)
        results.append(_for_a_reader(command, result))
        if (patch := submission(result, settings)) is not None:
            if result.omitted:
                return _Effect(results=tuple(results), ending="output")
            return _Effect(results=tuple(results), ending="submitted", patch=patch)
        observation = _observation(command, result, settings)
        messages.append(_answer(worded(observation, settings), command.call_id))
    return _Effect(tuple(messages), tuple(results))


def _observation(
    command: AgentCommand, result: CommandResult, settings: AgentSettings
) -> Observation:
    output = result.output
    if not result.timed_out:  # mini-swe-agent reads a finished command with universal newlines.
        output = output.replace("\r\n", "\n").replace("\r", "\n")
    return Observation(
        command=command.text,
        shell=list(settings.shell),
        timeout=settings.command_timeout,
        exit_code=result.exit_code,
        output=output,
        length=len(output) + result.omitted,
        timed_out=result.timed_out,
        error=command.error,
    )


def _answer(text: str, call_id: str | None) -> Message:
    return Message("user" if call_id is None else "tool", text, tool_call_id=call_id)


def _for_a_reader(command: AgentCommand, result: CommandResult) -> CommandResult:
    """Return the result as it is stored: with the model's own text, and the ends of its output."""
    output, half = command.error or result.output, STORED_OUTPUT // 2
    kept = output[:half] + output[-half:] if len(output) > STORED_OUTPUT else output
    omitted = result.omitted + len(output) - len(kept)
    return replace(result, command=command.text, output=kept, omitted=omitted)


def _cost(reply: Completion, settings: AgentSettings) -> float:
    """Return the reply's cost. An unknown one counts as 0, unless the user has set a limit."""
    is_refusal = reply.finish_reason in ("context", "content_filter")
    if reply.cost is None and settings.max_cost is not None and not is_refusal:
        limit = settings.explain()["max_cost"]
        if is_users(limit):
            raise ConfigError(
                f"max_cost is {limit.value:g}, but the cost of a reply is not known"
                f"\n  set by: {limit.where}",
                """pass --prices '{"input": 3, "output": 15}', or remove max_cost""",
            )
    return reply.cost or 0.0
