"""Gives an answer the surroundings that it has in the authors' grader, but for their faults."""

import ast
import importlib
import re
import symtable
from functools import cache

from overt.tasks.extraction.python_source import IMPORTS, syntax_tree

CALL = "_call_with_lines"
"""The function that calls a functional answer on a test's input."""

_STAR_IMPORTED = """
    string re datetime collections heapq bisect copy math random statistics itertools functools
    operator io sys json builtins typing
"""
_MODULES = _STAR_IMPORTED.split()
_SLOW_MODULES = ("datetime", "statistics")
"""The fork server has imported all the others already."""
_LIMITS = (
    "sys.setrecursionlimit(50000); "
    "getattr(sys, 'set_int_max_str_digits', int)(50000)"  # It is missing before Python 3.10.7.
)
_FUTURE = re.compile(r"(?m)^from __future__ import (?:\([^)]*\)|.*).*\n")
_CALLER = """

def {name}(text, function=getattr({owner}, {function!r})):
    from builtins import isinstance, list, map, tuple
    from json import loads
    result = function(*map(loads, text.split("\\n")))
    return list(result) if isinstance(result, tuple) else result
"""
_MODULE_AS_OWNER = "__import__('types').SimpleNamespace(**globals())"
_IN_FUNCTION = "def _program():\n    pass\ntry:\n    _program()\nexcept SystemExit:\n    pass"
_AT_TOP_LEVEL = "try:\n    pass\nexcept SystemExit:\n    pass"
_WITHOUT_THE_MOCK = "not isinstance(__import__('sys').stdin, __import__('types').SimpleNamespace)"
_FROM_OUTSIDE = "if {0!r} in globals(): {0} = globals()[{0!r}]"
_NEEDS_TOP_LEVEL = {"globals", "eval", "exec", "pickle", "multiprocessing", "concurrent"}
_DEFINITIONS = (*IMPORTS, ast.FunctionDef, ast.ClassDef)


def as_function(code: str, function: str, *, keep_future: bool = True) -> str:
    """A module that defines `CALL`. One instance of `Solution` serves all tests."""
    owner = "Solution()" if "class Solution" in code else _MODULE_AS_OWNER
    caller = _CALLER.format(name=CALL, owner=owner, function=function)
    return with_preamble(code, keep_future=keep_future) + caller


def as_script(code: str) -> str:
    """A script for which `sys.exit` with any status is a normal end.

    Its statements become the body of a function, as with the authors, which makes loops faster.
    The names that must be global stay so, and a script that needs its top level keeps it.
    """
    tree = syntax_tree(code)
    if isinstance(tree, SyntaxError):
        return code
    imports = [node for node in tree.body if isinstance(node, IMPORTS)]
    body = [node for node in tree.body if not isinstance(node, IMPORTS)]
    for guard in _early_guards(body):
        guard.test = ast.parse(_WITHOUT_THE_MOCK, mode="eval").body
    words = set(re.findall(r"\w+", code))
    forms = [(_IN_FUNCTION, _declarations(tree, words)), (_AT_TOP_LEVEL, [])]
    for frame, declarations in reversed(forms) if words & _NEEDS_TOP_LEVEL else forms:
        first, *rest = ast.parse(frame).body
        assert isinstance(first, ast.FunctionDef | ast.Try)
        first.body += [*declarations, *body]
        try:
            script = ast.unparse(ast.Module([*imports, first, *rest], []))
            symtable.symtable(script, "<answer>", "exec")
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
        return with_preamble(script)
    return with_preamble(code)


def needs_a_file(code: str) -> bool:
    """Whether a script measures, maps or rewinds its input, or takes it in one system call."""
    return bool(re.search(r"\b(?:fstat|mmap|os\.read|stdin(?:\.buffer)?\.seek)\b", code))


def may_rely_on_the_mock(code: str) -> bool:
    """Whether a script reads in a way that the authors' mock of `sys.stdin` answers otherwise.

    Under the mock, as under their grader, a main guard before the script's end is skipped too.
    """
    if "stdin" in code and re.search(r"\bread(?:lines?)?\b", code):
        return True
    tree = syntax_tree(code) if "__name__" in code else None
    return isinstance(tree, ast.Module) and bool(_early_guards(tree.body))


def with_preamble(code: str, *, keep_future: bool = True) -> str:
    """Prepend the grader's imports. A slow one is left out if `code` has none of its names.

    `keep_future` puts them after any import from `__future__`, which must come first.
    """
    words = set(re.findall(r"\w+", code))
    used = [m for m in _MODULES if m not in _SLOW_MODULES or words & {m, *_public_names(m)}]
    lines = [f"from {module} import *" for module in used]
    preamble = "; ".join([*lines, f"import {', '.join(used[:-2])}", _LIMITS])
    start = max((future.end() for future in _FUTURE.finditer(code) if keep_future), default=0)
    return f"{code[:start]}{preamble}\n{code[start:]}"


@cache
def _public_names(name: str) -> frozenset[str]:
    """What `from name import *` binds."""
    module = importlib.import_module(name)
    return frozenset(getattr(module, "__all__", None) or (n for n in vars(module) if n[0] != "_"))


def _declarations(tree: ast.Module, words: set[str]) -> list[ast.stmt]:
    """Statements that let the names in a function's body behave as at top level.

    A name that a function declares global stays so. A name that the script may read and then
    rebind, as in `sum = sum(numbers)`, starts with its outer value.
    """
    declared: set[str] = set()
    bound: set[str] = set()
    outer = set(_MODULES).union(*(words & _public_names(module) for module in _MODULES))
    for node in ast.walk(tree):
        if isinstance(node, ast.Global):
            declared.update(node.names)
        elif isinstance(node, ast.alias):
            outer.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            bound.add(node.id)
    lines = [f"global {name}" for name in sorted(declared)]
    lines += [_FROM_OUTSIDE.format(name) for name in sorted((outer & bound) - declared)]
    return ast.parse("\n".join(lines)).body


def _early_guards(body: list[ast.stmt]) -> list[ast.If]:
    """Each `if __name__ == "__main__"` before the script's last action."""
    actions = [node for node in body if not isinstance(node, _DEFINITIONS) and not _is_text(node)]
    return [node for node in actions[:-1] if isinstance(node, ast.If) and is_main_guard(node)]


def is_main_guard(node: ast.If) -> bool:
    match node.test:
        case ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]):
            return True
    return False


def _is_text(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
