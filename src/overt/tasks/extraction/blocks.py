"""Splits a chat reply in any language into fenced blocks, after removing the reasoning."""

import re
from dataclasses import dataclass

_THINK = r"(?:seed:)?(?:think|thinking|thought|reasoning)"
_OPENS_REASONING = re.compile(
    rf"(?:\A\s*|^)(?:<{_THINK}>|\[THINK\]|◁think▷|<\|channel\|>analysis)", re.M
)
# A tag directly before a closing quote is only being mentioned, so it does not end the reasoning.
_ENDS_REASONING = re.compile(
    rf"(?:</{_THINK}>|\[/THINK\]|◁/think▷|<\|channel\|>final<\|message\|>)(?!['\"](?!['\"])|`(?!`))"
)
_END_TOKEN = re.compile(r"(?:<\|\w{1,20}\|>|</s>|<end_of_turn>)\s*\Z")

_OPENING = re.compile(r"(?P<indent>[ \t]*)(?P<fence>`{3,}+|~{3,}+)[ {.]*+(?P<tag>[\w+#-]*+)[^`]*")
_OPENING_AFTER_PROSE = re.compile(r".*[^`](?P<fence>```)(?P<tag>[\w+#-]+)\s*")
_ON_ONE_LINE = re.compile(r"```(?:(?P<tag>python3?|py)[ \t]+)?(?P<code>[^`]+)```")
_WRAPPER = r"(?:</?(?:code|answer|solution)>|\[/?(?:PYTHON|ANSWER)\])"
_WRAPPERS = re.compile(rf"^{_WRAPPER}|(?:{_WRAPPER}|```)$")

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
    """A part of a reply: a fenced code block, or the text between two."""

    text: str
    tag: str | None = None
    """The language tag after the opening fence, in lower case. None for unfenced text."""
    closed: bool = True


def without_reasoning(reply: str) -> str:
    """Remove the model's reasoning and any final end token. Unclosed reasoning runs to the end."""
    text = reply.replace("\r\n", "\n").replace("\r", "\n").removeprefix("\ufeff")
    opening, end = _OPENS_REASONING.search(text), _ENDS_REASONING.search(text)
    # A chat template may have opened the reasoning before the reply starts.
    if end and (opening is None or end.start() < opening.start()):
        text = text[end.end() :]
    first, *after_openings = _OPENS_REASONING.split(text)
    answers = ("".join(_ENDS_REASONING.split(part, maxsplit=1)[1:]) for part in after_openings)
    return _END_TOKEN.sub("", first + "".join(answers))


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
            outside.append(_WRAPPERS.sub("", line))
            continue
        blocks += [Block("\n".join(outside)), block]
        outside = []
    blocks.append(Block("\n".join(outside)))
    return [block for block in blocks if block.text.strip()]


def _read_block(lines: list[str], start: int, opening: re.Match[str]) -> tuple[Block, int]:
    """The block that starts at the line `start`, and the number of the line after it."""
    fence, tag = opening["fence"], opening["tag"].lower()
    margin = len(opening.groupdict().get("indent", ""))
    # A fence that is indented like code is part of the code, as in a docstring.
    fences = (at for at in range(start, len(lines)) if lines[at].lstrip().startswith(fence))
    end = next((at for at in fences if _indent(lines[at]) < margin + 4), len(lines))
    reopens = end < len(lines) and re.fullmatch(r"[\w+#-]+", lines[end].strip(f"{fence[0]} \t"))
    if end < len(lines) and not reopens:
        return Block(_outdent(lines[start:end], margin), tag), end + 1
    # The block has no closing fence on a line of its own, but its last line may end in one.
    for at in range(start, end):
        if lines[at].rstrip().endswith(fence):
            body = [*lines[start:at], lines[at].rstrip().removesuffix(fence)]
            return Block(_outdent(body, margin), tag), at + 1
    return Block(_outdent(lines[start:end], margin), tag, closed=bool(reopens)), end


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
    """Return the likeliest answer block, preferring those that contain the name `mentions`.

    A block under half the length of the longest is skipped as an excerpt or a usage example.
    """
    found = candidates(split_blocks(reply), language)
    if not found:
        return ""
    alike = [block.text for block in found if block.tag == found[0].tag]
    name = re.compile(rf"(?<!\w){re.escape(mentions or '')}(?!\w)")
    texts = [text for text in alike if mentions and name.search(text)] or alike
    longest = max(map(len, texts))
    return next(text for text in texts if 2 * len(text) >= longest) + "\n"
