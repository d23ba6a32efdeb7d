"""`Proxy` stands for an object that stays in the other process, such as a function or a tree."""

import operator
import re
import types
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NoReturn, Protocol

from overt.sandbox.inside.rpc.remarks import Remark


def _equal(left: Any, right: Any) -> bool:
    """Equality, except for objects that are equal to everything."""
    return bool(left == right) and not (_equals_everything(left) or _equals_everything(right))


def _equals_everything(value: Any) -> bool:
    try:
        return bool(value == object())
    except Exception:
        return False


def _has_own_equality(value: Any) -> bool:
    cls: Any = type(value)
    return cls.__eq__ is not object.__eq__ and not _equals_everything(value)


_FORWARDED: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (iter, next, len, hash, repr, reversed, format)},
    **{cls.__name__: cls for cls in (bool, str, int, float)},
    **{name: getattr(operator, name) for name in ("getitem", "setitem", "delitem", "index")},
    "instancecheck": lambda cls, value: isinstance(value, cls),
    "subclasscheck": lambda cls, other: issubclass(other, cls),
}
OPERATIONS: dict[str, Callable[..., Any]] = {
    **_FORWARDED,
    "call": lambda target, arguments, keywords: target(*arguments, **keywords),
    "getattr": getattr,
    "setattr": setattr,
    "delattr": delattr,
    "eq": _equal,
    "has own equality": _has_own_equality,
}
"""What one process may ask the other to do with an object."""

_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift divmod"
_OTHERS = """
    contains neg pos abs invert round enter exit await aiter anext aenter aexit missing fspath bytes
    complex lt le gt ge
"""
_REFUSED = [
    *_OTHERS.split(),
    *(f"{side}{name}" for name in _ARITHMETIC.split() for side in ("", "r", "i")),
]
"""Forwarding most of these would show the code an expected value, or let it swallow a failure."""
SPECIAL_METHODS = frozenset(f"__{n}__" for n in (*_FORWARDED, *_REFUSED, "call", "eq", "ne"))
_OF_EVERY_OBJECT = ("bool", "format", "hash", "repr", "str")
_READABLE_DUNDERS = ("__name__", "__qualname__", "__doc__", "__dict__")
_STANDARD_TYPES = {
    cls.__name__: cls
    for cls in (types.GeneratorType, types.FunctionType, re.Match, map, filter, zip, enumerate)
}


class Peer(Protocol):
    def ask(self, operation: str, *arguments: Any) -> Any: ...

    def remark(self, kind: Remark, text: str) -> None: ...


class Proxy:
    """Forwards calls, attributes and iteration. What it cannot forward leaves no verdict."""

    __slots__ = ("__weakref__", "_overt_peer", "_overt_type")

    _overt_peer: Peer
    _overt_type: str

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Lets `isinstance(result, re.Match)` work."""
        return _STANDARD_TYPES.get(self._overt_type, type(self))

    def __getattr__(self, name: str) -> Any:
        # Libraries look for hooks such as __array_ufunc__, which would hand over the comparison.
        if name.startswith("__") and name not in _READABLE_DUNDERS:
            raise AttributeError(name)
        return self._overt_peer.ask("getattr", self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._overt_peer.ask("setattr", self, name, value)

    def __delattr__(self, name: str) -> None:
        self._overt_peer.ask("delattr", self, name)

    def __eq__(self, other: object) -> bool:
        """Compare with the peer's own objects there. An expected value is never sent."""
        peer = self._overt_peer
        if other is None or issubclass(type(other), Proxy):
            return peer.ask("eq", self, other) is True
        if peer.ask("has own equality", self):
            what = f"a {self._overt_type} cannot be compared with a {type(other).__name__}"
            peer.remark("lost", f"{what} of the other process")
        return NotImplemented

    def __mro_entries__(self, bases: object) -> NoReturn:
        _refuse(self, "subclassing")


def make_proxy(peer: Peer, type_name: str, methods: str) -> Proxy:
    """A proxy that has the special `methods`, so that `callable` and the ABCs see the truth."""
    proxy: Proxy = object.__new__(_proxy_class(methods))
    object.__setattr__(proxy, "_overt_peer", peer)
    object.__setattr__(proxy, "_overt_type", type_name)
    return proxy


@lru_cache(maxsize=256)
def special_methods(cls: type) -> str:
    """The special methods that `cls` has and `object` lacks or has in another form."""
    names = {name for base in cls.__mro__[:-1] for name in SPECIAL_METHODS & vars(base).keys()}
    return " ".join(sorted(name[2:-2] for name in names if getattr(cls, name, None) is not None))


@lru_cache(maxsize=256)
def _proxy_class(methods: str) -> type[Proxy]:
    members: dict[str, Any] = {"__slots__": ()}
    for name in (*_OF_EVERY_OBJECT, *methods.split()):
        if name == "call":
            members["__call__"] = _call
        elif name in _FORWARDED:
            members[f"__{name}__"] = _forwarded(name)
        elif name in _REFUSED:
            members[f"__{name}__"] = _refused(name)
    return type("Proxy", (Proxy,), members)


def _call(self: Proxy, /, *arguments: Any, **keywords: Any) -> Any:
    return self._overt_peer.ask("call", self, arguments, keywords)


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda self, *arguments: self._overt_peer.ask(name, self, *arguments)


def _refused(name: str) -> Callable[..., Any]:
    return lambda self, *arguments: _refuse(self, f"__{name}__")


def _refuse(proxy: Proxy, what: str) -> NoReturn:
    text = f"{what} does not work on a {proxy._overt_type} of the other process"
    proxy._overt_peer.remark("lost", text)
    raise TypeError(text)
