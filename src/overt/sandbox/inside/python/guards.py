"""Rewrites shared tests so that the code cannot change what they mean, and skips its main block.

Code and tests have one namespace, as in one script. So a name that the tests must be able to trust
is read from a table instead, and their comparisons go through `Equality`.
"""

import ast
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from overt.sandbox.inside.python.outline import (
    DEFINITIONS,
    FUNCTIONS,
    IMPORTS,
    called_name,
    hook,
    place_of,
    within,
)

TRUSTED, EQUALITY, BUDGET, RUN = "@trusted", "@equality", "@budget", "@run"
"""The names under which the rewritten tests find their helpers."""
BUILTINS = "@builtins"
"""The table for a program's other files, which see nothing of its setup."""

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_COMPARING_CALL = re.compile(r"(?i)equal|^_*eq_*$|^assert_?in$|^assert_?that$")
_PATCHING_CALL = re.compile(r"^(patch|object|dict|multiple|setattr|setitem|update)$")
_COMPARISONS: dict[type, str] = {
    ast.Eq: "equal",
    ast.NotEq: "differ",
    ast.In: "among",
    ast.NotIn: "among",
}


def prepare_code(tree: ast.Module, setup: ast.Module) -> None:
    """Skip the code's main block, and drop its copies of the setup's functions and classes.

    A prompt's helper is in both. With one object for the two, they share its state and its type.
    """
    of_setup = {node.name: node for node in setup.body if isinstance(node, DEFINITIONS)}
    for at, node in enumerate(tree.body):
        if isinstance(node, DEFINITIONS) and (own := of_setup.pop(node.name, None)):
            tree.body[at] = ast.Pass(**place_of(node)) if ast.dump(own) == ast.dump(node) else node
    for part in ast.walk(tree):
        if isinstance(part, ast.Compare):
            part.left, *part.comparators = map(_as_imported, [part.left, *part.comparators])


def _as_imported(node: ast.expr) -> ast.expr:
    is_name = isinstance(node, ast.Name) and node.id == "__name__"
    return ast.Constant("solution", **place_of(node)) if is_name else node


def bound_in(nodes: Iterable[ast.AST]) -> set[str]:
    """The names that `nodes` bind in their own scope."""
    names, waiting = set(), list(nodes)
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif name := getattr(node, "name", None) or getattr(node, "rest", None):
            names.add(name)  # A definition, a caught exception or a captured pattern.
        if not isinstance(node, (*DEFINITIONS, ast.Lambda, ast.comprehension)):
            waiting.extend(ast.iter_child_nodes(node))
    return names


def changed_by(tree: ast.Module) -> Iterator[str]:
    """The global and built-in names that trusted code may patch, or assign in a function."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Global):
            yield from node.names
        elif isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
            if getattr(node.value, "id", "") != "self":
                yield node.attr
        elif isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
            if not isinstance(node.value, ast.Name):  # As in globals()["name"] = value
                yield from _last_names([node.slice])
        elif isinstance(node, ast.Call) and _PATCHING_CALL.match(called_name(node)):
            yield from _last_names(node.args[:2])
            yield from (keyword.arg for keyword in node.keywords if keyword.arg)


def _last_names(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for part in (part for node in nodes for part in ast.walk(node)):
        if isinstance(part, ast.Constant) and isinstance(part.value, str):
            yield part.value.rpartition(".")[2]


class Guard(ast.NodeTransformer):
    """Rewrites trusted code. `trusted` are the names to read from the `table`."""

    def __init__(self, trusted: Collection[str], time_each_call: bool, table: str) -> None:
        self._trusted, self._table = trusted, table
        self._time_each_call = time_each_call
        self._locals: set[str] = set()
        self._enclosing: set[str] = set()
        """The local names that a function defined here would see, so without a class's."""

    def visit_Module(self, node: ast.Module) -> ast.Module:
        self.generic_visit(node)
        node.body = [within(BUDGET, s) if _loads_a_module(s) else s for s in node.body]
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
        if node.names[0].name != "*" or self._table != TRUSTED:
            return node
        module = ast.Constant(node.module, **place_of(node))
        return [node, ast.Expr(hook(f"{RUN}.trust_module", node, module), **place_of(node))]

    def visit_Name(self, node: ast.Name) -> ast.expr:
        is_global = isinstance(node.ctx, ast.Load) and node.id not in self._locals
        if not (is_global and node.id in self._trusted):
            return node
        place = place_of(node)
        table = ast.Name(self._table, ast.Load(), **place)
        return ast.Subscript(table, ast.Constant(node.id, **place), ast.Load(), **place)

    def visit_Assert(self, node: ast.Assert) -> ast.Assert:
        is_comparison = isinstance(node.test, ast.Compare)
        self.generic_visit(node)
        if is_comparison and called_name(test := node.test) == "equal":
            test.func.attr = "asserted"  # type: ignore[attr-defined]
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        sides = [node.left, *node.comparators]
        is_harmless = all(map(_is_a_number_or_constant, sides))
        self.generic_visit(node)
        sides, kinds = [node.left, *node.comparators], list(map(type, node.ops))
        if is_harmless or _COMPARISONS.keys().isdisjoint(kinds):
            return node
        if len(kinds) > 1:
            node.left, *node.comparators = map(_screened, sides)
            return node
        call = hook(f"{EQUALITY}.{_COMPARISONS[kinds[0]]}", node, *sides)
        return ast.UnaryOp(ast.Not(), call, **place_of(node)) if kinds[0] is ast.NotIn else call

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = called_name(node)
        self.generic_visit(node)
        if _COMPARING_CALL.search(name):
            node.args = list(map(_screened, node.args))
            for keyword in node.keywords:
                keyword.value = _screened(keyword.value)
        if name == "_exit":
            return hook(f"{RUN}.exit_now", node, node.func, *node.args)
        if self._time_each_call:
            node.func = hook(f"{RUN}.timed", node, node.func)
        return node

    def visit(self, node: Any) -> Any:
        if isinstance(node, ast.pattern | ast.arg | ast.Constant):
            return node
        if isinstance(node, (*DEFINITIONS, ast.Lambda, *_COMPREHENSIONS)):
            return self._visit_scope(node)
        if isinstance(node, ast.AnnAssign):
            node.value = node.value and self.visit(node.value)
            return node
        return super().visit(node)

    def _visit_scope(self, node: Any) -> Any:
        outer = self._locals, self._enclosing
        if isinstance(node, ast.ClassDef):
            self._locals = self._enclosing | bound_in(node.body)
        elif isinstance(node, _COMPREHENSIONS):
            targets = bound_in(loop.target for loop in node.generators)
            self._locals = self._enclosing = self._locals | targets
        else:
            body = node.body if isinstance(node, FUNCTIONS) else [node.body]
            # Its defaults and decorators may name what the class around it has bound.
            around = (
                self._locals if node.args.defaults or getattr(node, "decorator_list", 0) else ()
            )
            self._locals = self._enclosing = bound_in([node.args, *body]).union(
                self._enclosing, around
            )
        # An annotation may be kept as text, so it stays as it was written.
        returns, node.returns = getattr(node, "returns", None), None
        self.generic_visit(node)
        node.returns = returns
        self._locals, self._enclosing = outer
        return node


def _screened(node: ast.expr) -> ast.expr:
    if isinstance(node, ast.Starred):
        node.value = _screened(node.value)
    if isinstance(node, ast.Starred | ast.Constant):
        return node
    return hook(f"{EQUALITY}.screen", node, node)


def _is_a_number_or_constant(node: ast.expr) -> bool:
    """Such comparisons are left alone, since they fill the hot loops of a test's own solution."""
    if isinstance(node, ast.BinOp):
        return isinstance(node.op, ast.Mod) and isinstance(node.left, ast.Name)
    if isinstance(node, ast.Call):
        return getattr(node.func, "id", "") == "len"
    return isinstance(node, ast.Constant)


def _loads_a_module(node: ast.stmt) -> bool:
    if not isinstance(node, IMPORTS):
        return False
    names = [node.module] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]
    return any(name not in sys.modules and name != "__future__" for name in names)
