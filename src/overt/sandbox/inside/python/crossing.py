"""Sees what separate tests do, as they run, that cannot reach the code in the other process."""

import ast
import builtins
import re
import sys
from collections.abc import Callable, Mapping
from functools import cache, reduce
from types import ModuleType
from typing import Any

from overt.sandbox.inside.python.outline import called_name
from overt.sandbox.inside.rpc.remarks import Remark

_SEE_AN_OBJECT = {"type", "dir", "vars"}
_SEE_A_STAND_IN = {"isinstance", "hasattr", "repr"}
WATCHED_BUILTINS = ("id", "locals", "globals", *_SEE_AN_OBJECT, *_SEE_A_STAND_IN)
_ASKS_FOR_THE_CLASS = re.compile(r"assert(Not)?IsInstance|__class__|is_dataclass|\bjson\.dump")
_ASKS_FOR_THE_CAUSE = re.compile(r"\.__(cause|context|traceback)__")
_CROSSING = ((sys, "stdout"), (sys, "stderr"))
_OWN_PROCESS = {
    "atexit": "register",
    "decimal": "getcontext localcontext setcontext",
    "dis": "get_instructions dis",
    "doctest": "testmod run_docstring_examples",
    "gc": "get_objects",
    "logging": "getLogger",
    "os": "chdir getenv putenv _Environ.get _Environ.update _Environ.setdefault"
    " _Environ.__getitem__ _Environ.__setitem__ _Environ.__contains__",
    "random": "getstate",
    "resource": "getrusage",
    "sys": "settrace setprofile",
    "threading": "active_count enumerate",
    "time": "process_time thread_time",
    "tracemalloc": "start",
    "unittest": "TestCase.assertLogs TestCase.assertNoLogs TestCase.assertWarns",
    "warnings": "catch_warnings.__init__",
}
"""Functions by which tests watch or change their own process, and so may pass a wrong answer."""

# The wrappers outlive a program, as an examiner's process may serve several.
_used: list[str] = []
_patchers: list[Any] = []


class _WatchedModule(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        if (self, name) not in _CROSSING:
            _note_use(f"their own {self.__name__}.{name}")
        super().__setattr__(name, value)


class _WatchedSys(_WatchedModule):
    @property
    def modules(self) -> Any:
        _note_use("sys.modules")
        return vars(self)["modules"]


class CrossingWatch:
    """Follows the modules and the built-ins that one program's tests use."""

    def __init__(self) -> None:
        self._builtins: set[str] = set()
        _used.clear()
        _patchers.clear()

    def builtin(self, name: str) -> Any:
        """One of `WATCHED_BUILTINS`, which the tests are about to use."""
        self._builtins.add(name)
        original = vars(builtins)[name]
        if name in ("locals", "globals"):
            _used.append(f"{name}()")

        def listing(*arguments: Any) -> Any:
            if not arguments:
                _used.append(f"{name}()")
            return original(*arguments)

        return listing if name in ("dir", "vars") else original

    def follow(self, imported: str) -> None:
        """Note from now on how the tests use the module, and the patchers of mock and pytest."""
        module = sys.modules.get(imported)
        if type(module) is ModuleType:
            for name in _OWN_PROCESS.get(imported, "").split():
                _wrap(imported, name)
            module.__class__ = _WatchedSys if module is sys else _WatchedModule
        if "unittest.mock" in sys.modules:
            _wrap("unittest.mock", "_patch.__enter__", _patchers.append)
            _wrap("unittest.mock", "_patch_dict._patch_dict", _patchers.append)
        if "_pytest.monkeypatch" in sys.modules:
            _wrap("_pytest.monkeypatch", "MonkeyPatch.__init__", _patchers.append)

    def fixture(self, name: str) -> None:
        """Note a fixture that pytest is about to make."""
        self.follow("_pytest.monkeypatch")
        if name in ("recwarn", "caplog"):
            _used.append(name)

    def loss(self, remarks: Mapping[Remark, str], tests: str) -> str:
        """Why the run can give no verdict, or "" if it can. `remarks` tell what has crossed."""
        if "lost" in remarks:
            return remarks["lost"]
        if _used:
            return f"the tests use {_used[0]}, which does not reach the code's process"
        if asked := _ASKS_FOR_THE_CAUSE.search(tests):
            return f"an exception crosses without its {asked[1]}"
        other_class = remarks.get("stand-in") or remarks.get("object")
        sees = _SEE_AN_OBJECT | _SEE_A_STAND_IN if "stand-in" in remarks else _SEE_AN_OBJECT
        if other_class and (self._builtins & sees or _ASKS_FOR_THE_CLASS.search(tests)):
            return f"the tests look at types, and {other_class}"
        if "same again" in remarks and ("id" in self._builtins or _compares_identities(tests)):
            return f"the tests compare identities, and {remarks['same again']}"
        return ""

    @property
    def has_mocked(self) -> bool:
        return any(type(patcher).__module__ == "unittest.mock" for patcher in _patchers)

    def patched(self) -> str:
        """The name of something that is patched now, or ""."""
        for patcher in _patchers:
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
            if getattr(patcher, "_cwd", None):
                return "the current folder"
        return ""


def _note_use(name: str) -> None:
    """Note it if the caller was called by the tests themselves, and not by a library."""
    if sys._getframe(2).f_code.co_filename in ("<tests>", "<setup>"):
        _used.append(name)


@cache
def _wrap(module: str, path: str, note_self: Callable[[Any], None] | None = None) -> None:
    """Have a function note that the tests use it, or have a method pass on its object."""
    *owners, name = path.split(".")
    owner = reduce(getattr, owners, sys.modules[module])
    if not hasattr(owner, name):  # It came with a later Python.
        return
    original = getattr(owner, name)
    shown = f"{module}.{path.partition('.__')[0]}".replace("_Environ", "environ")

    def noting(*arguments: Any, **keywords: Any) -> Any:
        if note_self:
            note_self(arguments[0])
        else:
            _note_use(shown)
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
