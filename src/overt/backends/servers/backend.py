"""`ServerBackend`: generates through an inference server, with one request for each sample."""

import logging
import re
import threading
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, lru_cache, partial

from overt.backends.chat.settings import check_agreement
from overt.backends.protocol import Description, Job, Rendered
from overt.backends.servers.connection import Connection, RequestFailed
from overt.backends.servers.dialect import (
    Call,
    Dialect,
    Json,
    ServerInfo,
    example_call,
    server_seed,
)
from overt.backends.servers.dispatch import dispatch
from overt.backends.servers.extra_body import merged
from overt.backends.servers.finishing import finished
from overt.backends.servers.observations import Observations, Sameness
from overt.backends.servers.refusals import REFUSED_FIELDS, Refusals
from overt.backends.servers.templates import template_notes, unread_settings
from overt.backends.support import SupportRule, mark, refuse_unsupported
from overt.errors import ConfigError, InputError, ServerError
from overt.reasoning import FAMILIES
from overt.records import Completion, Prompt, Request, SampleId
from overt.settings.batching import BATCH_INVARIANT, ON_A_SERVER
from overt.settings.generation import GenerationSettings
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Entry, secrets_in
from overt.settings.loading import LoadSettings

logger = logging.getLogger(__name__)

_NO_ROOM = re.compile(r"(?i)context[ _](length|window|limit|size)|is too long|input token count")
_LIKE_A_SPECIAL_TOKEN = re.compile(r"<.+?>|\[.+?\]")
_SOURCES = {"model": "model", "provider": "provider", "fingerprint": "system_fingerprint"}


class ServerBackend:
    """Follows `Backend` and `Learner` of `overt.backends.protocol`. Opening sends no request."""

    def __init__(self, dialect: Dialect, model: str, base_url: str, settings: LoadSettings) -> None:
        self._dialect, self._settings = dialect, settings
        self._model = settings.served_model_name or model
        self._root = dialect.root(base_url)
        self._connection = Connection(self._root, settings, dialect, dialect.key_env)
        self._info: ServerInfo | None = None
        self._lock = threading.Lock()
        self._rendered = lru_cache(maxsize=4096)(self._ask_rendering)
        self._tokens_of = cache(self._tokenize)
        self._sampling_switch = cache(partial(dialect.sampling_switch, self._connection.glance))
        self.recall([])

    def load(self) -> None:
        self._inspected()

    def recall(
        self, earlier: Iterable[tuple[GenerationSettings, DecodeSettings, Mapping[str, Entry]]]
    ) -> None:
        self._refusals: dict[tuple[str, bool], Refusals] = {}
        self._observed = Observations()
        self._kept: dict[str, Entry] = {}
        for config, decoding, stored in earlier:
            known = stored[REFUSED_FIELDS].value if REFUSED_FIELDS in stored else ()
            self._refusals_of(self._checked(config, decoding, decoding.chat), decoding.chat, known)
            self._observed.recall(stored)
            # An earlier release sent this default to vLLM too, but recorded it as the server's.
            skipping = stored["skip_special_tokens"]
            if skipping.source == "server" and decoding.skip_special_tokens:
                self._kept["skip_special_tokens"] = skipping
        self._reported = self._learned()

    def has_news(self) -> bool:
        before, self._reported = self._reported, self._learned()
        return before != self._reported

    def describe(self, config: GenerationSettings, decoding: DecodeSettings) -> Description:
        info, entries = self._inspected(), self._checked(config, decoding, decoding.chat)
        context = {"context_size": Entry(info.context, "server")} if info.context else {}
        libraries = {self._dialect.name: info.version} if info.version else {}
        learned = self._kept | self._refusals_of(entries, decoding.chat).entries()
        learned |= self._observed.facts
        if decoding.chat and self._dialect.renders:
            learned = template_notes(self._rendered, info.template, decoding, entries) | learned
        return Description(
            {**context, **info.facts, BATCH_INVARIANT: ON_A_SERVER, **learned}, libraries
        )

    def render(
        self, prompt: Prompt, config: GenerationSettings, decoding: DecodeSettings
    ) -> Rendered:
        rendered, context = self._rendered(prompt, decoding), self._inspected().context
        if rendered.tokens is None:
            if config.max_length is not None:
                raise InputError(
                    f"max_length counts the prompt, but {self._root} cannot count tokens",
                    "pass --max_new_tokens in its place",
                )
            return rendered
        totals = [total - rendered.tokens for total in (config.max_length, context) if total]
        return replace(rendered, room=min(totals + list(filter(None, [config.max_new_tokens]))))

    def generate(self, job: Job) -> Generator[Completion, None, None]:
        if job.logprobs and not self._dialect.gives_logprobs:
            raise ConfigError(
                f"the {self._dialect.name} backend gives no token ids with log-probabilities "
                "from the raw logits",
                "remove logprobs, or use the torch, vllm or llamacpp backend",
            )
        shared = cache(partial(self._shared_call, job))
        shared(job.decoding.chat)
        switch = self._sampling_switch() if job.config.do_sample else {}
        render = lru_cache(4096)(partial(self.render, config=job.config, decoding=job.decoding))
        complete, sameness = partial(self._complete, job, shared, render, switch), Sameness()
        for done in dispatch(job.requests, complete, self._settings.max_requests):
            sameness.add(done)
            if job.on_reasoning and done.reasoning:
                job.on_reasoning(done.id, done.reasoning)
            if job.on_text and done.text:
                job.on_text(done.id, done.text)
            yield done
        self._observed.note_sameness(sameness, job.config)

    def close(self) -> None:
        self._connection.close()

    def _learned(self) -> tuple[object, ...]:
        refused = [(key, r.fields) for key, r in list(self._refusals.items()) if r.fields]
        return *refused, dict(self._observed.facts)

    def _inspected(self) -> ServerInfo:
        with self._lock:
            if self._info is None:
                with self._parsing():
                    self._info = self._dialect.inspect(self._model, self._connection.ask)
            return self._info

    def _checked(
        self, config: GenerationSettings, decoding: DecodeSettings, chat: bool
    ) -> dict[str, Entry]:
        """The marked entries. Raises if this server, or its template, would ignore one."""
        ignored = dict(self._inspected().ignored)
        if chat:
            check_agreement(decoding)
        if chat and self._dialect.renders:
            ignored |= unread_settings(self._rendered, decoding)
        rules = {name: SupportRule("unsupported", why) for name, why in ignored.items()}
        entries = mark({**self._dialect.rules, **rules}, config, decoding)
        refuse_unsupported(self._dialect.name, entries)
        return entries

    def _refusals_of(
        self, entries: Mapping[str, Entry], chat: bool, known: Collection[str] = ()
    ) -> Refusals:
        key = repr([(entry.value, entry.source) for entry in entries.values()]), chat
        return self._refusals.setdefault(key, Refusals(self._dialect, entries, known))

    def _ask_rendering(self, prompt: Prompt, decoding: DecodeSettings) -> Rendered:
        if not prompt:
            raise InputError("a server cannot continue an empty prompt", "give it some text")
        with self._parsing():
            return self._dialect.render(self._model, prompt, decoding, self._connection.ask)

    def _tokenize(self, text: str) -> list[int] | None:
        with self._parsing():
            return self._dialect.tokenize(self._model, text, self._connection.ask)

    def _single_tokens(self, texts: Iterable[str]) -> dict[str, int]:
        """Those of `texts` that are one token and may be special, each with its id."""
        likely = filter(_LIKE_A_SPECIAL_TOKEN.fullmatch, texts)
        return {text: ids[0] for text in likely if len(ids := self._tokens_of(text) or []) == 1}

    def _shared_call(self, job: Job, chat: bool) -> tuple[Call, Refusals]:
        """What the calls of `job` share, either for its conversations or for its plain texts."""
        config, decoding = job.config, job.decoding
        self._connection.hide(secrets_in(decoding.extra_body))
        refusals = self._refusals_of(self._checked(config, decoding, chat), chat)
        families = (marks for marks in FAMILIES if chat and self._single_tokens([marks.sign]))
        pieces = (p for m in families for p in _LIKE_A_SPECIAL_TOKEN.findall(m.start + m.end))
        call = replace(
            example_call(self._model, config, decoding, self._settings.stream),
            stop_tokens=tuple(self._single_tokens(config.stop_strings).values()),
            marks=self._single_tokens(pieces),
            logprobs=job.logprobs,
            info=self._inspected(),
        )
        return call, refusals

    def _complete(
        self,
        job: Job,
        shared: Callable[[bool], tuple[Call, Refusals]],
        render: Callable[[Prompt], Rendered],
        switch: Json,
        request: Request,
        sample: int,
        ended: threading.Event,
    ) -> Completion:
        config, sample_id = job.config, SampleId(request.task, request.problem_id, sample)
        rendered = render(request.prompt)
        budget = config.max_new_tokens if rendered.room is None else rendered.room
        if budget is None or budget < 1:
            return Completion(*sample_id, "", "context", rendered.tokens, 0)
        call, refusals = shared(not isinstance(request.prompt, str))
        seed = server_seed(job.decoding.seed, sample_id, request.turn)
        call = replace(call, prompt=request.prompt, rendered=rendered, seed=seed, budget=budget)
        route, body = self._dialect.request(call)

        def post(fields: Json) -> Json:
            return self._connection.send(
                route, merged(fields | switch, job.decoding.extra_body), ended
            )

        try:
            with self._parsing():
                answer = refusals.send(body, post)
                reply = self._dialect.reply(call, answer, self._connection.ask)
                done = finished(sample_id, reply, call, self._served_by(answer))
        except RequestFailed as failure:
            # A first prompt may fit with a smaller budget, which a run's later turns cannot change.
            outgrown = request.turn > 1 and _NO_ROOM.search(failure.detail)
            if not (outgrown or self._dialect.prompt_is_too_long(failure.detail)):
                raise
            logger.warning("problem %s does not fit: %s", request.problem_id, failure.detail)
            return Completion(*sample_id, "", "context", rendered.tokens, 0)
        if (
            done.reasoning
            and done.reasoning_tokens is None
            and (ids := self._tokenize(done.reasoning))
        ):
            done = replace(done, reasoning_tokens=min(len(ids), done.completion_tokens or len(ids)))
        with self._lock:
            self._observed.note_source(done)
            self._observed.note_length(done, budget)
        return done

    def _served_by(self, answer: Json) -> dict[str, str] | None:
        told = {key: answer.get(field) for key, field in _SOURCES.items()}
        quoted = self._connection.quoted
        return {
            key: quoted(name) for key, name in told.items() if name and isinstance(name, str)
        } or None

    @contextmanager
    def _parsing(self) -> Iterator[None]:
        """Report an answer of the wrong shape as the server's fault."""
        try:
            yield
        except (LookupError, TypeError, AttributeError, RecursionError) as error:
            raise ServerError(
                f"{self._root} does not answer as {self._dialect.name} does ({error!r})",
                "leave out --backend to have the server recognised, or pass the right one",
            ) from error
