"""Keeps a prompt that was rendered to be checked until it is sent, to ask the server only once."""

import threading
from collections.abc import Hashable

from overt.backends.interface import Rendered

_MOST_PROMPTS, _MOST_CHARACTERS = 4096, 2**23


class Renderings:
    """Drops the oldest when it is full, as a prompt that was checked may never be sent."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Rendered] = {}
        self._characters = 0
        self._lock = threading.RLock()

    def keep(self, key: Hashable, rendered: Rendered) -> None:
        with self._lock:
            self.take(key)
            self._kept[key] = rendered
            self._characters += len(rendered.text)
            while len(self._kept) > _MOST_PROMPTS or self._characters > _MOST_CHARACTERS:
                self.take(next(iter(self._kept)))

    def take(self, key: Hashable) -> Rendered | None:
        with self._lock:
            rendered = self._kept.pop(key, None) if self._kept else None
            self._characters -= len(rendered.text) if rendered else 0
            return rendered
