"""Extracts the program from a chat reply, in any language but Python."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from overt.tasks.extraction.blocks import Block, candidates, split_blocks, tagged_first
from overt.tasks.extraction.other_source import (
    SYNTAX,
    Piece,
    Syntax,
    blanked,
    open_braces,
    split_pieces,
)

# Functions with these names are dropped from an answer, because the tests define their own.
_ENTRY_POINTS = frozenset({"main", "Main", "test", "tests"})
_COMMAND_LINE = r"\$#\s|\b(?:ARGS|ARGV|argv|commandArgs)\b|\barg\["
_MAX_NESTING = 4
"""How many namespaces and classes deep a function is looked for."""


@dataclass
class _Source:
    """A source file split into its sections, in the order in which they appear."""

    heading: list[Piece] = field(default_factory=list)
    imports: list[Piece] = field(default_factory=list)
    outside: list[Piece] = field(default_factory=list)
    """The top-level code outside `container`, the class that holds the functions."""
    container: re.Match[str] | None = None
    members: list[Piece] = field(default_factory=list)


def whole_program(reply: str, language: str, context: str, tests: str) -> str:
    """The reply's answer, with the imports, helpers and class of the prompt's code, `context`.

    The answer is the last block that defines the function that `context` leaves open; failing
    that, a body for it. `main`, self-tests and demonstrations are left out.
    `tests` only say which of Go's imports are in use.
    """
    syntax = SYNTAX[language]
    from_prompt = _parse(context, syntax, None)
    name = from_prompt.members[-1].named(syntax.function)
    blocks = split_blocks(reply, language)
    ranked = candidates(blocks, language)
    read = {block: _parse(_without_prose(block, syntax), syntax, name) for block in blocks}
    functions = {
        block: pieces
        for block in ranked
        if (pieces := [p for p in read[block].members if p.named(syntax.function) == name])
    }
    if not functions:
        return _with_body(context, tagged_first(ranked, language)[0].text if blocks else "", syntax)
    whole = (block for block, pieces in functions.items() if _is_complete(pieces, syntax))
    chosen = next(whole, next(iter(functions)))
    answer = read[chosen]
    answer.members = _without_demonstrations(answer.members, syntax, name or "")
    return _merge(from_prompt, answer, language, tests)


def _is_complete(definition: list[Piece], syntax: Syntax) -> bool:
    """Whether the function is written out. An explanation may quote its start, or leave a gap."""
    text, bare = "".join(p.text for p in definition), "".join(p.bare for p in definition)
    if re.search(r"^[ \t]*+(?:(?://|#|--) ?)?\.\.\.", text, re.M):
        return False
    if syntax.braces and "{" in bare:
        return bare.count("{") <= bare.count("}") and bool(bare.partition("{")[2].strip("}; \t\n"))
    return "\n" in bare.strip() or bool(re.search(r"=|\bend\b|\)\)|\bdo:", bare))


def is_whole_program(code: str, language: str, context: str) -> bool | None:
    """Whether `code` defines the function that `context` leaves open, or is only a body for it.

    None if it is neither, or `context` leaves no function open.
    """
    syntax = SYNTAX[language]
    members = _parse(context, syntax, None).members
    name = members[-1].named(syntax.function) if members else None
    if name is None:
        return None
    if code.lstrip("\n")[:1].isspace() and name not in code:
        return False
    own = _parse(code, syntax, name).members if not code.lstrip("\n")[:1].isspace() else []
    defined = any(piece.named(syntax.function) == name for piece in own)
    return True if defined and open_braces(code, syntax) >= 0 else None


def go_imports(packages: Iterable[str], code: str) -> str:
    """Imports for those of `packages` that `code` uses: Go refuses an unused one."""
    used = set(re.findall(r"(?<![\w.])(\w++)\.[A-Z]", blanked(code, SYNTAX["go"])))
    return "".join(
        f'import "{package}"\n'
        for package in dict.fromkeys(packages)
        if package.rpartition("/")[2] in used
    )


def _without_prose(block: Block, syntax: Syntax) -> str:
    """Trim unfenced text to its code: from the first declaration to the last closing line."""
    if block.tag is not None:
        return block.text
    patterns = (syntax.function, syntax.imports, syntax.heading, syntax.container)
    lines = block.text.split("\n")
    opening = [at for at, line in enumerate(lines) if any(re.match(p, line) for p in patterns)]
    closing = [at for at, line in enumerate(lines) if re.match(r"\s+\S|end\b|.*[});]\s*$", line)]
    return "\n".join(lines[min(opening, default=0) : max(closing, default=len(lines)) + 1])


def _parse(text: str, syntax: Syntax, name: str | None) -> _Source:
    """Split `text` into sections. The members come from the class that defines `name`.

    Without a `name`, `text` is a prompt, and they come from the class that it leaves open.
    """
    source = _Source()
    pieces = split_pieces(text, syntax)
    while True:
        source.heading += [piece for piece in pieces if piece.match(syntax.heading)]
        source.imports += [piece for piece in pieces if piece.match(syntax.imports)]
        pieces = [p for p in pieces if not p.match(syntax.heading) and not p.match(syntax.imports)]
        holder = next((p for p in pieces if _holds(p, syntax, name)), None)
        if holder is None:
            source.members = pieces
            return source
        source.outside += [piece for piece in pieces if piece is not holder]
        source.container = holder.match(syntax.container)
        pieces = _inside(holder, syntax, closed=name is not None)


def _inside(holder: Piece, syntax: Syntax, closed: bool) -> list[Piece]:
    opening = holder.match(syntax.container)
    end = holder.bare.rfind("}" if syntax.braces else "end") if closed else None
    return split_pieces(holder.text[opening.end() : end], syntax) if opening else []


def _holds(piece: Piece, syntax: Syntax, name: str | None, depth: int = _MAX_NESTING) -> bool:
    if name is None:
        return piece.match(syntax.container) is not None
    return depth > 0 and any(
        member.named(syntax.function) == name or _holds(member, syntax, name, depth - 1)
        for member in _inside(piece, syntax, closed=True)
    )


def _merge(from_prompt: _Source, answer: _Source, language: str, tests: str) -> str:
    syntax = SYNTAX[language]
    members = answer.members
    redefined = {piece.named(syntax.function) for piece in members} - {None}
    helpers = [p for p in from_prompt.members[:-1] if p.named(syntax.function) not in redefined]
    body = _join([*helpers, *members])
    if from_prompt.container:
        body = _in_container(body, from_prompt.container, answer, syntax)
    imports = _imports(from_prompt.imports, answer.imports, language, body + tests)
    return _join(from_prompt.heading) + imports + body


def _without_demonstrations(pieces: list[Piece], syntax: Syntax, name: str) -> list[Piece]:
    """Drop `main`, self-tests, and all statements from the first demonstration onwards.

    A demonstration is a statement that calls one of those or `name`, or reads the command line.
    """
    names = "|".join([re.escape(name), *_ENTRY_POINTS])
    calls = re.compile(rf"(?<![\w$])(?:{names})\b|{_COMMAND_LINE}")
    kept = []
    in_demo = False
    for piece in pieces:
        if defined := piece.named(syntax.function):
            if defined == name or not (defined in _ENTRY_POINTS or defined.startswith("test_")):
                kept.append(piece)
        else:
            # Bash and Perl call functions inside strings too.
            in_demo |= syntax.statements and bool(calls.search(_code_lines(piece)))
            if not in_demo and not re.search(r"require\(.(node:)?assert", piece.text):
                kept.append(piece)
    return kept


def _code_lines(piece: Piece) -> str:
    lines = zip(piece.text.split("\n"), piece.bare.split("\n"), strict=True)
    return "\n".join(line for line, bare in lines if bare.strip())


def _in_container(body: str, container: re.Match[str], answer: _Source, syntax: Syntax) -> str:
    """Wrap `body` in the prompt's class. The tests use that name, so it replaces the reply's."""
    beside = [
        piece
        for piece in answer.outside
        if piece.match(syntax.container)
        and not any(_holds(piece, syntax, name) for name in _ENTRY_POINTS)
    ]
    closer = "}" if syntax.braces else "end"
    text = f"{_join(beside)}{container[0]}\n{body}{closer}\n"
    text = re.sub(r"(?m)^public\s+(?=class)", "", text)
    if answer.container:
        return re.sub(rf"\b{re.escape(answer.container['name'])}\b", container["name"], text)
    return text


def _imports(from_prompt: list[Piece], own: list[Piece], language: str, code: str) -> str:
    if language == "go":
        return go_imports(re.findall(r'"([\w/]+)"', _join([*from_prompt, *own])), code)
    if language == "rust" and from_prompt:
        # Rust refuses a name that is imported twice, unless one import is a glob.
        exported = re.sub(r"(?m)^use ", "pub use ", _join(from_prompt))
        return f"mod given {{\n{exported}}}\nuse given::*;\n{_join(own)}"
    known = {piece.text.strip() for piece in from_prompt}
    return _join([*from_prompt, *(piece for piece in own if piece.text.strip() not in known)])


def _with_body(context: str, body: str, syntax: Syntax) -> str:
    head = context.rstrip() + "\n"
    if syntax.braces and not open_braces(head, syntax) and not body.lstrip().startswith("{"):
        head += "{\n"
    code = head + body.strip("\n") + "\n"
    missing = open_braces(code, syntax) if syntax.braces else 0
    return code + "".join(f"{'    ' * min(depth, 8)}}}\n" for depth in reversed(range(missing)))


def _join(pieces: Iterable[Piece]) -> str:
    return "".join(piece.text.rstrip() + "\n" for piece in pieces)
