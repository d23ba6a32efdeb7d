"""The types that are copied between the tests and the candidate, and how each is encoded.

The receiver builds an object of the standard type, so a subclass loses its methods. Types are keyed
by name, so that a module is imported only when one of its values turns up.
"""

from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable
from importlib import import_module
from itertools import chain
from operator import is_
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

PartList: TypeAlias = list[Any]


class Codec(NamedTuple):
    """Splits a value into `parts`, and rebuilds it.

    An immutable value is `make(parts)`. A mutable one is `make(header)`, then `fill(value, parts)`.
    """

    parts: Callable[[Any], PartList]
    make: Callable[[Any], Any]
    fill: Callable[[Any, PartList], object] | None = None
    header: Callable[[Any], Any] = lambda value: None
    """For a mutable value: the plain data that `make` needs."""


def _flat(mapping: Any) -> PartList:
    return list(chain.from_iterable(mapping.items()))


def _pairs(parts: PartList) -> list[tuple[Any, Any]]:
    return list(zip(parts[::2], parts[1::2], strict=True))


def _fill_mapping(mapping: Any, parts: PartList) -> None:
    mapping.clear()
    for key, value in _pairs(parts):
        mapping[key] = value


def _fill_defaultdict(mapping: Any, parts: PartList) -> None:
    mapping.default_factory = parts[0]
    _fill_mapping(mapping, parts[1:])


def _fill_sequence(sequence: Any, parts: PartList) -> None:
    del sequence[:]
    sequence.extend(parts)


def _fill_deque(queue: Any, parts: PartList) -> None:
    queue.clear()
    queue.extend(parts)


def _fill_set(members: Any, parts: PartList) -> None:
    """Refill a set in the sender's order, which depends on how the sender built its set."""
    members.clear()
    members.update(parts)
    if not all(map(is_, members, parts)):
        members.clear()
        members.update(dict.fromkeys(parts))


def _array_parts(array: Any) -> PartList:
    return list(array.flat) if array.dtype.hasobject else [array.tobytes()]


def _fill_array(array: Any, parts: PartList) -> None:
    if array.dtype.hasobject:
        for position, part in enumerate(parts):
            array.flat[position] = part
    elif array.flags.writeable:
        array[...] = import_module("numpy").frombuffer(parts[0], array.dtype).reshape(array.shape)


def _make_namedtuple(parts: PartList) -> Any:
    name, fields, *values = parts
    return namedtuple(name, fields, rename=True)(*values)


def _called(module: str, name: str, parts: Callable[[Any], PartList]) -> Codec:
    """The codec of a type that is rebuilt as `module.name(*parts)`."""
    return Codec(parts, lambda arguments: getattr(import_module(module), name)(*arguments))


def _attributes(module: str, name: str, attributes: str) -> Codec:
    return _called(module, name, lambda value: [getattr(value, a) for a in attributes.split()])


_DAY, _TIME = "year month day", "hour minute second microsecond tzinfo"

COPIED_TYPES: dict[str, Codec] = {
    "builtins.list": Codec(list, lambda _: [], _fill_sequence),
    "builtins.dict": Codec(_flat, lambda _: {}, _fill_mapping),
    "builtins.set": Codec(list, lambda _: set(), _fill_set),
    "builtins.bytearray": Codec(list, lambda _: bytearray(), _fill_sequence),
    "builtins.tuple": Codec(list, tuple),
    "builtins.frozenset": Codec(list, frozenset),
    "builtins.int": _called("builtins", "int", lambda value: [int.__int__(value)]),
    "builtins.float": _called("builtins", "float", lambda value: [float.__float__(value)]),
    "builtins.str": _called("builtins", "str", lambda value: [str.__str__(value)]),
    "builtins.bytes": _called("builtins", "bytes", lambda value: [bytes(memoryview(value))]),
    "builtins.complex": _attributes("builtins", "complex", "real imag"),
    "builtins.range": _attributes("builtins", "range", "start stop step"),
    "builtins.slice": _attributes("builtins", "slice", "start stop step"),
    "builtins.ellipsis": Codec(lambda _: [], lambda _: ...),
    "builtins.dict_keys": Codec(list, lambda parts: dict.fromkeys(parts).keys()),
    "builtins.dict_values": Codec(list, lambda parts: dict(enumerate(parts)).values()),
    "builtins.dict_items": Codec(lambda v: _flat(dict(v)), lambda p: dict(_pairs(p)).items()),
    "builtins.mappingproxy": Codec(_flat, lambda parts: MappingProxyType(dict(_pairs(parts)))),
    "collections.Counter": Codec(_flat, lambda _: Counter(), _fill_mapping),
    "collections.OrderedDict": Codec(_flat, lambda _: OrderedDict(), _fill_mapping),
    "collections.defaultdict": Codec(
        lambda value: [value.default_factory, *_flat(value)],
        lambda _: defaultdict(),
        _fill_defaultdict,
    ),
    "collections.deque": Codec(list, lambda n: deque(maxlen=n), _fill_deque, lambda v: v.maxlen),
    "collections.ChainMap": Codec(_flat, lambda _: {}, _fill_mapping),
    "collections.UserDict": Codec(_flat, lambda _: {}, _fill_mapping),
    "collections.UserList": Codec(list, lambda _: [], _fill_sequence),
    "collections.UserString": _called("builtins", "str", lambda value: [value.data]),
    "namedtuple": Codec(lambda v: [type(v).__name__, v._fields, *v], _make_namedtuple),
    "array.array": Codec(
        list, lambda code: import_module("array").array(code), _fill_sequence, lambda v: v.typecode
    ),
    "decimal.Decimal": _called("decimal", "Decimal", lambda value: [str(value)]),
    "fractions.Fraction": _attributes("fractions", "Fraction", "numerator denominator"),
    "datetime.date": _attributes("datetime", "date", _DAY),
    "datetime.time": _attributes("datetime", "time", _TIME),
    "datetime.datetime": _attributes("datetime", "datetime", f"{_DAY} {_TIME}"),
    "datetime.timedelta": _attributes("datetime", "timedelta", "days seconds microseconds"),
    "datetime.timezone": _called("datetime", "timezone", lambda value: [value.utcoffset(None)]),
    "zoneinfo.ZoneInfo": _attributes("zoneinfo", "ZoneInfo", "key"),
    "pathlib.Path": _called("pathlib", "Path", lambda value: [str(value)]),
    "uuid.UUID": _attributes("uuid", "UUID", "hex"),
    "re.Pattern": _attributes("re", "compile", "pattern flags"),
    "numpy.generic": Codec(
        lambda value: [value.tobytes(), value.dtype.str],
        lambda parts: import_module("numpy").frombuffer(*parts)[0],
    ),
    "numpy.ndarray": Codec(
        _array_parts,
        lambda header: import_module("numpy").zeros(*header),
        _fill_array,
        lambda value: (value.shape, value.dtype.str),
    ),
    # The numbers of other libraries, such as SymPy, which register with `numbers`.
    "Integral": _called("builtins", "int", lambda value: [int(value)]),
    "Rational": _attributes("fractions", "Fraction", "numerator denominator"),
    "Real": _called("builtins", "float", lambda value: [float(value)]),
}


_CHANGE_TYPE = ("collections.User", "collections.ChainMap")


def is_exact(cls: type, name: str) -> bool:
    """Whether the codec `name` gives instances of `cls` back as instances of `cls`."""
    package, _, base = name.partition(".")
    is_family = name in ("numpy.generic", "pathlib.Path")
    is_same = cls.__module__.partition(".")[0] == package and (is_family or cls.__name__ == base)
    return is_same and not name.startswith(_CHANGE_TYPE)


def codec_name(cls: type) -> str | None:
    """The key in `COPIED_TYPES` for instances of `cls`, or None if they are not copied."""
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return "namedtuple"
    for base in cls.__mro__:
        module = base.__module__.partition("._")[0]
        if (name := f"{module}.{base.__qualname__}") in COPIED_TYPES:
            return name
    if hasattr(cls, "__float__"):
        numbers = import_module("numbers")
        towers = ("Integral", "Rational", "Real")
        return next((name for name in towers if issubclass(cls, getattr(numbers, name))), None)
    return None
