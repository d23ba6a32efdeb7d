"""Finds the single tests in a script of tests, and marks them so that they can be counted.

A marked script calls the `Suite` that runs it, which it finds under the name `SUITE`.
"""

import ast
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

SUITE = "@suite"
"""No Python source can spell this name, so it hides none of the program's."""

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
PYTEST_SETUP = re.compile(r"^def (setup|teardown)_(function|module)\(", re.MULTILINE)
_CHECKING_CALL = re.compile(r"assert|^raises$|^warns$|^fail$|^testmod$")
_NAMED_TESTS = re.compile(r"def\s+test|class\s+Test|TestCase|unittest|pytest|test_")
_FRAMEWORK = re.compile(r"^[^#\n]*((unittest|pytest)\.main\(|class .*TestCase)", re.MULTILINE)


class Outline(NamedTuple):
    """What the tests hold, as far as their source tells."""

    statements: int
    """How many statements check something. Each counts as one test."""
    named_tests: bool
    """Whether there may be test functions or classes, which only running the script will show."""
    uncalled: int
    """How many test functions and methods the script defines and never names again."""
    helpers: frozenset[str]
    """The functions that are called `test...` and that the script uses itself."""
    uncalled_check: bool
    idle: bool
    """Whether the script only imports and defines, and leaves any running to a framework."""
    promises_tests: bool
    """Whether the script is at fault if no test function, method or `check` runs."""


def mark_tests(tree: ast.Module, text: str) -> Outline:
    """Mark the tests in `tree`, which is the parsed `text`."""
    top = [block[at] for block, at in _places(tree.body)]
    functions = {node.name: node for node in top if isinstance(node, FUNCTIONS)}
    idle = all(map(_is_idle, top))
    promises = idle and any(isinstance(node, DEFINITIONS) for node in top)
    uncalled, helpers = 0, frozenset[str]()
    if named_tests := bool(_NAMED_TESTS.search(text)):
        used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        helpers = frozenset(name for name in functions if name.startswith("test") and name in used)
        uncalled = _mark_entries(tree.body) - len(helpers)
        promises = promises or bool(_FRAMEWORK.search(text))
    uncalled_check = idle and "check" in functions
    statements = _mark_statements(tree.body, functions, text)
    return Outline(statements, named_tests, uncalled, helpers, uncalled_check, idle, promises)


def without_own_run(tree: ast.Module) -> ast.Module:
    """Keep what only defines, unless a main guard already keeps the tests from running."""
    if not any(map(is_main_guard, tree.body)):
        tree.body = list(filter(_is_idle, tree.body))
    return tree


def is_main_guard(node: ast.stmt) -> bool:
    return (
        isinstance(node, ast.If)
        and isinstance(node.test, ast.Compare)
        and any(getattr(n, "id", "") == "__name__" for n in ast.iter_child_nodes(node.test))
    )


def called_name(node: ast.AST) -> str:
    """The last name of what `node` calls, or "" if it is no such call."""
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "id", None) or getattr(function, "attr", None) or ""


def place_of(node: Any) -> dict[str, Any]:
    """The keywords that give a new node the position of `node`."""
    return {name: getattr(node, name) for name in node._attributes}


def hook(name: str, at: ast.AST, *arguments: ast.expr) -> ast.Call:
    """A call of the object that the tests find under `name`, which may have an attribute."""
    place = place_of(at)
    owner, _, attribute = name.partition(".")
    function: ast.expr = ast.Name(owner, ast.Load(), **place)
    if attribute:
        function = ast.Attribute(function, attribute, ast.Load(), **place)
    return ast.Call(function, list(arguments), [], **place)


def within(name: str, node: ast.stmt) -> ast.With:
    """`node` in a `with` block of the object that the tests find under `name`."""
    place = place_of(node)
    return ast.With([ast.withitem(ast.Name(name, ast.Load(), **place))], [node], **place)


def _places(block: list[ast.stmt]) -> Iterator[tuple[list[ast.stmt], int]]:
    """The block and index of each statement, with those under a main guard in its place."""
    for at, node in enumerate(block):
        if isinstance(node, ast.If) and is_main_guard(node):
            yield from _places(node.body)
        else:
            yield block, at


def _is_idle(node: ast.stmt) -> bool:
    if isinstance(node, ast.Expr | ast.Assign):
        return not any(isinstance(part, ast.Call) for part in ast.walk(node.value))
    return isinstance(node, (*DEFINITIONS, *IMPORTS, ast.Pass))


def _mark_statements(block: list[ast.stmt], functions: dict[str, Any], text: str) -> int:
    """Mark the statements that check something. If one call holds them all, mark those in it."""
    checks = [(b, at) for b, at in _places(block) if _checks(b[at], functions)]
    count = 0
    if len(checks) == 1 and isinstance(only := checks[0][0][checks[0][1]], ast.Expr):
        name = called_name(only.value)
        others = dict(functions)
        function = others.pop(name, None)
        is_plain = isinstance(function, ast.FunctionDef) and not function.decorator_list
        if is_plain and len(re.findall(rf"\b{name}\(", text)) == 2:
            count = _mark_statements(function.body, others, text)
    for owner, at in checks:
        _mark_results(owner[at], functions)
        if not count:
            owner[at] = within(SUITE, owner[at])
    return count or len(checks)


def _checks(node: ast.stmt, functions: dict[str, Any]) -> bool:
    if isinstance(node, ast.Assert):
        return not isinstance(node.test, ast.Constant)
    if isinstance(node, (*DEFINITIONS, *IMPORTS, ast.Assign)):
        return False
    for part in ast.walk(node):
        if _is_check(part):
            return True
        name = called_name(part)
        if name in functions and (
            name == "check" or any(map(_is_check, ast.walk(functions[name])))
        ):
            return True
    return False


def _is_check(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return bool(_CHECKING_CALL.search(called_name(node)))
    return isinstance(node, ast.Assert | ast.Raise)


def _mark_results(statement: ast.stmt, functions: dict[str, Any]) -> None:
    """Hand the suite the results of `check` and of doctest, where the script drops them."""
    if isinstance(statement, ast.Assert):
        return
    for node in ast.walk(statement):
        if isinstance(node, ast.Expr):
            name = called_name(node.value)
            if name == "check" and name in functions:
                node.value = hook(f"{SUITE}.checked", node, node.value)
            elif name == "testmod":
                node.value = hook(f"{SUITE}.doctested", node, node.value)


def _mark_entries(block: list[Any], owner: str = "") -> int:
    """Make each test function tell the suite when it runs, so that none is run twice."""
    count = 0
    for node in block:
        if isinstance(node, ast.ClassDef):
            count += _mark_entries(node.body, owner or node.name)
        elif not isinstance(node, FUNCTIONS):
            for field in ("body", "orelse"):
                count += _mark_entries(getattr(node, field, []), owner)
        elif node.name.startswith("test"):
            place = place_of(node.body[0])
            call = hook(f"{SUITE}.enter", node.body[0], ast.Constant(owner or node.name, **place))
            node.body.insert(ast.get_docstring(node) is not None, ast.Expr(call, **place))
            count += 1
    return count
