"""The marks that each family of models puts around its reasoning and its answer."""

import re
from dataclasses import dataclass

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

    @property
    def is_channel(self) -> bool:
        """Whether the reasoning is one of several channels, which follow one another."""
        return self.end.strip() != self.sign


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
    # These closing marks start with optional parts. A look at the first character speeds a search.
    Marks(  # gpt-oss
        re.compile(rf"{_ASSISTANT}<\|channel\|>(?:analysis|commentary)(?:<\|message\|>)?"),
        re.compile(rf"(?=[<a])(?:<\|end\|>)?{_ASSISTANT}{_TO_FINAL}"),
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>final<|message|>",
        "<|channel|>",
    ),
    Marks(  # Muse
        re.compile(rf"{_ASSISTANT} ?to=self<\|message\|>"),
        re.compile(rf"(?=[<at ])(?:<\|eom\|>)?{_ASSISTANT}{_TO_USER}"),
        "to=self<|message|>",
        "<|eom|><|start|>assistant to=user<|message|>",
        "to=self",
    ),
    Marks(  # Inkling
        re.compile(r"(?:<\|message_model\|>)?<\|content_thinking\|>"),
        re.compile(r"(?=<)(?:<\|end_message\|>)?(?:<\|message_model\|>)?<\|content_text\|>"),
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
ALL_MARKS = (*FAMILIES, *_WITHOUT_TOKENS)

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
ANY_MARK = re.compile("|".join(f"(?s:{m.opening.pattern})|{m.closing.pattern}" for m in ALL_MARKS))
