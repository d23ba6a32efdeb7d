"""Reads a trial's steps from its trajectories, which are in Harbor's format ATIF."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from overt.records import Completion, Message, SampleId, Step, ToolCall
from overt.runs.harbor.results import HarborPart


class _Content(HarborPart):
    type: str
    text: str | None = None


class _Call(HarborPart):
    tool_call_id: str
    function_name: str
    arguments: dict[str, Any]


class _Observed(HarborPart):
    source_call_id: str | None = None
    content: str | list[_Content] | None = None


class _Observation(HarborPart):
    results: tuple[_Observed, ...] = ()


class _Metrics(HarborPart):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    cost_usd: float | None = None


class _AtifStep(HarborPart):
    source: str
    message: str | list[_Content] | None = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None
    observation: _Observation | None = None
    metrics: _Metrics | None = None
    is_copied_context: bool | None = None


class _Trajectory(HarborPart):
    steps: list[_AtifStep]
    continued_trajectory_ref: str | None = None


def read_steps(sample: SampleId, folders: Sequence[Path]) -> list[Step]:
    """Give a step for each reply in the agent's `folders`. A damaged file raises ValueError."""
    steps: list[Step] = []
    told: list[Message] = []
    for entry in (entry for folder in folders for entry in _entries(folder)):
        if entry.source == "agent":
            steps.append(Step(_reply(sample, len(steps) + 1, entry), messages=tuple(told)))
            told = []
        else:
            told.append(Message(entry.source, _text(entry.message)))
        for result in entry.observation.results if entry.observation else ():
            call = result.source_call_id
            told.append(Message("tool" if call else "user", _text(result.content), (), call))
    return steps


def _entries(folder: Path) -> Iterator[_AtifStep]:
    unread = {path.name: path for path in folder.glob("trajectory*.json") if path.is_file()}
    name: str | None = "trajectory.json"
    while name in unread:
        trajectory = _Trajectory.model_validate_json(unread.pop(name).read_bytes())
        yield from (entry for entry in trajectory.steps if not entry.is_copied_context)
        name = trajectory.continued_trajectory_ref


def _reply(sample: SampleId, number: int, entry: _AtifStep) -> Completion:
    metrics = entry.metrics or _Metrics()
    return Completion(
        *sample,
        _text(entry.message),
        form="reply",
        turn=number,
        reasoning=entry.reasoning_content,
        tool_calls=tuple(
            ToolCall(c.tool_call_id, c.function_name, json.dumps(c.arguments, ensure_ascii=False))
            for c in entry.tool_calls or ()
        ),
        prompt_tokens=metrics.prompt_tokens,
        completion_tokens=metrics.completion_tokens,
        cached_tokens=metrics.cached_tokens,
        cost=metrics.cost_usd,
    )


def _text(content: str | list[_Content] | None) -> str:
    if isinstance(content, list):
        return "\n".join(part.text or f"[{part.type}]" for part in content)
    return content or ""
