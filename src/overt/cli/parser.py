"""argparse with Overt's errors, dashes for underscores, and a warning for repeated flags."""

import argparse
import logging
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from overt.errors import InputError, suggestion
from overt.settings.layers import show

log = logging.getLogger(__name__)

TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_VALUES = {*TRUTH, "never"}
SWITCH = "true|false"
"""The metavar of a flag that means true when it stands alone."""
_MAY_BE_SECRET = re.compile(r"_(url|kwargs|key_env|headers)\b|://|@")
"""Matches the flags and the values that may hold a token or a password."""


class Parser(argparse.ArgumentParser):
    """A flag is never guessed from its first letters: `--temp` is an error with a suggestion."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self._typed: dict[str, list[tuple[str, Any]]] = {}
        self.unabbreviated: set[str] = set()
        """With `allow_abbrev`, the flags that must still be typed in full."""

    def error(self, message: str) -> NoReturn:
        raise InputError(message, f"see {self.prog} --help")

    def format_help(self) -> str:
        """The help, with a one-line usage, since a hundred flags in brackets help nobody."""
        if self.usage is None:
            formatter = self._get_formatter()
            needed = [a for a in self._actions if a.required or not a.option_strings]
            formatter.add_usage(None, needed, [], prefix="")
            self.usage = f"{formatter.format_help().strip()} [flags]"
        return super().format_help()

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        """Parse `words`. Of a repeated flag the last value wins, with a warning if they differ."""
        self._typed = {}
        args, left = self.parse_known_intermixed_args(self._normalised(words))
        if left:
            raise InputError(f"{left[0]!r} was not expected here", f"see {self.prog} --help")
        for repeats in self._typed.values():
            _warn_if_different(repeats)
        return args

    def _get_values(self, action: argparse.Action, arg_strings: list[str]) -> Any:
        """Record each flag's value. argparse calls this for every use, however it was spelt."""
        try:
            value = super()._get_values(action, arg_strings)
        except argparse.ArgumentError as error:
            # argparse would replace the error of a `type` with one that quotes the whole value.
            raise (
                error.__context__ if isinstance(error.__context__, InputError) else error
            ) from None
        if action.option_strings and not isinstance(action, argparse._AppendAction):
            typed = action.option_strings[-1], action.const if action.nargs == 0 else value
            self._typed.setdefault(action.dest, []).append(typed)
        return value

    def _normalised(self, words: Sequence[str]) -> list[str]:
        """`words` with each flag in its declared spelling, and `=true` after a bare switch."""
        end = words.index("--") if "--" in words else len(words)
        normal = []
        for position, word in enumerate(words[:end]):
            flag, equals, value = word.partition("=")
            if flag.startswith("--") and flag[2:3].isalpha() and " " not in flag:
                flag = self._known(flag)
                action = self._option_string_actions.get(flag)
                following = words[position + 1].lower() if position + 1 < end else ""
                if action and action.metavar == SWITCH and not equals and following not in _VALUES:
                    equals, value = "=", "true"  # Otherwise it would swallow a positional argument.
            normal.append(flag + equals + value)
        return [*normal, *words[end:]]

    def _known(self, typed: str) -> str:
        flags = self._option_string_actions
        flag = "--" + typed[2:].replace("-", "_")
        if typed in flags:
            return typed
        if flag in flags:
            return flag
        longer = sorted(f for f in flags.keys() - self.unabbreviated if f.startswith(flag))
        if self.allow_abbrev and longer:
            if len({flags[f] for f in longer}) > 1:
                self.error(f"{typed} is ambiguous: it could be {', '.join(longer)}")
            return longer[0]
        guess = suggestion(flag[2:], (known.lstrip("-") for known in flags if len(known) > 2))
        hint = f"did you mean --{guess}?" if guess else f"see {self.prog} --help"
        raise InputError(f"{typed} is not a flag of {self.prog}", hint)


def _warn_if_different(repeats: Sequence[tuple[str, Any]]) -> None:
    """`repeats` holds the flag and the value of each use of one option, in order."""
    last = repeats[-1][1]
    ignored = " or ".join(dict.fromkeys(show(value) for _, value in repeats if value != last))
    if not ignored:
        return
    flags = " or ".join(dict.fromkeys(flag for flag, _ in repeats))
    values = f": {show(last)}, not {ignored}"
    values = "" if _MAY_BE_SECRET.search(flags + values) else values
    log.warning("%s is given more than once, and the last one wins%s", flags, values)
