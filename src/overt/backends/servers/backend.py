"""`ServerBackend`: generates through an inference server, with one request for each sample."""

import logging
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial

from overt.backends.protocol import Description, Job, Rendered
from overt.backends.servers.connection import Connection, RequestFailed
from overt.backends.servers.dialect import Call, Dialect, Json, Reply, ServerInfo, server_seed
from overt.backends.servers.dispatch import dispatch
from overt.backends.stops import find_stop
from overt.backends.support import SupportRule, mark, refuse_unsupported
from overt.errors import InputError, ServerError
from overt.records import Completion, Prompt, Request, SampleId
from overt.settings.generation import GenerationSettings
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Entry
from overt.settings.loading import LoadSettings

logger = logging.getLogger(__name__)


class ServerBackend:
    """Follows `overt.backends.protocol.Backend`. The constructor sends no request."""

    def __init__(self, dialect: Dialect, model: str, base_url: str, settings: LoadSettings) -> None:
        self._dialect, self._settings = dialect, settings
        self._model = settings.served_model_name or model
        self._root = dialect.root(base_url)
        self._connection = Connection(self._root, settings, dialect.key_env)
        self._info: ServerInfo | None = None
        self._rewrites: dict[str, Callable[[Json], Json]] = {}
        self._lock = threading.Lock()
        self._rendered = lru_cache(maxsize=4096)(self._ask_rendering)

    def load(self) -> None:
        self._inspected()

    def describe(self, config: GenerationSettings, decoding: DecodeSettings) -> Description:
        info = self._checked(config, decoding)
        context = {"context_size": Entry(info.context, "server")} if info.context else {}
        libraries = {self._dialect.name: info.version} if info.version else {}
        return Description({**context, **info.facts}, libraries)

    def render(
        self, prompt: Prompt, config: GenerationSettings, decoding: DecodeSettings
    ) -> Rendered:
        if not prompt:
            raise InputError("a server cannot continue an empty prompt", "give it some text")
        rendered, context = self._rendered(prompt), self._inspected().context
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
        self._checked(job.config, job.decoding)
        with self._parsing():
            stops = job.config.stop_strings
            stop_tokens = self._dialect.stop_tokens(self._model, stops, self._connection.ask)
        complete = partial(self._complete, job, stop_tokens)
        for done in dispatch(job.requests, complete, self._settings.max_requests):
            if job.on_text and done.text:
                job.on_text(done.id, done.text)
            yield done

    def close(self) -> None:
        self._connection.close()

    def _inspected(self) -> ServerInfo:
        with self._lock:
            if self._info is None:
                with self._parsing():
                    self._info = self._dialect.inspect(self._model, self._connection.ask)
            return self._info

    def _checked(self, config: GenerationSettings, decoding: DecodeSettings) -> ServerInfo:
        info = self._inspected()
        ignored = {name: SupportRule("unsupported", why) for name, why in info.ignored.items()}
        entries = mark({**self._dialect.rules, **ignored}, config, decoding)
        refuse_unsupported(self._dialect.name, entries)
        return info

    def _ask_rendering(self, prompt: Prompt) -> Rendered:
        with self._parsing():
            return self._dialect.render(self._model, prompt, self._connection.ask)

    def _complete(
        self,
        job: Job,
        stop_tokens: tuple[int, ...],
        request: Request,
        sample: int,
        ended: threading.Event,
    ) -> Completion:
        config, sample_id = job.config, SampleId(request.task, request.problem_id, sample)
        rendered = self.render(request.prompt, config, job.decoding)
        budget = config.max_new_tokens if rendered.room is None else rendered.room
        if budget is None or budget < 1:
            return Completion(*sample_id, "", "context", rendered.tokens, 0)
        seed = server_seed(job.decoding.seed, sample_id)
        call = Call(
            self._model, request.prompt, rendered, config, job.decoding, seed, budget, stop_tokens
        )
        try:
            reply = self._reply(call, ended)
        except RequestFailed as failure:
            if not self._dialect.prompt_is_too_long(failure.detail):
                raise
            logger.warning("problem %s does not fit: %s", request.problem_id, failure.detail)
            return Completion(*sample_id, "", "context", rendered.tokens, 0)
        reply = _finished(reply, call)
        counts = reply.prompt_tokens, reply.completion_tokens
        return Completion(*sample_id, reply.text, reply.reason, *counts, token_ids=reply.token_ids)

    def _reply(self, call: Call, ended: threading.Event) -> Reply:
        route, body = self._dialect.request(call)
        answer = self._send_with_rewrites(route, body, ended)
        with self._parsing():
            reply = self._dialect.reply(call, answer, self._connection.ask)
            if not isinstance(reply.text, str):
                raise TypeError("the text is no string")
        return reply

    def _send_with_rewrites(self, route: str, body: Json, ended: threading.Event) -> Json:
        """Send `body`. If it is rejected, try the dialect's rewrites, and keep those that work."""
        with self._lock:
            tried = dict(self._rewrites)
        for rewrite in tried.values():
            body = rewrite(body)
        while True:
            try:
                answer = self._connection.send(route, body, ended)
                break
            except RequestFailed as failure:
                found = failure.status in (400, 422) and self._dialect.rewrite_for(failure.detail)
                if not found or found[1](body) == body:
                    raise
                notice, rewrite = found
                tried[notice], body = rewrite, rewrite(body)
        with self._lock:
            for notice in tried.keys() - self._rewrites.keys():
                logger.warning("%s", notice)
            self._rewrites |= tried
        return answer

    @contextmanager
    def _parsing(self) -> Iterator[None]:
        """Report an answer of the wrong shape as the server's fault."""
        try:
            yield
        except (LookupError, TypeError, AttributeError) as error:
            raise ServerError(
                f"{self._root} does not answer as {self._dialect.name} does ({error!r})",
                "leave out --backend to have the server recognised, or pass the right one",
            ) from error


def _finished(reply: Reply, call: Call) -> Reply:
    """`reply` cut at every stop string, with the reason that a local backend would give."""
    config = call.config
    cut = find_stop(reply.text, config.stop_strings)
    if cut is not None:
        return replace(reply, text=reply.text[:cut], reason="stop")
    allowed = config.max_new_tokens or (config.max_length or 0) - (call.rendered.tokens or 0)
    if reply.reason == "length" and call.budget < allowed:
        return replace(reply, reason="context")
    return reply
