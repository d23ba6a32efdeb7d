"""`Proxy` stands for an object that stays in the other process, such as a function or a tree."""

import copy
import operator
import re
import types
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def _equal(left: Any, right: Any) -> bool:
    """Equality, except for objects that are equal to everything."""
    if not left == right:  # noqa: SIM201
        return False
    try:
        return not (left == object() or right == object())
    except Exception:
        return True


class _Probe:
    """A fake expected value, which records what an `__eq__` compares it with."""

    def __init__(self, cls: type) -> None:
        self._cls = cls
        self.seen: list[Any] = []

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._cls

    def __eq__(self, other: object) -> bool:
        self.seen.append(other)
        return True


def _plain_value(target: Any) -> list[Any]:
    """`[value]` if `target` is a wrapper whose `__eq__` compares one value, else `[]`."""
    equals: Any = type(target).__eq__
    for cls in (_Probe, int, float, bool, str, list, tuple, dict, set):
        probe = _Probe(cls)
        with suppress(Exception):
            if equals(target, probe) is True and len(probe.seen) == 1:
                return probe.seen
    return []


_BASIC_OPERATIONS: dict[str, Callable[..., Any]] = {
    "call": lambda target, arguments, keywords: target(*arguments, **keywords),
    "getattr": getattr,
    "setattr": setattr,
    "delattr": delattr,
    "deepcopy": copy.deepcopy,
    "eq": _equal,
    "plain value": _plain_value,
    "instancecheck": lambda cls, value: isinstance(value, cls),
    "subclasscheck": lambda cls, other: issubclass(other, cls),
    "enter": lambda target: target.__enter__(),
    "exit": lambda target, kind, error: target.__exit__(kind, error, None),
}
_SPECIAL_METHODS: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (iter, next, len, hash, repr, reversed, format, abs)},
    **{cls.__name__: cls for cls in (bool, str, int, float)},
    **{n: getattr(operator, n) for n in ("getitem", "setitem", "delitem", "neg", "index")},
}
_BINARY_OPERATORS: dict[str, Callable[..., Any]] = {
    name: getattr(operator, f"__{name}__")
    for name in ("lt", "le", "gt", "ge", "add", "sub", "mul", "truediv", "matmul", "and", "or")
}
OPERATIONS = _BASIC_OPERATIONS | _SPECIAL_METHODS | _BINARY_OPERATORS
"""What one process may ask the other to do with an object."""

_READABLE_DUNDERS = ("__name__", "__qualname__", "__doc__", "__dict__")
_STANDARD_TYPES = {
    cls.__name__: cls
    for cls in (types.GeneratorType, types.FunctionType, re.Match, map, filter, zip, enumerate)
}


class Proxy:
    """Forwards operations to the object's process, except comparisons with plain data.

    Those are done here, so that the other process never learns an expected value.
    """

    __slots__ = ("__weakref__", "_overt_ask", "_overt_handle", "_overt_type")

    _overt_ask: Callable[..., Any]
    _overt_handle: int
    _overt_type: str

    def __init__(self, ask: Callable[..., Any], handle: int, type_name: str) -> None:
        object.__setattr__(self, "_overt_ask", ask)
        object.__setattr__(self, "_overt_handle", handle)
        object.__setattr__(self, "_overt_type", type_name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Lets `isinstance(result, re.Match)` work."""
        return _STANDARD_TYPES.get(self._overt_type, Proxy)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._overt_ask("call", self, arguments, keywords)

    def __getattr__(self, name: str) -> Any:
        # Libraries look for hooks such as __array_ufunc__, which would hand over the comparison.
        if name.startswith("__") and name not in _READABLE_DUNDERS:
            raise AttributeError(name)
        return self._overt_ask("getattr", self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._overt_ask("setattr", self, name, value)

    def __delattr__(self, name: str) -> None:
        self._overt_ask("delattr", self, name)

    def __eq__(self, other: object) -> bool:
        if type(other) is Proxy:
            return self._overt_ask("eq", self, other) is True
        return any(value == other for value in _unwrapped(self))

    def __instancecheck__(self, value: Any) -> bool:
        return self._overt_ask("instancecheck", self, value) is True

    def __subclasscheck__(self, other: Any) -> bool:
        return self._overt_ask("subclasscheck", self, other) is True

    def __enter__(self) -> Any:
        return self._overt_ask("enter", self)

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        """Forward the exit, but never suppress the error, which may be a failed assertion."""
        self._overt_ask("exit", self, kind, error)

    def __deepcopy__(self, memo: Any) -> Any:
        return self._overt_ask("deepcopy", self)


def _unwrapped(proxy: Proxy) -> list[Any]:
    """Ask the other process for the one plain value that this object wraps.

    The expected value is never sent, so the object cannot adapt to it.
    """
    values = proxy._overt_ask("plain value", proxy)
    return [value for value in values[:1] if type(value) is not Proxy]


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda self, *arguments: self._overt_ask(name, self, *arguments)


def _forwarded_operator(name: str) -> Callable[..., Any]:
    def operate(self: Proxy, other: Any) -> Any:
        if type(other) is Proxy:
            return self._overt_ask(name, self, other)
        values = _unwrapped(self)
        return _BINARY_OPERATORS[name](values[0], other) if values else NotImplemented

    return operate


for _name in _SPECIAL_METHODS:
    setattr(Proxy, f"__{_name}__", _forwarded(_name))
for _name in _BINARY_OPERATORS:
    setattr(Proxy, f"__{_name}__", _forwarded_operator(_name))
