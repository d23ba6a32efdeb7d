"""Sees when separate tests patch their own process, which the code in another cannot notice."""

import sys
from types import ModuleType
from typing import Any

_CROSSING = ((sys, "stdout"),)


class Patches:
    """Watches the patchers of `unittest.mock` and pytest. Such tests get a judge of their own."""

    def __init__(self) -> None:
        self._watched: set[type] = set()
        self._patchers: list[Any] = []

    def watch(self) -> None:
        """Follow the patchers of each library that the tests have imported by now."""
        if mock := sys.modules.get("unittest.mock"):
            self._follow(mock._patch, "__enter__")
            self._follow(mock._patch_dict, "_patch_dict")
        if pytest := sys.modules.get("_pytest.monkeypatch"):
            self._follow(pytest.MonkeyPatch, "__init__")

    def in_force(self) -> str:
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

    def _follow(self, kind: type, method: str) -> None:
        if kind in self._watched:
            return
        self._watched.add(kind)
        original = getattr(kind, method)

        def noting(patcher: Any, *arguments: Any) -> Any:
            self._patchers.append(patcher)
            return original(patcher, *arguments)

        setattr(kind, method, noting)
