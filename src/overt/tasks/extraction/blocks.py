"""Splits a chat reply in any language into fenced blocks."""

import json
import re
from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile

from overt.tasks.extraction.other_source import PYTHON_OPAQUE, SYNTAX

_END_TOKEN = re.compile(r"(?:<\|\w{1,20}\|>|</s>|<end_of_turn>)\s*\Z")

_OPENING = re.compile(
    r"(?P<indent>[ \t]*+(?:(?:[-*]|\d++[.)]) ++)?)(?P<fence>`{3,}+|~{3,}+)"
    r"[ {.]*+(?P<tag>[\w+#-]*+)[^`]*+"
)
_OPENING_AFTER_PROSE = re.compile(r".*[^`](?P<fence>```)(?P<tag>[\w+#-]++)\s*+")
_ON_ONE_LINE = re.compile(r"```(?:(?P<tag>python3?|py)[ \t]++)?(?P<code>[^`]++)```")
_LINE_WITH_FENCE = re.compile(r"^.*?(?:```|~~~).*", re.M)
_TAGGED_FENCE = re.compile(r"\s*+[`~]++[ \t]*+[\w+#-]++\s*+")
_INLINE = re.compile(r"`([^`]++)`")
_FENCE_LINE = re.compile(r"^[ \t]*+```(?P<tag>\w*+)[ \t]*+$", re.M)
_JSON_OBJECT = re.compile(r'\s*+(?P<object>\{\s*+".*\})\s*+', re.S)
_CODE_FIELDS = ("code", "solution", "program", "implementation", "completion", "function", "answer")
_LOOKAHEAD = 32
"""How many lines with a fence are searched for a block's end. The limit keeps the time linear."""
_ANNOUNCES_ANSWER = re.compile(
    r"\b(?:final|correct(?:ed|ion)?|fix(?:ed)?|revised|updated|instead|complete)\b", re.I
)
_ANNOUNCES_MISTAKE = re.compile(
    r"(?:^|[.!] )[\W_]*+(?:"
    r"(?:for (?:comparison|reference),? )?(?:here(?: is|'s| was) )?(?:(?:the|an?|your) )?"
    r"(?:original |buggy |wrong |incorrect )++(?:code|version|function|implementation|solution)"
    r"(?: was| is| would be)?(?:,? for (?:comparison|reference))?"
    r"|a common (?:mistake|error|pitfall) (?:is|would be)(?: to write| writing| this)?"
    r"|(?:do not|don't) (?:write|do|use) this(?:, (?:as |because )?it is wrong)?"
    r")\W*+\Z",
    re.I | re.M,
)
"""A whole sentence that presents the next block as wrong. One that says more may lead to a fix."""
_LONGEST_ANNOUNCEMENT = 200
_READS_INPUT = re.compile(r"stdin|\bcin\b|scanf|System\.in|read_?line|readFileSync|\bgets\b", re.I)
_PRINTS = re.compile(r"print|cout|puts|echo|write|console\.log", re.I)
_WRAPPER = r"(?:</?(?:pre|code|answer|solution)>|\[/?(?:PYTHON|ANSWER)\])"
_WRAPPERS = re.compile(rf"^{_WRAPPER}{{1,2}}|(?:{_WRAPPER}{{1,2}}|```)$")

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
_STRINGS_SPAN_LINES = {
    "bash",
    "elixir",
    "julia",
    "ocaml",
    "perl",
    "php",
    "r",
    "racket",
    "ruby",
    "rust",
}


@dataclass(frozen=True)
class Block:
    """A part of a reply: a fenced code block, or the text between two."""

    text: str
    tag: str | None = None
    """The language tag after the opening fence, in lower case. None for unfenced text."""
    closed: bool = True
    """False if the reply seems to have been cut off inside the block."""
    disowned: bool = False
    """Whether the text before it presents it as a mistake, or as the code before a fix."""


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
    if re.search(r"^> ```\w", text, re.M):
        text = re.sub(r"(?m)^>(?: |$)", "", text)
    fences = list(_LINE_WITH_FENCE.finditer(text))
    blocks: list[Block] = []
    at = 0
    for number, line in enumerate(fences):
        if line.start() < at:
            continue
        if opening := _OPENING.fullmatch(line[0]) or _OPENING_AFTER_PROSE.fullmatch(line[0]):
            ahead = fences[number + 1 : number + 1 + _LOOKAHEAD]
            block, end = _read_block(text, line.end() + 1, ahead, opening, language)
        elif inline := _ON_ONE_LINE.search(line[0]):
            block, end = Block(inline["code"], inline["tag"] or ""), line.end() + 1
        else:
            continue
        # Models leave out the last fence too. A block announced as the answer counts as whole.
        if not block.closed and _ANNOUNCES_ANSWER.search(text, at, line.end()):
            block = Block(block.text, block.tag)
        if _ANNOUNCES_MISTAKE.search(
            text, max(at, line.start() - _LONGEST_ANNOUNCEMENT), line.start()
        ):
            block = replace(block, disowned=True)
        blocks += [_unfenced(text[at : line.start()]), block]
        at = end
    blocks.append(_unfenced(text[at:]))
    return [block for block in dict.fromkeys(reversed(blocks)) if block.text.strip()][::-1]


def _unfenced(text: str) -> Block:
    lines = text.removesuffix("\n").split("\n")
    return Block("\n".join(_WRAPPERS.sub("", line) for line in lines))


def _read_block(
    text: str, start: int, ahead: list[re.Match[str]], opening: re.Match[str], language: str
) -> tuple[Block, int]:
    """The block whose code begins at `start`, and where the text after it begins."""
    fence, tag = opening["fence"], opening["tag"].lower()
    margin = len(opening.groupdict().get("indent", ""))
    limit = ahead[-1].end() + 1 if len(ahead) == _LOOKAHEAD else len(text)
    own_lines = [line for line in ahead if line[0].lstrip().startswith(fence)]
    end = _end_outside_strings(text, start, limit, own_lines, _lexer(tag) or _lexer(language))
    if end is None:
        # A fence that is indented like code is part of the code.
        end = next((line.start() for line in own_lines if _indent(line[0]) < margin + 4), limit)
    closing = next((line for line in own_lines if line.start() == end), None)
    if closing and not _TAGGED_FENCE.fullmatch(closing[0]):
        return Block(_outdent(text[start:end], margin), tag), closing.end() + 1
    # The block has no closing fence on a line of its own, but its last line may end in one.
    for line in takewhile(lambda line: line.start() < end, ahead):
        if line[0].rstrip().endswith(fence) and line not in own_lines:
            code = text[start : line.end()].rstrip().removesuffix(fence)
            return Block(_outdent(code, margin), tag), line.end() + 1
    return Block(_outdent(text[start:end], margin), tag, closed=closing is not None), end


def _end_outside_strings(
    text: str, start: int, limit: int, fences: list[re.Match[str]], lexer: re.Pattern[str] | None
) -> int | None:
    """Where the first of `fences` starts that is in no string or comment; else `limit`.

    None if that cannot be told, as when a broken draft leaves a string open.
    """
    if lexer is None or not fences:
        return None
    starts = [line.start() for line in fences]
    end = lexed = limit
    for token in lexer.finditer(text, start, limit):
        if token["fence"] and token.start() in starts:
            end = token.start()
            break
        lexed = token.end()
    skipped = bisect_left(starts, end)
    if not skipped:
        return end
    tagged = [bool(_TAGGED_FENCE.fullmatch(line[0])) for line in fences[: skipped + 1]]
    if end == limit:
        return end if lexed < limit and skipped % 2 == 0 and not tagged[-1] else None
    # A closing fence and then an opening one: the string has run into the next block.
    return None if tagged[-1] or (not tagged[0] and tagged[-2]) else end


@cache
def _lexers() -> dict[str, str]:
    """For each tag, a pattern for the comments and strings of its language."""
    opaque = {"python": PYTHON_OPAQUE} | {name: syntax.opaque for name, syntax in SYNTAX.items()}
    for name in _STRINGS_SPAN_LINES:
        opaque[name] += r'|"(?:\\.?|[^"\\]++)*+(?:"|\Z)'
    opaque |= dict.fromkeys(("c", "kotlin", "swift", "dart"), opaque["cpp"])
    return {tag: pattern for name, pattern in opaque.items() for tag in _names(name)}


def _lexer(tag: str) -> re.Pattern[str] | None:
    opaque = _lexers().get(tag)
    return re.compile(rf"(?P<fence>^[ \t]*+(?:```|~~~))|{opaque}", re.M | re.S) if opaque else None


def _names(language: str) -> set[str]:
    return next((group for group in _ALIASES if language in group), {language})


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _outdent(code: str, margin: int) -> str:
    """Remove the indentation of a block inside a list, if all its lines have it."""
    lines = code.removesuffix("\n").split("\n")
    width = min([margin, *(_indent(line) for line in lines if line.strip())])
    return "\n".join(line[width:] for line in lines)


def may_be_in(block: Block, language: str) -> bool:
    """Whether the block is fenced, and its tag names `language` or nothing."""
    return block.tag == "" or block.tag in _names(language)


def candidates(blocks: list[Block], language: str) -> list[Block]:
    """The blocks, in the order in which to look for an answer in `language`.

    Closed blocks come before one that was cut off, and those before unfenced text. Among equals
    the last comes first, because a model that writes two versions means the second,
    unless it presents that one as wrong.
    """

    def rank(block: Block) -> tuple[bool, ...]:
        return block.tag is not None, may_be_in(block, language), block.closed, not block.disowned

    return sorted(blocks, key=rank)[::-1]


def tagged_first(ranked: list[Block], language: str) -> list[Block]:
    """Move blocks tagged `language` to the front, for when the content does not tell the answer."""
    names = _names(language)
    return sorted(ranked, key=lambda block: not (block.tag in names and block.closed))


def pick_block(reply: str, language: str, mentions: str | None = None) -> str:
    """Return the last block that defines the function `mentions`, or that reads standard input.

    Failing that, it is the last block, preferring those that contain the name. One under half the
    length of the longest is then skipped as an excerpt or a usage example.
    """
    blocks = split_blocks(reply, language)
    ranked = candidates(blocks, language)
    if not ranked:
        return ""
    if mentions and language in SYNTAX and not _is_answer(ranked[0].text, language, mentions):
        inline = (code for code in inline_code(blocks) if _is_answer(code, language, mentions))
        if code := next(inline, None):
            return code + "\n"
    for block in ranked if language in SYNTAX else ():
        if may_be_in(block, language) and _is_answer(block.text, language, mentions):
            return block.text + "\n"
    found = tagged_first(ranked, language)
    alike = [block.text for block in found if block.tag == found[0].tag]
    name = re.compile(rf"(?<!\w){re.escape(mentions or '')}(?!\w)")
    texts = [text for text in alike if mentions and name.search(text)] or alike
    longest = max(map(len, texts))
    return next(text for text in texts if 2 * len(text) >= longest) + "\n"


def _is_answer(code: str, language: str, name: str | None) -> bool:
    lines = [line.strip() for line in code.split("\n")]
    if name is None:
        return len(lines) > 1 and bool(_READS_INPUT.search(code)) and bool(_PRINTS.search(code))
    definitions = (re.match(SYNTAX[language].function, line) for line in lines)
    whole = code.count("{") == code.count("}") and "..." not in lines
    return whole and any(found and found["name"] == name for found in definitions)
