"""Extracts the Python program from a chat reply, without looking at the tests."""

import re
import textwrap
from itertools import chain, islice

from overt.tasks.extraction.blocks import (
    Block,
    candidates,
    inline_code,
    may_be_in,
    pick_block,
    split_blocks,
    tagged_first,
    unwrapped,
)
from overt.tasks.extraction.python_parts import (
    borrowed,
    is_demonstration,
    is_text,
    statements_of,
    without_demonstrations,
    without_own_tests,
)
from overt.tasks.extraction.python_source import Statement, blanked, join, parse, parse_prompt

_READS = re.compile(r"\b(?:input|raw_input|stdin|fileinput)\b|\b(?:open|os\.read)\(0")
_WRITES = re.compile(r"\b(?:print|stdout)\b|\b(?:open|os\.write)\(1")
_DEFINITION = re.compile(r"^(?:async +def|def|class) +(?![Tt]est)", re.M)
_MAX_BODIES = 32
"""How many blocks are tried as a function's body. Each try parses the prompt again."""


def python_answer(reply: str, context: str, entry_point: str | None) -> str:
    """The reply's answer as a whole program, with the imports and helpers of `context`.

    The answer is the last block that defines `entry_point`; failing that, a body for the
    function that `context` leaves open. Demonstrations and self-tests around it are left out,
    and the helpers and set-up lines that it needs are taken from the other blocks.
    """
    prelude = [s for s in parse_prompt(context) if entry_point not in s.binds and not is_text(s)]
    # A reply that is all code may still hold fences, in a docstring.
    whole = unwrapped(reply)
    blocks = [Block(whole)] if parse(whole) else split_blocks(reply, "python")
    if entry_point is None:
        return _whole_block(reply, blocks, context, prelude)
    read = {block: statements_of(block) for block in blocks}
    ranked = candidates(blocks, "python")
    attempt = re.compile(rf"^[ \t]*+def +{re.escape(entry_point)}\b", re.M)
    defining = {
        block: versions for block in ranked if (versions := _definitions(read[block], entry_point))
    }
    broken = [
        block
        for block in ranked
        if block not in defining
        and attempt.search(block.text)
        and not parse(textwrap.dedent(block.text))
    ]
    finished = {block for block, versions in defining.items() if not versions[-1].has_gap}
    finished.update(filter(_is_meant_as_answer, broken))
    chosen = next((block for block in ranked if block in finished), next(iter(defining), None))
    if chosen is not None and chosen in defining:
        return _with_helpers(read[chosen], prelude, read, chosen, entry_point)
    if code := next((code for code in inline_code(blocks) if defines(code, entry_point)), None):
        return python_answer(code, context, entry_point)
    ranked = tagged_first(ranked, "python")
    bodies = (block for block in ranked if not broken and _may_be_body(block.text))
    for block in islice(bodies, _MAX_BODIES):
        if statements := _as_body(block.text, context, entry_point):
            return _with_helpers(statements, [], read, block, entry_point)
    # The best attempt is run as it stands, so that the verdict shows what is wrong with it.
    attempts = [chosen] if chosen else broken or ranked
    return join(prelude) + next((block.text + "\n" for block in attempts), "")


def contest_answer(reply: str, function: str | None) -> str:
    """Return the reply's `Solution` class or its `function`, or without a `function` its script."""
    in_class = function and "class Solution" in reply
    return python_answer(reply, "", "Solution" if in_class else function)


def defines(code: str, name: str) -> bool:
    """Whether `code` parses and defines `name` at its top level."""
    return bool(_definitions(parse(code) or [], name))


def _with_helpers(
    statements: list[Statement],
    prelude: list[Statement],
    read: dict[Block, list[Statement]],
    chosen: Block,
    entry_point: str,
) -> str:
    """Join the `chosen` block's statements with what they need from the other blocks."""
    answer = without_demonstrations(without_own_tests(statements, entry_point), entry_point)
    others = (read[block] for block in read if block.tag is not None and block != chosen)
    return join([*prelude, *borrowed([*prelude, *answer], others, entry_point), *answer])


def _whole_block(reply: str, blocks: list[Block], context: str, prelude: list[Statement]) -> str:
    """Return the last block that reads input and prints, or else the last that defines something.

    Failing both, the likeliest block is taken as a program, or as the continuation of `context`.
    """
    ranked = [block for block in candidates(blocks, "python") if may_be_in(block, "python")]
    defining = (block for block in ranked if _DEFINITION.search(block.text))
    if chosen := next(chain(filter(_is_script, ranked), defining), None):
        return join(prelude) + textwrap.dedent(chosen.text) + "\n"
    is_all_code = len(blocks) == 1 and blocks[0].tag is None
    text = blocks[0].text + "\n" if is_all_code else pick_block(reply, "python")
    statements = parse(textwrap.dedent(text))
    if statements and not any(statement.returns for statement in statements):
        return join(prelude) + textwrap.dedent(text)
    return context + text


def _is_script(block: Block) -> bool:
    """Whether it reads and prints. Without a tag it must also parse, to rule out pseudocode."""
    bare = blanked(block.text)
    uses_streams = _READS.search(bare) and _WRITES.search(bare)
    return bool(uses_streams and (block.tag or parse(textwrap.dedent(block.text))))


def _is_meant_as_answer(block: Block) -> bool:
    """Whether a function that does not parse is meant as the answer, and not as a sketch."""
    is_code = bool(block.tag) and may_be_in(block, "python") and block.closed
    returns = re.search(r"^[ \t]++return\b", block.text, re.M)
    return is_code and bool(returns) and "..." not in block.text


def _may_be_body(text: str) -> bool:
    return text.lstrip("\n")[:1].isspace() or bool(re.search(r"\b(return|yield)\b", text))


def _definitions(statements: list[Statement], name: str) -> list[Statement]:
    """The statements that define `name`. A bare function body (a top-level `return`) has none."""
    if any(statement.returns for statement in statements):
        return []
    return [
        s
        for s in statements
        if name in s.binds and not (s.is_stub or s.is_import or is_demonstration(s, name))
    ]


def _as_body(text: str, context: str, entry_point: str) -> list[Statement]:
    """Parse `text` as the body of the function that `context` leaves open. Empty if that fails."""
    head, text = context.rstrip(), text.strip("\n")
    last_line = head.rpartition("\n")[2]
    margin = last_line.removesuffix(last_line.lstrip()) + ("    " if head.endswith(":") else "")
    indented = textwrap.indent(textwrap.dedent(text), margin)
    # A body comes indented, or not at all, or with only its first line stripped.
    for body in (text, indented, margin + text.lstrip()):
        statements = parse(f"{head}\n{body}") or []
        if _definitions(statements, entry_point):
            return statements
    return []
