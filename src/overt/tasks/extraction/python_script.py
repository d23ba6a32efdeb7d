"""Extracts a Python answer that has no entry point to look for, such as a contest program."""

import re
import textwrap

from overt.tasks.extraction.blocks import Block, candidates, may_be_in
from overt.tasks.extraction.python_parts import borrowed, statements_of
from overt.tasks.extraction.python_source import Statement, blanked, join, parse

_READS = re.compile(r"\b(?:input|raw_input|stdin|fileinput)\b|\b(?:open|os\.read)\(0")
_WRITES = re.compile(r"\b(?:print|stdout)\b|\b(?:open|os\.write)\(1")
_FAKES_INPUT = re.compile(
    r"\b(?:subprocess|unittest|pytest|redirect_stdout)\b"
    r"|\bstdin *+= *+(?:io\.)?(?:StringIO|open)\((?! *+(?:sys\.|0))"
    r"|\binput *+= *+(?:lambda *+: *+next\(|iter\((?!sys\.|open))"
)
_TEST_NAME = re.compile(r"(?:run_)?[Tt]est|(?:main|demo|check|example)$")


def script_answer(blocks: list[Block], given: list[Statement]) -> str | None:
    """The last block that reads input and prints, else the last that defines something.

    It gets the helpers that it uses from other blocks. None if no block is of either kind.
    """
    code = {block: statements_of(block) for block in blocks if may_be_in(block, "python")}
    excerpts = _excerpts(code)
    ranked = [block for block in candidates(list(code), "python") if block not in excerpts]
    bare = {block: blanked(block.text) for block in ranked}
    own = [block for block in ranked if not _FAKES_INPUT.search(bare[block])]
    programs = (block for block in own if _is_program(block, bare[block]))
    wanted: list[str] = []
    if (chosen := next(programs, None)) is None:
        chosen = next((block for block in own if _defined(code[block])), None)
        wanted = [name for block in own for name in _defined(code[block])]
    if chosen is None:
        return None
    text = textwrap.dedent(chosen.text) + "\n"
    others, at = list(code.values()), list(code).index(chosen)
    # The call that starts the program may have a block of its own.
    if _READS.search(bare[chosen]) and _only_defines(code[chosen]):
        names = {name for s in code[chosen] if s.is_definition for name in s.binds}
        later = own[: own.index(chosen)]
        starters = (block for block in later if _starts(code[block], names))
        text += next((textwrap.dedent(block.text) + "\n" for block in starters), "")
    before, _ = borrowed(code[chosen], given, others[:at], others[at + 1 :], "", wanted)
    return join([*given, *before]) + text


def _is_program(block: Block, bare: str) -> bool:
    """Whether it reads and prints. Without a tag it must also parse, to rule out pseudocode."""
    if not (_READS.search(bare) and _WRITES.search(bare)):
        return False
    return bool(block.tag or parse(textwrap.dedent(block.text)))


def _defined(statements: list[Statement]) -> list[str]:
    """The functions and classes that a block defines in full, apart from tests."""
    if any(s.returns for s in statements):
        return []
    names = (name for s in statements if s.is_definition and s.is_complete for name in s.binds)
    return [name for name in names if not _TEST_NAME.match(name)]


def _only_defines(statements: list[Statement]) -> bool:
    names = {name for s in statements if s.is_definition for name in s.binds}
    return bool(names) and not _starts(statements, names)


def _starts(statements: list[Statement], names: set[str]) -> bool:
    return any(not s.is_definition and not s.reads.isdisjoint(names) for s in statements)


def _excerpts(code: dict[Block, list[Statement]]) -> set[Block]:
    """The blocks that only quote lines of earlier ones, and are no program by themselves."""
    excerpts = set()
    seen: set[str] = set()
    names: set[str] = set()
    for block, statements in code.items():
        lines = {line.partition("#")[0].strip() for line in block.text.split("\n")} - {"", "..."}
        bound = {name for s in statements for name in s.binds}
        borrows = any(not (s.reads - bound).isdisjoint(names) for s in statements)
        if lines <= seen and (borrows or _only_defines(statements) or not statements):
            excerpts.add(block)
        seen |= lines
        names |= bound
    return excerpts
