"""Reads from a prompt and its chat template how the reply will reason."""

import re
from typing import NamedTuple

from overt.reasoning.marks import ALL_MARKS, FAMILIES, Marks

_ANOTHER_TURN = re.compile(
    r"<[|\uff5c]|</s>|\[/INST\]|_of_turn>|(?im:assistant:|^\W*(?:assistant|response|answer)\W*$)"
)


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
        return self.named if self.exclusive else ALL_MARKS


UNKNOWN_FORMAT = ReplyFormat()


def marks_in(text: str, among: tuple[Marks, ...] = ALL_MARKS) -> tuple[Marks, ...]:
    """The families whose marks `text` holds."""
    return tuple(m for m in among if m.sign in text or (m.start in text and m in FAMILIES))


def reply_format(prompt: str, template: str = "", last_message: str = "") -> ReplyFormat:
    """The format of the reply to `prompt`, which is the output of the chat `template`.

    A mark in the conversation opens no reasoning, so pass `last_message` where it is known.
    """
    message = last_message.strip()
    ending = prompt.rpartition(message)[2] if message else prompt
    opened = opened_by(ending)
    shown = template + (opened.start if opened else "")
    exclusive = bool(marks_in(shown))
    # Where every family counts, only a sentence needs naming, and a long prompt is slow to search.
    among = ALL_MARKS if exclusive else tuple(m for m in FAMILIES if m.is_sentence)
    return ReplyFormat(opened, marks_in(shown + prompt, among), exclusive)


def opened_by(prompt: str) -> Marks | None:
    """The marks of the reasoning that a prompt opens in its last turn, as DeepSeek-R1's does."""
    at, marks = max(((prompt.rfind(m.start), m) for m in FAMILIES), key=lambda pair: pair[0])
    begun = prompt[at + len(marks.start) :]
    if at < 0 or marks.closing.search(begun) or _ANOTHER_TURN.search(begun):
        return None
    starts_turn = prompt[:at].rstrip(" ")[-1:] in ("", "\n", ">", "]", ":")
    return marks if not begun.strip() or (starts_turn and not marks.is_sentence) else None
