"""Decides which statements of a reply belong to the answer: helpers and set-up, not demos."""

import ast
import sys
import textwrap
from collections.abc import Iterable

from overt.tasks.extraction.blocks import Block
from overt.tasks.extraction.python_source import (
    Statement,
    needed_by,
    parse,
    reachable,
    salvage,
)

_DEMO_NAMES = frozenset({"input", "exit", "quit", "unittest", "doctest", "pytest"})


def statements_of(block: Block) -> list[Statement]:
    """The block's statements, or those that can be salvaged, without any prose."""
    # A space before the first line is an artefact of tokenization, not indentation.
    text = textwrap.dedent(block.text).lstrip(" ")
    return [s for s in parse(text) or salvage(text) if not is_text(s)]


def is_text(statement: Statement) -> bool:
    """Whether this is a docstring, or prose that happens to parse, such as "Note: this"."""
    node = statement.node
    if isinstance(node, ast.AnnAssign):
        return node.value is None
    return isinstance(node, ast.Expr) and not isinstance(node.value, ast.Call)


def is_demonstration(statement: Statement, entry_point: str) -> bool:
    """An assertion, a main guard, or a statement that calls the answer or one of its methods."""
    node = statement.node
    if isinstance(node, ast.Expr) and entry_point in statement.changes:
        return True
    is_guard = isinstance(node, ast.If) and "__name__" in statement.reads
    return is_guard or isinstance(node, ast.Assert) or statement.calls(entry_point)


def without_demonstrations(statements: list[Statement], entry_point: str) -> list[Statement]:
    """Drop top-level code that calls, tests or prints the answer, unless the answer needs it."""
    demonstrations = {s for s in statements if is_demonstration(s, entry_point)}
    needed = set(needed_by([entry_point], [s for s in statements if s not in demonstrations]))
    state = {entry_point}.union(*(s.binds for s in needed if not s.is_import))
    demo_names = set(_DEMO_NAMES)
    kept = []
    for statement in statements:
        is_demo = statement in demonstrations or not statement.reads.isdisjoint(demo_names)
        if statement.changes.isdisjoint(state):
            is_demo |= entry_point in statement.reads or "print" in statement.reads
        if statement in needed or statement.is_definition or statement.is_import or not is_demo:
            kept.append(statement)
        if is_demo and statement not in needed:
            demo_names |= statement.binds
    return kept


def without_own_tests(statements: list[Statement], entry_point: str) -> list[Statement]:
    """Drop an import of the answer from a file that it is meant to be saved as, and what follows.

    Of what follows, the answer keeps its own definition and whatever that needs.
    """
    first = next((n for n, s in enumerate(statements) if _imports(s, entry_point)), None)
    rest = [s for s in statements if not _imports(s, entry_point)]
    if first is None or not any(s.is_definition and entry_point in s.binds for s in rest):
        return statements
    needed = set(needed_by([entry_point], rest))
    return [s for n, s in enumerate(rest) if n < first or s in needed]


def _imports(statement: Statement, name: str) -> bool:
    """Whether `statement` gets `name` from a module that is not Python's, under that name."""
    node = statement.node
    if not isinstance(node, ast.ImportFrom):
        return False
    is_standard = str(node.module).partition(".")[0] in sys.stdlib_module_names
    return not is_standard and any(a.name == name and not a.asname for a in node.names)


def borrowed(
    answer: list[Statement], other_blocks: Iterable[list[Statement]], entry_point: str
) -> list[Statement]:
    """Return the statements of other blocks that define and fill the names that `answer` lacks.

    Each name comes from the last block that binds it, so that two drafts are never mixed.
    """
    bound = {name for s in answer if not s.is_stub for name in s.binds}
    offered: list[Statement] = []
    providers: dict[str, list[Statement]] = {}
    for block in other_blocks:
        if any(s.returns for s in block):
            continue
        usable = [s for s in without_demonstrations(block, entry_point) if not s.is_stub]
        created: dict[str, list[Statement]] = {}
        for statement in usable:
            for name in (statement.binds - statement.changes) - bound:
                created.setdefault(name, []).append(statement)
            for name in statement.changes & created.keys():
                created[name].append(statement)
        providers |= created
        offered += usable
    chosen = reachable((name for s in answer for name in s.reads), providers)
    return [statement for statement in offered if statement in chosen]
