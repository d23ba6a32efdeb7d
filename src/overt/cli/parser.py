"""argparse with Overt's errors and help, dashes for underscores, and a warning for repeats."""

import argparse
import logging
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from overt.errors import InputError, did_you_mean
from overt.settings.groups import declared
from overt.settings.layers import show
from overt.settings.other_names import meant

log = logging.getLogger(__name__)

TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_VALUES = {*TRUTH, "never"}
SWITCH = "true|false"
"""The metavar of a flag that means true when it stands alone."""
_HELP_ALL = "--help-all"
_MAY_BE_SECRET = re.compile(r"_(url|kwargs|key_env|headers)\b|://|@")
"""Matches the flags and the values that may hold a token or a password."""


class Parser(argparse.ArgumentParser):
    """A flag is never guessed from its first letters: `--temp` is an error with a suggestion.

    The help starts with `examples`. If there are `common` flags, `--help` leaves out the other
    flags of the named sections, and `--help-all` shows them.
    """

    def __init__(
        self, examples: Sequence[str] = (), common: Sequence[str] = (), **options: Any
    ) -> None:
        super().__init__(allow_abbrev=False, **options)
        self._examples, self._common = examples, common
        self._typed: dict[str, list[tuple[str, Any]]] = {}
        self.unabbreviated: set[str] = set()
        """With `allow_abbrev`, the flags that must still be typed in full."""
        if self.add_help:
            shown = "Show every flag" if common else argparse.SUPPRESS
            self.add_argument(_HELP_ALL, action=_HelpAll, help=shown)
            self.unabbreviated.add(_HELP_ALL)

    def error(self, message: str) -> NoReturn:
        raise InputError(message, f"see {self.prog} --help")

    def format_help(self, everything: bool = False) -> str:
        """The help, with a one-line usage, since a hundred flags in brackets help nobody."""
        needed = [_placeholder(a) for a in self._actions if a.required or not a.option_strings]
        parts = [" ".join(["usage:", self.prog, *needed, "[flags]"]), str(self.description)]
        if self._examples:
            parts.append("\n  ".join(["examples:", *self._examples]))
        sections = {group.title: group._group_actions for group in self._action_groups}
        if everything or not self._common:
            return "\n\n".join([*parts, self._flag_help(sections)])
        own = [*self._positionals._group_actions, *self._optionals._group_actions]
        shown = [action for action in own if action.dest not in ("help", "help_all", "debug")]
        shown += [self._option_string_actions[f"--{name}"] for name in self._common]
        rest = f"{self.prog} {_HELP_ALL} lists every flag.\n"
        return "\n\n".join([*parts, self._flag_help({"common flags": shown}).rstrip(), rest])

    def _flag_help(self, sections: Mapping[str | None, Sequence[argparse.Action]]) -> str:
        formatter = argparse.HelpFormatter(self.prog, max_help_position=26)
        for title, actions in sections.items():
            formatter.start_section(title)
            formatter.add_arguments(actions)
            formatter.end_section()
        return formatter.format_help()

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        """Parse `words`. Of a repeated flag the last value wins, with a warning if they differ."""
        self._typed = {}
        normal = self._normalised(words)
        args, left = self.parse_known_intermixed_args(normal)
        if left:
            raise InputError(f"{left[0]!r} was not expected here", self._stray(normal, left[0]))
        for repeats in self._typed.values():
            _warn_if_different(repeats)
        return args

    def _stray(self, words: Sequence[str], word: str) -> str:
        """The fix for a word that nothing takes: often the second item of a list."""
        for flag, first, second in zip(words, words[1:], words[2:], strict=False):
            action = self._option_string_actions.get(flag)
            if second == word and isinstance(action, argparse._AppendAction):
                return f"repeat the flag for each item: {shlex.join([flag, first, flag, word])}"
        return f"see {self.prog} --help"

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
        if known := next((f for f in (flag, flag.replace("_", "-")) if f in flags), None):
            return known
        longer = sorted(f for f in flags.keys() - self.unabbreviated if f.startswith(flag))
        if self.allow_abbrev and longer:
            if len({flags[f] for f in longer}) > 1:
                self.error(f"{typed} is ambiguous: it could be {', '.join(longer)}")
            return longer[0]
        raise InputError(f"{typed} is not a flag of {self.prog}", self._hint(typed[2:]))

    def _hint(self, word: str) -> str:
        """Other commands' settings count too, so that one is not taken for a flag of this one."""
        own = {flag[2:] for flag in self._option_string_actions if flag.startswith("--")}
        guesses = meant(word, own | declared().keys())
        singular = own & {word.removesuffix("s")}
        if here := [name for name in guesses if name in own] or singular:
            return did_you_mean([f"--{name}" for name in here])
        see = f"see {self.prog} {_HELP_ALL if self._common else '--help'}"
        return f"--{guesses[0]} is for overt run; {see}" if len(guesses) == 1 else see


class _HelpAll(argparse._HelpAction):
    def __call__(self, parser: Any, *_: Any, **__: Any) -> NoReturn:
        print(parser.format_help(everything=True), end="")
        raise SystemExit(0)


def _placeholder(action: argparse.Action) -> str:
    """A positional argument or a required flag, as the usage line writes it."""
    name = " ".join([*action.option_strings[-1:], str(action.metavar or action.dest.upper())])
    # While it reads the flags, argparse moves a positional argument's nargs to save_nargs.
    count = str(getattr(action, "save_nargs", action.nargs))
    return {"?": f"[{name}]", "*": f"[{name}...]", "+": f"{name}..."}.get(count, name)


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
