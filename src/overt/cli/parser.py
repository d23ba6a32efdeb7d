"""argparse, with Overt's errors, dashes for underscores, and switches that may take a value."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from overt.errors import InputError, suggestion

TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_VALUES = {*TRUTH, "never"}
SWITCH = "true|false"
"""The metavar of a flag that means true when it stands alone."""


class Parser(argparse.ArgumentParser):
    """A flag is never guessed from its first letters: `--temp` is an error with a suggestion."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(message, f"see {self.prog} --help")

    def format_help(self) -> str:
        """With a one-line usage, since a hundred flags in brackets help nobody."""
        if self.usage is None:
            formatter = self._get_formatter()
            needed = [a for a in self._actions if a.required or not a.option_strings]
            formatter.add_usage(None, needed, [], prefix="")
            self.usage = f"{formatter.format_help().strip()} [flags]"
        return super().format_help()

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        words = self._normalised(words)
        args, left = self.parse_known_intermixed_args(words)
        if left:
            raise InputError(f"{left[0]!r} was not expected here", f"see {self.prog} --help")
        return args

    def _normalised(self, words: Sequence[str]) -> list[str]:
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
        if flag in flags or (self.allow_abbrev and any(f.startswith(flag) for f in flags)):
            return flag
        guess = suggestion(flag[2:], (known.lstrip("-") for known in flags if len(known) > 2))
        hint = f"did you mean --{guess}?" if guess else f"see {self.prog} --help"
        raise InputError(f"{typed} is not a flag of {self.prog}", hint)
