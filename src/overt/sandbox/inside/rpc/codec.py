"""Encodes a request and its reply: as pickles if all is plain data, else as an object graph.

Most calls take and return plain data and mutate nothing, and a pickle is far cheaper. If only the
reply needs a graph, both sides number the arguments by the memo of the request's pickle.
"""

import io
import pickle
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any, NoReturn

from overt.sandbox.inside.rpc.graph import Graph
from overt.sandbox.inside.rpc.handles import HandleTable

_MUTABLE = frozenset({list, dict, set, bytearray})
_CONTAINERS = _MUTABLE | {tuple, frozenset}


class NotPlain(Exception):
    """A value holds something other than numbers, text and the built-in containers."""


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, value: object) -> NoReturn:
        raise NotPlain


class _PlainUnpickler(pickle.Unpickler):
    """Refuses every class, so that a pickle can neither run code nor build anything but data."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise NotPlain


def _dump(value: Any) -> tuple[bytes, Any]:
    """The pickle, and the pickler's memo of the objects in it."""
    buffer = io.BytesIO()
    pickler = _PlainPickler(buffer, 5)
    try:
        pickler.dump(value)
    except RecursionError:
        raise NotPlain from None
    return buffer.getvalue(), pickler.memo


def _dump_in_order(value: Any) -> tuple[bytes, dict[int, tuple[int, Any]]]:
    """Like `_dump`, but raise `NotPlain` for a set, whose order only a graph preserves."""
    pickled, memo = _dump(value)
    objects = memo.copy()
    if any(type(member) is set for _, member in objects.values()):
        raise NotPlain
    return pickled, objects


def dump_plain(value: Any) -> bytes:
    return _dump(value)[0]


def load_plain(pickled: bytes) -> Any:
    return _PlainUnpickler(io.BytesIO(pickled)).load()


class CallCodec:
    """Encodes one call. On the wire, a pickled message is a list and a graph is a tuple."""

    def __init__(self, handles: HandleTable) -> None:
        self._handles = handles
        self._pickled = b""
        self._memo: Any = None
        self._given: list[Any] | None = None
        self._reply_memo: Any = None

    @cached_property
    def _graph(self) -> Graph:
        return Graph(self._handles)

    def pack_request(self, arguments: tuple[Any, ...]) -> Any:
        """Encode the arguments. The first may be a proxy, such as the function to call."""
        handle = self._handles.foreign_handle(arguments[0])
        try:
            pickled, self._memo = _dump_in_order(arguments if handle is None else arguments[1:])
        except NotPlain:
            return self._graph.pack(arguments)
        self._pickled = pickled
        return [handle, self._pickled]

    def unpack_request(self, packed: Any) -> Any:
        if type(packed) is tuple:
            arguments = self._graph.unpack(packed)
            self._graph.snapshot()
            return arguments
        handle, self._pickled = packed
        unpickler = _PlainUnpickler(io.BytesIO(self._pickled))
        self._arguments = unpickler.load()
        self._memo = unpickler.memo
        return self._arguments if handle is None else (self._handles.own(handle), *self._arguments)

    def pack_reply(self, value: Any) -> Any:
        if self._pickled:
            given = self._given = _containers(self._memo.copy().values())
            with suppress(NotPlain):
                pickled, memo = _dump_in_order(value)
                is_new = memo.keys().isdisjoint(map(id, given))
                if is_new and dump_plain(self._arguments) == self._pickled:
                    self._reply_memo = memo
                    return [pickled]
            self._graph.adopt(given, changed=True)
        return self._graph.pack(value)

    def unpack_reply(self, packed: Any) -> Any:
        if type(packed) is list:
            unpickler = _PlainUnpickler(io.BytesIO(packed[0]))
            value, self._reply_memo = unpickler.load(), unpickler.memo
            return value
        if self._pickled:
            self._graph.adopt(_containers(_in_order(self._memo)), changed=False)
        return self._graph.unpack(packed)

    def containers(self) -> dict[int, Any]:
        """The mutable containers that crossed in this call, numbered alike on both sides."""
        if self._reply_memo is None:
            return self._graph.containers()
        if self._given is None:  # This side asked.
            values = [*_in_order(self._memo), *self._reply_memo.copy().values()]
        else:
            values = [*self._given, *_in_order(self._reply_memo)]
        return dict(enumerate(value for value in values if type(value) in _MUTABLE))


def _in_order(memo: dict[int, tuple[int, Any]]) -> list[Any]:
    """The objects in a pickler's memo, in the order of the unpickler's."""
    return [value for _, value in sorted(memo.values())]


def _containers(values: Iterable[Any]) -> list[Any]:
    return [value for value in values if type(value) in _CONTAINERS]
