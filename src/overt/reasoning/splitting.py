"""Finds the reasoning and the answer in the text of a reply."""

import re
from typing import NamedTuple

from overt.reasoning.formats import UNKNOWN_FORMAT, ReplyFormat
from overt.reasoning.marks import ALL_MARKS, ANSWER_ENDS, ANSWER_STARTS, LONGEST_MARK, Marks

_ANSWER_START = re.compile(rf"[\s\ufeff]*+(?:{'|'.join(map(re.escape, ANSWER_STARTS))})")
_ANSWER_END = re.compile(rf"(?:{'|'.join(map(re.escape, ANSWER_ENDS))})(?:\s|<\|\w+\|>)*+\Z")
_BLANK_LINES = re.compile(r"(?:[ \t]*+\r?\n)*+")
_SPACE = re.compile(r"[\s\ufeff]*+")

_OPENING = "|".join(f"(?s:{marks.opening.pattern})" for marks in ALL_MARKS if not marks.is_sentence)
# A closing mark counts without its opening, unless it is a sentence too.
_CLOSING = "|".join(marks.closing.pattern for marks in ALL_MARKS if not marks.sign.endswith(":"))
_CODE_OR_MARK = re.compile(
    # A fenced block that is closed, and a string of several lines.
    r"(?<![`~])(?P<fence>`{3,}+|~{3,}+)[\w+#.-]*+[ \t\r]*+\n"
    # The search ends where another block opens, which keeps it linear.
    r"(?:(?![ \t]*+(?P=fence)|.*[^`~\n](?P=fence)[\w+#.-]*+[ \t\r]*+\n).*+\n)*+"
    r"[ \t]*+(?P=fence)[`~]*+(?!\w)"
    r"|(?:^|[=(,\[]|return)[ \t]*+[rbfRBF]{0,2}(?P<quotes>\"{3}|'{3}|`(?!`))"
    r"(?:(?!```|(?P=quotes))[\s\S])*+(?P=quotes)(?!`)"
    r"|^[ \t]*+(?P<open_fence>```)"
    # Reasoning opens at the start of a line or of a sentence. Elsewhere, the mark is spoken of.
    rf"|(?:^|(?<=[.:!?])|(?<=[.:!?] ))(?P<opening>{_OPENING})|(?P<closing>{_CLOSING})",
    re.M,
)
# Finds the quote that is still open at the end of a line's start. An apostrophe opens none.
_OPEN_QUOTE = re.compile(
    r"""(?:`{3,}|"{3}|"(?:\\.|[^"\\])*+"|`[^`]*+`|'(?:\\.|[^'\\])*+'|[rbf](?=')|\w++'?|[^"'`])*+"""
    r"""(?P<quote>["'`])"""
)
_NAMED = re.compile(r" (?:tag|token|mark|marker|block)s?\b")
_COMMENT = re.compile(r"(?:^|\s)(?:#|//) ")
_MID_SENTENCE = re.compile(r" [a-z]")


class ReplySpan(NamedTuple):
    """A stretch of a reply between two marks."""

    start: int
    end: int
    marks: Marks | None = None
    """The marks around it, if it is reasoning."""


class Parts(NamedTuple):
    """A reply taken apart."""

    answer: str
    reasoning: str | None = None
    """Without its marks. None if the reply has no reasoning."""
    unclosed: Marks | None = None
    """The marks of reasoning that never ended."""


def find_spans(reply: str, form: ReplyFormat = UNKNOWN_FORMAT) -> list[ReplySpan]:
    """Find the reasoning and the answer in a chat reply. The last span ends where `reply` does.

    A mark inside the answer's code or quotes is ordinary text. A closing mark with no opening
    before it ends reasoning that the chat template opened.
    """
    spans: list[ReplySpan] = []
    at, opened, reasoned = 0, form.opened, False
    while True:
        if opened:
            close = _find_closing(reply, opened, at)
            if close is None:
                return [*spans, ReplySpan(at, len(reply), opened)]
            spans.append(ReplySpan(at, close.start(), opened))
            at, opened, reasoned = _answer_start(reply, close.end()), None, True
        elif opening := find_opening(reply, at, form):
            opened, at = opening
        elif at == 0 and _ANSWER_START.match(reply):
            at = _answer_start(reply, 0)
        elif next_mark := _next_mark(reply, at, form):
            mark, family = next_mark
            if mark["opening"] or reasoned:  # A repeated closing mark is dropped.
                spans.append(ReplySpan(at, mark.start()))
                at = mark.start() if mark["opening"] else mark.end()
            else:
                spans.append(ReplySpan(at, mark.start(), family))
                at, reasoned = _answer_start(reply, mark.end()), True
        else:
            return [*spans, ReplySpan(at, len(reply))]


def parts_of(reply: str, spans: list[ReplySpan]) -> Parts:
    """Join the `spans` of `reply` into its answer and its reasoning."""
    answer = "".join(reply[span.start : span.end] for span in spans if not span.marks)
    if end := _ANSWER_END.search(answer, max(len(answer) - LONGEST_MARK, 0)):
        answer = answer[: end.start()]
    thoughts = [reply[span.start : span.end] for span in spans if span.marks]
    return Parts(answer, join_thoughts(thoughts) if thoughts else None, spans[-1].marks)


def split_reasoning(reply: str, form: ReplyFormat = UNKNOWN_FORMAT) -> Parts:
    return parts_of(reply, find_spans(reply, form))


def find_opening(
    text: str, at: int, form: ReplyFormat = UNKNOWN_FORMAT
) -> tuple[Marks, int] | None:
    """If reasoning opens at `at`, after any white space: its marks, and where its text begins.

    A sentence opens it only at the start of the text, and only if `form` names it or it is closed.
    """
    start = _skip(_SPACE, text, at)
    for marks in form.families:
        mark = marks.opening.match(text, start)
        if not mark or _NAMED.match(text, mark.end()):
            continue
        if not marks.is_sentence or (at == 0 and (marks in form.named or marks.sign in text)):
            return marks, mark.end()
    return None


def _find_closing(text: str, marks: Marks, at: int) -> re.Match[str] | None:
    """The mark that closes the reasoning which begins at `at`, and is not only quoted in it.

    A block inside the reasoning has a closing mark of its own. Where marks are missing, the last
    one closes all. Channels follow one another under one closing mark, so they never nest.
    """
    depth, last, repeated = 1, None, _skip(_SPACE, text, at)
    for closing in marks.closing.finditer(text, at):
        if _is_mention(text, closing):
            continue
        start = last.end() if last else at
        inner = () if marks.is_channel else marks.opening.finditer(text, start, closing.start())
        depth += sum(mark.start() > repeated and not _is_mention(text, mark) for mark in inner) - 1
        last = closing
        if not depth:
            break
    return last


def may_be_quoted(text: str, mark: re.Match[str]) -> bool:
    """Whether text that is still to come could show that `mark` is only quoted."""
    before, after = _line_around(text, mark)
    line_goes_on = mark.end() + len(after) == len(text) and len(after) < LONGEST_MARK
    named = before.endswith(" ") and len(after) <= len(" markers")
    return line_goes_on and (named or _OPEN_QUOTE.match(before) is not None)


def _answer_start(text: str, at: int) -> int:
    """Where the answer begins, after the blank lines and the mark that may stand at `at`."""
    return _skip(_BLANK_LINES, text, _skip(_ANSWER_START, text, at))


def _next_mark(text: str, at: int, form: ReplyFormat) -> tuple[re.Match[str], Marks] | None:
    """The next mark in an answer that is outside its code, with its family."""
    in_open_block = False
    for match in _CODE_OR_MARK.finditer(text, at):
        in_open_block |= bool(match["open_fence"])
        if not (match["opening"] or match["closing"]):
            continue
        before, after = _line_around(text, match)
        if _is_mention(text, match) or _COMMENT.search(before):
            continue
        if match["closing"]:
            closed = (m for m in form.families if m.closing.fullmatch(match["closing"]))
            if marks := next(closed, None):
                return match, marks
        elif not (in_open_block or (before and _MID_SENTENCE.match(after))) and (
            opening := find_opening(text, match.start(), form)
        ):
            return match, opening[0]
    return None


def _is_mention(text: str, mark: re.Match[str]) -> bool:
    """Whether `mark` stands inside quotes or a comment, or is named, as in "the </think> tag"."""
    before, after = _line_around(text, mark)
    commented = after.startswith(" ") and _COMMENT.search(before)
    if before.endswith(" ") and (commented or _NAMED.match(after)):
        return True
    quote = _OPEN_QUOTE.match(before)
    closes = quote and re.search(rf"(?<!{quote['quote']}){quote['quote']}(?![\w`])", after)
    return bool(closes)


def _line_around(text: str, mark: re.Match[str]) -> tuple[str, str]:
    before = text[max(mark.start() - LONGEST_MARK, 0) : mark.start()]
    after = text[mark.end() : mark.end() + LONGEST_MARK]
    return before.rpartition("\n")[2], after.partition("\n")[0]


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


def join_thoughts(thoughts: list[str]) -> str:
    return "\n\n".join(filter(None, map(str.strip, thoughts)))
