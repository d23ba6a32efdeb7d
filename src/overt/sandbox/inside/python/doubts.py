"""Decides whether running in two processes may have changed a verdict, and says so if it may."""

import ast
import re
from collections.abc import Mapping
from functools import lru_cache

from overt.sandbox.inside.python.failure_text import Sources
from overt.sandbox.inside.python.guards import bound_in
from overt.sandbox.inside.python.outline import called_name
from overt.sandbox.inside.rpc.remarks import Remark

ADVICE = "--isolation shared runs code and tests in one process"

_PROCESS_STATE = {
    "patch monkeypatch mocker builtins __builtins__ modules freeze_time": "",
    "doctest inspect dis __code__ __file__ globals tracemalloc settrace setprofile": "",
    "process_time getrusage active_count weakref gc atexit": "",
    "__cause__ __context__ __traceback__ __suppress_context__": "",
    "catch_warnings warns assertWarns assertWarnsRegex recwarn deprecated_call": "",
    "assertLogs assertNoLogs caplog getLogger": "log",
    "environ putenv": "environ|getenv",
    "seed setstate getstate manual_seed": "random|torch",
    "stdin": r"stdin|input\(",
    "stderr redirect_stderr capfd readouterr": r"stderr|warn|logging",
    "argv": "argv|argparse",
    "chdir": "",
    "getcontext localcontext": "(?i)decimal",
}
"""Names by which tests change or watch their process, and what in the code is affected by that."""
_LOOKS_AT_CLASSES = "type __class__ dir dataclasses copy pickle getsizeof __slots__ __bases__"
_TELLS_APART: dict[Remark, str] = {
    "object": _LOOKS_AT_CLASSES,
    "stand-in": f"{_LOOKS_AT_CLASSES} isinstance assertIsInstance assertNotIsInstance hasattr json"
    " repr is",
    "same again": "is id",
}
"""For each kind of value that is not as it would be in one process, the names that can notice."""
_MAY_NOT_CROSS = ("SystemExit", "is", "nan")
"""In a container, a NaN is equal to itself but not to its copy."""
_LISTS_GLOBALS = ("dir", "locals", "vars")
_TOUCHES_STATE = re.compile(
    rf"\b({'|'.join(' '.join(_PROCESS_STATE).split())})\b|\b({'|'.join(_LISTS_GLOBALS)})\(\)"
)
_PURE_MODULES = """
    __future__ bisect collections functools heapq itertools math operator pytest random re solution
    string sys typing unittest
"""


def doubt(sources: Sources, remarks: Mapping[Remark, str]) -> str:
    """Why no verdict can be given, or "" if one can."""
    if "lost" in remarks:
        return remarks["lost"]
    text = f"{sources.setup.text}\n{sources.tests.text}"
    for kind, names in _TELLS_APART.items():
        if kind in remarks and not _words(sources.tests.text).isdisjoint(names.split()):
            return f"the tests look closely at values, and {remarks[kind]}"
    for name, affected in _state_names(text):
        if re.search(affected, sources.code.text):
            return f"the tests use {name}, which does not reach the code's process"
    return ""


def suspicion(sources: Sources, remarks: Mapping[Remark, str]) -> str:
    """Why a failure might not happen in one process, or "" if it would."""
    if remarks:
        return next(iter(remarks.values()))
    tests = sources.tests.text
    try:
        tree = ast.parse(tests)
    except (SyntaxError, ValueError):
        return ""
    imports = re.findall(r"(?m)^\s*(?:from|import)\s+(\w+)", tests)
    words = _words(tests)
    if modules := sorted({*imports, *words & {"os"}} - set(_PURE_MODULES.split())):
        return f"each process has its own {modules[0]}"
    for name, _ in _state_names(tests):
        return f"each process has its own {name}"
    special = {word for word in words if word.startswith("__") or word in _MAY_NOT_CROSS}
    if special := special - {"__name__", "__init__"}:
        return f"the tests use `{min(special)}`, which may not work across processes"
    own = bound_in(node for node in tree.body if not isinstance(node, ast.Import | ast.ImportFrom))
    if both := sorted(own & _globals_read(sources.code.text)):
        return f"the code does not see the tests' {both[0]}"
    return ""


def _globals_read(code: str) -> set[str]:
    """The names that the code's functions read and do not bind themselves."""
    try:
        definitions = ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return set()
    found = set()
    for definition in definitions:
        nodes = list(ast.walk(definition))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        local = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        local |= {node.arg for node in nodes if isinstance(node, ast.arg)}
        found |= {name.id for name in names} - local
        found.update(name for node in nodes if isinstance(node, ast.Global) for name in node.names)
    return found


@lru_cache(maxsize=512)
def _state_names(text: str) -> list[tuple[str, str]]:
    """The names of `_PROCESS_STATE` that the tests use, each with its pattern."""
    if not _TOUCHES_STATE.search(text):
        return []
    words = _words(text)
    rows = _PROCESS_STATE.items()
    return [(name, pattern) for names, pattern in rows for name in names.split() if name in words]


@lru_cache(maxsize=8)
def _words(text: str) -> frozenset[str]:
    """The names that the tests use and do not define, with "is" if they compare identities."""
    try:
        waiting: list[ast.AST] = [ast.parse(text)]
    except (SyntaxError, ValueError):
        return frozenset()
    words, own = set[str](), set[str]()
    while waiting:
        node = waiting.pop()
        if _is_harmless(node):
            continue
        if isinstance(node, ast.Name):
            (words if isinstance(node.ctx, ast.Load) else own).add(node.id)
        elif isinstance(node, ast.Attribute):
            words.add(node.attr)
        elif isinstance(node, ast.ImportFrom) and node.module != "unittest.mock":
            words.update([node.module or "", *(alias.name for alias in node.names)])
        elif isinstance(node, ast.Constant) and str(node.value)[:2] == "__":
            words.add("__class__" if node.value != "__main__" else "")
        elif _compares_identities(node):
            words.add("is")
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") in _LISTS_GLOBALS:
            words.add("" if node.args else "globals")
        # A message is made only after the assertion has failed.
        waiting += [node.test] if isinstance(node, ast.Assert) else ast.iter_child_nodes(node)
    return frozenset(words - own)


def _is_harmless(node: ast.AST) -> bool:
    """Whether `node` captures standard output, starts a framework, or removes a global name."""
    if not isinstance(node, ast.Call):
        return isinstance(node, ast.Constant) and not isinstance(node.value, str)
    first = getattr(node.args[0], "value", None) if node.args else None
    receiver = getattr(node.func, "value", node)
    return (
        (called_name(node) == "patch" and first == "sys.stdout")
        or (called_name(node) == "main" and getattr(receiver, "id", "") in ("pytest", "unittest"))
        or (called_name(node) == "pop" and called_name(receiver) == "globals")
    )


def _compares_identities(node: ast.AST) -> bool:
    if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is | ast.IsNot):
        return not isinstance(node.comparators[0], ast.Constant)
    if isinstance(node, ast.Call) and called_name(node) in ("assertIs", "assertIsNot"):
        return not any(isinstance(argument, ast.Constant) for argument in node.args[:2])
    return False
