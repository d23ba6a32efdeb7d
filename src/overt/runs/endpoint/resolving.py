"""Resolves the settings of each request, with its fields as a layer of their own."""

import json
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cache
from typing import Any, TypeAlias

from overt.errors import ConfigError, InputError
from overt.models.model import CALL_GROUPS
from overt.models.spec import ModelSpec, ResolvedGeneration
from overt.runs.endpoint.requests import SETTING_OF, BadField, ClientRequest
from overt.settings.generation import REASONING_BUDGET, GenerationSettings
from overt.settings.groups import declared
from overt.settings.layers import Entry, Layer, show
from overt.tasks.protocols.layers import protocol_layers

log = logging.getLogger(__name__)

InForce: TypeAlias = Mapping[str, Mapping[str, Any]]

OF_THE_ENDPOINT = "overt serve"
"""The origin of the defaults that differ from those of a run."""

_CLIENT = "a client"
ABOVE_A_REQUEST = ("protocol", "file", "argument")
_ALWAYS_RECORDED = ("do_sample", "max_new_tokens", "seed")
_MOST_REMEMBERED = 256


@dataclass(frozen=True, eq=False)
class RequestSettings:
    """The settings in force for all requests that have the same fields."""

    generation: ResolvedGeneration
    batch: str
    """Requests that agree in this may share a session. They differ at most in their seed."""

    @property
    def is_seeded(self) -> bool:
        """Whether the client chose the seed, and so wants the same reply to the same request."""
        return self.generation.entries["seed"].source == "request"


class RequestResolver:
    """Puts a request's values above the model's, and below a protocol's, a file's and the flags.

    In a run, `of_task` holds the layers that its task has added to those of `spec`.
    """

    def __init__(self, spec: ModelSpec, of_task: Sequence[Layer] = ()) -> None:
        self.spec, self._of_task, self._today = spec, of_task, date.today().isoformat()
        self._fixed_layers = cache(self._layers_for)
        self._resolved: dict[str, RequestSettings] = {}
        self._announced: set[str] = set()
        self.base = self._resolve([], chat=True)
        """What holds for a chat request that sets nothing."""

    def settings_for(self, request: ClientRequest) -> RequestSettings:
        if request.model not in (None, self.spec.name):
            asked = f"{request.model!r:.80}"
            self.say_once("model", f"a client asks for the model {asked}; {self.spec.name} answers")
        key = json.dumps([request.chat, request.fields])
        if key not in self._resolved:
            if len(self._resolved) == _MOST_REMEMBERED:
                del self._resolved[next(iter(self._resolved))]
            unseeded = {**request.fields, "seed": bool(request.fields.get("seed"))}
            batch = json.dumps([request.chat, unseeded])
            self._resolved[key] = RequestSettings(self._with_fields(request), batch)
        return self._resolved[key]

    def plain_base(self) -> ResolvedGeneration | None:
        """What holds for a plain completion, unless the user has set something for chats."""
        try:
            plain = self.spec.resolve(*self._fixed_layers(False))
            return None if plain.decoding.chat or plain.warn_without_chat() else plain
        except InputError:
            return None

    def say_once(self, topic: str, message: str) -> None:
        if topic not in self._announced:
            self._announced.add(topic)
            log.warning("%s", message)

    def _with_fields(self, request: ClientRequest) -> ResolvedGeneration:
        values = {SETTING_OF[field]: value for field, value in request.fields.items()}
        layer = Layer("request", _CLIENT, values)
        layers, sampling = [layer], self.base.entries["do_sample"]
        if sampling.value and sampling.source in ABOVE_A_REQUEST and values.get("temperature") == 0:
            unused = replace(layer.only(["temperature"]), used=False)
            layers = [layer.only(values.keys() - {"temperature"}), unused]
        try:
            generation = self._resolve(layers, chat=request.chat)
        except InputError as error:
            raise blamed_on_a_field(error, request) from None
        for field, value in request.fields.items():
            self._announce_override(field, value, generation.entries)
        return generation

    def _resolve(self, layers: list[Layer], *, chat: bool) -> ResolvedGeneration:
        generation = self.spec.resolve(*self._fixed_layers(chat), *layers, conversation=chat)
        generation.check()
        if not chat:
            generation.warn_without_chat()
        return generation

    def _layers_for(self, chat: bool) -> list[Layer]:
        """The route's own values, and the protocol's."""
        route = Layer("request", "the route", {"chat": chat})
        if self._of_task:
            return [*self._of_task, *([] if chat else [route])]
        # Agents seldom send a limit, and expect a reply to be whole.
        defaults: dict[str, Any] = {"max_new_tokens": REASONING_BUDGET} if chat else {}
        layers = [Layer("default", OF_THE_ENDPOINT, defaults), route]
        if chat and not self.spec.load.is_served:
            layers.append(Layer("default", "", {"template_date": self._today}))
        chosen = [*self.spec.user_layers, *layers]
        protocols = protocol_layers(None, chosen, from_model=self.spec.from_model).layers
        for protocol in protocols:
            if others := sorted(protocol.values.keys() - declared(CALL_GROUPS).keys()):
                message = f"an endpoint has no task, so it leaves out {', '.join(others)}"
                self.say_once("protocol", f"{message} of {protocol.origin}")
        return [*layers, *protocols]

    def _announce_override(self, field: str, value: Any, entries: Mapping[str, Entry]) -> None:
        name = SETTING_OF[field]
        entry = entries[name]
        if entry.source == "request" and not entry.active:
            name, entry = "do_sample", entries["do_sample"]
            is_overridden = entry.source in ABOVE_A_REQUEST and not entry.value
            is_overridden &= (field, value) != ("temperature", 0)
        else:
            asked = list(filter(None, [value])) if name == "stop_strings" else value
            is_overridden = entry.source != "request" and entry.value not in (value, asked)
        if is_overridden:
            winner = f"{name} is {show(entry.value)}, from {entry.where}"
            self.say_once(field, f"a client sends {field} {show(value):.80}, but {winner}")


def blamed_on_a_field(error: Exception, request: ClientRequest) -> Exception:
    """`error` in a client's terms, if it refuses a setting that one of the fields gave."""
    if not isinstance(error, ConfigError):
        return error
    # The indented lines speak of flags and files, which a client has no use for.
    causes = "; ".join(line for line in error.message.splitlines() if not line.startswith(" "))
    words = re.findall(r"\w+", causes)
    blamed = [field for field in request.fields if SETTING_OF[field] in words]
    if not blamed:
        return error
    names = ", ".join(blamed)
    return BadField(blamed[0], f"Overt cannot apply {names}: {causes}", f"change or remove {names}")


def values_in_force(entries: Mapping[str, Entry], base: Mapping[str, Entry]) -> InForce:
    """What an exchange stores: the chosen generation settings, and all that differs from `base`."""
    generation = declared([GenerationSettings])
    return {
        name: replace(entry, note="", support=None).to_json()
        for name in declared(CALL_GROUPS)
        if (entry := entries[name]).value != base[name].value
        or name in _ALWAYS_RECORDED
        or "request" in (entry.source, *(other.source for other in entry.unused))
        or (name in generation and entry.source != "default" and entry.value is not None)
    }
