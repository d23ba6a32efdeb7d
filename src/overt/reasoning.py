"""Tells a model's reasoning from its answer, for local models, servers and imported files alike."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from overt.records import Completion

LONGEST_MARK = 120
"""No mark has more characters. A reader of growing text needs to look back no further."""


@dataclass(frozen=True)
class Marks:
    """How one family of models opens and closes its reasoning."""

    opening: re.Pattern[str]
    closing: re.Pattern[str]
    start: str
    """The opening as the model writes it."""
    end: str
    """The text that closes the reasoning and starts the answer."""
    sign: str
    """A chat template or a vocabulary that holds this text belongs to the family."""

    @property
    def is_sentence(self) -> bool:
        """Whether the opening is plain English, which any model may write before its answer."""
        return self.start.endswith(":")


def _pair(start: str, end: str, written: str = "{}") -> Marks:
    opening, closing = (re.compile(re.escape(mark)) for mark in (start, end))
    return Marks(opening, closing, start, written.format(end), end)


def _tag(name: str) -> Marks:
    start, end = f"<{name}>", f"</{name}>"
    opening, closing = (re.compile(f"(?i:{mark})") for mark in (start, end))
    return Marks(opening, closing, start, f"\n{end}\n\n", end)


_TAGS = (
    *("think", "seed:think", "mm:think", "longcat_think"),
    *("thinking", "thought", "reasoning", "analysis"),
)
_TO_FINAL = r"<\|channel\|>final(?: ?<\|constrain\|>\w{1,20})?<\|message\|>"
_TO_USER = r" ?to=user<\|message\|>"
_ASSISTANT = r"(?:<\|start\|>)?(?:assistant)?"

FAMILIES = (
    _pair("<Thought>", "</Thought>", "\n{}\n\n"),  # Marco-o1
    *map(_tag, _TAGS),
    _pair("[THINK]", "[/THINK]"),  # Mistral
    _pair("◁think▷", "◁/think▷"),  # Kimi
    _pair("<|START_THINKING|>", "<|END_THINKING|>"),  # Cohere
    _pair("<|inner_prefix|>", "<|inner_suffix|>"),  # Apertus
    _pair("<|begin_of_thought|>", "<|end_of_thought|>", "\n\n{}\n\n"),  # OpenThinker
    _pair("Here is my thought process:", "Here is my response:", "\n\n{}\n\n"),  # Granite 3.2
    _pair("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]", "\n{}\n"),  # Apriel
    _pair("<|channel>thought", "<channel|>", "\n{}"),  # Gemma
    Marks(  # gpt-oss
        re.compile(rf"{_ASSISTANT}<\|channel\|>(?:analysis|commentary)(?:<\|message\|>)?"),
        re.compile(rf"(?:<\|end\|>)?{_ASSISTANT}{_TO_FINAL}"),
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>final<|message|>",
        "<|channel|>",
    ),
    Marks(  # Muse
        re.compile(rf"{_ASSISTANT} ?to=self<\|message\|>"),
        re.compile(rf"(?:<\|eom\|>)?{_ASSISTANT}{_TO_USER}"),
        "to=self<|message|>",
        "<|eom|><|start|>assistant to=user<|message|>",
        "to=self",
    ),
    Marks(  # Inkling
        re.compile(r"(?:<\|message_model\|>)?<\|content_thinking\|>"),
        re.compile(r"(?:<\|end_message\|>)?(?:<\|message_model\|>)?<\|content_text\|>"),
        "<|content_thinking|>",
        "<|end_message|><|message_model|><|content_text|>",
        "<|content_thinking|>",
    ),
)
# Channels as other tools store them, with the special tokens left out. The word "analysis" opens
# one only at the very start, and only where it begins neither a sentence nor a statement.
_WITHOUT_TOKENS = (
    Marks(
        re.compile(
            r"(?<!.)(?:assistant)?analysis"
            r"(?:(?=.*assistantfinal)|(?![_:,.\[]| +[a-z]|\w* *[=(]))",
            re.S,
        ),
        re.compile("assistantfinal"),
        "analysis",
        "assistantfinal",
        "<|channel|>",
    ),
    Marks(
        re.compile(r"(?<!..)to=self", re.S),
        re.compile("assistant to=user"),
        "to=self",
        "assistant to=user",
        "to=self",
    ),
)
_ALL = (*FAMILIES, *_WITHOUT_TOKENS)

ANSWER_STARTS = (
    "<|START_RESPONSE|>",
    "<|START_TEXT|>",
    "<|begin_of_solution|>",
    "<|channel|>final<|message|>",
    "to=user<|message|>",
    "<|content_text|>",
)
"""Marks that some models put before the answer, whether they reasoned or not."""
ANSWER_ENDS = (
    "<|END_RESPONSE|>",
    "<|END_TEXT|>",
    "<|end_of_solution|>",
    "[END FINAL RESPONSE]",
    "<|return|>",
    "<|end_message|>",
)
_ANSWER_START = re.compile(rf"[\s\ufeff]*+(?:{'|'.join(map(re.escape, ANSWER_STARTS))})")
_ANSWER_END = re.compile(rf"(?:{'|'.join(map(re.escape, ANSWER_ENDS))})(?:\s|<\|\w+\|>)*+\Z")
_BLANK_LINES = re.compile(r"(?:[ \t]*+\r?\n)*+")
_SPACE = re.compile(r"[\s\ufeff]*+")

_OPENING = "|".join(f"(?s:{marks.opening.pattern})" for marks in _ALL if not marks.is_sentence)
# A closing mark counts without its opening, unless it is a sentence too.
_CLOSING = "|".join(marks.closing.pattern for marks in _ALL if not marks.sign.endswith(":"))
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
ANY_MARK = re.compile("|".join(f"(?s:{m.opening.pattern})|{m.closing.pattern}" for m in _ALL))
# Finds the quote that is still open at the end of a line's start. An apostrophe opens none.
_OPEN_QUOTE = re.compile(
    r"""(?:`{3,}|"{3}|"(?:\\.|[^"\\])*+"|`[^`]*+`|'(?:\\.|[^'\\])*+'|[rbf](?=')|\w++'?|[^"'`])*+"""
    r"""(?P<quote>["'`])"""
)
_NAMED = re.compile(r" (?:tag|token|mark|marker|block)s?\b")
_COMMENT = re.compile(r"(?:^|\s)(?:#|//) ")
_MID_SENTENCE = re.compile(r" [a-z]")
_ANOTHER_TURN = re.compile(
    r"<[|\uff5c]|</s>|\[/INST\]|_of_turn>|(?im:assistant:|^\W*(?:assistant|response|answer)\W*$)"
)
_STRAY_SHARE = 0.1
"""Below this share of replies, a closing mark with no opening may be the model's slip."""


class ReplyFormat(NamedTuple):
    """What a prompt and its chat template show of how the reply will reason."""

    opened: Marks | None = None
    """The marks of reasoning that the prompt leaves open."""
    named: tuple[Marks, ...] = ()
    """The families that the template or the prompt names."""
    exclusive: bool = False
    """True if the template shows the model's family. Other families' marks are then plain text."""

    @property
    def families(self) -> tuple[Marks, ...]:
        return self.named if self.exclusive else _ALL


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


UNKNOWN_FORMAT = ReplyFormat()


def marks_in(text: str) -> tuple[Marks, ...]:
    """The families whose marks `text` holds."""
    return tuple(m for m in _ALL if m.sign in text or (m.start in text and m in FAMILIES))


def reply_format(prompt: str, template: str = "", last_message: str = "") -> ReplyFormat:
    """The format of the reply to `prompt`, which is the output of the chat `template`.

    A mark in the conversation opens no reasoning, so pass `last_message` where it is known.
    """
    said = last_message.strip()
    ending = prompt.rpartition(said)[2] if said else prompt
    opened = opened_by(ending)
    shown = template + (opened.start if opened else "")
    return ReplyFormat(opened, marks_in(shown + prompt), bool(marks_in(shown)))


def opened_by(prompt: str) -> Marks | None:
    """The marks of the reasoning that a prompt opens in its last turn, as DeepSeek-R1's does."""
    at, marks = max(((prompt.rfind(m.start), m) for m in FAMILIES), key=lambda pair: pair[0])
    begun = prompt[at + len(marks.start) :]
    if at < 0 or marks.closing.search(begun) or _ANOTHER_TURN.search(begun):
        return None
    starts_turn = prompt[:at].rstrip(" ")[-1:] in ("", "\n", ">", "]", ":")
    return marks if not begun.strip() or (starts_turn and not marks.is_sentence) else None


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
        elif not (found := _next_mark(reply, at, form)):
            return [*spans, ReplySpan(at, len(reply))]
        elif found[0]["opening"] or reasoned:  # A repeated closing mark is dropped.
            spans.append(ReplySpan(at, found[0].start()))
            at = found[0].start() if found[0]["opening"] else found[0].end()
        else:
            spans.append(ReplySpan(at, found[0].start(), found[1]))
            at, reasoned = _answer_start(reply, found[0].end()), True


def parts_of(reply: str, spans: list[ReplySpan]) -> Parts:
    """Join the `spans` of `reply` into its answer and its reasoning."""
    answer = "".join(reply[span.start : span.end] for span in spans if not span.marks)
    if end := _ANSWER_END.search(answer, max(len(answer) - LONGEST_MARK, 0)):
        answer = answer[: end.start()]
    thoughts = [reply[span.start : span.end] for span in spans if span.marks]
    return Parts(answer, _joined(thoughts) if thoughts else None, spans[-1].marks)


def split_reasoning(reply: str, form: ReplyFormat = UNKNOWN_FORMAT) -> Parts:
    return parts_of(reply, find_spans(reply, form))


def set_apart(completion: Completion, form: ReplyFormat = UNKNOWN_FORMAT) -> Completion:
    """Move the reasoning in a reply's `text` to `reasoning`, after any that is there already."""
    known = completion.reasoning
    if known is not None or completion.reasoning_tokens:  # A server has taken it out.
        form = form._replace(opened=None)
    if _is_cut_off(completion) and not form.exclusive:  # The closing sentence may be missing.
        form = form._replace(named=FAMILIES)
    parts = split_reasoning(completion.text, form)
    reasoning = known if parts.reasoning is None else _joined([known or "", parts.reasoning])
    return replace(completion, text=parts.answer, reasoning=reasoning)


def closes_unopened(reply: str) -> Marks | None:
    """The marks of reasoning that `reply` closes but did not open, so its chat template did."""
    first = find_spans(reply)[0]
    return first.marks if first.start == 0 and first.end < len(reply) else None


def as_unclosed(completion: Completion) -> Completion:
    """Read a split reply again, now that its template is known to open the reasoning.

    If it was cut off before any mark, then all of it is reasoning.
    """
    unmarked = completion.reasoning is None and not completion.reasoning_tokens
    if unmarked and completion.text and _is_cut_off(completion):
        return replace(completion, text="", reasoning=completion.text.strip())
    return completion


class TemplateEvidence:
    """Tells from the whole `replies` of one model whether their template opened the reasoning."""

    def __init__(self, replies: Iterable[str]) -> None:
        self._marks: Marks | None = None
        self._closing = self._opening = self._total = 0
        for reply in replies:
            marks = closes_unopened(reply)
            self._marks = self._marks or marks
            self._closing += marks is not None
            self._opening += find_opening(reply, 0) is not None
            self._total += 1

    def opened_for(self, completion: Completion) -> Marks | None:
        """The marks of the reasoning in which `completion` begins, if the replies show any."""
        if self._closing <= self._opening or find_opening(completion.text, 0):
            return None
        is_usual = self._closing >= _STRAY_SHARE * self._total
        applies = _is_cut_off(completion) or (is_usual and completion.finish_reason is None)
        return self._marks if applies else None


def ran_out_reasoning(completion: Completion) -> bool:
    """Whether the length limit or the context ended a sample before its answer began."""
    reasoned = completion.reasoning is not None or bool(completion.reasoning_tokens)
    return reasoned and _is_cut_off(completion) and not completion.text.strip()


def whole_reply(completion: Completion) -> str:
    """The reply as one text, with its reasoning in <think> tags. It splits into the same parts."""
    if completion.reasoning is None:
        return completion.text
    closing = f"\n</think>\n\n{completion.text}" if completion.text else ""
    return f"<think>\n{completion.reasoning}{closing}"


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
    nests = marks.end.strip() == marks.sign
    depth, last, repeated = 1, None, _skip(_SPACE, text, at)
    for closing in marks.closing.finditer(text, at):
        if _is_mention(text, closing):
            continue
        start = last.end() if last else at
        inner = marks.opening.finditer(text, start, closing.start()) if nests else ()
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
    for found in _CODE_OR_MARK.finditer(text, at):
        in_open_block |= bool(found["open_fence"])
        if not (found["opening"] or found["closing"]):
            continue
        before, after = _line_around(text, found)
        if _is_mention(text, found) or _COMMENT.search(before):
            continue
        if found["closing"]:
            closed = (m for m in form.families if m.closing.fullmatch(found["closing"]))
            if marks := next(closed, None):
                return found, marks
        elif not (in_open_block or (before and _MID_SENTENCE.match(after))) and (
            opening := find_opening(text, found.start(), form)
        ):
            return found, opening[0]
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


def _is_cut_off(completion: Completion) -> bool:
    return completion.finish_reason in ("length", "context")


def _line_around(text: str, mark: re.Match[str]) -> tuple[str, str]:
    before = text[max(mark.start() - LONGEST_MARK, 0) : mark.start()]
    after = text[mark.end() : mark.end() + LONGEST_MARK]
    return before.rpartition("\n")[2], after.partition("\n")[0]


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at


def _joined(thoughts: list[str]) -> str:
    return "\n\n".join(filter(None, map(str.strip, thoughts)))
