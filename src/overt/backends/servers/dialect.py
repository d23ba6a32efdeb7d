"""`Dialect`: the requests and answers of one kind of server, with no connection and no state.

To add a server, add its name to `Server` in `settings/loading.py`, and write a module of that name
in this folder whose `DIALECT` is an instance of its subclass.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, ClassVar, Protocol, TypeAlias

from overt.backends.protocol import Rendered, sample_seed
from overt.backends.support import SupportRules
from overt.records import FinishReason, Prompt, SampleId
from overt.settings.base import declarations
from overt.settings.generation import GenerationSettings
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Entry

Json: TypeAlias = dict[str, Any]


class Ask(Protocol):
    """GETs a route, or POSTs `body` to it. None means that the server has no such route."""

    def __call__(self, route: str, body: Json | None = None) -> Json | None: ...


@dataclass(frozen=True)
class Call:
    """Everything that is needed to request one sample from a server."""

    model: str
    prompt: Prompt
    rendered: Rendered
    config: GenerationSettings
    decoding: DecodeSettings
    seed: int
    budget: int
    stop_tokens: tuple[int, ...] = ()
    """The stop strings that are special tokens, where the server needs their ids."""

    def sampling(self, *filters: str) -> Json:
        """The temperature and the named `filters`. Greedy is temperature 0 and no filter."""
        if self.config.do_sample:
            return {name: getattr(self.config, name) for name in ("temperature", *filters)}
        declared = declarations(GenerationSettings)
        return {"temperature": 0.0} | {name: declared[name].default for name in filters}

    def repeat_penalty(self) -> Json:
        """The repetition penalty over the whole prompt, in llama.cpp's and Ollama's fields."""
        penalty = self.config.repetition_penalty
        # A window that covers any prompt. Some servers read -1 as everything, others as off.
        return {"repeat_penalty": penalty, "repeat_last_n": 0 if penalty == 1 else 2**20}


@dataclass(frozen=True)
class Reply:
    """A server's answer, before it is cut at the stop strings."""

    text: str
    reason: FinishReason
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    token_ids: tuple[int, ...] | None = None


@dataclass(frozen=True)
class ServerInfo:
    """What a server reports about itself and its model."""

    version: str | None = None
    context: int | None = None
    facts: Mapping[str, Entry] = field(default_factory=dict)
    ignored: Mapping[str, str] = field(default_factory=dict)
    """Settings that this version accepts but ignores, each with the reason."""


class Dialect(ABC):
    """Turns a call into one server's request, and its answer into a reply."""

    key_env: ClassVar[str]
    """The environment variable that the server's own tools read its key from."""
    rules: ClassVar[SupportRules]
    """The settings that it applies; see `support.server_rules`. Any other is unsupported."""

    owned_by: ClassVar[str | None] = None
    """Recognises the server, if it gives this as a model's owner in `/v1/models`."""
    probes: ClassVar[tuple[tuple[str, str], ...]] = ()
    """Routes that recognise the server, each with a key that its answer must have."""
    weak_probes: ClassVar[tuple[tuple[str, str], ...]] = ()
    """Probes that other servers may pass too. Tried last, and only if `/v1/models` is refused."""

    @property
    def name(self) -> str:
        """The value of `--backend`, which is the name of the dialect's module."""
        return type(self).__module__.rpartition(".")[2]

    @abstractmethod
    def request(self, call: Call) -> tuple[str, Json]:
        """The route and the body. The body holds neutral values too, to override the server's."""

    @abstractmethod
    def reply(self, call: Call, answer: Json, ask: Ask) -> Reply:
        """Read the server's `answer` to `call`."""

    def root(self, base_url: str) -> str:
        """The URL that routes are appended to."""
        return base_url.rstrip("/").removesuffix("/v1")

    def inspect(self, model: str, ask: Ask) -> ServerInfo:
        return ServerInfo()

    def render(self, model: str, prompt: Prompt, ask: Ask) -> Rendered:
        """The text that the model gets, and its count of tokens, as far as the server tells."""
        if isinstance(prompt, str):
            return Rendered(prompt)
        return Rendered("\n".join(f"[{turn.role}]\n{turn.content}" for turn in prompt))

    def stop_tokens(self, model: str, stops: tuple[str, ...], ask: Ask) -> tuple[int, ...]:
        """The ids of stop strings that are special tokens, which may leave no text to match."""
        return ()

    def prompt_is_too_long(self, refusal: str) -> bool:
        """Whether a refusal says that the prompt alone overflows the context."""
        return False

    def rewrite_for(self, refusal: str) -> tuple[str, Callable[[Json], Json]] | None:
        """If the server rejected a field that can be renamed or dropped, say how.

        Returns a warning, and a function that rewrites the body of a request.
        """
        return None


def dialect_of(server: str) -> Dialect:
    """The dialect of `server`, which is one of `SERVERS`."""
    dialect: Dialect = import_module(f"{__package__}.{server}").DIALECT
    return dialect


def server_seed(seed: int, sample: SampleId) -> int:
    """A sample's seed in 31 bits. Servers take a signed 32-bit seed; negative means random."""
    return sample_seed(seed, sample) % 2**31


def prompt_field(prompt: Prompt) -> Json:
    if isinstance(prompt, str):
        return {"prompt": prompt}
    return {"messages": [{"role": turn.role, "content": turn.content} for turn in prompt]}
