"""The folder of an endpoint: a run without tasks, whose `run.json` holds the base settings."""

import logging
import threading
from collections.abc import Mapping
from pathlib import Path

from overt.backends.interface import Backend
from overt.backends.servers.connection import RequestFailed
from overt.errors import InputError
from overt.models.spec import ModelSpec
from overt.run_record import RunRecord
from overt.runs.endpoint.resolving import ABOVE_A_REQUEST, RequestResolver
from overt.runs.pipeline.plan import blank_record
from overt.runs.store.files import RECORD, REPORT, STEPS
from overt.runs.store.journal import writing
from overt.runs.store.resume import check_origin
from overt.runs.store.run import Run
from overt.runs.store.writer import write_record
from overt.settings.groups import effect_of
from overt.settings.layers import Entry, show

log = logging.getLogger(__name__)


class ServeFolder:
    """A locked folder. One that holds exchanges takes more only under the same settings."""

    def __init__(self, path: Path, spec: ModelSpec, backend: Backend, resolver: RequestResolver):
        self.path, self._backend, self._resolver = path, backend, resolver
        self._base = resolver.base
        self._lock = threading.Lock()
        self.record = blank_record("serve").model_copy(update={"model": spec.record()})
        earlier = Run(path).record if (path / RECORD).exists() else None
        if earlier and earlier.kind == "serve" and not (path / STEPS).exists():
            earlier = None
        if earlier:
            check_origin(earlier, self.record)
        self.record = self._described()
        if earlier:
            _check_settings(earlier.settings, self.record.settings)
            self.record = self.record.model_copy(update={"created": earlier.created})

    def update(self) -> None:
        """Store the record with what the backend has found out, and drop an outdated report."""
        with self._lock, writing(self.path):
            self.record = self._described()
            write_record(self.path, self.record)
            (self.path / REPORT).unlink(missing_ok=True)

    def _described(self) -> RunRecord:
        try:
            described = self._backend.describe(self._base.config, self._base.decoding)
        except (InputError, RequestFailed) as error:
            is_refusal = isinstance(error, InputError) or error.status == 400
            if not (
                is_refusal and self._base.decoding.chat and (plain := self._resolver.plain_base())
            ):
                raise
            described, self._base = self._backend.describe(plain.config, plain.decoding), plain
            log.warning("only /v1/completions will work: %s", error.message)
        settings = {**self._base.entries, **described.entries}
        libraries = {**self.record.libraries, **described.libraries}
        return self.record.model_copy(update={"settings": settings, "libraries": libraries})


def _check_settings(stored: Mapping[str, Entry], wanted: Mapping[str, Entry]) -> None:
    for name in sorted(stored.keys() & wanted.keys()):
        old, new = stored[name], wanted[name]
        is_chosen = old.source in ABOVE_A_REQUEST or new.source in ABOVE_A_REQUEST
        if is_chosen and effect_of(name) == "text" and old.value != new.value:
            raise InputError(
                f"the output folder was served with {name} {show(old.value)}, "
                f"and now it is {show(new.value)}",
                "pass another --output",
            )
