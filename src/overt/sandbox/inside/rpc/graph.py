"""Turns the objects of one call into plain data and back, keeping who refers to whom.

Both sides number the objects alike, and the reply goes on with the numbering of the request. So a
result can be one of the arguments, and an argument that was changed is changed for the caller too.
Nothing here recurses: a list or a tree may be of any depth.
"""

from operator import is_
from types import NoneType
from typing import Any, TypeAlias

from overt.sandbox.inside.rpc.copied_types import Parts
from overt.sandbox.inside.rpc.handles import Objects

_ATOMS = frozenset({NoneType, bool, int, float, str, bytes})

Node: TypeAlias = tuple[str, Any, list[Any]]
"""A kind, its header, and its parts: each an atom, or a tuple that holds another node's number."""
Packed: TypeAlias = tuple[Any, dict[int, Node]]


class Graph:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._values: dict[int, Any] = {}
        self._kinds: dict[int, str] = {}
        self._numbers: dict[int, int] = {}
        self._watched: dict[int, Parts] = {}
        self._changed: list[int] = []

    def watch(self) -> None:
        """Note the state of the mutable objects, so that `pack` sends the changed ones again."""
        for number, name in self._kinds.items():
            if self._objects.kinds[name].fill:
                self._watched[number] = self._parts(number)

    def adopt(self, values: list[Any], changed: bool) -> None:
        """Number built-in containers that crossed by other means. `pack` sends changed ones."""
        for number, value in enumerate(values):
            kind = f"builtins.{type(value).__name__}"
            self._add(number, kind, value)
            if changed and self._objects.kinds[kind].fill:
                self._changed.append(number)

    def pack(self, value: Any) -> Packed:
        pending = [n for n, before in self._watched.items() if _differ(before, self._parts(n))]
        pending += self._changed
        (root,) = self._references([value], pending)
        nodes = {}
        while pending:
            number = pending.pop()
            name = self._kinds[number]
            header = self._objects.kinds[name].header(self._values[number])
            nodes[number] = (name, header, self._references(self._parts(number), pending))
        return root, nodes

    def unpack(self, packed: Packed) -> Any:
        root, nodes = packed
        kinds = self._objects.kinds
        for number, (name, header, _) in nodes.items():
            if number not in self._values and kinds[name].fill:
                self._add(number, name, kinds[name].make(header))
        # Members come before their containers, and instances before the sets that hash them.
        order = sorted(nodes, key=lambda number: (nodes[number][0] != "instance", -number))
        for number in order:
            self._make(number, nodes)
            if fill := kinds[self._kinds[number]].fill:
                self._make_parts(number, nodes)
                fill(self._values[number], self._resolve(nodes[number][2]))
        return self._resolve([root])[0]

    def _parts(self, number: int) -> Parts:
        return self._objects.kinds[self._kinds[number]].parts(self._values[number])

    def _add(self, number: int, kind: str, value: Any) -> None:
        self._values[number], self._kinds[number] = value, kind
        self._numbers[id(value)] = number

    def _references(self, parts: Parts, pending: list[int]) -> list[Any]:
        if _ATOMS.issuperset(map(type, parts)):
            return parts
        return [part if type(part) in _ATOMS else (self._number(part, pending),) for part in parts]

    def _number(self, value: Any, pending: list[int]) -> int:
        if id(value) not in self._numbers:
            pending.append(len(self._values))
            self._add(pending[-1], self._objects.kind_of(value), value)
        return self._numbers[id(value)]

    def _resolve(self, references: list[Any]) -> Parts:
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
                self._add(number, name, self._objects.kinds[name].make(self._resolve(references)))
            else:
                opened.add(number)
                stack += self._missing(nodes[number])


def _differ(before: Parts, after: Parts) -> bool:
    return len(before) != len(after) or not all(map(is_, before, after))
