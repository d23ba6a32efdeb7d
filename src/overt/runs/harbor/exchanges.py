"""`TrialExchanges`: turns the requests of one trial's agent into the steps of its sample."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, count

from overt.records import Completion, Ending, Message, SampleId, Start, Step, Tools, message_of
from overt.runs.endpoint.conversations import Exchange, bare_hash, restored, whole_hash
from overt.runs.endpoint.resolving import InForce
from overt.runs.endpoint.responses import NoRoom, describe_error
from overt.settings.agent import AgentSettings, is_users


class TrialExchanges:
    """Used from the endpoint's event loop alone.

    `on_step` gets each step. `on_limit` is called when the agent asks for more than `limits`
    allow, and `on_fault` when a request fails, since an agent may hide that and go on.
    """

    def __init__(
        self,
        sample: SampleId,
        limits: AgentSettings,
        on_step: Callable[[Step], None],
        on_limit: Callable[[], object],
        on_fault: Callable[[str], None],
    ) -> None:
        self._sample, self._limits = sample, limits
        self._on_step, self._on_limit, self._on_fault = on_step, on_limit, on_fault
        self._arrivals = count(1)
        self._waiting: dict[int, Exchange] = {}
        self._starts: dict[int, Start] = {}
        """By their hash, the messages with which each stored conversation begins."""
        self._reasoned: dict[int, Message] = {}
        self._last_hash, self._spent = 0, 0.0
        self._tools: dict[int, Tools | None] = {}
        self._is_closed = False
        self.steps = 0
        self.limit: Ending | None = None
        """The limit that has ended the agent's work, if one has."""
        self.waits: list[tuple[float, float, bool]] = []
        """When each request began and ended, as Unix times, and whether the agent gave it up."""

    async def admit(self) -> None:
        max_steps, max_cost = self._limits.max_steps or math.inf, self._limits.max_cost or math.inf
        if self.steps + len(self._waiting) >= max_steps:
            self.limit = "max_steps"
        elif self._spent >= max_cost:
            self.limit = "max_cost"
        elif not self._is_closed:
            return
        self._on_limit()
        await asyncio.Future()  # The agent would answer an error with more requests.

    def with_reasoning(self, messages: Sequence[Message]) -> tuple[Message, ...]:
        hashes = list(accumulate(messages, bare_hash, initial=0))[1:]
        replies = zip(messages, map(self._reasoned.get, hashes), strict=True)
        return tuple(
            restored(message, reply.reasoning, reply.signed_reasoning) if reply else message
            for message, reply in replies
        )

    def begin(
        self, messages: tuple[Message, ...], tools: Tools | None, draw: int | None
    ) -> Exchange:
        number, hashes = next(self._arrivals), list(accumulate(messages, whole_hash, initial=0))
        exchange = Exchange("", number, messages, tools, hashes, trial=self._sample)
        if not self._is_closed:
            self._waiting[number] = exchange
        return exchange

    def end(
        self, exchange: Exchange, outcome: Completion | Exception | None, settings: InForce | None
    ) -> None:
        if self._waiting.pop(exchange.step, None) is None:
            return
        seconds, now = time.monotonic() - exchange.began, time.time()
        self.waits.append((now - seconds, now, outcome is None))
        if isinstance(outcome, NoRoom):
            outcome = Completion(*self._sample, "", "context", outcome.tokens)
        elif isinstance(outcome, Exception):
            return
        self.steps += 1
        reply = outcome or Completion(*self._sample, "")
        named = self._sample._asdict()
        reply = replace(reply, **named, form="reply", turn=self.steps, token_ids=None)
        step = Step(reply, seconds=round(seconds, 3), settings=settings)
        self._on_step(self._with_new_messages(step, exchange))
        self._spent += reply.cost or 0
        is_unpriced = reply.cost is None and reply.completion_tokens
        if is_unpriced and self._limits.max_cost and is_users(self._limits.explain()["max_cost"]):
            self._on_fault("max_cost is set, but the server reports no cost; pass --prices")

    def refused(self, error: Exception) -> None:
        if not isinstance(error, NoRoom):
            self._on_fault(f"a request of the agent failed: {describe_error(error)}")

    def close(self) -> None:
        """Store each request that still waits as one that was given up."""
        self._is_closed = True
        for exchange in list(self._waiting.values()):
            self.end(exchange, None, None)

    def _with_new_messages(self, step: Step, exchange: Exchange) -> Step:
        """Give `step` what no earlier one holds. An agent may also cut or restart its history."""
        messages, hashes, problem = exchange.messages, exchange.hashes, self._sample.problem_id
        shared = next((key for key in reversed(hashes) if key in self._starts), 0)
        base = self._starts.get(shared, Start(problem, 1, 0))
        reply = message_of(step.reply)
        is_implied, self._last_hash = shared == self._last_hash, whole_hash(hashes[-1], reply)
        for length in range(base.messages + 1, len(hashes)):
            self._starts[hashes[length]] = Start(problem, step.number, length)
        self._starts[self._last_hash] = Start(problem, step.number, len(hashes))
        if reply.reasoning or reply.signed_reasoning:
            *_, key = accumulate([*messages, reply], bare_hash, initial=0)
            self._reasoned.setdefault(key, reply)
        tools_before, self._tools[step.number] = self._tools.get(base.step), exchange.tools
        return replace(
            step,
            start=None if is_implied else base,
            messages=messages[base.messages :],
            tools=None if exchange.tools == tools_before else exchange.tools or Tools("[]"),
        )
