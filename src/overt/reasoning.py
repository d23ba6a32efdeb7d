"""Tells a model's reasoning from its answer, for local models, servers and imported files alike."""

import re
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


_TAGS = (
    *("think", "seed:think", "mm:think", "longcat_think"),
    *("thinking", "thought", "Thought", "reasoning"),
)
_TO_FINAL = r"<\|channel\|>final(?: ?<\|constrain\|>\w{1,20})?<\|message\|>"
_TO_USER = r" ?to=user<\|message\|>"
_ASSISTANT = r"(?:<\|start\|>)?(?:assistant)?"

FAMILIES = (
    *(_pair(f"<{tag}>", f"</{tag}>", "\n{}\n\n") for tag in _TAGS),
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
        "",
    ),
    Marks(re.compile(r"(?<!..)to=self", re.S), re.compile("assistant to=user"), "to=self", "", ""),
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
    rf"|^(?P<opening>{_OPENING})|(?P<closing>{_CLOSING})",
    re.M,
)
# Finds the quote that is still open at the end of a line's start. An apostrophe opens none.
_OPEN_QUOTE = re.compile(
    r"""(?:`{3,}|"{3}|"(?:\\.|[^"\\])*+"|`[^`]*+`|'(?:\\.|[^'\\])*+'|[rbf](?=')|\w++'?|[^"'`])*+"""
    r"""(?P<quote>["'`])"""
)
_NAMED = re.compile(r" (?:tag|token|mark|marker|block)s?\b")
_COMMENT = re.compile(r"(?:^|\s)(?:#|//) ")


class Parts(NamedTuple):
    """A reply taken apart."""

    answer: str
    """Empty if the reasoning never ended."""
    reasoning: str | None = None
    """Without its marks. None if the reply has no reasoning."""
    unclosed: Marks | None = None
    """The marks of reasoning that never ended."""


def split_reasoning(reply: str, opened: Marks | None = None) -> Parts:
    """Take a chat reply apart. A mark inside the answer's code or quotes is ordinary text.

    A closing mark with no opening before it ends reasoning that the chat template opened.

    Args:
        reply: The reply, with any marks that are special tokens.
        opened: The marks of the reasoning that the prompt left open; see `opened_by`.
    """
    answers: list[str] = []
    thoughts: list[str] = []
    at = 0
    while True:
        if opened:
            close = find_closing(reply, opened, at)
            if close is None:
                return Parts("", _joined([*thoughts, "".join(answers), reply[at:]]), opened)
            thoughts.append(reply[at : close.start()])
            at, opened = answer_start(reply, close.end()), None
        elif found := find_opening(reply, at):
            opened, at = found
        elif mark := _next_mark(reply, at):
            before = reply[at : mark.start()]
            if mark["opening"]:
                answers.append(before)
                at = mark.start()
            elif thoughts:  # A repeated closing mark is dropped, and the text around it is kept.
                answers.append(before)
                at = mark.end()
            else:
                thoughts.append(before)
                at = answer_start(reply, mark.end())
        else:
            answer = "".join(answers) + reply[at:]
            if start := _ANSWER_START.match(answer):
                answer = answer[answer_start(answer, start.start()) :]
            if end := _ANSWER_END.search(answer, max(len(answer) - LONGEST_MARK, 0)):
                answer = answer[: end.start()]
            return Parts(answer, _joined(thoughts) if thoughts else None)


def set_apart(completion: Completion, prompt: str = "") -> Completion:
    """Move the reasoning in a reply's `text` to `reasoning`, after any that is there already.

    Args:
        completion: A chat reply.
        prompt: The prompt after the chat template, if known. It may have opened the reasoning.
    """
    known = completion.reasoning
    text, opened = completion.text, opened_by(prompt) if known is None else None
    # An opening sentence with no closing mark is reasoning if it was asked for, or was cut off.
    for marks in FAMILIES if _is_cut_off(completion) else families_for(prompt):
        if marks.is_sentence and not opened and text.lstrip().startswith(marks.start):
            text, opened = text.lstrip().removeprefix(marks.start), marks
    parts = split_reasoning(text, opened)
    reasoning = known if parts.reasoning is None else _joined([known or "", parts.reasoning])
    return replace(completion, text=parts.answer, reasoning=reasoning)


def may_hold_reasoning(reply: str) -> bool:
    """Whether `reply` has a mark anywhere. Much quicker than splitting it."""
    return any(marks.start in reply or marks.sign in reply for marks in FAMILIES)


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


def opened_by(prompt: str) -> Marks | None:
    """The marks of the reasoning that a prompt opens at its very end, as DeepSeek-R1's does."""
    tail = prompt.rstrip()
    return next((marks for marks in FAMILIES if tail.endswith(marks.start)), None)


def families_for(prompt: str) -> tuple[Marks, ...]:
    """The marks that may open a reply to `prompt`. A sentence does only if the prompt names it."""
    return tuple(marks for marks in FAMILIES if not marks.is_sentence or marks.sign in prompt)


def find_opening(text: str, at: int) -> tuple[Marks, int] | None:
    """If reasoning opens at `at`, after any white space: its marks, and where its text begins.

    A sentence opens it only at the start of the text, and only if its closing mark follows.
    """
    start = _skip(_SPACE, text, at)
    for marks in _ALL:
        mark = marks.opening.match(text, start)
        if not mark or _NAMED.match(text, mark.end()):
            continue
        if not marks.is_sentence or (at == 0 and marks.sign in text):
            return marks, mark.end()
    return None


def find_closing(text: str, marks: Marks, at: int) -> re.Match[str] | None:
    """The first mark from `at` on that closes the reasoning, and is not only quoted in it."""
    found = marks.closing.finditer(text, at)
    return next((mark for mark in found if not _is_mention(text, mark)), None)


def may_be_quoted(text: str, mark: re.Match[str]) -> bool:
    """Whether text that is still to come could show that `mark` is only quoted."""
    before, after = _line_around(text, mark)
    line_goes_on = mark.end() + len(after) == len(text) and len(after) < LONGEST_MARK
    named = before.endswith(" ") and len(after) <= len(" markers")
    return line_goes_on and (named or _OPEN_QUOTE.match(before) is not None)


def answer_start(text: str, at: int) -> int:
    """Where the answer begins, after the blank lines and the mark that may stand at `at`."""
    return _skip(_BLANK_LINES, text, _skip(_ANSWER_START, text, at))


def _next_mark(text: str, at: int) -> re.Match[str] | None:
    """The next mark in an answer that is outside its code: an opening must start a line."""
    for found in _CODE_OR_MARK.finditer(text, at):
        if found["opening"] and find_opening(text, found.start()):
            return found
        if found["closing"] and not _is_mention(text, found):
            before, _ = _line_around(text, found)
            if not _COMMENT.search(before):
                return found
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
