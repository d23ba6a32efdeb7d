"""Reading a chat reply in any language: what follows the reasoning, and its fenced blocks."""

import re
from dataclasses import dataclass

_REASONING = r"(?:seed:)?(?:think|thinking|thought|reasoning)"
_OPENS_REASONING = re.compile(rf"\s*(?:<{_REASONING}>|\[THINK\]|◁think▷|<\|channel\|>analysis)")
_END = rf"(?:</{_REASONING}>|\[/THINK\]|◁/think▷|<\|channel\|>final<\|message\|>)"
_ENDS_REASONING = re.compile(_END)
# A chat template may have opened the reasoning. A tag in the middle of a line is more likely text.
_ENDS_UNOPENED = re.compile(rf"^{_END}|{_END}(?=[ \t]*(?:$|```))", re.M)

_TAG = r"[ \t]*\{?\.?(?P<tag>[\w+#-]*)"
_OPENING = re.compile(rf"(?P<indent>[ \t]*)(?P<fence>`{{3,}}|~{{3,}}){_TAG}[^`]*")
_OPENING_AFTER_PROSE = re.compile(r"[^`]*?(?:`[^`]+`[^`]*?)*(?P<fence>`{3,})(?P<tag>[\w+#-]+)\s*")
_ON_ONE_LINE = re.compile(r"```(?:(?P<tag>python3?|py)[ \t]+)?(?P<code>[^`]+)```")
_ANSWER_TAGS = re.compile(r"(?:<|\[)/?(?:code|answer|solution|python)(?:>|\])", re.I)

_ALIASES = (
    {"python", "py", "python3", "py3"},
    {"javascript", "js", "node", "nodejs", "jsx"},
    {"typescript", "ts", "tsx"},
    {"cpp", "c++", "cc", "cxx"},
    {"csharp", "cs", "c#"},
    {"rust", "rs"},
    {"go", "golang"},
    {"bash", "sh", "shell"},
    {"ruby", "rb"},
    {"perl", "pl"},
    {"julia", "jl"},
    {"racket", "rkt", "scheme"},
    {"haskell", "hs"},
    {"ocaml", "ml"},
    {"elixir", "ex", "exs"},
    {"d", "dlang"},
)


@dataclass(frozen=True)
class Block:
    """A stretch of a reply: a fenced block, or the text between two."""

    text: str
    tag: str | None = None
    """What follows the opening fence, in lower case; None outside the fences."""
    closed: bool = True


def without_reasoning(reply: str) -> str:
    """What follows a model's reasoning. Reasoning that never ends leaves nothing."""
    text = reply.replace("\r\n", "\n").replace("\r", "\n").removeprefix("\ufeff")
    if not _OPENS_REASONING.match(text) and (end := _ENDS_UNOPENED.search(text)):
        text = text[end.end() :]
    while _OPENS_REASONING.match(text):
        end = _ENDS_REASONING.search(text)
        text = text[end.end() :] if end else ""
    return text


def split_blocks(reply: str) -> list[Block]:
    """The answer's fenced blocks and the text around them, in order, without empty ones."""
    lines = without_reasoning(reply).split("\n")
    blocks: list[Block] = []
    outside: list[str] = []
    at = 0
    while at < len(lines):
        line, at = lines[at], at + 1
        if opening := _OPENING.fullmatch(line) or _OPENING_AFTER_PROSE.fullmatch(line):
            block, at = _read_block(lines, at, opening)
        elif inline := _ON_ONE_LINE.search(line):
            block = Block(inline["code"], inline["tag"] or "")
        else:
            outside.append(_ANSWER_TAGS.sub("", line))
            continue
        blocks += [Block("\n".join(outside)), block]
        outside = []
    blocks.append(Block("\n".join(outside)))
    return [block for block in blocks if block.text.strip()]


def _read_block(lines: list[str], start: int, opening: re.Match[str]) -> tuple[Block, int]:
    """The block that starts at the line `start`, and the number of the line after it."""
    fence, tag = opening["fence"], opening["tag"].lower()
    margin = len(opening.groupdict().get("indent", ""))
    body: list[str] = []
    for at in range(start, len(lines)):
        line = lines[at]
        bare = line.strip()
        # A fence that is indented like code is part of the code, as in a docstring.
        if bare.startswith(fence) and _indent(line) < margin + 4:
            reopens = re.fullmatch(r"[\w+#-]+", bare.lstrip(fence[0]))
            return Block(_outdent(body, margin), tag), at if reopens else at + 1
        if bare.endswith(fence) and bare.count(fence) == 1 and not bare.startswith((fence, "#")):
            body.append(line.rstrip().removesuffix(fence))
            return Block(_outdent(body, margin), tag), at + 1
        body.append(line)
    return Block(_outdent(body, margin), tag, closed=False), len(lines)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _outdent(lines: list[str], margin: int) -> str:
    """Remove the indentation of a block inside a list, if all its lines have it."""
    width = min([margin, *(_indent(line) for line in lines if line.strip())])
    return "\n".join(line[width:] for line in lines)


def candidates(blocks: list[Block], language: str) -> list[Block]:
    """The blocks that may hold code in `language`, the likeliest answer first.

    Closed blocks come before one that was cut off, and those before unfenced text. Among equals
    the last comes first, because a model that writes two versions means the second.
    """
    names = next((group for group in _ALIASES if language in group), {language})

    def likelihood(place: int) -> tuple[int, ...]:
        block = blocks[place]
        fenced, named = block.tag is not None, block.tag in names
        return fenced, named or not block.tag, block.closed, named, place

    return [blocks[place] for place in sorted(range(len(blocks)), key=likelihood, reverse=True)]


def pick_block(reply: str, language: str, mentions: str | None = None) -> str:
    """The block that holds the answer: the longest that mentions a name, or else the likeliest."""
    found = candidates(split_blocks(reply), language)
    if mentions:
        name = re.compile(rf"(?<!\w){re.escape(mentions)}(?!\w)")
        naming = [block for block in found if name.search(block.text)]
        alike = [b for b in naming if (b.tag, b.closed) == (naming[0].tag, naming[0].closed)]
        if alike and (alike[0].tag is not None or not found[0].tag):
            return max((block.text for block in alike), key=len) + "\n"
    return found[0].text + "\n" if found else ""
