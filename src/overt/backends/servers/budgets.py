"""Fits a budget that the user did not set to what a server shows and accepts."""

import logging
from collections.abc import Mapping

from overt.backends.servers.dialect import ServerInfo, refused_value
from overt.backends.support import is_asked_for
from overt.reasoning.formats import marks_in
from overt.settings.base import layers_of, resolve
from overt.settings.generation import ROOM_TO_REASON, GenerationSettings
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Entry, Layer

logger = logging.getLogger(__name__)

_ACCEPTED = "the most that it accepts"


class Budgets:
    """Remembers the longest reply that the server accepts."""

    def __init__(self) -> None:
        self.most: int | None = None

    def recall(self, stored: Mapping[str, Entry]) -> None:
        if stored["max_new_tokens"].source == "server":
            self.most = stored["max_new_tokens"].value

    def lower(self, most: int, config: GenerationSettings, refusal: str) -> None:
        """Keep to `most` from now on. Raises if the user asked for more."""
        if is_asked_for(entry := config.explain()["max_new_tokens"]):
            raise refused_value("max_new_tokens", entry, refusal, f"pass --max_new_tokens {most}")
        if self.most is None or most < self.most:
            logger.info("The server accepts at most %d new tokens, so that is the limit.", most)
            self.most = most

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
        too_large = self.most and self.most < (config.max_new_tokens or 0)
        if too_large and not is_asked_for(config.explain()["max_new_tokens"]):
            lower = Layer("server", _ACCEPTED, {"max_new_tokens": self.most})
            config = resolve(type(config), [*layers_of(config), lower])
        return config
