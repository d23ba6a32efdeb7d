"""Serializes the objects of one call as a graph, which preserves identity and cycles.

Both sides number the objects alike, and the reply continues the request's numbering. So a result
can be one of the arguments, and the caller sees changes to an argument. Nothing here recurses, so a
list or a tree may be of any depth.
"""

from collections.abc import Iterable
from operator import is_
from types import NoneType
from typing import Any, TypeAlias

from overt.sandbox.inside.rpc.copied_types import COPIED_TYPES, PartList
from overt.sandbox.inside.rpc.handles import HandleTable

ATOMS = frozenset({NoneType, bool, int, float, str, bytes})

Node: TypeAlias = tuple[str, Any, list[Any]]
"""A codec's name, the header, and the parts: each an atom, or a 1-tuple of a node's number."""
Packed: TypeAlias = tuple[Any, dict[int, Node]]


class Graph:
    def __init__(self, handles: HandleTable) -> None:
        self._handles = handles
        self._values: dict[int, Any] = {}
        self._codec_names: dict[int, str] = {}
        self._numbers: dict[int, int] = {}
        self._watched: dict[int, PartList] = {}
        self._changed: list[int] = []

    def snapshot(self) -> None:
        """Snapshot the mutable objects, so that `pack` sends back those that change."""
        for number, name in self._codec_names.items():
            if self._handles.codecs[name].fill:
                self._watched[number] = self._parts(number)

    def adopt(self, values: Iterable[Any], changed: bool) -> None:
        """Number containers that were sent in a pickle. If `changed`, `pack` sends them back."""
        for number, value in enumerate(values):
            name = f"builtins.{type(value).__name__}"
            self._add(number, name, value)
            if changed and self._handles.codecs[name].fill:
                self._changed.append(number)

    def pack(self, value: Any) -> Packed:
        pending = [n for n, before in self._watched.items() if _differ(before, self._parts(n))]
        pending += self._changed
        (root,) = self._references([value], pending)
        nodes = {}
        while pending:
            number = pending.pop()
            name = self._codec_names[number]
            header = self._handles.codecs[name].header(self._values[number])
            nodes[number] = (name, header, self._references(self._parts(number), pending))
        return root, nodes

    def unpack(self, packed: Packed) -> Any:
        root, nodes = packed
        codecs = self._handles.codecs
        for number, (name, header, _) in nodes.items():
            if number not in self._values and codecs[name].fill:
                self._add(number, name, codecs[name].make(header))
        # Members come before their containers, and instances before the sets that hash them.
        order = sorted(nodes, key=lambda number: (nodes[number][0] != "instance", -number))
        for number in order:
            self._make(number, nodes)
            if fill := codecs[self._codec_names[number]].fill:
                self._make_parts(number, nodes)
                fill(self._values[number], self._resolve(nodes[number][2]))
        return self._resolve([root])[0]

    def containers(self) -> dict[int, Any]:
        """The mutable containers by number, outer ones first."""
        copied = ((n, COPIED_TYPES.get(name)) for n, name in sorted(self._codec_names.items()))
        return {number: self._values[number] for number, codec in copied if codec and codec.fill}

    def _parts(self, number: int) -> PartList:
        return self._handles.codecs[self._codec_names[number]].parts(self._values[number])

    def _add(self, number: int, name: str, value: Any) -> None:
        self._values[number], self._codec_names[number] = value, name
        self._numbers[id(value)] = number

    def _references(self, parts: PartList, pending: list[int]) -> list[Any]:
        if ATOMS.issuperset(map(type, parts)):
            return parts
        return [part if type(part) in ATOMS else (self._number(part, pending),) for part in parts]

    def _number(self, value: Any, pending: list[int]) -> int:
        if id(value) not in self._numbers:
            pending.append(len(self._values))
            self._add(pending[-1], self._handles.codec_name(value), value)
        return self._numbers[id(value)]

    def _resolve(self, references: list[Any]) -> PartList:
        if tuple not in map(type, references):
            return references
        return [self._values[part[0]] if type(part) is tuple else part for part in references]

    def _missing(self, node: Node) -> list[int]:
        return [part[0] for part in node[2] if type(part) is tuple and part[0] not in self._values]

    def _make_parts(self, number: int, nodes: dict[int, Node]) -> None:
        if tuple in map(type, nodes[number][2]):
            for part in self._missing(nodes[number]):
                self._make(part, nodes)

    def _make(self, wanted: int, nodes: dict[int, Node]) -> None:
        """Make an immutable value, after the immutable values in it."""
        stack, opened = [wanted], set()
        while stack:
            number = stack[-1]
            if number in self._values:
                stack.pop()
            elif number in opened:
                name, _, references = nodes[number]
                self._add(number, name, self._handles.codecs[name].make(self._resolve(references)))
            else:
                opened.add(number)
                stack += self._missing(nodes[number])


def _differ(before: PartList, after: PartList) -> bool:
    return len(before) != len(after) or not all(map(is_, before, after))
