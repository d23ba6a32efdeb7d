"""Finds the fields that a server refuses, and says what leaving them out does to the settings."""

import logging
import re
import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeVar

from overt.backends.servers.connection import RequestFailed
from overt.backends.servers.dialect import Dialect, Json, refused_value
from overt.backends.servers.fields import SETTING_OF
from overt.backends.support import UNLISTED, decided_by_server, is_asked_for
from overt.errors import ConfigError
from overt.settings.generation_rules import SAMPLING_FILTERS
from overt.settings.groups import declared
from overt.settings.layers import Entry, show
from overt.settings.table import format_settings

logger = logging.getLogger(__name__)

T = TypeVar("T")

REFUSED_FIELDS = "refused_fields"
"""The stored fact that lists the fields which a run's requests go without."""

_PENALTIES = ("presence_penalty", "frequency_penalty", "repetition_penalty")
_SERVER_MAY_CHOOSE = ("temperature", "seed", *SAMPLING_FILTERS, *_PENALTIES)
_OF_REASONING = ("reasoning_effort", "thinking_budget", "chat_template_kwargs")
_LEFT_OUT = "left out, as the server refuses the field"
_SERVERS_CHOICE = "the server refuses the field, and decides by itself"
_NO_PROVIDER = "No endpoints found that can handle the requested parameters"
"""OpenRouter's refusal, which names no field."""
_LEAST_SUPPORTED_FIRST = (*_PENALTIES, "seed", "stop", "top_p", "temperature")


class Refusals:
    """The fields that a server refuses in the requests of one config.

    Until a request succeeds, each refusal takes one field out. The first success settles the
    list, so that all samples are asked for in the same way. No request is spent on a trial.
    """

    def __init__(self, dialect: Dialect, entries: Mapping[str, Entry], known: Collection[str]):
        self._dialect, self._entries = dialect, entries
        self.fields = frozenset(known)
        self._settled = False
        self._lock = threading.Lock()

    def entries(self) -> dict[str, Entry]:
        """The settings that the refusals change, and the list itself."""
        if not self.fields:
            return {}
        fact = Entry(sorted(self.fields), "server")
        return {**self._without(self.fields), REFUSED_FIELDS: fact}

    def send(self, body: Json, post: Callable[[Json, Callable[[], bool]], T]) -> T:
        """The answer to `body` without the refused fields.

        `post` also gets a function to call once an answer has begun. It says if that one is kept.
        """
        fields = self.fields
        while True:
            trimmed = _trimmed(body, fields, self._dialect.renamed)
            try:
                answer = post(trimmed, partial(self._settle, fields))
            except RequestFailed as failure:
                if not self._settled:
                    fields |= {self._blamed(failure, trimmed, fields)}
                    continue
                if fields == self.fields:
                    raise
            else:
                if self._settle(fields):
                    return answer
            fields = self.fields

    def _settle(self, fields: frozenset[str]) -> bool:
        """Note that a request without `fields` worked. False if another settled on other fields."""
        with self._lock:
            if not self._settled and fields != self.fields:
                self.fields = fields
                table = format_settings(self.entries())
                logger.warning("the server refuses some fields, so these settings hold:\n%s", table)
            self._settled = True
            return fields == self.fields

    def _blamed(self, failure: RequestFailed, body: Json, gone: frozenset[str]) -> str:
        """The field to leave out next. Raises if there is none, or if it must not be left out."""
        unrouted = failure.status == 404 and _NO_PROVIDER in failure.detail
        if not unrouted and failure.status not in (400, 422):
            raise failure
        sent = {**body, **body.get("options", {})}
        suspects = [f for f in sent if f not in gone and self._may_blame(f, sent[f])]
        if unrouted:
            named = [field for field in _LEAST_SUPPORTED_FIRST if field in suspects]
        else:
            named = named_fields(failure, suspects)
        faults: dict[str, Entry] = {}
        # Of two fields that do not go together, the temperature is the one to keep.
        for field in sorted(named, key=lambda field: field == "temperature"):
            changed = self._without(gone | {field}).items()
            lost = [(name, entry) for name, entry in changed if entry.support == "unsupported"]
            if not lost:
                return field
            faults.update(lost)
        if not faults:
            raise failure
        raise self._refused(faults, failure.detail, suspects)

    def _refused(self, faults: dict[str, Entry], refusal: str, sent: list[str]) -> ConfigError:
        """Name the flags that get past `faults`, and past what the server may refuse next.

        Most servers name only the first field that they refuse.
        """
        name, *others = faults
        if name in _OF_REASONING:
            return refused_value(
                name, faults[name], refusal, f"remove {name}, or pass another value"
            )
        if re.search(r"\bboth\b", refusal):  # Either may stay.
            others = []
        fix = f"pass {self._neutral_flags([name, *others])}"
        # Greedy decoding sends no filter, but those that were set come into force without it.
        unproven = [SETTING_OF.get(field) for field in sent] + list(SAMPLING_FILTERS)
        further = [
            other
            for other in _SERVER_MAY_CHOOSE
            if other in unproven and other not in (name, *others) and self._is_needed(other)
        ]
        if further:
            every = self._neutral_flags([name, *others, *further])
            fix += f"; if it refuses {' and '.join(further)} too, pass {every}"
        also = "".join(f"\n  also:   {other} is {show(faults[other].value)}" for other in others)
        return refused_value(name, faults[name], refusal + also, fix)

    def _is_needed(self, name: str) -> bool:
        entry = self._entries[name]
        return is_asked_for(entry) and entry.value not in (None, declared()[name].default)

    def _neutral_flags(self, names: list[str]) -> str:
        """The flags with which these settings may be left out of a request."""
        values = {name: declared()[name].default for name in names}
        if "do_sample" in values:
            values |= {"do_sample": True, "temperature": 1}
        return " ".join(
            f"--{name} {show(value).removesuffix('.0')}" for name, value in values.items()
        )

    def _may_blame(self, field: str, value: object) -> bool:
        if field in ("n", "stream_options", "stop", "include", *self._dialect.renamed):
            return True
        if field == "stream":
            return not value
        return SETTING_OF.get(field) in (*_SERVER_MAY_CHOOSE, *_OF_REASONING)

    def _without(self, fields: Collection[str]) -> dict[str, Entry]:
        """The entries that change without `fields`. One that the user needs is `unsupported`."""
        names = {SETTING_OF[field] for field in fields if field in SETTING_OF}
        changed = self._without_temperature() if "temperature" in names else {}
        samples = "temperature" in names or self._entries["do_sample"].value
        for name in sorted(names - {"temperature"}):
            entry = self._entries[name]
            neutral = not entry.active or entry.value in (None, declared()[name].default)
            if name == "stop_strings":
                note = "the server takes none, so the client alone cuts at them"
                changed[name] = replace(entry, support="emulated", note=note)
            elif name == "max_new_tokens":
                changed[name] = replace(
                    entry, note=f"sent as {self._dialect.renamed['max_tokens']}"
                )
            elif (neutral and name in _PENALTIES) or not (
                samples or name in _PENALTIES + _OF_REASONING
            ):
                changed[name] = replace(entry, note=_LEFT_OUT) if entry.active else entry
            elif not neutral and (is_asked_for(entry) or name in _OF_REASONING):
                changed[name] = replace(entry, support="unsupported")
            else:
                changed[name] = decided_by_server(entry, _SERVERS_CHOICE)
        return changed

    def _without_temperature(self) -> dict[str, Entry]:
        sampling, temperature = self._entries["do_sample"], self._entries["temperature"]
        if (
            is_asked_for(temperature)
            and temperature.value != 1
            and (temperature.active or temperature.value == 0)
        ):
            return {"temperature": replace(temperature, support="unsupported")}
        if is_asked_for(sampling) and not sampling.value:
            return {"do_sample": replace(sampling, support="unsupported")}
        changed = {"temperature": decided_by_server(temperature, _SERVERS_CHOICE)}
        if not sampling.value:
            changed["do_sample"] = decided_by_server(sampling, _SERVERS_CHOICE)
            # Greedy decoding made the filters inactive, and the server may now sample.
            for name in SAMPLING_FILTERS:
                rule = self._dialect.rules.get(name, UNLISTED)
                if rule.kind == "server" or rule.server_fills:
                    changed[name] = Entry(None, "server", note="the server decides")
        return changed


def _trimmed(body: Json, fields: Collection[str], renamed: Mapping[str, str]) -> Json:
    kept = {
        renamed[key] if key in fields else key: value
        for key, value in body.items()
        if key not in fields or key in renamed
    }
    return kept | {"options": _trimmed(body["options"], fields, {})} if "options" in body else kept


def named_fields(failure: RequestFailed, fields: list[str]) -> list[str]:
    """Those of `fields` that a refusal names, in its order."""
    # A validation error points at its fields, and may go on to quote the whole request.
    places = re.findall(r"""loc["']: *([(\[].*?[)\]])""", failure.detail)
    text = f"'{failure.param}'" if failure.param else " ".join(places) or failure.detail
    mentions = {field: at for field in fields if (at := re.search(_spellings(field), text, re.I))}
    if not mentions and re.search(r"\bpenalt(y|ies)\b", text, re.I):
        return [field for field in fields if field in _PENALTIES]
    return sorted(mentions, key=lambda field: mentions[field].start())


def _spellings(field: str) -> str:
    if field == "n":
        return r"""["'`]n["'`]|\b(parameter|argument|field|supplied):? n\b"""
    # Some servers write top_p as topP, or as "top p".
    return rf"\b{field.replace('_', '[_ -]?')}(_sequences|Sequences)?\b"
