"""The Python program in a chat reply. The tests play no part in choosing it."""

import ast
import re
import textwrap

from overt.tasks.python_source import Statement, join, needed_by, parse, parse_prompt, salvage
from overt.tasks.replies import Block, candidates, split_blocks

_ONLY_FOR_SHOW = frozenset({"print", "input", "exit", "quit", "unittest", "doctest", "pytest"})


def python_answer(reply: str, context: str, entry_point: str | None) -> str:
    """The reply's answer as a whole program, with the imports and helpers of `context`.

    The answer is the last block that defines `entry_point`; failing that, a body for the
    function that `context` leaves open. Demonstrations and self-tests around it are left out.
    """
    in_order = split_blocks(reply)
    blocks = candidates(in_order, "python")
    if entry_point is None:
        return _script(blocks, context)
    given = [s for s in parse_prompt(context) if entry_point not in s.binds and not _is_text(s)]
    for block in blocks:
        statements = _statements(block)
        if _defines(statements, entry_point):
            answer = _without_demonstrations(statements, entry_point)
            others = [other for other in in_order if other is not block]
            return join([*given, *_borrowed(answer, given, others), *answer])
    # An attempt that does not parse is run as it stands, so that the verdict shows its error.
    attempt = re.compile(rf"^\s*def\s+{re.escape(entry_point)}\b", re.M)
    broken = [b for b in blocks if attempt.search(b.text) and parse(b.text) is None]
    for block in broken or blocks:
        if statements := _as_body(block.text, context, entry_point):
            return join(_without_demonstrations(statements, entry_point))
    return join(given) + next((block.text + "\n" for block in broken or blocks), "")


def _script(blocks: list[Block], context: str) -> str:
    """With no name to look for, the answer is the likeliest block that parses, all of it."""
    if not blocks:
        return context
    for block in blocks:
        text = textwrap.dedent(block.text)
        statements = parse(text) or []
        if any(statement.returns for statement in statements):
            return context + block.text + "\n"
        if any(statement.reads or statement.is_definition for statement in statements):
            return join(s for s in parse_prompt(context) if not _is_text(s)) + text + "\n"
        if block.tag:
            break
    return context + blocks[0].text + "\n"


def _is_text(statement: Statement) -> bool:
    return isinstance(statement.node, ast.Expr) and isinstance(statement.node.value, ast.Constant)


def _statements(block: Block) -> list[Statement]:
    text = textwrap.dedent(block.text) if block.text.lstrip("\n")[0].isspace() else block.text
    # Prose can happen to parse, as "Example: usage" does, so unfenced text is always sifted.
    whole = parse(text) or (text.startswith(" ") and parse(text.lstrip(" "))) or None
    if whole and block.tag is None:
        return [s for s in whole if not _is_prose(s.node)]
    return whole or salvage(text.lstrip(" "))


def _is_prose(node: ast.stmt) -> bool:
    if isinstance(node, ast.AnnAssign):
        return node.value is None
    return isinstance(node, ast.Expr) and not isinstance(node.value, ast.Call)


def defines(code: str, name: str) -> bool:
    """Whether `code` is a program that gives `name` a meaning."""
    return _defines(parse(code) or [], name)


def _defines(statements: list[Statement], name: str) -> bool:
    if any(statement.returns for statement in statements):
        return False
    return any(name in s.binds and not s.is_stub and not s.is_import for s in statements)


def _as_body(text: str, context: str, entry_point: str) -> list[Statement]:
    """`context` with `text` as the body of its open function, if `text` can be one."""
    head, text = context.rstrip() + "\n", text.strip("\n")
    last_line = head.splitlines()[-1]
    margin = last_line[: len(last_line) - len(last_line.lstrip())] or "    "
    # A body comes indented, or not at all, or with only its first line stripped.
    for body in (text, textwrap.indent(textwrap.dedent(text), margin), margin + text.lstrip()):
        statements = parse(head + body) or []
        if _defines(statements, entry_point) and re.search(r"\b(return|yield)\b|^\s", text):
            return statements
    return []


def _without_demonstrations(statements: list[Statement], entry_point: str) -> list[Statement]:
    """Drop the top-level code that calls, tests or prints the answer and that it does not need."""
    statements = [s for s in statements if not _is_main_guard(s.node)]
    last = max(at for at, s in enumerate(statements) if entry_point in s.binds)
    needed = needed_by([entry_point], statements)
    shown = {entry_point, *_ONLY_FOR_SHOW}
    kept = []
    for at, statement in enumerate(statements):
        uses_shown = bool(statement.reads & shown)
        if statement.is_import and at > last and entry_point in statement.binds:
            continue
        if statement.is_definition or statement.is_import or statement in needed:
            kept.append(statement)
            shown |= statement.binds if uses_shown and statement not in needed else set()
        elif uses_shown or isinstance(statement.node, ast.Assert):
            shown |= statement.binds
        else:
            kept.append(statement)
    return kept


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and any(
        isinstance(part, ast.Name) and part.id == "__name__" for part in ast.walk(node.test)
    )


def _borrowed(
    answer: list[Statement], given: list[Statement], others: list[Block]
) -> list[Statement]:
    """The imports and helpers that the answer uses and that another block of the reply holds."""
    bound = {name for statement in answer for name in statement.binds}
    bound |= {name for s in given if not s.is_stub for name in s.binds}
    offered = [
        statement
        for block in others
        if block.tag is not None
        for statement in _statements(block)
        if statement.binds.isdisjoint(bound)
        and (statement.is_import or statement.is_definition or _is_constant(statement, bound))
    ]
    return needed_by({name for s in answer for name in s.reads} - bound, offered)


def _is_constant(statement: Statement, answer_names: set[str]) -> bool:
    return isinstance(statement.node, ast.Assign) and statement.reads.isdisjoint(answer_names)
