"""Notices when a copied container matters: the code keeps the original, and one of them changes.

In one process both sides would see such a change. Here they do not, so no verdict can be given.
"""

import gc
from collections.abc import Callable
from itertools import count
from operator import is_
from sys import getrefcount
from types import ModuleType
from typing import Any, NamedTuple

from overt.sandbox.inside.rpc.copied_types import COPIED_TYPES, codec_name
from overt.sandbox.inside.rpc.handles import HandleTable

_MOST_FOR_A_CALL, _MOST = 64, 256
_CHANGED = "a {} that the code keeps was changed, and the other process has only a copy"


class _Snapshot(NamedTuple):
    container: Any
    parts: list[Any]

    def has_changed(self) -> bool:
        now = _parts(self.container)
        if len(now) != len(self.parts):
            return True
        return not all(map(is_, now, self.parts)) and not all(map(_is_same, now, self.parts))


def _parts(container: Any) -> list[Any]:
    return COPIED_TYPES[str(codec_name(type(container)))].parts(container)


def _is_same(one: Any, other: Any) -> bool:
    """An array makes new numbers or bytes each time that it is read."""
    return one is other or (type(one) is type(other) in (int, float, str, bytes) and one == other)


class KeptContainers:
    """The candidate's side: the containers that crossed, and that something still refers to."""

    def __init__(self, handles: HandleTable) -> None:
        self._handles = handles
        self._kept: dict[int, _Snapshot] = {}
        self._keys = count()

    def keep(self, containers: dict[int, Any]) -> list[tuple[int, int]]:
        """The number and a new key of each container that has a reference besides `containers`."""
        # Outer containers come first, so dropping one frees those in it.
        for number in list(containers):
            if getrefcount(containers[number]) <= 2:
                del containers[number]
        if not containers:
            return []
        known, numbered = {id(kept.container) for kept in self._kept.values()}, []
        for number, container in list(containers.items())[:_MOST_FOR_A_CALL]:
            name = type(container).__name__
            if id(container) in known:
                self._handles.remark("same again", f"one {name} of the code's was copied twice")
            numbered.append((number, key := next(self._keys)))
            self._kept[key] = _Snapshot(container, _parts(container))
        return numbered

    def changed(self, keys: list[int]) -> str:
        """Forget all but `keys`. Return the type of one that changed after it crossed, or ""."""
        self._kept = {key: self._kept[key] for key in keys}
        changed = (kept.container for kept in self._kept.values() if kept.has_changed())
        return next((type(container).__name__ for container in changed), "")

    def is_reachable(self, key: int, namespace: dict[str, Any]) -> bool:
        """Whether the code can still get at the container. Garbage in a cycle may refer to it."""
        wanted, seen = self._kept[key].container, {id(namespace)}
        level = [*namespace.values(), *self._handles.exported]
        while level:
            if any(value is wanted for value in level):
                return True
            fresh = {id(v): v for v in level if id(v) not in seen and not _is_a_library(v)}
            seen.update(fresh)
            level = gc.get_referents(*fresh.values())
        return False


def _is_a_library(value: Any) -> bool:
    return type(value) is ModuleType or (type(value) is dict and "__spec__" in value)


class WatchedCopies:
    """The examiner's side: its copies of those containers, for as long as the tests hold them."""

    def __init__(self, handles: HandleTable, ask: Callable[..., Any]) -> None:
        self._handles = handles
        self._ask = ask
        self.copies: dict[int, _Snapshot] = {}

    def watch(self, kept: list[tuple[int, int]], containers: dict[int, Any]) -> None:
        again = {id(containers[number]) for number, _ in kept}
        older = [(k, copy) for k, copy in self.copies.items() if id(copy.container) not in again]
        self.copies = dict(older[-_MOST:])
        for number, key in kept:
            container = containers[number]
            self.copies[key] = _Snapshot(container, _parts(container))
            self._handles.remark(
                "copy", f"the tests have only a copy of a {type(container).__name__}"
            )

    def before_a_call(self) -> None:
        for key in list(self.copies):
            if self.copies[key].has_changed():
                name = type(self.copies.pop(key).container).__name__
                if self._ask("reaches", key):
                    self._handles.remark("lost", _CHANGED.format(name))
            elif getrefcount(self.copies[key].container) <= 2:
                del self.copies[key]

    def after_a_call(self) -> None:
        if name := self._ask("changed", list(self.copies)):
            self._handles.remark("lost", _CHANGED.format(str(name)[:40]))
