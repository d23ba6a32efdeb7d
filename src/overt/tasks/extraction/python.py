"""Extracts the Python program from a chat reply, without looking at the tests."""

import ast
import re
import textwrap

from overt.tasks.extraction.blocks import (
    Block,
    candidates,
    pick_block,
    split_blocks,
    without_reasoning,
)
from overt.tasks.extraction.python_source import (
    Statement,
    join,
    needed_by,
    parse,
    parse_prompt,
    salvage,
)

_DEMO_NAMES = frozenset({"print", "input", "exit", "quit", "unittest", "doctest", "pytest"})


def python_answer(reply: str, context: str, entry_point: str | None) -> str:
    """The reply's answer as a whole program, with the imports and helpers of `context`.

    The answer is the last block that defines `entry_point`; failing that, a body for the
    function that `context` leaves open. Demonstrations and self-tests around it are left out.
    """
    given = [s for s in parse_prompt(context) if entry_point not in s.binds and not _is_text(s)]
    if entry_point is None:
        return _script(reply, context, given)
    # A reply that is all code may still hold fences, in a docstring.
    whole = without_reasoning(reply)
    blocks = [Block(whole)] if parse(whole) else split_blocks(reply)
    read = {block: _statements(block) for block in blocks}
    ranked = candidates(blocks, "python")
    defining = [block for block in ranked if _definitions(read[block], entry_point)]
    if defining:
        # An explanation may quote the start of the function, which then returns nothing.
        complete = (b for b in defining if _definitions(read[b], entry_point)[-1].gives_a_value)
        chosen = next(complete, defining[0])
        answer = _without_demonstrations(read[chosen], entry_point)
        others = [s for b in read if b.tag is not None and b != chosen for s in read[b]]
        return join([*given, *_from_other_blocks(answer, given, others), *answer])
    attempt = re.compile(rf"^[ \t]*def +{re.escape(entry_point)}\b", re.M)
    broken = [block for block in ranked if attempt.search(block.text) and not parse(block.text)]
    for block in () if broken else ranked:
        if statements := _as_body(block.text, context, entry_point):
            return join(_without_demonstrations(statements, entry_point))
    # The best attempt is run as it stands, so that the verdict shows what is wrong with it.
    return join(given) + next((block.text + "\n" for block in broken or ranked), "")


def defines(code: str, name: str) -> bool:
    """Whether `code` parses and defines `name` at its top level."""
    return bool(_definitions(parse(code) or [], name))


def _script(reply: str, context: str, given: list[Statement]) -> str:
    """Extract the answer when there is no entry point to look for: it is one whole block."""
    text = pick_block(reply, "python")
    statements = parse(textwrap.dedent(text))
    if statements and not any(statement.returns for statement in statements):
        return join(given) + textwrap.dedent(text)
    return context + text


def _is_text(statement: Statement) -> bool:
    """Whether this is a docstring, or prose that happens to parse, such as "Note: this"."""
    node = statement.node
    if isinstance(node, ast.AnnAssign):
        return node.value is None
    return isinstance(node, ast.Expr) and not isinstance(node.value, ast.Call)


def _statements(block: Block) -> list[Statement]:
    # A space before the first line is an artefact of tokenization, not indentation.
    text = textwrap.dedent(block.text).lstrip(" ")
    return [s for s in parse(text) or salvage(text) if not _is_text(s)]


def _definitions(statements: list[Statement], name: str) -> list[Statement]:
    """The statements that define `name`. A bare function body (a top-level `return`) has none."""
    if any(statement.returns for statement in statements):
        return []
    return [
        s
        for s in statements
        if name in s.binds and not (s.is_stub or s.is_import or _is_demonstration(s, name))
    ]


def _as_body(text: str, context: str, entry_point: str) -> list[Statement]:
    """Parse `text` as the body of the function that `context` leaves open. Empty if that fails."""
    head, text = context.rstrip(), text.strip("\n")
    if not text[:1].isspace() and not re.search(r"\b(return|yield)\b", text):
        return []
    last_line = head.rpartition("\n")[2]
    margin = last_line.removesuffix(last_line.lstrip()) + ("    " if head.endswith(":") else "")
    indented = textwrap.indent(textwrap.dedent(text), margin)
    # A body comes indented, or not at all, or with only its first line stripped.
    for body in (text, indented, margin + text.lstrip()):
        statements = parse(f"{head}\n{body}") or []
        if _definitions(statements, entry_point):
            return statements
    return []


def _is_demonstration(statement: Statement, entry_point: str) -> bool:
    """An assertion, a main guard, or a statement that calls the answer."""
    node = statement.node
    is_guard = isinstance(node, ast.If) and "__name__" in statement.reads
    return is_guard or isinstance(node, ast.Assert) or statement.calls(entry_point)


def _without_demonstrations(statements: list[Statement], entry_point: str) -> list[Statement]:
    """Drop top-level code that calls, tests or prints the answer, unless the answer needs it."""
    demonstrations = {s for s in statements if _is_demonstration(s, entry_point)}
    needed = set(needed_by([entry_point], [s for s in statements if s not in demonstrations]))
    demo_names = {entry_point, *_DEMO_NAMES}
    kept = []
    for statement in statements:
        is_demo = statement in demonstrations or bool(statement.reads & demo_names)
        if statement in needed or statement.is_definition or statement.is_import or not is_demo:
            kept.append(statement)
        if is_demo and statement not in needed:
            demo_names |= statement.binds
    return kept


def _from_other_blocks(
    answer: list[Statement], given: list[Statement], others: list[Statement]
) -> list[Statement]:
    """The imports, helpers and constants that the answer uses from the reply's other blocks."""
    bound = {name for s in (*answer, *given) if not s.is_stub for name in s.binds}
    offered = [
        s
        for s in others
        if s.binds.isdisjoint(bound)
        and (s.is_import or s.is_definition or _is_constant(s, bound | _DEMO_NAMES))
    ]
    return needed_by({name for s in answer for name in s.reads} - bound, offered)


def _is_constant(statement: Statement, later_names: set[str]) -> bool:
    return isinstance(statement.node, ast.Assign) and statement.reads.isdisjoint(later_names)
