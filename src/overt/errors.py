"""The errors that Overt raises on purpose. Each names its cause and, in `hint`, the fix."""

import difflib
import importlib.util
from collections.abc import Iterable, Sequence

from overt.printable import printable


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


def suggestion(word: str, known: Iterable[str]) -> str | None:
    """The known word that `word` most likely stands for: `temp` gives `temperature`."""
    choices = sorted(known)
    close = difflib.get_close_matches(word.lower(), choices, n=1, cutoff=0.75)
    longer = sorted((c for c in choices if len(word) > 2 and c.startswith(word.lower())), key=len)
    loose = difflib.get_close_matches(word.lower(), choices, n=1, cutoff=0.6)
    return next(iter(close + longer + loose), None)


def require_extra(extra: str, *modules: str) -> None:
    """Raise with the install command unless all `modules` are installed. Imports nothing."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise InputError(
                f"this needs the package {module}, which is not installed",
                f"install Overt's {extra} extra: pip install '.[{extra}]' in its checkout",
            )


def some_of(names: Sequence[str], most: int = 10) -> str:
    """The first few of `names`, and how many more there are."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
