"""Reads from the tests' source how they are meant to run."""

import ast
import re
from collections.abc import Iterable
from importlib import import_module

from overt.sandbox.inside.messages import ANSWER_FILE, PythonJob
from overt.sandbox.inside.python.outline import IMPORTS, called_name, is_main_guard, mark_tests

TEST_FILE = re.compile(r"(.*/)?(test_[^/]*|[^/]*_test)\.py")
_STARTS_A_FRAMEWORK = re.compile(r"\b(pytest|unittest)\.main\(")


def needs_modules(job: PythonJob) -> bool:
    """Whether the program has files, or tests that take the code for a module or a file."""
    if job.files or "solution" not in job.tests:
        return bool(job.files)
    try:
        return any(map(_names_the_answer, ast.walk(ast.parse(job.tests))))
    except (SyntaxError, ValueError):  # The run reports it.
        return False


def _names_the_answer(node: ast.AST) -> bool:
    if isinstance(node, ast.Import):
        return any(alias.name == "solution" for alias in node.names)
    if isinstance(node, ast.ImportFrom):
        return node.module == "solution"
    if isinstance(node, ast.Call) and called_name(node) in ("import_module", "__import__"):
        return any(getattr(argument, "value", None) == "solution" for argument in node.args)
    return isinstance(node, ast.Constant) and node.value == ANSWER_FILE


def is_own_module(name: str, paths: Iterable[str]) -> bool:
    """Whether the module `name` is the answer, or may be among the program's files."""
    own = {part for path in paths for part in path.removesuffix(".py").split("/")}
    return name.partition(".")[0] in {*own, "solution"}


def is_for_pytest(text: str, has_test_files: bool) -> bool:
    """Whether the tests define or import something that they leave to a framework to run."""
    whole, imported = ast.parse(text), as_imported(ast.parse(text))
    aliases = (alias for node in whole.body if isinstance(node, IMPORTS) for alias in node.names)
    imports_tests = any(re.match("test_|Test", alias.asname or alias.name) for alias in aliases)
    outline = mark_tests(whole, text)
    may_hold_tests = outline.promises_tests or has_test_files or star_imports(whole)
    only_defines = outline.idle and may_hold_tests and not outline.uncalled_check
    return bool(
        mark_tests(imported, text).uncalled
        or only_defines
        or (imports_tests and not outline.statements)
    )


def as_imported(tree: ast.Module) -> ast.Module:
    """Drop the statements by which a module of tests runs itself."""
    tree.body = [node for node in tree.body if not _runs_itself(node)]
    return tree


def _runs_itself(node: ast.stmt) -> bool:
    if isinstance(node, ast.If):
        return is_main_guard(node) and not node.orelse and "==" in ast.unparse(node.test)
    is_call = isinstance(node, ast.Expr | ast.Raise)
    return is_call and bool(_STARTS_A_FRAMEWORK.search(ast.unparse(node)))


def free_names(text: str) -> set[str]:
    """The global names that a module reads and never binds."""
    top = import_module("symtable").symtable(text, "", "exec")
    read, bound, scopes = set[str](), set[str](), [top]
    while scopes:
        scopes += (scope := scopes.pop()).get_children()
        for symbol in scope.get_symbols():
            if scope is top or symbol.is_global():
                is_bound = symbol.is_assigned() or symbol.is_imported()
                (bound if is_bound else read).add(symbol.get_name())
    return read - bound


def star_imports(tree: ast.Module) -> set[str | None]:
    """The modules from which `tree` imports every name."""
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    return {node.module for node in imports if node.names[0].name == "*"}
