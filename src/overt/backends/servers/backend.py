"""`ServerBackend`: generates through an inference server, with one request for each sample."""

import logging
import re
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, lru_cache, partial

from overt.backends.chat.files import read_template
from overt.backends.chat.settings import check_agreement
from overt.backends.interface import Description, Job, Rendered, Session
from overt.backends.servers.budgets import Budgets
from overt.backends.servers.callers import Caller
from overt.backends.servers.connection import Connection, RequestFailed
from overt.backends.servers.dialect import Ask, Call, Dialect, Json, ServerInfo, example_call
from overt.backends.servers.dispatch import Complete, ServerSession
from overt.backends.servers.endings import (
    is_blocked,
    most_tokens,
    room_in_context,
    spent_its_budget,
)
from overt.backends.servers.extra_body import merged
from overt.backends.servers.finishing import finished
from overt.backends.servers.live.job import LiveJob
from overt.backends.servers.live.reply import LiveReply
from overt.backends.servers.observations import Observations, Sameness
from overt.backends.servers.openings import Openings
from overt.backends.servers.refusals import REFUSED_FIELDS, Refusals
from overt.backends.servers.renderings import Renderings
from overt.backends.servers.templates import template_notes, unread_settings
from overt.backends.support import SupportRule, mark, refuse_unsupported
from overt.checkpoints.model_files import ModelFiles
from overt.errors import ConfigError, InputError, ServerError
from overt.reasoning.marks import FAMILIES
from overt.records import Completion, Prompt, Request, Tools
from overt.settings.batching import BATCH_INVARIANT, ON_A_SERVER
from overt.settings.generation import GenerationSettings
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Entry
from overt.settings.loading import LoadSettings
from overt.settings.secrets import secrets_in

logger = logging.getLogger(__name__)

_LIKE_A_SPECIAL_TOKEN = re.compile(r"<.+?>|\[.+?\]")
_MOST_CONFIGS = 256
_SOURCES = {"model": "model", "provider": "provider", "fingerprint": "system_fingerprint"}


class _Rejected(Exception):
    """A request failed for its prompt or its budget, so leaving out a field would not help."""

    def __init__(self, room: int, block_reason: str | None = None) -> None:
        self.room, self.block_reason = room, block_reason


class ServerBackend:
    """Follows `Backend` and `Learner` of `overt.backends.interface`. Opening sends no request."""

    def __init__(
        self, dialect: Dialect, model: str, files: ModelFiles | None, settings: LoadSettings
    ) -> None:
        self._dialect, self._files, self._settings = dialect, files, settings
        self._model = settings.served_model_name or model
        self._root = dialect.root(settings.base_url or "")
        self._connection = Connection(self._root, settings, dialect)
        self._info: ServerInfo | None = None
        self._lock = threading.Lock()
        self._renderings = Renderings()
        self._probed = lru_cache(_MOST_CONFIGS)(self._ask_rendering)
        self._tokens_of = lru_cache(_MOST_CONFIGS)(self._tokenize)
        self._sampling_switch = cache(
            partial(dialect.sampling_switch, self._connection.get_ignoring_errors)
        )
        self.restore([])

    def load(self) -> None:
        self._inspected()

    def restore(
        self, earlier: Iterable[tuple[GenerationSettings, DecodeSettings, Mapping[str, Entry]]]
    ) -> None:
        self._refusals: dict[tuple[str, bool], Refusals] = {}
        self._observed, self._budgets = Observations(), Budgets()
        # A server that renders prompts shows with each whether it opens the reasoning.
        self._openings = Openings(None if self._dialect.renders else self._files)
        for config, decoding, stored in earlier:
            known = stored[REFUSED_FIELDS].value if REFUSED_FIELDS in stored else ()
            self._refusals_of(self._checked(config, decoding, decoding.chat), decoding.chat, known)
            self._observed.recall(stored)
            self._budgets.recall(stored)
            self._openings.recall(decoding, stored)
        self._reported = self._learned()

    def facts_changed(self) -> bool:
        before, self._reported = self._reported, self._learned()
        return before != self._reported

    def revised(self, completion: Completion, decoding: DecodeSettings) -> Completion:
        return self._openings.revised(decoding, completion)

    def describe(self, config: GenerationSettings, decoding: DecodeSettings) -> Description:
        info, entries = self._inspected(), self._checked(config, decoding, decoding.chat)
        context = {"context_size": Entry(info.context, "server")} if info.context else {}
        libraries = {self._dialect.name: info.version} if info.version else {}
        learned = self._refusals_of(entries, decoding.chat).entries()
        learned |= self._observed.facts | self._observed.overruled(entries)
        if (fitted := self._budgets.fitted(config, decoding, info)) is not config:
            budget, sent_as = (
                fitted.explain()["max_new_tokens"],
                (entries | learned)["max_new_tokens"],
            )
            learned["max_new_tokens"] = replace(budget, note=sent_as.note, support="applied")
        if decoding.chat:
            learned |= self._openings.entries(decoding)
        if decoding.chat and self._dialect.renders:
            learned = template_notes(self._probed, info.template, decoding, entries) | learned
        return Description(
            {**context, **info.facts, BATCH_INVARIANT: ON_A_SERVER, **learned}, libraries
        )

    def render(
        self,
        prompt: Prompt,
        config: GenerationSettings,
        decoding: DecodeSettings,
        tools: Tools | None = None,
    ) -> Rendered:
        key = prompt, decoding, tools
        rendered = self._renderings.take(key) or self._ask_rendering(*key)
        if rendered.tokens is not None:
            self._renderings.keep(key, rendered)
        return self._with_room(rendered, config)

    @contextmanager
    def session(self, job: Job) -> Iterator[Session]:
        if job.logprobs and not self._dialect.gives_logprobs:
            raise ConfigError(
                f"the {self._dialect.name} backend gives no token ids with log-probabilities "
                "from the raw logits",
                "remove logprobs, or use the torch, vllm or llamacpp backend",
            )
        shared = cache(partial(self._shared_call, job))
        shared(job.decoding.chat)
        switch = self._sampling_switch() if job.config.do_sample else {}
        streams = job.on_text or job.on_reasoning
        live = LiveJob(job, self._dialect, self._openings) if streams else None
        sameness = Sameness()

        def prepare(request: Request) -> Complete:
            key = request.prompt, job.decoding, request.tools
            first_sample = threading.Lock()
            rendered: Rendered | None = None

            def complete(number: int, caller: Caller) -> Completion:
                nonlocal rendered
                call, refusals = shared(not isinstance(request.prompt, str))
                with first_sample:
                    rendered = rendered or self._renderings.take(key)
                    rendered = rendered or self._ask_rendering(*key, self._ask_as(caller))
                call = call.for_sample(request, number, self._with_room(rendered, job.config))
                ask = partial(self._complete, refusals, switch, caller)
                done = live.sample(call, ask) if live else ask(call)
                # Only on the first turn do a problem's samples share their prompt.
                if request.turn == 1 and not job.has_many_callers:
                    with self._lock:
                        sameness.add(done)
                return done

            return complete

        limit = self._settings.max_requests
        with ServerSession(prepare, limit, has_many_callers=job.has_many_callers) as session:
            yield session
        self._observed.note_sameness(sameness, job.config)

    def close(self) -> None:
        self._connection.close()

    def _learned(self) -> tuple[object, ...]:
        refused = {key: r.fields for key, r in self._refusals.copy().items() if r.fields}
        return refused, dict(self._observed.facts), self._budgets.most, self._openings.count()

    def _inspected(self) -> ServerInfo:
        with self._lock:
            if self._info is None:
                with self._parsing():
                    self._info = self._dialect.inspect(
                        self._model, self._connection.request_optional
                    )
            return self._info

    def _checked(
        self, config: GenerationSettings, decoding: DecodeSettings, chat: bool
    ) -> dict[str, Entry]:
        """The marked entries. Raises if this server, or its template, would ignore one."""
        ignored = dict(self._inspected().ignored)
        if chat:
            check_agreement(decoding)
        if chat and self._dialect.renders:
            ignored |= unread_settings(self._probed, decoding)
        rules = {name: SupportRule("unsupported", why) for name, why in ignored.items()}
        entries = mark({**self._dialect.rules, **rules}, config, decoding)
        refuse_unsupported(self._dialect.name, entries)
        return entries

    def _refusals_of(
        self, entries: Mapping[str, Entry], chat: bool, known: Collection[str] = ()
    ) -> Refusals:
        key = repr([(entry.value, entry.source) for entry in entries.values()]), chat
        with self._lock:
            refusals = self._refusals.pop(key, None) or Refusals(self._dialect, entries, known)
            if len(self._refusals) >= _MOST_CONFIGS:  # Each caller may bring values of its own.
                del self._refusals[next(iter(self._refusals))]
            self._refusals[key] = refusals
        return refusals

    def _ask_as(self, caller: Caller) -> Ask:
        return partial(self._connection.request_optional, caller=caller)

    def _ask_rendering(
        self,
        prompt: Prompt,
        decoding: DecodeSettings,
        tools: Tools | None = None,
        ask: Ask | None = None,
    ) -> Rendered:
        if not prompt:
            raise InputError("a server cannot continue an empty prompt", "give it some text")
        with self._parsing():
            return self._dialect.render(
                self._model, prompt, decoding, ask or self._connection.request_optional, tools
            )

    def _with_room(self, rendered: Rendered, config: GenerationSettings) -> Rendered:
        context = self._inspected().context
        if rendered.tokens is None:
            if config.max_length is not None:
                raise InputError(
                    f"max_length counts the prompt, but {self._root} cannot count tokens",
                    "pass --max_new_tokens in its place",
                )
            return rendered
        totals = [total - rendered.tokens for total in (config.max_length, context) if total]
        return replace(rendered, room=min(totals + list(filter(None, [config.max_new_tokens]))))

    def _tokenize(self, text: str) -> list[int]:
        with self._parsing():
            return self._dialect.tokenize(self._model, text, self._connection.request_optional)

    def _single_tokens(self, texts: Iterable[str]) -> dict[str, int]:
        """Those of `texts` that are one token and may be special, each with its id."""
        likely = filter(_LIKE_A_SPECIAL_TOKEN.fullmatch, texts)
        return {text: ids[0] for text in likely if len(ids := self._tokens_of(text)) == 1}

    def _shared_call(self, job: Job, chat: bool) -> tuple[Call, Refusals]:
        """What the calls of `job` share, either for its conversations or for its plain texts."""
        config, decoding = job.config, job.decoding
        self._connection.hide(secrets_in(decoding.extra_body))
        refusals = self._refusals_of(self._checked(config, decoding, chat), chat)
        families = (marks for marks in FAMILIES if chat and self._single_tokens([marks.sign]))
        pieces = (p for m in families for p in _LIKE_A_SPECIAL_TOKEN.findall(m.start + m.end))
        call = replace(
            example_call(self._model, config, decoding, self._settings),
            stop_tokens=tuple(self._single_tokens(config.stop_strings).values()),
            marks=self._single_tokens(pieces),
            logprobs=job.logprobs,
            info=self._inspected(),
            template=self._template(decoding) if chat else "",
        )
        return replace(call, config=self._budgets.fitted(config, decoding, call.info)), refusals

    def _template(self, decoding: DecodeSettings) -> str:
        """The source of the model's chat template, from the server or else from its files."""
        source = self._inspected().template
        with suppress(InputError):  # The server's Jinja may read what Python's does not.
            if not source and self._files and (own := read_template(self._files, decoding)):
                source = own.source
        return source or ""

    def _complete(
        self,
        refusals: Refusals,
        switch: Json,
        caller: Caller,
        call: Call,
        live: LiveReply | None = None,
    ) -> Completion:
        """Ask for one sample, and again with a smaller budget while the server needs that."""
        room = call.rendered.room
        if caller.abandoned and self._dialect.stops_only_streams:
            call = replace(call, stream=True)
        while True:
            config = self._budgets.fitted(call.config, call.decoding, call.info)
            budget = min(n for n in (room, config.max_new_tokens) if n is not None)
            if budget < 1:
                return Completion(*call.sample, "", "context", call.rendered.tokens, 0)
            stream = call.stream or budget > self._dialect.largest_whole_budget
            call = replace(call, config=config, budget=budget, stream=stream)
            try:
                with self._parsing():
                    return self._ask_for(call, refusals, switch, caller, live)
            except _Rejected as rejected:
                if (reason := rejected.block_reason) is not None:
                    text = live.text if live else ""
                    return Completion(*call.sample, text, "content_filter", block_reason=reason)
                room = rejected.room

    def _ask_for(
        self, call: Call, refusals: Refusals, switch: Json, caller: Caller, live: LiveReply | None
    ) -> Completion:
        route, body = self._dialect.request(call)

        def post(fields: Json, is_kept: Callable[[], bool]) -> Json | None:
            """The server's answer, or None if it reports a spent budget as a failure."""
            if live:
                live.is_kept = is_kept
            try:
                whole = merged(fields | switch, call.decoding.extra_body)
                return self._connection.send(route, whole, caller, live)
            except RequestFailed as failure:
                if live and live.has_passed_on and not is_blocked(failure):
                    raise
                if spent_its_budget(failure):
                    return None
                raise self._cause_of(failure, call) from None

        answer = refusals.send(body, post)
        if answer is None:
            reply = Completion(*call.sample, "", "length", reasoning="", token_ids=(), logprobs=())
        else:
            reply = self._dialect.reply(call, answer, self._ask_as(caller))
        if reply.block_reason:
            reply = replace(reply, block_reason=self._connection.quoted(reply.block_reason))
        done = finished(replace(reply, served_by=self._served_by(answer or {})), call)
        if (
            done.reasoning
            and done.reasoning_tokens is None
            and (ids := self._tokenize(done.reasoning))
        ):
            done = replace(done, reasoning_tokens=min(len(ids), done.completion_tokens or len(ids)))
        with self._lock:
            self._observed.note_source(done)
            self._observed.note_length(done, call.budget)
            if call.chat and call.rendered.tokens is None and reply.reasoning is None:
                if done.reasoning is not None:
                    self._openings.note(call.decoding, reply.text)
                if done.finish_reason in ("length", "context"):
                    done = self._openings.revised(call.decoding, done)
        return done

    def _cause_of(self, failure: RequestFailed, call: Call) -> Exception:
        """What to raise for `failure`. Only if that is `failure` itself may a field be to blame."""
        if failure.status in (400, 404) and (
            error := self._dialect.explain_refusal(failure.detail, call)
        ):
            return error
        if is_blocked(failure):
            return _Rejected(0, failure.detail)
        too_long = self._dialect.prompt_too_long
        no_room = too_long and too_long.search(failure.detail)
        room = 0 if no_room else room_in_context(failure, call.budget)
        if room == 0:
            logger.warning("problem %s does not fit: %s", call.sample.problem_id, failure.detail)
        if room is None and (room := most_tokens(failure, call.budget)):
            with self._lock:
                self._budgets.lower(room, call.config, failure.detail)
        return failure if room is None else _Rejected(room)

    def _served_by(self, answer: Json) -> dict[str, str] | None:
        names = {key: answer.get(field) for key, field in _SOURCES.items()}
        quoted = self._connection.quoted
        return {
            key: quoted(name) for key, name in names.items() if name and isinstance(name, str)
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
