"""Encodes values that cannot simply be copied: classes, exceptions and remote objects."""

import copyreg
import enum
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType, NoneType
from typing import Any, cast

from overt.sandbox.inside.rpc.copied_types import (
    COPIED_TYPES,
    Codec,
    PartList,
    codec_name,
    is_exact,
)
from overt.sandbox.inside.rpc.proxy import SPECIAL_METHODS, make_proxy, special_methods
from overt.sandbox.inside.rpc.remarks import Remark

CODE_FILE = "<code>"
_DATA_TYPES = {
    cls.__name__: cls
    for cls in (NoneType, bool, int, float, complex, str, bytes, list, tuple, dict, set, frozenset)
}
_OWN_CLASSES = ("candidate", "__main__")
_BUILT_IN_FIELDS = ("filename", "filename2", "name", "path")
"""What an OSError or an ImportError holds outside its arguments and its `__dict__`."""
_CHANGE_A_COPY = SPECIAL_METHODS - {"__repr__", "__str__", "__format__", "__hash__"}


class HandleTable:
    """One process's handles. An object with no codec stays here, and the peer gets a proxy."""

    def __init__(self, ask: Callable[..., Any], namespace: dict[str, Any]) -> None:
        self.ask = ask
        self.remarks: dict[Remark, str] = {}
        """For each way in which a value has differed after crossing, the first example."""
        self._namespace = namespace
        self.shared: Collection[str] = ()
        """The classes that both sides define. Each side builds its own instances of them."""
        self.exported: list[Any] = []
        self._handles: dict[int, int] = {}
        self._foreign: dict[int, Any] = {}
        self.foreign_handles: dict[int, int] = {}
        """The peer's handle for each proxy or stub, by its id."""
        self.codecs = COPIED_TYPES | {
            "mine": Codec(self._proxy_parts, self.proxy_for),
            "yours": Codec(lambda v: [self.foreign_handles[id(v)]], lambda p: self.exported[p[0]]),
            "data type": Codec(lambda cls: [cls.__name__], lambda parts: _DATA_TYPES[parts[0]]),
            "shared class": Codec(lambda cls: [cls.__name__], lambda p: self._shared_class(p[0])),
            "member": Codec(lambda member: [type(member), member.value], _make_member),
            "instance": Codec(_state, self._make_instance, _set_state, lambda v: type(v).__name__),
            "error class": Codec(self._error_class_parts, self._make_error_class),
            "error": Codec(_error_parts, _make_error),
        }

    def remark(self, kind: Remark, text: str) -> None:
        self.remarks.setdefault(kind, text)

    def codec_name(self, value: Any) -> str:
        cls = type(value)
        if id(value) in self.foreign_handles:
            return "yours"
        if issubclass(cls, type):
            return self._codec_name_of_class(value)
        if issubclass(cls, Exception):
            return "error"
        plain = codec_name(cls)
        if self._is_shared(cls):
            return "member" if issubclass(cls, enum.Enum) else plain or "instance"
        if plain is None or is_exact(cls, plain):
            return plain or "mine"
        if plain == "numpy.ndarray" or _changes_behaviour(cls):
            return "mine"
        self.remark("stand-in", f"a {cls.__name__} crossed as a plain value of another class")
        return plain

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

    def export(self, value: Any) -> int:
        """The handle by which the peer refers to `value`."""
        if id(value) not in self._handles:
            self._handles[id(value)] = len(self.exported)
            self.exported.append(value)
        return self._handles[id(value)]

    def _for_handle(self, handle: int, make: Callable[[], Any]) -> Any:
        if handle not in self._foreign:
            self._foreign[handle] = make()
            self.foreign_handles[id(self._foreign[handle])] = handle
        return self._foreign[handle]

    def _proxy_parts(self, value: Any) -> PartList:
        cls: Any = type(value)
        text = f"a {cls.__name__} stays in its process, and the other has only a proxy"
        if issubclass(cls, (FunctionType, MethodType, ModuleType)):
            if self._namespace.get("__name__") == "__main__":
                self.remark("function", text)
        else:
            is_own = all(base.__module__ in _OWN_CLASSES for base in cls.__mro__[:-1])
            self.remark("object" if is_own or callable(value) else "stand-in", text)
        return [self.export(value), cls.__name__, special_methods(cls)]

    def proxy_for(self, parts: PartList) -> Any:
        return self._for_handle(parts[0], lambda: make_proxy(self, *parts[1:]))

    def _error_class_parts(self, cls: type) -> PartList:
        bases = [base for base in cls.__bases__ if issubclass(base, Exception)]
        return [self.export(cls), cls.__module__, cls.__name__, *bases]

    def _make_error_class(self, parts: PartList) -> Any:
        """Rebuild an exception class: the standard library's, which tests can catch, or a stub."""
        handle, module, name, *bases = parts
        # A test framework's errors, such as SkipTest, would end a test without failing it.
        standard = module.partition(".")[0] in sys.stdlib_module_names
        cls = getattr(sys.modules.get(module), name, None) if standard else None
        if _is_error_class(cls) and "test" not in cast(type, cls).__module__:
            return cls
        self.remark("function", f"the exception class {name} exists only in its own process")
        parents = tuple(filter(_is_error_class, bases)) or (Exception,)
        return self._for_handle(handle, lambda: type(name, parents, {"__str__": _original_text}))


def _changes_behaviour(cls: type) -> bool:
    """Whether a program's subclass of a copied type overrides methods, which a copy would lose."""
    own = [base for base in cls.__mro__ if base.__module__ in _OWN_CLASSES]
    methods = {name for base in own for name, member in vars(base).items() if callable(member)}
    inherited = {name for base in cls.__mro__ if base not in own for name in vars(base)}
    return any(name in _CHANGE_A_COPY or (name[0] != "_" and name in inherited) for name in methods)


def _is_error_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, Exception)


def _make_member(parts: PartList) -> Any:
    cls, value = parts
    if not issubclass(cls, enum.Enum):
        raise TypeError(cls)
    return cls(value)


def _state(instance: Any) -> PartList:
    state = dict(getattr(instance, "__dict__", {}))
    for name in copyreg._slotnames(type(instance)):  # type: ignore[attr-defined]
        with suppress(AttributeError):
            state[name] = getattr(instance, name)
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
    attributes = dict(vars(error))
    if type(error).__module__ != "builtins":
        with suppress(Exception):
            attributes["overt_text"] = str(error)
    fields = _BUILT_IN_FIELDS if isinstance(error, OSError | ImportError) else ()
    values = {name: value for name in fields if (value := getattr(error, name, None)) is not None}
    return [type(error), error.args, attributes, values, frames[-3:]]


def _original_text(error: Exception) -> str:
    """The text of a stub's instance. Its real class may have had a `__str__` of its own."""
    return str(vars(error).get("overt_text", Exception.__str__(error)))


def _make_error(parts: PartList) -> Exception:
    cls, arguments, attributes, fields, frames = parts
    if not _is_error_class(cls):
        raise TypeError(cls)
    try:
        error = cls(*arguments)
    except Exception:
        error = cls.__new__(cls)
        error.args = arguments
    vars(error).update(attributes, overt_frames=frames)
    for name in fields.keys() & _BUILT_IN_FIELDS:
        setattr(error, name, fields[name])
    return cast(Exception, error)
