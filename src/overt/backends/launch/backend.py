"""`StartedBackend`: starts a server when it is first needed, and generates through it."""

import logging
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass

from overt.backends.interface import Description, Job, Rendered, Session, futures_for
from overt.backends.launch.command import Command
from overt.backends.launch.parsers import TOOL_FLAG, TOOL_PARSER
from overt.backends.launch.probe import probe_invariance
from overt.backends.launch.process import ServerProcess
from overt.backends.servers.backend import ServerBackend
from overt.backends.servers.connection import RequestFailed
from overt.checkpoints.model_files import ModelFiles
from overt.errors import InputError, ServerError
from overt.records import Completion, Prompt, Request, Tools
from overt.settings.batching import BATCH_INVARIANT
from overt.settings.generation import GenerationSettings
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Entry
from overt.settings.loading import LoadSettings

log = logging.getLogger(__name__)

_SECONDS_TO_DIE = 2
"""A server fails its requests a moment before its process ends."""


@dataclass(frozen=True)
class _Running:
    process: ServerProcess
    client: ServerBackend
    entries: Mapping[str, Entry]


class StartedBackend:
    """Follows `Backend` and `Learner`. `load`, `render` and `session` start the server."""

    def __init__(self, command: Command, files: ModelFiles | None, settings: LoadSettings) -> None:
        self._command, self._files, self._settings = command, files, settings
        self._program = command.find_program()
        self._earlier: list[tuple[GenerationSettings, DecodeSettings, Mapping[str, Entry]]] = []
        self._lock = threading.Lock()
        self._process: ServerProcess | None = None
        self._running: _Running | None = None

    @property
    def is_started(self) -> bool:
        """If not, `describe` gives only what is known without the server."""
        return self._running is not None

    def load(self) -> None:
        self._started()

    def describe(self, config: GenerationSettings, decoding: DecodeSettings) -> Description:
        if (running := self._running) is None:
            return Description(self._command.entries)
        with self._explaining(running.process):
            reported = running.client.describe(config, decoding)
        return Description({**reported.entries, **running.entries}, reported.libraries)

    def render(
        self,
        prompt: Prompt,
        config: GenerationSettings,
        decoding: DecodeSettings,
        tools: Tools | None = None,
    ) -> Rendered:
        if refusal := _refusal_of(tools, self._command):
            raise refusal
        running = self._started()
        with self._explaining(running.process):
            return running.client.render(prompt, config, decoding, tools)

    @contextmanager
    def session(self, job: Job) -> Iterator[Session]:
        running = self._started()
        with self._explaining(running.process), running.client.session(job) as session:
            yield _StartedSession(session, job, self._command, running.process)

    def close(self) -> None:
        """End the server, also while another thread waits for its start."""
        running, process, self._running, self._process = self._running, self._process, None, None
        if process:
            process.stop()
        if running:
            running.client.close()

    def restore(
        self, earlier: Iterable[tuple[GenerationSettings, DecodeSettings, Mapping[str, Entry]]]
    ) -> None:
        self._earlier = list(earlier)
        if running := self._running:
            with self._explaining(running.process):
                running.client.restore(self._earlier)

    def facts_changed(self) -> bool:
        return bool(self._running and self._running.client.facts_changed())

    def revised(self, completion: Completion, decoding: DecodeSettings) -> Completion:
        return self._running.client.revised(completion, decoding) if self._running else completion

    def _started(self) -> _Running:
        with self._lock:
            if self._running is None:
                try:
                    self._running = self._start()
                except BaseException:
                    self.close()
                    raise
            return self._running

    def _start(self) -> _Running:
        command, entries = self._command, dict(self._command.entries)
        if self._files and (adapter := self._files.adapter):
            adapter.download()
        if removed := sorted(command.removed_variables):
            message = "%s starts without %s; pass its flags as --server_args, which a run stores"
            log.warning(message, command.program, ", ".join(removed))
        log.info("Starting %s.", self._program)
        self._process = process = ServerProcess(command, self._program)
        process.wait_until_ready()
        settings = LoadSettings(
            backend=self._settings.backend,
            base_url=process.url,
            extra_headers=process.headers,
            stream=self._settings.stream,
            request_timeout=self._settings.request_timeout,
            prices=self._settings.prices,
            **{name: entries[name].value for name in ("max_requests", "max_retries")},
        )
        if command.is_invariant_mode:
            probed = probe_invariance(process, command.model, settings.request_timeout)
            log.info("batch_invariant is %s: %s.", str(probed.value).lower(), probed.note)
            entries[BATCH_INVARIANT] = probed
        client = ServerBackend(command.dialect, command.model, self._files, settings)
        with self._explaining(process):
            client.load()
            client.restore(self._earlier)
        return _Running(process, client, entries)

    @contextmanager
    def _explaining(self, process: ServerProcess) -> Iterator[None]:
        """Add the server's own account to a failure. After its death, the next use starts anew."""
        try:
            yield
        except ServerError as error:
            if isinstance(error, RequestFailed) and (error.status or 500) < 500:
                raise
            if not process.has_ended(within=_SECONDS_TO_DIE):
                where = f"the server's log is in {process.saved_log()}"
                error.hint = "; ".join(filter(None, [error.hint, where]))
                raise
            if process is self._process:
                self.close()
            raise process.failure("while in use", "the same command starts it again") from error


class _StartedSession:
    """Follows `Session`. It refuses tools whose calls the server would return as plain text."""

    def __init__(self, inner: Session, job: Job, command: Command, process: ServerProcess) -> None:
        self._inner, self._command, self._process = inner, command, process
        self._has_many_callers = job.has_many_callers

    @property
    def has_room(self) -> bool:
        return self._inner.has_room

    def submit(self, request: Request) -> list[Future[Completion]]:
        if (refusal := _refusal_of(request.tools, self._command)) is None:
            return self._inner.submit(request)
        if not self._has_many_callers:
            raise refusal
        futures = list(futures_for(request).values())
        for future in futures:
            future.set_exception(refusal)
        return futures

    def advance(self) -> bool:
        # Failed requests end any other session.
        if self._has_many_callers and self._process.has_ended():
            raise ServerError(f"{self._command.program} has ended")
        return self._inner.advance()


def _refusal_of(tools: Tools | None, command: Command) -> InputError | None:
    if not tools or command.entries[TOOL_PARSER].value:
        return None
    is_derived = command.dialect.name == "llamacpp"
    flag = "--chat-template-file FILE" if is_derived else f"{TOOL_FLAG} NAME"
    return InputError(
        f"the request has tools, but {command.program} has no parser for this model's tool calls",
        f"if the model can call tools, pass --server_args '{flag}'",
    )
