"""`Dialect`: the requests and answers of one kind of server, with no connection and no state.

To add a server, add its name to `Server` in `settings/loading.py`, and write a module of that name
in `dialects/` whose `DIALECT` is an instance of its subclass.
"""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any, ClassVar, Protocol, TypeAlias
from urllib.parse import urlsplit

from overt.backends.interface import Rendered, sample_seed, seed_for
from overt.backends.support import SupportRule, SupportRules
from overt.errors import ConfigError, InputError, ServerError
from overt.records import Completion, Message, Prompt, Request, SampleId, Tools
from overt.settings.base import declarations
from overt.settings.generation import GenerationSettings
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Entry, show
from overt.settings.loading import LoadSettings

Json: TypeAlias = dict[str, Any]

_FIRST_SAMPLE = SampleId("", "0", 0)
_SEEDS = 2**31
"""Servers take a signed 32-bit seed, and one below 0 means random."""
PASTED_ROUTE = re.compile(r"/(chat/completions|completions?|responses|models|messages)$")
"""A route at the end of an address, as a provider's examples give it."""
REASONING_UNSEEN = SupportRule(
    "applied", "if true, it is sent, but the server does not show whether the model gets it"
)
"""The rule for `keep_reasoning` on a server that does not render prompts."""
_TOOL_FIELDS = ("tools", "tool_choice", "parallel_tool_calls")


class Ask(Protocol):
    """GETs a route, or POSTs `body` to it. The answer is {} if the server has no such route."""

    def __call__(self, route: str, body: Json | None = None) -> Json: ...


@dataclass(frozen=True)
class ServerInfo:
    """What a server reports about itself and its model."""

    version: str | None = None
    context: int | None = None
    facts: Mapping[str, Entry] = field(default_factory=dict)
    ignored: Mapping[str, str] = field(default_factory=dict)
    """Settings that this version accepts but ignores, each with the reason."""
    thinks: bool | None = None
    """Whether the model reasons unless it is told not to, if the server says."""
    template: str | None = None
    """The source of its Jinja chat template, if it shows that."""
    lacks_tools: bool = False
    """Whether it says that it cannot parse tool calls."""


@dataclass(frozen=True)
class Call:
    """Everything that is needed to request one sample from a server."""

    model: str
    prompt: Prompt
    rendered: Rendered
    config: GenerationSettings
    decoding: DecodeSettings
    budget: int
    sample: SampleId = _FIRST_SAMPLE
    seed: int = 0
    tools: Tools | None = None
    stop_tokens: tuple[int, ...] = ()
    """The stop strings that are special tokens, where the server needs their ids."""
    marks: Mapping[str, int] = field(default_factory=dict)
    """The model's reasoning marks that are single tokens, which a server may leave out."""
    base_url: str = ""
    stream: bool = False
    logprobs: bool = False
    info: ServerInfo = field(default_factory=ServerInfo)
    template: str = ""
    """The source of the model's chat template, if it is known."""
    prices: Mapping[str, float] = field(default_factory=dict)
    max_requests: int = 1
    is_reused: bool = False
    """Whether later requests are likely to begin with the whole of this prompt."""

    @property
    def host(self) -> str:
        return urlsplit(self.base_url).hostname or ""

    @property
    def chat(self) -> bool:
        return not isinstance(self.prompt, str)

    def for_sample(self, request: Request, number: int, rendered: Rendered) -> "Call":
        """Fill in what differs from one sample of a job to the next."""
        # Samples that are in flight together all write to a cache, and only later ones read it.
        has_later_samples = len(request.samples) >= 2 * self.max_requests
        return replace(
            self,
            is_reused=bool(request.tools) or request.turn > 1 or has_later_samples,
            prompt=request.prompt,
            rendered=rendered,
            sample=SampleId(request.task, request.problem_id, number),
            seed=seed_for(request, number, self.decoding.seed) % _SEEDS,
            tools=request.tools,
        )

    @property
    def stops(self) -> list[str]:
        """The stop strings to send. A chat gets none, as a server would cut its reasoning too."""
        return [] if self.chat else list(self.config.stop_strings)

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


class Fold:
    """Adds up the parts of a stream without keeping them.

    Texts and lists under the `growing` keys are appended. Any other key keeps its last value.
    """

    def __init__(self, *growing: str) -> None:
        self._growing = growing
        self._values: Json = {}
        self._texts: defaultdict[str, bytearray] = defaultdict(bytearray)

    def add(self, part: Json) -> None:
        for key, value in part.items():
            if value is None or value == "":
                continue
            if key not in self._growing:
                self._values[key] = value
            elif isinstance(value, list):
                self._values.setdefault(key, []).extend(value)
            else:
                self._texts[key] += value.encode("utf-8", "surrogatepass")

    def total(self) -> Json:
        texts = {key: text.decode("utf-8", "surrogatepass") for key, text in self._texts.items()}
        return self._values | texts


class Dialect(ABC):
    """Turns a call into one server's request, and its answer into a completion."""

    key_env: ClassVar[str]
    """The environment variable that the server's own tools read its key from."""
    own_host: ClassVar[str | None] = None
    """The provider's host, which gets the key in `key_env` even if no backend is named."""
    rules: ClassVar[SupportRules]
    """The settings that it applies; see `support.server_rules`. Any other is unsupported."""
    renamed: ClassVar[Mapping[str, str]] = {}
    """Fields that are sent under another name if the server refuses them."""
    gives_logprobs: ClassVar[bool] = False
    """Whether it returns the ids of the tokens, and their log-probabilities from the raw logits."""
    renders: ClassVar[bool] = False
    """Whether it shows what its chat template makes of a conversation."""
    takes_prefill: ClassVar[bool] = False
    """Whether every model on it can continue an assistant's message."""
    takes_names: ClassVar[bool] = False
    """Whether a message may give its author's name."""
    prompt_too_long: ClassVar[re.Pattern[str] | None] = None
    """Matches a refusal which says that the prompt alone overflows the context."""
    largest_whole_budget: ClassVar[float] = float("inf")
    """A request for more tokens asks for a stream, as the server would not wait for its end."""
    stops_only_streams: ClassVar[bool] = False
    """Whether it may write on for a client that has left, unless that asked for a stream."""

    own_routes: ClassVar[tuple[str, ...]] = ()
    """Recognises the server, if the address ends with one of these."""
    owned_by: ClassVar[str | None] = None
    """Recognises the server, if it gives this as a model's owner in `/v1/models`."""
    probes: ClassVar[tuple[tuple[str, str], ...]] = ()
    """Routes that recognise the server, each with a key that its answer must have."""
    weak_probes: ClassVar[tuple[tuple[str, str], ...]] = ()
    """Probes that other servers may pass too. Tried last, and only if `/v1/models` is refused."""

    @property
    def name(self) -> str:
        """The value of `--backend`, which is the name of the dialect's module."""
        return type(self).__module__.rpartition(".")[2].replace("_", "-")

    @abstractmethod
    def request(self, call: Call) -> tuple[str, Json]:
        """The route and the body. The body holds neutral values too, to override the server's."""

    @abstractmethod
    def reply(self, call: Call, answer: Json, ask: Ask) -> Completion:
        """Read the `answer` to `call`, with only such reasoning set apart as the server has."""

    @abstractmethod
    def join(self, events: Iterable[Json]) -> Json:
        """Add up a stream's events as they arrive, ignoring any text after the reply's end."""

    @abstractmethod
    def piece(self, event: Json) -> tuple[str, str]:
        """The text that one event of a stream adds, and the reasoning that the server set apart."""

    def is_verbatim(self, call: Call, event: Json, sets_apart: bool) -> bool:
        """False if, from this event on, the pieces may not add up to the text of `reply`.

        `sets_apart` says that the server is known to take the reasoning out of the text.
        """
        return True

    def root(self, base_url: str) -> str:
        """The URL that routes are appended to."""
        return PASTED_ROUTE.sub("", base_url.partition("?")[0].rstrip("/")).removesuffix("/v1")

    def is_own_host(self, base_url: str) -> bool:
        address = urlsplit(base_url)
        return address.scheme == "https" and address.hostname == self.own_host

    def headers(self, key: str | None, base_url: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def inspect(self, model: str, ask: Ask) -> ServerInfo:
        return ServerInfo()

    def check(self, prompt: Prompt, decoding: DecodeSettings, tools: Tools | None) -> None:
        """Refuse a prompt or tools that this kind of server cannot take."""
        return

    def render(
        self,
        model: str,
        prompt: Prompt,
        decoding: DecodeSettings,
        ask: Ask,
        tools: Tools | None = None,
    ) -> Rendered:
        """The text that the model gets, and its count of tokens, as far as the server tells."""
        self.check(prompt, decoding, tools)
        if tools and (clashes := [name for name in _TOOL_FIELDS if name in decoding.extra_body]):
            raise InputError(
                f"extra_body has {clashes[0]}, which would replace that of the request",
                f"remove {clashes[0]} from extra_body",
            )
        if isinstance(prompt, str):
            if tools:
                raise InputError("tools need a conversation, not plain text", "pass --chat")
            return Rendered(prompt)
        if not self.takes_names and any(turn.name and turn.role != "tool" for turn in prompt):
            raise InputError(
                f"the {self.name} backend has no field for a message's name", "remove it"
            )
        lines = ["[tools]", tools.text] if tools else []
        for turn in prompt:
            lines += [f"[{turn.role}]", turn.content]
            lines += [f"[call {call.name}]\n{call.arguments_text}" for call in turn.tool_calls]
        return Rendered("\n".join(lines))

    def tokenize(self, model: str, text: str, ask: Ask) -> list[int]:
        """The ids of `text` with no token added, or none if the server does not tell."""
        return []

    def sampling_switch(self, get: Callable[[str], Json]) -> Json:
        """Fields without which this server would ignore a temperature."""
        return {}

    def explain_refusal(self, refusal: str, call: Call) -> InputError | None:
        """The error for a refusal that a setting causes, so that every request would get it."""
        tools = call.tools
        asked = (
            {"tool_choice": tools.choice != "auto", "parallel_tool_calls": not tools.parallel}
            if tools
            else {}
        )
        for name in (name for name, is_sent in asked.items() if is_sent and name in refusal):
            return InputError(f"the server refuses {name}: {refusal}", f"remove {name}")
        return None

    def as_reply(self, body: Json, failure: object) -> Json | None:
        """The answer or last event that `failure` stands for, if it reports a malformed call."""
        return None


def dialect_of(server: str) -> Dialect:
    """The dialect of `server`, which is one of `SERVERS`."""
    dialect: Dialect = import_module(f"{__package__}.dialects.{server.replace('-', '_')}").DIALECT
    return dialect


def is_prefilled(prompt: Prompt) -> bool:
    """Whether `prompt` is a conversation whose last message the model has to continue."""
    return not isinstance(prompt, str) and prompt[-1].role == "assistant"


def cannot_continue(why: str, fix: str = "use a backend that can, such as vllm") -> InputError:
    return InputError(
        f"the conversation ends with an assistant message, which cannot be continued: {why}",
        f"remove that message (in a run: --prefill ''), or {fix}",
    )


def refused_value(name: str, entry: Entry, refusal: str, fix: str) -> ConfigError:
    return ConfigError(
        f"{name} is {show(entry.value)}, which the server refuses: {refusal}\n"
        f"  set by: {entry.origin or 'an argument'}",
        fix,
    )


def broken_off(reason: object) -> ServerError:
    """The error for an answer that neither the model nor a limit ended."""
    named = isinstance(reason, str) and re.fullmatch(r"[\w :-]{1,60}", reason)
    why = f"for the reason {reason}" if named else "and gave no reason"
    return ServerError(f"the server broke off its answer, {why}", "run the same command again")


def count_at(answer: object, *path: str) -> int | None:
    """The count of tokens under the keys `path`, or None unless it is a plausible whole number."""
    for key in path:
        answer = answer.get(key) if isinstance(answer, dict) else None
    return answer if type(answer) is int and 0 <= answer < 2**31 else None


def joined_text(parts: Iterable[Json], key: str) -> str:
    """The texts under `key`, in order. Raises `TypeError` if one is no text."""
    return "".join(part[key] for part in parts if part.get(key) is not None)


def is_before(version: str | None, bound: tuple[int, ...]) -> bool:
    numbers = tuple(map(int, re.findall(r"\d{1,9}", version or "")))
    # A build from source calls itself 0.0.0.
    return any(numbers[:2]) and numbers < bound


def example_call(
    model: str, config: GenerationSettings, decoding: DecodeSettings, load: LoadSettings
) -> Call:
    """The call for a first sample, with words in angle brackets for what the prompt decides."""
    text = f"{config.prefix}<prompt>"
    prompt: Prompt = text
    if decoding.chat:
        system = (
            [] if decoding.system_prompt is None else [Message("system", decoding.system_prompt)]
        )
        prompt, text = (*system, Message("user", text)), "<the chat, in the server's template>"
    # The budget under max_length is known only once a prompt has been counted.
    budget: Any = config.max_new_tokens or f"<{config.max_length} less the prompt's tokens>"
    call = Call(model, prompt, Rendered(text), config, decoding, budget)
    seed = sample_seed(decoding.seed, _FIRST_SAMPLE) % _SEEDS
    return replace(
        call,
        seed=seed,
        base_url=load.base_url or "",
        stream=load.stream,
        prices=load.prices,
        max_requests=load.max_requests,
    )
