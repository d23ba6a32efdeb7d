"""Sees what separate tests do, as they run, that cannot reach the code in the other process."""

import ast
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from overt.sandbox.inside.python.outline import called_name
from overt.sandbox.inside.rpc.remarks import Remark

WATCHED_BUILTINS = ("type", "id", "locals")
_CROSSING = ((sys, "stdout"),)
_OBSERVERS = {
    "atexit": "register",
    "dis": "get_instructions dis",
    "doctest": "testmod run_docstring_examples",
    "gc": "get_objects",
    "logging": "getLogger",
    "tracemalloc": "start",
    "warnings": "catch_warnings",
}
"""The functions by which tests watch their own process, and so may find a wrong answer harmless."""


class CrossingWatch:
    """Follows the modules that the tests import. Such tests get a judge's process of their own."""

    def __init__(self) -> None:
        self.builtins: set[str] = set()
        """Those of `WATCHED_BUILTINS` that the tests have used."""
        self._observer = ""
        self._wrapped: set[tuple[object, str]] = set()
        self._patchers: list[Any] = []

    def follow(self, imported: str) -> None:
        """Note from now on how the tests use the module, and the patchers of mock and pytest."""
        for name in _OBSERVERS.get(imported, "").split():
            self._wrap(sys.modules[imported], name, self._observing(f"{imported}.{name}"))
        if mock := sys.modules.get("unittest.mock"):
            self._wrap(mock._patch, "__enter__", self._patching)
            self._wrap(mock._patch_dict, "_patch_dict", self._patching)
        if pytest := sys.modules.get("_pytest.monkeypatch"):
            self._wrap(pytest.MonkeyPatch, "__init__", self._patching)

    def loss(self, remarks: Mapping[Remark, str], tests: str) -> str:
        """Why the run can give no verdict, or "" if it can. `remarks` tell what has crossed."""
        if "lost" in remarks:
            return remarks["lost"]
        if used := self._observer or ("locals" if "locals" in self.builtins else ""):
            return f"the tests use {used}, which does not reach the code's process"
        other_class = remarks.get("stand-in") or remarks.get("object")
        if other_class and "type" in self.builtins:
            return f"the tests look at types, and {other_class}"
        if "same again" in remarks and ("id" in self.builtins or _compares_identities(tests)):
            return f"the tests compare identities, and {remarks['same again']}"
        return ""

    def patched(self) -> str:
        """The name of something that is patched now, or ""."""
        for patcher in self._patchers:
            if hasattr(patcher, "temp_original"):
                changes = [(patcher.target, patcher.attribute)]
            else:
                changes = [change[:2] for change in getattr(patcher, "_setattr", ())]
            for owner, name in changes:
                if isinstance(owner, ModuleType) and (owner, name) not in _CROSSING:
                    return f"{owner.__name__}.{name}"
            mappings = [change[0] for change in getattr(patcher, "_setitem", ())]
            if getattr(patcher, "_original", None) is not None:
                mappings.append(patcher.in_dict)
            if any(mapping is sys.modules["os"].environ for mapping in mappings):
                return "os.environ"
        return ""

    def _patching(self, patcher: Any, *_: Any) -> None:
        self._patchers.append(patcher)

    def _observing(self, name: str) -> Callable[..., None]:
        def note(*_: Any) -> None:
            if sys._getframe(2).f_code.co_filename in ("<tests>", "<setup>"):  # Not a library.
                self._observer = name

        return note

    def _wrap(self, owner: Any, name: str, note: Callable[..., None]) -> None:
        original = getattr(owner, name)
        if isinstance(original, type):
            owner, name, original = original, "__init__", vars(original)["__init__"]
        if (owner, name) in self._wrapped:
            return
        self._wrapped.add((owner, name))

        def noting(*arguments: Any, **keywords: Any) -> Any:
            note(*arguments)
            return original(*arguments, **keywords)

        setattr(owner, name, noting)


def _compares_identities(tests: str) -> bool:
    """Whether `is` compares two values, rather than one with a constant such as None."""
    for node in ast.walk(ast.parse(tests)):
        sides: list[ast.expr] = []
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is | ast.IsNot):
            sides = [node.left, node.comparators[0]]
        elif isinstance(node, ast.Call) and called_name(node) in ("assertIs", "assertIsNot"):
            sides = node.args[:2]
        if sides and not any(isinstance(side, ast.Constant) for side in sides):
            return True
    return False
