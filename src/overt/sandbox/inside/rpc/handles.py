"""Encodes values that cannot simply be copied: classes, exceptions and remote objects."""

import enum
import sys
from collections.abc import Callable, Collection
from types import MemberDescriptorType, NoneType
from typing import Any, cast

from overt.sandbox.inside.rpc.copied_types import COPIED_TYPES, Codec, PartList, codec_name
from overt.sandbox.inside.rpc.proxy import Proxy

CODE_FILE = "<code>"
_DATA_TYPES = {
    cls.__name__: cls
    for cls in (NoneType, bool, int, float, complex, str, bytes, list, tuple, dict, set, frozenset)
}
_OWN_CLASSES = ("candidate", "tests")


class HandleTable:
    """One process's handles. An object with no codec stays here, and the peer gets a proxy."""

    def __init__(self, ask: Callable[..., Any], namespace: dict[str, Any]) -> None:
        self._ask = ask
        self._namespace = namespace
        self.shared: Collection[str] = ()
        """The classes that both sides define. Each side builds its own instances of them."""
        self._own: list[Any] = []
        self._handles: dict[int, int] = {}
        self._foreign: dict[int, Any] = {}
        self._foreign_handles: dict[int, int] = {}
        self.codecs = COPIED_TYPES | {
            "mine": Codec(lambda v: [self._handle(v), type(v).__name__], self._make_proxy),
            "yours": Codec(lambda v: [self._foreign_handles[id(v)]], lambda p: self.own(p[0])),
            "data type": Codec(lambda cls: [cls.__name__], lambda parts: _DATA_TYPES[parts[0]]),
            "shared class": Codec(lambda cls: [cls.__name__], lambda p: self._shared_class(p[0])),
            "member": Codec(lambda member: [type(member), member.value], _make_member),
            "instance": Codec(_state, self._make_instance, _set_state, lambda v: type(v).__name__),
            "error class": Codec(self._error_class_parts, self._make_error_class),
            "error": Codec(_error_parts, _make_error),
        }

    @property
    def has_exported(self) -> bool:
        """Whether the peer got a handle, through which it may have changed anything here."""
        return bool(self._own)

    def own(self, handle: int) -> Any:
        return self._own[handle]

    def foreign_handle(self, value: Any) -> int | None:
        return self._foreign_handles.get(id(value))

    def codec_name(self, value: Any) -> str:
        cls = type(value)
        if id(value) in self._foreign_handles:
            return "yours"
        if issubclass(cls, type):
            return self._codec_name_of_class(value)
        if issubclass(cls, Exception):
            return "error"
        plain = codec_name(cls)
        if self._is_shared(cls):
            return "member" if issubclass(cls, enum.Enum) else plain or "instance"
        if plain == "collections.abc.Mapping" and cls.__module__ in _OWN_CLASSES:
            return "mine"
        return plain or "mine"

    def _codec_name_of_class(self, cls: type) -> str:
        if _DATA_TYPES.get(cls.__name__) is cls:
            return "data type"
        if self._is_shared(cls):
            return "shared class"
        return "error class" if issubclass(cls, Exception) else "mine"

    def _is_shared(self, cls: type) -> bool:
        return cls.__name__ in self.shared and self._namespace.get(cls.__name__) is cls

    def _shared_class(self, name: str) -> Any:
        if name not in self.shared:
            raise KeyError(name)
        return self._namespace[name]

    def _make_instance(self, name: str) -> Any:
        return object.__new__(self._shared_class(name))

    def _handle(self, value: Any) -> int:
        if id(value) not in self._handles:
            self._handles[id(value)] = len(self._own)
            self._own.append(value)
        return self._handles[id(value)]

    def _for_handle(self, handle: int, make: Callable[[], Any]) -> Any:
        if handle not in self._foreign:
            self._foreign[handle] = make()
            self._foreign_handles[id(self._foreign[handle])] = handle
        return self._foreign[handle]

    def _make_proxy(self, parts: PartList) -> Any:
        return self._for_handle(parts[0], lambda: Proxy(self._ask, *parts))

    def _error_class_parts(self, cls: type) -> PartList:
        bases = [base for base in cls.__bases__ if issubclass(base, Exception)]
        return [self._handle(cls), cls.__module__, cls.__name__, *bases]

    def _make_error_class(self, parts: PartList) -> Any:
        """Rebuild an exception class: the standard library's, which tests can catch, or a stub."""
        handle, module, name, *bases = parts
        # A test framework's errors, such as SkipTest, would end a test without failing it.
        standard = module.partition(".")[0] in sys.stdlib_module_names and "unittest" not in module
        found = getattr(sys.modules.get(module), name, None) if standard else None
        if _is_error_class(found):
            return found
        parents = tuple(filter(_is_error_class, bases)) or (Exception,)
        return self._for_handle(handle, lambda: type(name, parents, {}))


def _is_error_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, Exception)


def _make_member(parts: PartList) -> Any:
    cls, value = parts
    if not issubclass(cls, enum.Enum):
        raise TypeError(cls)
    return cls(value)


def _state(instance: Any) -> PartList:
    state: Any = object.__getstate__(instance) or {}
    if isinstance(state, tuple):
        state = {**(state[0] or {}), **state[1]}
    return [part for pair in state.items() for part in pair]


def _set_state(instance: Any, parts: PartList) -> None:
    getattr(instance, "__dict__", {}).clear()
    for name, value in zip(parts[::2], parts[1::2], strict=True):
        in_class = getattr(type(instance), name, None)
        if isinstance(in_class, MemberDescriptorType):
            in_class.__set__(instance, value)
        elif not callable(in_class):  # The receiver's methods stay its own.
            vars(instance)[name] = value


def _error_parts(error: Exception) -> PartList:
    frames, trace = [], error.__traceback__
    while trace:
        if trace.tb_frame.f_code.co_filename == CODE_FILE:
            frames.append((trace.tb_lineno, trace.tb_frame.f_code.co_name))
        trace = trace.tb_next
    return [type(error), error.args, dict(vars(error)), frames[-3:]]


def _make_error(parts: PartList) -> Exception:
    cls, arguments, attributes, frames = parts
    if not _is_error_class(cls):
        raise TypeError(cls)
    try:
        error = cls(*arguments)
    except Exception:
        error = cls.__new__(cls)
        error.args = arguments
    vars(error).update(attributes, overt_frames=frames)
    return cast(Exception, error)
