"""Splits a chat reply in any language into fenced blocks."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, takewhile

from overt.tasks.extraction.other_source import PYTHON_OPAQUE, SYNTAX

_END_TOKEN = re.compile(r"(?:<\|\w{1,20}\|>|</s>|<end_of_turn>)\s*\Z")

_OPENING = re.compile(
    r"(?P<indent>[ \t]*+(?:(?:[-*]|\d++[.)]) ++)?)(?P<fence>`{3,}+|~{3,}+)"
    r"[ {.]*+(?P<tag>[\w+#-]*+)[^`]*+"
)
_OPENING_AFTER_PROSE = re.compile(r".*[^`](?P<fence>```)(?P<tag>[\w+#-]++)\s*+")
_LINE_WITH_FENCE = re.compile(r"^.*?(?:```|~~~).*", re.M)
_TAGGED_FENCE = re.compile(r"\s*+[`~]++[ \t]*+[\w+#-]++\s*+")
_INLINE = re.compile(r"`([^`]++)`")
_FENCE_LINE = re.compile(r"^[ \t]*+```(?P<tag>\w*+)[ \t]*+$", re.M)
_JSON_OBJECT = re.compile(r'\s*+(?P<object>\{\s*+".*\})\s*+', re.S)
_CODE_FIELDS = ("code", "solution", "program", "implementation", "completion", "function", "answer")
_LOOKAHEAD = 32
"""How many lines with a fence are searched for a block's end. The limit keeps the time linear."""
_WRAPPER = r"(?:</?(?:pre|code|answer|solution)>|\[/?(?:PYTHON|ANSWER)\])"
_WRAPPERS = re.compile(rf"^{_WRAPPER}{{1,2}}|(?:{_WRAPPER}{{1,2}}|```)$")

_OPAQUE = {"python": PYTHON_OPAQUE} | {name: syntax.opaque for name, syntax in SYNTAX.items()}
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
    """False if the reply seems to have been cut off inside the block."""


def normalized(reply: str) -> str:
    """`reply` with plain line ends, and without a final end token."""
    text = reply.replace("\r\n", "\n").replace("\r", "\n").removeprefix("\ufeff")
    return _END_TOKEN.sub("", text)


def unwrapped(reply: str) -> str:
    """The normalized reply, or its code if the whole of it is a JSON object that holds some."""
    text = normalized(reply)
    with suppress(ValueError, RecursionError):
        if whole := _JSON_OBJECT.fullmatch(text) or _only_json_block(text):
            fields = json.loads(whole["object"], strict=False).items()
            texts = {key.lower(): value for key, value in fields if isinstance(value, str)}
            named = (texts[key] for word in _CODE_FIELDS for key in texts if word in key)
            return normalized(next((code for code in named if "(" in code), text))
    return text


def _only_json_block(text: str) -> re.Match[str] | None:
    fences = list(_FENCE_LINE.finditer(text))
    if len(fences) != 2 or fences[0]["tag"] != "json":
        return None
    return _JSON_OBJECT.fullmatch(text, fences[0].end(), fences[1].start())


def inline_code(blocks: list[Block]) -> list[str]:
    """The texts in single backticks, the last first. A reply with a fenced block gives none."""
    if any(block.tag is not None for block in blocks):
        return []
    return [code for block in blocks for code in _INLINE.findall(block.text)][::-1]


def split_blocks(reply: str, language: str) -> list[Block]:
    """The answer's fenced blocks and the text around them, in order.

    Empty blocks are left out, and so are all but the last of identical ones. A block without a
    known tag is taken to be in `language`, to tell which of its fences are inside strings.
    """
    text = unwrapped(reply) + "\n"
    fences = list(_LINE_WITH_FENCE.finditer(text))
    blocks: list[Block] = []
    at = 0
    for number, line in enumerate(fences):
        opening = _OPENING.fullmatch(line[0]) or _OPENING_AFTER_PROSE.fullmatch(line[0])
        if opening and line.start() >= at:
            blocks.append(_unfenced(text[at : line.start()]))
            ahead = fences[number + 1 : number + 1 + _LOOKAHEAD]
            block, at = _read_block(text, line.end() + 1, ahead, opening, language)
            blocks.append(block)
    blocks.append(_unfenced(text[at:]))
    return [block for block in dict.fromkeys(reversed(blocks)) if block.text.strip()][::-1]


def _unfenced(text: str) -> Block:
    lines = text.removesuffix("\n").split("\n")
    return Block("\n".join(_WRAPPERS.sub("", line) for line in lines))


def _read_block(
    text: str, start: int, ahead: list[re.Match[str]], opening: re.Match[str], language: str
) -> tuple[Block, int]:
    """Return the block whose code begins at `start`, and where the text after it begins."""
    fence, tag = opening["fence"], opening["tag"].lower()
    margin = len(opening.groupdict().get("indent", ""))
    limit = ahead[-1].end() + 1 if len(ahead) == _LOOKAHEAD else len(text)
    own_lines = [line for line in ahead if line[0].lstrip().startswith(fence)]
    lexer = _lexer(tag) or _lexer(language)
    tokens = lexer.finditer(text, start, limit) if lexer and own_lines else ()
    starts = {line.start(): line for line in own_lines}
    outside_strings = (starts[t.start()] for t in tokens if t["fence"] and t.start() in starts)
    # A broken draft may leave a string open. Then only a fence that is indented like code is code.
    at_margin = (line for line in own_lines if _indent(line[0]) < margin + 4)
    closing = next(chain(outside_strings, at_margin), None)
    end = closing.start() if closing else limit
    if closing and not _TAGGED_FENCE.fullmatch(closing[0]):
        return Block(text[start:end].removesuffix("\n"), tag), closing.end() + 1
    # The block has no closing fence on a line of its own, but its last line may end in one.
    for line in takewhile(lambda line: line.start() < end, ahead):
        if line[0].rstrip().endswith(fence) and line not in own_lines:
            return Block(text[start : line.end()].rstrip().removesuffix(fence), tag), line.end() + 1
    return Block(text[start:end].removesuffix("\n"), tag, closed=closing is not None), end


def _lexer(tag: str) -> re.Pattern[str] | None:
    """Return a pattern for the fences, comments and strings of the language that `tag` names."""
    opaque = next((_OPAQUE[name] for name in _names(tag) if name in _OPAQUE), None)
    return re.compile(rf"(?P<fence>^[ \t]*+(?:```|~~~))|{opaque}", re.M | re.S) if opaque else None


def _names(language: str) -> set[str]:
    return next((group for group in _ALIASES if language in group), {language})


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def may_be_in(block: Block, language: str) -> bool:
    """Whether the block is fenced, and its tag names `language` or nothing."""
    return block.tag == "" or block.tag in _names(language)


def candidates(blocks: list[Block], language: str) -> list[Block]:
    """The blocks, in the order in which to look for an answer in `language`.

    Closed blocks come before one that was cut off, and those before unfenced text. Among equals
    the last comes first, because a model that writes two versions means the second.
    """

    def rank(block: Block) -> tuple[bool, ...]:
        return block.tag is not None, may_be_in(block, language), block.closed

    return sorted(blocks, key=rank)[::-1]


def tagged_first(ranked: list[Block], language: str) -> list[Block]:
    """Move blocks tagged `language` to the front, for when the content does not tell the answer."""
    names = _names(language)
    return sorted(ranked, key=lambda block: not (block.tag in names and block.closed))


def pick_block(reply: str, language: str, mentions: str | None = None) -> str:
    """Return the last block that defines the function `mentions`.

    Failing that, it is the last block, preferring those that contain the name. One under half the
    length of the longest is then skipped as an excerpt or a usage example.
    """
    ranked = candidates(split_blocks(reply, language), language)
    if not ranked:
        return ""
    for block in ranked if mentions and language in SYNTAX else ():
        if may_be_in(block, language) and mentions in _defined_functions(block.text, language):
            return block.text + "\n"
    by_tag = tagged_first(ranked, language)
    alike = [block.text for block in by_tag if block.tag == by_tag[0].tag]
    name = re.compile(rf"(?<!\w){re.escape(mentions or '')}(?!\w)")
    texts = [text for text in alike if mentions and name.search(text)] or alike
    longest = max(map(len, texts))
    return next(text for text in texts if 2 * len(text) >= longest) + "\n"


def _defined_functions(code: str, language: str) -> set[str]:
    """Return the names of the functions in `code`, or none if it is an excerpt."""
    lines = [line.strip() for line in code.split("\n")]
    if code.count("{") != code.count("}") or "..." in lines:
        return set()
    return {match["name"] for line in lines if (match := re.match(SYNTAX[language].function, line))}
