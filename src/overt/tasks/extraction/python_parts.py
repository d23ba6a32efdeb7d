"""Decides which statements of a reply belong to the answer: helpers and set-up, not demos."""

import ast
import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence

from overt.tasks.extraction.blocks import Block
from overt.tasks.extraction.python_source import (
    BUILT_IN,
    Statement,
    needed_by,
    parse,
    reachable,
    salvage,
)

_DEMO_NAMES = frozenset({"print", "input", "exit", "quit", "unittest", "doctest", "pytest"})
_INTERPRETER_SETTINGS = ("sys.setrecursionlimit(", "sys.set_int_max_str_digits(", "getcontext().")

_INDENTED_CODE = re.compile(r"(?<=[:.]\n\n)(?: {4}.*+(?:\n++|\Z))++")
"""Markdown's code block without fences, after a sentence."""


def statements_of(block: Block) -> list[Statement]:
    """The block's statements, or those that can be salvaged, without any prose."""
    # A space before the first line is an artefact of tokenization, not indentation.
    text = textwrap.dedent(block.text).lstrip(" ")
    found = parse(text) or salvage(text)
    if not found and block.tag is None and (indented := _INDENTED_CODE.findall(text)):
        found = salvage("\n".join(map(textwrap.dedent, indented)))
    return [s for s in found if not is_text(s)]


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
    demo_names = set(_DEMO_NAMES - {"print"})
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
    whole = "\n".join(s.text for s in statements)
    first = next((n for n, s in enumerate(statements) if _imports(s, entry_point, whole)), None)
    rest = [s for s in statements if not _imports(s, entry_point, whole)]
    if first is None or not any(s.is_definition and entry_point in s.binds for s in rest):
        return statements
    needed = set(needed_by([entry_point], rest))
    return [s for n, s in enumerate(rest) if n < first or s in needed]


def _imports(statement: Statement, name: str, text: str) -> bool:
    """Whether `statement` gets `name` from a module that is not Python's, under that name."""
    node = statement.node
    if isinstance(node, ast.ImportFrom):
        is_standard = str(node.module).partition(".")[0] in sys.stdlib_module_names
        return not is_standard and any(a.name == name and not a.asname for a in node.names)
    modules = (a.asname or a.name for a in node.names) if isinstance(node, ast.Import) else ()
    tested = (
        rf"(?m)^\s*(assert|self\.assert).*\b{re.escape(module)}\.{name}\(" for module in modules
    )
    return any(re.search(pattern, text) for pattern in tested)


def with_corrected_helpers(
    answer: list[Statement], later: Iterable[Statement], entry_point: str
) -> list[Statement]:
    """Replace each helper that a later block writes again in full, with the same parameters."""
    rewritten = {
        _signature(s): s
        for s in later
        if s.is_function and entry_point not in s.binds and s.is_complete
    }
    return [rewritten.get(_signature(s), s) if s.is_function else s for s in answer]


def _signature(function: Statement) -> tuple[str, ...]:
    assert isinstance(function.node, ast.FunctionDef | ast.AsyncFunctionDef)
    return function.node.name, *(argument.arg for argument in function.node.args.args)


def borrowed(
    answer: list[Statement],
    given: list[Statement],
    earlier: Sequence[list[Statement]],
    later: Sequence[list[Statement]],
    entry_point: str,
    wanted: Iterable[str] = (),
) -> tuple[list[Statement], list[Statement]]:
    """The code from the reply's other blocks that has to run before `answer`, and after it.

    That is what defines or fills the names that the answer uses, and those in `wanted`.
    """
    own = {name for s in answer if not s.is_stub for name in s.binds}
    bound = own.union(*(s.binds for s in given if not s.is_stub))
    providers: dict[str, list[Statement]] = defaultdict(list)
    offered: list[Statement] = []
    lines = {line.strip() for s in answer for line in s.text.split("\n")}
    for number, whole in enumerate([*earlier, *later]):
        if any(s.returns for s in whole):
            continue
        block = without_demonstrations(whole, entry_point) if entry_point else whole
        is_later = number >= len(earlier)
        # A draft or an example fills only the objects that it has created itself.
        stands_alone = len(block) < len(whole) or any(entry_point in s.binds for s in block)
        created: set[str] = set()
        for statement in block:
            if not statement.binds.isdisjoint(bound) and not _is_set_up(statement):
                continue
            if statement.is_stub or (is_later and _is_quoted(statement, lines)):
                continue
            if not entry_point and _is_script_code(statement):
                continue
            offered.append(statement)
            for name in statement.binds - bound - statement.changes:
                replaces = not is_later or (statement.is_definition and statement.is_complete)
                if name not in created and (replaces or not providers[name]):
                    # `import a.b` adds to `import a.c`; anything else replaces the earlier draft.
                    if not isinstance(statement.node, ast.Import):
                        providers[name] = []
                    created.add(name)
                if name in created:
                    providers[name].append(statement)
            for name in statement.changes:
                exists = providers[name] or (is_later and name in own)
                if name in created or (exists and not stands_alone):
                    providers[name].append(statement)
            if (
                statement.text.startswith(_INTERPRETER_SETTINGS)
                or "import *" in statement.text[-9:]
            ):
                providers[""].append(statement)
    names = {"", entry_point, *wanted}.union(*(s.reads for s in answer))
    chosen = reachable(names, providers)
    known = bound.union(BUILT_IN, *(s.binds for s in chosen))
    return _around([s for s in offered if s in chosen], own, known)


def _is_set_up(statement: Statement) -> bool:
    """A loop or an update that fills an object. Its loop variable may have any name."""
    return not statement.is_definition and bool(statement.changes)


def _is_quoted(statement: Statement, lines: set[str]) -> bool:
    return all(line.strip() in lines for line in statement.text.split("\n"))


def _is_script_code(statement: Statement) -> bool:
    """Whether it reads, prints or tests when run, as another version of a script does."""
    if statement.is_definition or statement.is_import:
        return False
    rebinds_input = "input" in statement.binds
    uses_streams = not statement.reads.isdisjoint(_DEMO_NAMES) or "stdin" in statement.text
    return isinstance(statement.node, ast.Assert) or (uses_streams and not rebinds_input)


def _around(
    statements: list[Statement], own: set[str], known: set[str]
) -> tuple[list[Statement], list[Statement]]:
    """Split `statements` into those that can run before the answer, and those that need its names.

    Set-up code that uses a name which nothing defines is quoted from a function, and is dropped.
    """
    before: list[Statement] = []
    after: list[Statement] = []
    late = set(own)
    for statement in statements:
        if _is_set_up(statement) and not statement.reads - statement.binds <= known:
            continue
        needs_answer = not (statement.reads - statement.binds).isdisjoint(late)
        (after if needs_answer and not statement.is_definition else before).append(statement)
        if needs_answer:
            late |= statement.binds
    return before, after
