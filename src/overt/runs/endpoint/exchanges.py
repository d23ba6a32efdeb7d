"""`Endpoint`: gets each reply from the backend under the request's settings, and records it."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Protocol, TypeAlias
from weakref import WeakKeyDictionary

from overt.backends.interface import Backend, Job, Learner, sample_seed
from overt.errors import ServerError
from overt.models.model import GENERATE, digest_of
from overt.models.spec import ResolvedGeneration
from overt.records import Completion, Message, Prompt, Request, SampleId, Tools
from overt.runs.endpoint.batches import Batches
from overt.runs.endpoint.conversations import TASK, Exchange
from overt.runs.endpoint.requests import ClientRequest
from overt.runs.endpoint.resolving import (
    InForce,
    RequestResolver,
    RequestSettings,
    blamed_on_a_field,
    values_in_force,
)
from overt.runs.endpoint.responses import NoRoom
from overt.settings.layers import Entry

OnPiece: TypeAlias = Callable[[str, bool], object]
"""Takes a piece of a reply, and whether it is reasoning. It is called from another thread."""

PLAIN_PROMPT = "prompt"
"""The role under which the text of a plain completion is stored."""


class ExchangeLog(Protocol):
    """Records the exchanges of those who have one key."""

    async def admit(self) -> None:
        """Wait until a request may go to the model, which may be never."""

    def with_reasoning(self, messages: Sequence[Message]) -> tuple[Message, ...]:
        """`messages` with the reasoning of earlier replies, which many clients leave out."""

    def begin(
        self, messages: tuple[Message, ...], tools: Tools | None, draw: int | None
    ) -> Exchange: ...

    def end(
        self, exchange: Exchange, outcome: Completion | Exception | None, settings: InForce
    ) -> None:
        """Store the reply, or why there is none. None says that the client has left."""

    def refused(self, error: Exception) -> None:
        """Hear of a request that gets an error, whether or not it reached the model."""


class Endpoint:
    """Used from one event loop. The backend must be loaded.

    `stored` gives the settings of the folder, and `on_facts` hears when a server has changed them.
    """

    def __init__(
        self,
        backend: Backend,
        resolver: RequestResolver,
        stored: Callable[[], Mapping[str, Entry]],
        on_facts: Callable[[], object],
    ) -> None:
        self.model, self.resolver = resolver.spec.name, resolver
        self._backend, self._stored, self._on_facts = backend, stored, on_facts
        self._learner = backend if isinstance(backend, Learner) else None
        self._batches = Batches(backend, is_served=resolver.spec.load.is_served)
        self._listeners: dict[str, tuple[OnPiece, list[str]]] = {}
        self._in_force: WeakKeyDictionary[RequestSettings, InForce]
        self._in_force = WeakKeyDictionary()
        self._numbers = count(1)

    @property
    def context_size(self) -> int | None:
        entry = self._stored().get("context_size")
        return entry.value if entry else None

    async def reply(
        self,
        log: ExchangeLog,
        request: ClientRequest,
        settings: RequestSettings,
        index: int,
        on_piece: OnPiece,
    ) -> Completion:
        """The request's choice `index`. Cancelling this stops the backend's work on it."""
        await log.admit()
        prompt, choice = request.prompts[index // request.n], index % request.n
        if isinstance(prompt, str):
            messages: tuple[Message, ...] = (Message(PLAIN_PROMPT, prompt),)
        else:
            prompt = messages = self._with_reasoning(log, prompt, settings.generation)
        prompt = settings.generation.finish(prompt)
        try:
            in_force = await self._values_in_force(settings)
        except Exception as error:
            raise blamed_on_a_field(error, request) from None
        draw = choice if settings.is_seeded else None
        exchange = log.begin(messages, request.tools, draw)
        outcome: Completion | Exception | None = None
        try:
            reply = await self._generate(request, settings, prompt, exchange, index, on_piece)
            outcome = reply
            if self._learner and self._learner.facts_changed():
                self._in_force.clear()
                await asyncio.to_thread(self._on_facts)
            in_force = await self._values_in_force(settings)
            return reply
        except Exception as error:
            outcome = blamed_on_a_field(error, request)
            raise outcome from None
        finally:
            log.end(exchange, outcome, in_force)

    def close(self) -> None:
        self._batches.close()

    def _with_reasoning(
        self, log: ExchangeLog, messages: tuple[Message, ...], generation: ResolvedGeneration
    ) -> tuple[Message, ...]:
        restored = log.with_reasoning(messages)
        if generation.decoding.keep_reasoning is not False and restored != messages:
            self.resolver.say_once(
                "keep_reasoning",
                "a client leaves out earlier reasoning, and Overt puts it back; "
                "--keep_reasoning false leaves it out",
            )
        return restored

    async def _values_in_force(self, settings: RequestSettings) -> InForce:
        """Raises if the backend's model or template cannot honour one of them."""
        if (in_force := self._in_force.get(settings)) is None:
            generation, describe = settings.generation, self._backend.describe
            described = await asyncio.to_thread(describe, generation.config, generation.decoding)
            entries = {**generation.entries, **described.entries}
            in_force = values_in_force(entries, self._stored())
            self._in_force[settings] = in_force
        return in_force

    async def _generate(
        self,
        request: ClientRequest,
        settings: RequestSettings,
        prompt: Prompt,
        exchange: Exchange,
        index: int,
        on_piece: OnPiece,
    ) -> Completion:
        config, decoding = settings.generation.config, settings.generation.decoding
        job = Job(config, decoding, may_continue=True, has_turns=True, has_many_callers=True)
        if request.stream:
            on_text, on_reasoning = partial(self._pass_on, False), partial(self._pass_on, True)
            job = replace(job, on_text=on_text, on_reasoning=on_reasoning)
        # A client's seed gives the sample of `Model.generate`, whose hash of a prompt is slow.
        prompt_name = f"{request.checksum}/{index // request.n}"
        prompt_name = f"{digest_of(prompt)}/0" if settings.is_seeded else prompt_name
        seed = sample_seed(decoding.seed, SampleId(GENERATE, prompt_name, exchange.draw))
        if exchange.trial:
            seed = sample_seed(decoding.seed, exchange.trial, exchange.step)
        name, abandoned = f"request {next(self._numbers)}", Future[None]()
        asked = Request(
            TASK, name, prompt, (index % request.n,), exchange.step, request.tools, seed, abandoned
        )
        streamed: list[str] = []
        self._listeners[name] = on_piece, streamed
        try:
            answer = self._batches.submit((settings.batch, request.stream), job, asked)
            reply = await asyncio.wrap_future(answer)
        except asyncio.CancelledError:
            abandoned.set_result(None)
            raise
        finally:
            del self._listeners[name]
        if reply.finish_reason == "context" and not (reply.completion_tokens or reply.text):
            raise NoRoom(reply.prompt_tokens)
        if request.stream and "".join(streamed) != reply.text:
            message = "the text that was streamed has turned out to be reasoning"
            raise ServerError(message, "send the request again")
        return reply if isinstance(prompt, str) else replace(reply, form="reply")

    def _pass_on(self, is_reasoning: bool, sample: SampleId, text: str) -> None:
        if listener := self._listeners.get(sample.problem_id):
            on_piece, streamed = listener
            if not is_reasoning:
                streamed.append(text)
            on_piece(text, is_reasoning)
