"""Renders the conversations that `overt serve` recorded as one HTML page."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from overt.analysis.report.pages import render_page
from overt.records import Completion, Step, ToolCall, total_of
from overt.run_record import RunRecord

_LONGEST_TEXT = 10_000
_LONGEST_TITLE = 120


@dataclass
class _Conversation:
    exchanges: list[tuple[Step, str | None]] = field(default_factory=list)
    title: str = ""

    @property
    def replies(self) -> list[Completion]:
        return [step.reply for step, fault in self.exchanges if fault is None]


def conversations_page(record: RunRecord, exchanges: Iterable[tuple[Step, str | None]]) -> str:
    """`exchanges` holds each step in its order, with the reason if it got no reply."""
    conversations = defaultdict[str, _Conversation](_Conversation)
    for step, fault in exchanges:
        conversation = conversations[step.id.problem_id]
        conversation.exchanges.append((step, fault))
        questions = (message.content for message in step.messages if message.role != "system")
        conversation.title = conversation.title or next(questions, "")[:_LONGEST_TITLE]
    return render_page(
        "conversations.html",
        title=record.model.name if record.model else "",
        record=record,
        conversations=conversations,
        replies=[reply for one in conversations.values() for reply in one.replies],
        total=total_of,
        shortened=_shortened,
        arguments_of=_arguments_of,
    )


def _shortened(text: str) -> str:
    if len(text) <= _LONGEST_TEXT:
        return text
    half, left_out = _LONGEST_TEXT // 2, len(text) - _LONGEST_TEXT
    return f"{text[:half]}\n[... {left_out:,} more characters in steps.jsonl ...]\n{text[-half:]}"


def _arguments_of(call: ToolCall) -> dict[str, str]:
    """Each argument as a person would read it: a text with its own lines, the rest as JSON."""
    return {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in call.arguments.items()
    }
