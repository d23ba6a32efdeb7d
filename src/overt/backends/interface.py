"""The interface of every backend: in a session, it turns requests into completions."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from overt.errors import ServerError
from overt.records import Completion, Prompt, Request, SampleId, Tools
from overt.settings.generation import GenerationSettings
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Entry


@dataclass(frozen=True)
class Job:
    """What the requests of a session share.

    The prompts already contain `prefix` and `system_prompt`. Only a prompt that is a conversation
    goes through the chat template. `Request.samples` numbers the completions that are wanted; in a
    beam search, sample `i` is the `i`-th best beam.
    """

    config: GenerationSettings
    decoding: DecodeSettings
    on_text: Callable[[SampleId, str], None] | None = None
    """Streams each sample's text. The pieces are final, and add up to the completion."""
    logprobs: bool = False
    """Fill in `Completion.logprobs`. A backend that cannot raises a `ConfigError`."""
    on_reasoning: Callable[[SampleId, str], None] | None = None
    """Streams each sample's reasoning, which `on_text` leaves out."""
    may_continue: bool = False
    """Whether a later job may go on from these texts, so that their KV cache is worth keeping."""
    has_turns: bool = False
    """The same for later requests of this job."""
    has_many_callers: bool = False
    """Its requests are unrelated. One that a server fails says nothing of the others, so the
    failure goes to its future alone, and the session goes on."""


@dataclass(frozen=True)
class Rendered:
    """A prompt as the model gets it. A backend leaves None where it cannot know."""

    text: str
    tokens: int | None = None
    room: int | None = None
    """New tokens that the context and the length limit allow; below 1 the prompt does not fit."""


@dataclass(frozen=True)
class Description:
    """Values that a backend chooses or finds out, to be shown and stored with the settings."""

    entries: Mapping[str, Entry] = field(default_factory=dict)
    """Replaces settings such as `device=auto`, and adds facts such as `decoding_path`."""
    libraries: Mapping[str, str] = field(default_factory=dict)


class Session(Protocol):
    """Takes requests at any time. One thread at a time calls `advance`."""

    @property
    def has_room(self) -> bool:
        """Whether more requests would help to keep it busy. It takes them in any case."""

    def submit(self, request: Request) -> list[Future[Completion]]:
        """A future for each sample. One that gets no answer holds the error, or is cancelled.

        A prompt that does not fit gives empty texts that end with `context`.
        """

    def advance(self) -> bool:
        """Do a short piece of the work. False if all that is left is to wait for the futures."""


class Backend(Protocol):
    """Runs a model. Opening one is cheap: it checks the load settings, and reads no weights."""

    def load(self) -> None:
        """Read the weights, or reach the server. Does nothing the second time."""

    def describe(self, config: GenerationSettings, decoding: DecodeSettings) -> Description:
        """Report what would run. Works before `load`, and raises if `config` does not suit."""

    def render(
        self,
        prompt: Prompt,
        config: GenerationSettings,
        decoding: DecodeSettings,
        tools: Tools | None = None,
    ) -> Rendered:
        """The prompt after the chat template, with its token counts. Works before `load`."""

    def session(self, job: Job) -> AbstractContextManager[Session]:
        """Open a session. Several may be open at once, in any threads.

        A fault of the machine or the server raises a `MachineError`, from `advance` or on leaving.
        """

    def close(self) -> None:
        """Free the weights or the connections."""


@runtime_checkable
class Learner(Protocol):
    """A backend whose description grows as it generates, as a server's does with its answers."""

    def restore(
        self, earlier: Iterable[tuple[GenerationSettings, DecodeSettings, Mapping[str, Entry]]]
    ) -> None:
        """Begin a run: forget all but what it stored, as the settings of each task with samples."""

    def facts_changed(self) -> bool:
        """Whether `describe` would say something new since the last call."""

    def revised(self, completion: Completion, decoding: DecodeSettings) -> Completion:
        """An earlier chat reply, as it reads with what later ones have shown of the template."""


def futures_for(request: Request) -> dict[SampleId, Future[Completion]]:
    return {SampleId(request.task, request.problem_id, n): Future() for n in request.samples}


def sample_seed(seed: int, sample: SampleId, turn: int = 1) -> int:
    """The 63-bit seed of one sample's own random generator. Each `turn` has its own."""
    key = [seed, *sample] if turn == 1 else [seed, *sample, turn]
    digest = hashlib.sha256(json.dumps(key).encode()).digest()
    return int.from_bytes(digest[:8], "big") >> 1


def seed_for(request: Request, number: int, seed: int) -> int:
    """The seed of the request's sample `number`, in a job whose own is `seed`."""
    if request.seed is not None:
        return request.seed
    return sample_seed(seed, SampleId(request.task, request.problem_id, number), request.turn)


class SamplesLeft(ServerError):
    """The session ran to its end, but some of its requests got no answer."""
