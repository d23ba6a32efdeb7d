"""The comparisons of shared tests, which refuse an object that is equal to everything."""

import builtins
import gc
import re
import sys
from collections import deque
from contextlib import suppress
from types import NoneType
from typing import Any

from overt.sandbox.inside.python.failure_text import Sources

# A private copy, since the tests may patch a built-in while they compare.
__builtins__ = dict(vars(builtins))  # type: ignore[assignment]

_ATOMS = frozenset({NoneType, bool, int, float, complex, str, bytes})
_CONTAINERS = frozenset({list, tuple, dict, set, frozenset})
_UNLIKE_PAIRS: tuple[tuple[Any, Any], ...] = (
    (object(), object()),
    (982451653, -715827883),
    (9.82e87, -7.15e43),
    ("\0one", "\1another"),
    ([982451653], []),
    ((982451653,), ()),
    ({982451653: 0}, {}),
)
"""No honest object is equal to both values of a pair."""


class Equality:
    """Compares as Python does. Two values that were equal are then searched for such an object.

    The tests' own, such as `mock.ANY`, are left alone.
    """

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._suspect: dict[type, bool] = {}
        self.unequal: tuple[Any, ...] = ()
        """The two sides of the `assert a == b` that has just failed."""

    def equal(self, left: Any, right: Any) -> Any:
        result = left == right
        if result is not False and not (type(left) in _ATOMS and type(right) in _ATOMS):
            self.screen((left, right))
        return result

    def asserted(self, left: Any, right: Any) -> Any:
        result = self.equal(left, right)
        self.unequal = (left, right) if result is False else ()
        return result

    def differ(self, left: Any, right: Any) -> Any:
        result = left != right
        if result is not True and not (type(left) in _ATOMS and type(right) in _ATOMS):
            self.screen((left, right))
        return result

    def among(self, item: Any, items: Any) -> bool:
        if item not in items:
            return False
        if type(items) in (list, tuple, deque):
            self.screen(items[items.index(item)])
        if type(item) not in _ATOMS:
            self.screen(item)
        return True

    def screen(self, value: Any) -> Any:
        """Return `value`, unless it is or holds an object that is equal to everything."""
        level, seen = [value], set[int]()
        while kinds := set(map(type, level)) - _ATOMS:
            by_id = dict(zip(map(id, level), level, strict=True))
            for key in by_id.keys() & seen:
                del by_id[key]
            seen.update(by_id)
            level = list(by_id.values())
            if not kinds <= _CONTAINERS:
                level = [holder for member in level for holder in self._holders(member)]
            level = gc.get_referents(*level)
        return value

    def _holders(self, value: Any) -> list[Any]:
        """Check one object, and return what holds the parts that its `==` may compare."""
        cls: Any = type(value)
        if cls in _ATOMS or (cls.__eq__ is object.__eq__ and cls.__ne__ is object.__ne__):
            return []
        if cls not in self._suspect:
            self._suspect[cls] = self._may_be_the_codes(cls)
        if self._suspect[cls] and _equals_everything(value):
            raise AssertionError(f"the code gave a {cls.__name__} that is equal to everything")
        if cls.__module__ == "numpy" and hasattr(cls, "flat"):
            return [list(value.flat)] if value.dtype.hasobject else []
        return [] if hasattr(cls, "mock_add_spec") else [value]

    def _may_be_the_codes(self, cls: type) -> bool:
        """Whether the code, and not the tests or a library, may have written the class's `==`."""
        sources = self._sources
        if hasattr(cls, "mock_add_spec"):
            return "__eq__" in sources.code.text
        if cls.__name__ == "_ANY":
            is_used = any("ANY" in source.text for source in (sources.tests, *sources.files))
            return bool(re.search(r"\b_?ANY\b", sources.code.text)) or not is_used
        owner = next(base for base in cls.__mro__ if {"__eq__", "__ne__"} & vars(base).keys())
        if written := getattr(vars(owner).get("__eq__"), "__code__", None):
            place = written.co_filename, written.co_firstlineno
            if written.co_filename in (sources.code.file, sources.setup.file, sources.tests.file):
                return sources.code.holds(*place)
        module = sys.modules.get(owner.__module__)
        return owner.__module__ == "solution" or getattr(module, "__spec__", None) is None


def _equals_everything(value: Any) -> bool:
    for pair in _UNLIKE_PAIRS:
        with suppress(Exception):
            if all(value == other for other in pair) or not any(value != other for other in pair):
                return True
    return False
