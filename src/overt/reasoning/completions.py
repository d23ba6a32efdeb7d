"""Sets a completion's reasoning apart, also where only other replies show that it reasons."""

from collections.abc import Iterable
from dataclasses import replace

from overt.reasoning.formats import UNKNOWN_FORMAT, ReplyFormat
from overt.reasoning.marks import FAMILIES, Marks
from overt.reasoning.splitting import find_opening, find_spans, join_thoughts, split_reasoning
from overt.records import Completion

_STRAY_SHARE = 0.1
"""Below this share of replies, a closing mark with no opening may be the model's slip."""


def set_apart(completion: Completion, form: ReplyFormat = UNKNOWN_FORMAT) -> Completion:
    """Move the reasoning in a reply's `text` to `reasoning`, after any that is there already."""
    known = completion.reasoning
    if known is not None or completion.reasoning_tokens:  # A server has taken it out.
        form = form._replace(opened=None)
    if _is_cut_off(completion) and not form.exclusive:  # The closing sentence may be missing.
        form = form._replace(named=FAMILIES)
    parts = split_reasoning(completion.text, form)
    reasoning = known if parts.reasoning is None else join_thoughts([known or "", parts.reasoning])
    return replace(completion, text=parts.answer, reasoning=reasoning)


def closes_unopened(reply: str) -> Marks | None:
    """The marks of reasoning that `reply` closes but did not open, so its chat template did."""
    first = find_spans(reply)[0]
    return first.marks if first.start == 0 and first.end < len(reply) else None


def as_unclosed(completion: Completion) -> Completion:
    """Read a split reply again, now that its template is known to open the reasoning.

    If it was cut off before any mark, then all of it is reasoning.
    """
    unmarked = completion.reasoning is None and not completion.reasoning_tokens
    if unmarked and completion.text and _is_cut_off(completion):
        return replace(completion, text="", reasoning=completion.text.strip())
    return completion


class TemplateEvidence:
    """Tells from the whole `replies` of one model whether their template opened the reasoning."""

    def __init__(self, replies: Iterable[str]) -> None:
        self._marks: Marks | None = None
        self._closing = self._opening = self._total = 0
        for reply in replies:
            marks = closes_unopened(reply)
            self._marks = self._marks or marks
            self._closing += marks is not None
            self._opening += find_opening(reply, 0) is not None
            self._total += 1

    def opened_for(self, completion: Completion) -> Marks | None:
        """The marks of the reasoning in which `completion` begins, if the replies show any."""
        if self._closing <= self._opening or find_opening(completion.text, 0):
            return None
        is_usual = self._closing >= _STRAY_SHARE * self._total
        applies = _is_cut_off(completion) or (is_usual and completion.finish_reason is None)
        return self._marks if applies else None


def ran_out_reasoning(completion: Completion) -> bool:
    """Whether the length limit or the context ended a sample before its answer began."""
    reasoned = completion.reasoning is not None or bool(completion.reasoning_tokens)
    return reasoned and _is_cut_off(completion) and not completion.text.strip()


def _is_cut_off(completion: Completion) -> bool:
    return completion.finish_reason in ("length", "context")
