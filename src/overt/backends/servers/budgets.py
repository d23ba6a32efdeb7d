"""Fits a budget that the user did not set to what a server shows and accepts."""

from collections.abc import Mapping

from overt.backends.servers.dialect import ServerInfo
from overt.reasoning.formats import marks_in
from overt.settings.base import layers_of, resolve
from overt.settings.generation import ROOM_TO_REASON, GenerationSettings
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Entry, Layer

_ACCEPTED = "the most that it accepts"


class Budgets:
    """Remembers the longest reply that the server accepts."""

    def __init__(self) -> None:
        self.most: int | None = None

    def recall(self, stored: Mapping[str, Entry]) -> None:
        if stored["max_new_tokens"].source == "server":
            self.most = stored["max_new_tokens"].value

    def may_lower(self, config: GenerationSettings) -> bool:
        return config.explain()["max_new_tokens"].source in ("default", "model", "task", "server")

    def fitted(
        self, config: GenerationSettings, decoding: DecodeSettings, info: ServerInfo
    ) -> GenerationSettings:
        """`config` without room to reason if the model does not, and within the server's limit."""
        reasons = info.thinks
        if info.template:
            reasons = bool(marks_in(info.template + (decoding.system_prompt or "")))
        if reasons is False and config.explain()["max_new_tokens"].origin == ROOM_TO_REASON:
            kept = (layer for layer in layers_of(config) if layer.origin != ROOM_TO_REASON)
            config = resolve(type(config), kept)
        if self.most and self.most < (config.max_new_tokens or 0) and self.may_lower(config):
            lower = Layer("server", _ACCEPTED, {"max_new_tokens": self.most})
            config = resolve(type(config), [*layers_of(config), lower])
        return config
