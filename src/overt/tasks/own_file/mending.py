"""Mends the tests of a user's row where, as written, they could not fail a wrong answer."""

import ast
from typing import Any

from overt.errors import InputError
from overt.tasks.extraction.python_source import DEFINITIONS

_CHECK = "_check_answer"
"""The new name of the tests' `check`, where the answer has that name too."""


def able_to_fail(script: str, entry_point: str | None) -> str:
    """Return `script` with an assert around each comparison whose result it would drop."""
    tree = ast.parse(script)
    defined = {node.name for node in tree.body if isinstance(node, DEFINITIONS)}
    renames = entry_point == "check" and "check" in defined
    mender = _Mender(tree, renames=renames, returns="return" in script)
    if entry_point in defined and entry_point != "check":
        raise InputError(
            f"test defines {entry_point} itself, so it never calls the answer",
            "remove that definition from test; a solution goes in canonical_solution",
        )
    mender.visit(tree)
    return ast.unparse(ast.fix_missing_locations(tree)) if mender.changed else script


class _Mender(ast.NodeTransformer):
    def __init__(self, tree: ast.Module, *, renames: bool, returns: bool) -> None:
        self.changed = self._renames = renames
        self._scope: list[str] = []
        self._may_raise = 0
        nodes = list(ast.walk(tree)) if returns else []
        dropped = {
            getattr(node.value, "func", None) for node in nodes if isinstance(node, ast.Expr)
        }
        read = (node for node in nodes if node not in dropped)
        self._used = {getattr(node, "id", None) or getattr(node, "attr", "") for node in read}
        """The names whose results the tests may read, so that their functions are helpers."""

    def visit(self, node: ast.AST) -> Any:
        """Skip expressions, which are most of the tree, unless a call may need another name."""
        return node if isinstance(node, ast.expr) and not self._renames else super().visit(node)

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.AST:
        if self._renames and node.name == "check" and not self._scope:
            node.name = _CHECK
        # A fixture may be named like a test.
        is_fixture = any("fixture" in ast.unparse(mark) for mark in node.decorator_list)
        self._scope.append("" if is_fixture else node.name)
        self.generic_visit(node)
        self._scope.pop()
        return node

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> ast.AST:
        return self.visit_FunctionDef(node)

    def visit_With(self, node: ast.With | ast.Try) -> ast.AST:
        """Leave comparisons alone under `try` or `raises`, where they may be meant to raise."""
        expects_error = isinstance(node, ast.Try) or "aises" in ast.unparse(node.items[0])
        self._may_raise += expects_error
        self.generic_visit(node)
        self._may_raise -= expects_error
        return node

    def visit_Try(self, node: ast.Try) -> ast.AST:
        return self.visit_With(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        passes_answer = [getattr(argument, "id", "") for argument in node.args] == ["check"]
        if self._renames and getattr(node.func, "id", "") == "check" and passes_answer:
            node.func = ast.Name(_CHECK)
        return self.generic_visit(node)

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        self.generic_visit(node)
        if not (isinstance(node.test, ast.Tuple) and node.test.elts):
            return node
        first, *rest = node.test.elts
        return self._asserting(first, rest[0] if rest else node.msg)

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        self.generic_visit(node)
        is_dropped = isinstance(node.value, ast.Compare) and not self._may_raise
        return self._asserting(node.value) if is_dropped else node

    def visit_Return(self, node: ast.Return) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        name = self._scope[-1] if self._scope else ""
        is_test = (name.startswith("test") or name == _CHECK) and name not in self._used
        if not is_test or node.value is None:
            return node
        result = node.value
        if not isinstance(result, ast.Compare):
            result = ast.Compare(result, [ast.IsNot()], [ast.Constant(False)])
        return [self._asserting(result), ast.Return()]

    def _asserting(self, test: ast.expr, message: ast.expr | None = None) -> ast.Assert:
        self.changed = True
        return ast.Assert(test, message)
