"""Encodes a request and its reply: as pickles if all is plain data, else as an object graph.

Most calls take and return plain data and mutate nothing, and a pickle is far cheaper. If only the
reply needs a graph, both sides number the arguments in the order of `containers_in`.
"""

import io
import pickle
from collections.abc import Callable
from functools import cached_property
from pickle import dumps
from typing import Any, NoReturn

from overt.sandbox.inside.rpc.graph import ATOMS, Graph
from overt.sandbox.inside.rpc.handles import HandleTable

_CONTAINERS = frozenset({list, dict, tuple})
"""A set is not among them, because only a graph preserves its order."""


class NotPlain(Exception):
    """A value holds something other than numbers, text and the built-in containers."""


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, value: object) -> NoReturn:
        raise NotPlain


class _PlainUnpickler(pickle.Unpickler):
    """Refuses every class, so that a pickle can neither run code nor build anything but data."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise NotPlain


def dump_plain(value: Any) -> bytes:
    buffer = io.BytesIO()
    try:
        _PlainPickler(buffer, 5).dump(value)
    except RecursionError:
        raise NotPlain from None
    return buffer.getvalue()


def load_plain(pickled: bytes) -> Any:
    return _PlainUnpickler(io.BytesIO(pickled)).load()


def containers_in(values: tuple[Any, ...]) -> dict[int, Any]:
    """The containers in `values` by their ids, outer ones first. Raise `NotPlain` for others."""
    by_id: dict[int, Any] = {}
    waiting: list[Any] = [values]
    for container in waiting:
        members = [*container, *container.values()] if type(container) is dict else container
        if ATOMS.issuperset(map(type, members)):
            continue
        for member in members:
            if (kind := type(member)) not in _CONTAINERS:
                if kind not in ATOMS:
                    raise NotPlain
            elif id(member) not in by_id and (member or kind is not tuple):
                by_id[id(member)] = member
                waiting.append(member)
    return by_id


class CallCodec:
    """Encodes one call. On the wire, a pickled message is a list and a graph is a tuple."""

    def __init__(self, handles: HandleTable, load: Callable[[bytes], Any]) -> None:
        self._handles = handles
        self._load = load
        self._pickled = b""
        """The request, if it is plain. `_given` are then its containers."""
        self._given: dict[int, Any] = {}
        self._reply: tuple[Any, ...] = ()
        """Holds the reply, if it is plain."""

    @cached_property
    def _graph(self) -> Graph:
        return Graph(self._handles)

    def pack_request(self, arguments: tuple[Any, ...]) -> Any:
        """Encode the arguments. The first may be a proxy, such as the function to call."""
        handle = self._handles.foreign_handles.get(id(arguments[0]))
        rest = arguments if handle is None else arguments[1:]
        try:
            self._given, self._pickled = containers_in(rest), dumps(rest, 5)
        except (NotPlain, RecursionError):
            return self._graph.pack(arguments)
        return [handle, self._pickled]

    def unpack_request(self, packed: Any) -> Any:
        if type(packed) is tuple:
            arguments = self._graph.unpack(packed)
            self._graph.snapshot()
            return arguments
        handle, self._pickled = packed
        self._arguments = self._load(self._pickled)
        self._given = containers_in(self._arguments)
        if handle is None:
            return self._arguments
        return self._handles.exported[handle], *self._arguments

    def pack_reply(self, value: Any) -> Any:
        if self._pickled:
            try:
                if self._given.keys().isdisjoint(containers_in((value,))) and self._is_unchanged():
                    pickled, self._reply = dumps(value, 5), (value,)
                    return [pickled]
            except (NotPlain, RecursionError):
                pass
            self._graph.adopt(self._given.values(), changed=True)
        return self._graph.pack(value)

    def unpack_reply(self, packed: Any) -> Any:
        if type(packed) is list:
            self._reply = (self._load(packed[0]),)
            return self._reply[0]
        if self._pickled:
            self._graph.adopt(self._given.values(), changed=False)
        return self._graph.unpack(packed)

    def containers(self) -> dict[int, Any]:
        """The mutable containers that crossed in this call, numbered alike on both sides."""
        if not self._reply:
            return self._graph.containers()
        values = [*self._given.values(), *containers_in(self._reply).values()]
        return {number: value for number, value in enumerate(values) if type(value) is not tuple}

    def _is_unchanged(self) -> bool:
        if containers_in(self._arguments).keys() != self._given.keys():
            return False
        return dumps(self._arguments, 5) == self._pickled
