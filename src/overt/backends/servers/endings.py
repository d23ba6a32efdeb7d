"""Reads the failed requests that are a sample's outcome, or that ask for a smaller budget."""

import re

from overt.backends.servers.connection import RequestFailed
from overt.backends.servers.refusals import named_fields

_BLOCKING_CODES = (
    *("content_filter", "content_policy_violation", "cyber_policy", "bio_policy"),
    *("data_inspection_failed", "prohibited_content", "misalignment_policy_violation"),
)
_BLOCKED = re.compile(
    r"content (management|filtering) policy|Content Exists Risk"
    r"|flagged as potentially violating|requires moderation.* flagged"
)
_BUDGET_SPENT = "max_tokens or model output limit was reached"
_NO_ROOM = re.compile(
    r"(?i)context[ _](length|window|limit|size)|is too long|input token count|tokens \+ `?max"
)
_TOO_LARGE = re.compile(r"(?i)too large|at most|less than|<=|>|maximum|range|exceed|between")
_NUMBER = re.compile(r"(?<![\w.-])\d{1,3}(?:,\d{3})+(?!\d)|(?<![\w.-])\d{1,9}(?![\w-])")
_BUDGET_FIELDS = ["max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens"]
_SMALLEST_BUDGET = 16


def is_blocked(failure: RequestFailed) -> bool:
    """Whether a provider's filter refuses this prompt, as it would on every try."""
    blocks = failure.code.lower() in _BLOCKING_CODES or _BLOCKED.search(failure.detail)
    return failure.status in (200, 400, 403, 451) and bool(blocks)


def spent_its_budget(failure: RequestFailed) -> bool:
    """Whether the model used all its tokens before any answer, which OpenAI reports as an error."""
    return failure.status == 400 and _BUDGET_SPENT in failure.detail


def room_in_context(failure: RequestFailed, budget: int) -> int | None:
    """The budget to try next, if the prompt and `budget` overflow the context. 0 if none fits.

    Servers word this in many ways, but all quote the context and the prompt's length.
    """
    if failure.status not in (400, 413, 422) or not _NO_ROOM.search(failure.detail):
        return None
    quoted = _numbers(failure.detail)
    sizes = sorted(n for n in quoted - {budget} if n - budget not in quoted)
    if len(sizes) == 1 and sizes[0] + budget in quoted:  # The budget is the whole context.
        sizes.append(budget)
    room = sizes[-1] - sizes[-2] if len(sizes) > 1 else budget
    if room < budget:
        return room
    return budget // 2 if budget >= 2 * _SMALLEST_BUDGET else 0


def most_tokens(failure: RequestFailed, budget: int) -> int | None:
    """The longest reply that the server allows, if it refuses `budget` as too large."""
    if failure.status not in (400, 422) or not _TOO_LARGE.search(failure.detail):
        return None
    smaller = [n for n in _numbers(failure.detail) if _SMALLEST_BUDGET <= n < budget]
    return max(smaller, default=None) if named_fields(failure, _BUDGET_FIELDS) else None


def _numbers(text: str) -> set[int]:
    return {int(number.replace(",", "")) for number in _NUMBER.findall(text)}
