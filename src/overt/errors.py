"""The errors that Overt raises on purpose. Each names its cause and, in `hint`, the fix."""

import importlib.util
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from overt.printable import printable

_MOST_SUGGESTIONS = 4


class OvertError(Exception):
    """Base of every error that Overt reports without a traceback.

    Args:
        message: What went wrong.
        hint: How to fix it.
    """

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint
        self._unfinished_run: Path | None = None
        """The folder of the run that this error ended, if its summary was written."""

    def __str__(self) -> str:
        fix = f"\n  fix:    {self.hint}" if self.hint else ""
        return printable(f"{self.message}{fix}")


class InputError(OvertError, ValueError):
    """The user asked for something that cannot be done. The command exits with 2."""


class ConfigError(InputError):
    """A setting or a config file is wrong."""


class MachineError(OvertError):
    """The machine, the network or a toolchain failed, not the model. The command exits with 1."""


class ServerError(MachineError):
    """An inference server failed or refused. Its samples stay pending."""


def in_one_line(error: OvertError) -> str:
    """The cause and the fix, as a run stores them for a pending sample."""
    return "; ".join(filter(None, [error.message, error.hint]))


def suggestions(word: str, known: Iterable[str]) -> list[str]:
    """The known names that `word` spells differently, misspells or cuts short.

    A name that only looks alike is never offered, as it means something else: `prefix` for
    `prefill`, `min_p` for `min_k`. Nor is any, if many fit equally well.
    """
    typed, names = _words(word), {name: _words(name) for name in sorted(known)}
    letters = "".join(typed)
    typos = [name for name, words in names.items() if _misspells(typed, words)]
    longer = [name for name, words in names.items() if len(letters) > 2 and _cuts(typed, words)]
    same = [name for name, words in names.items() if "".join(words) == letters]
    best = same or [name for name in typos if name in longer] or typos or longer
    return best if len(best) <= _MOST_SUGGESTIONS else []


def suggestion(word: str, known: Iterable[str]) -> str | None:
    """The known name that `word` stands for, if `suggestions` finds exactly one."""
    names = suggestions(word, known)
    return names[0] if len(names) == 1 else None


def did_you_mean(names: Sequence[str]) -> str:
    """The question that offers `names`; empty if there are none."""
    listed = " or ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
    return f"did you mean {listed}?" if names else ""


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower().replace("+", "plus"))


def _misspells(typed: Sequence[str], words: Sequence[str]) -> bool:
    """Whether one word has a typo, or two if it is long. Numbers and short words must be right."""
    if len(typed) < len(words):
        typed, words = ["".join(typed)], ["".join(words)]
    if len(typed) > len(words):
        return False
    wrong = [(a, b) for a, b in zip(typed, words, strict=True) if a != b]
    return len(wrong) == 1 and all(
        min(len(a), len(b)) > 2
        and re.findall(r"\d+", a) == re.findall(r"\d+", b)
        and within_edits(a, b, 1 if len(b) < 10 else 2)
        for a, b in wrong
    )


def _cuts(typed: Sequence[str], words: Sequence[str]) -> bool:
    """Whether `typed` is the start of the name, or some of its whole words."""
    starts = "".join(words).startswith("".join(typed))
    return starts or f" {' '.join(typed)} " in f" {' '.join(words)} "


def within_edits(a: str, b: str, edits: int) -> bool:
    """Whether that many insertions, deletions, replacements or swaps turn `a` into `b`."""
    if a == b or not edits or abs(len(a) - len(b)) > edits:
        return a == b
    while a[:1] == b[:1]:
        a, b = a[1:], b[1:]
    rests = [(a[1:], b), (a, b[1:]), (a[1:], b[1:]), (a[1::-1] + a[2:], b)]
    return any(within_edits(*rest, edits - 1) for rest in rests)


def require_extra(extra: str, *modules: str) -> None:
    """Raise with the install command unless all `modules` are installed. Imports nothing."""
    for module in modules:
        # A mere folder of that name, such as the `wandb` of its logs, has a spec with no origin.
        if (spec := importlib.util.find_spec(module)) is None or spec.origin is None:
            raise InputError(
                f"this needs the package {module}, which is not installed",
                f"install Overt's {extra} extra: pip install '.[{extra}]' in its checkout",
            )


def some_of(names: Sequence[str], most: int = 10) -> str:
    """The first few of `names`, and how many more there are."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
