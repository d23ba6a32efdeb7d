"""argparse with Overt's errors and help, dashes for underscores, and a warning for repeats."""

import argparse
import logging
import re
import shlex
from collections.abc import Callable, Sequence
from functools import partial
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


class _Store(argparse.Action):
    """Stores a flag's value, and notes each use of the flag in its `Parser`."""

    def __call__(self, parser: Any, args: Any, value: Any, flag: str | None = None) -> None:
        value = self.const if self.nargs == 0 else value
        setattr(args, self.dest, value)
        parser.uses.setdefault(self.dest, []).append((flag, value))


class Parser(argparse.ArgumentParser):
    """A flag is never guessed from its first letters: `--temp` is an error with a suggestion.

    The help starts with `examples`. The `common` flags leave their sections for the first one.
    If there are any, `--help` shows only that section, and `--help-all` the others too.
    """

    def __init__(
        self, examples: Sequence[str] = (), common: Sequence[str] = (), **options: Any
    ) -> None:
        formatter = partial(argparse.RawDescriptionHelpFormatter, max_help_position=26)
        super().__init__(allow_abbrev=False, add_help=False, formatter_class=formatter, **options)
        self.usage = "%(prog)s [flags]"  # A hundred flags in brackets would help nobody.
        self.description = "\n  ".join([f"{self.description}\n\nexamples:", *examples])
        self.exit_on_error = False
        self.register("action", None, _Store)
        self._common = common
        self._uncommon: list[argparse.Action] = []
        self.flags: dict[str, argparse.Action] = {}
        self.uses: dict[str, list[tuple[str, Any]]] = {}
        self.unabbreviated = {_HELP_ALL}
        """With `allow_abbrev`, the flags that must still be typed in full."""
        self.add_argument("-h", "--help", action="help", help="Show this help")
        shown = "Show every flag" if common else argparse.SUPPRESS
        self.add_argument(_HELP_ALL, action="help", help=shown)

    def add_argument(self, *names: str, **options: Any) -> argparse.Action:
        action = super().add_argument(*names, **options)
        self.flags |= dict.fromkeys(action.option_strings, action)
        if action.required or not action.option_strings:
            self.usage = str(self.usage).replace("[flags]", f"{_placeholder(action)} [flags]")
        return action

    def add_argument_group(self, title: str | None = None, *_: Any, **__: Any) -> Any:
        group: Any = super().add_argument_group(title)
        group.add_argument = partial(self._add_to_section, group.add_argument)
        return group

    def _add_to_section(self, add: Callable[..., Any], flag: str, **options: Any) -> None:
        if flag[2:] in self._common:
            self.add_argument(flag, **options)
        else:
            self.flags[flag] = add(flag, **options)
            self._uncommon.append(self.flags[flag])

    def error(self, message: str) -> NoReturn:
        raise InputError(message, f"see {self.prog} --help")

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        """Parse `words`. Of a repeated flag the last value wins, with a warning if they differ."""
        self.uses = {}
        end = words.index("--") if "--" in words else len(words)
        normal = self._normalised(words[:end])
        if {"-h", "--help", _HELP_ALL}.intersection(normal):
            for action in self._uncommon if self._common and _HELP_ALL not in normal else ():
                action.help = argparse.SUPPRESS
            print(self.format_help(), end="")
            raise SystemExit(0)
        try:
            args, left = self.parse_known_intermixed_args([*normal, *words[end:]])
        except argparse.ArgumentError as error:
            # argparse replaces the error of a `type` with one that quotes the whole value.
            if isinstance(error.__context__, InputError):
                raise error.__context__ from None
            self.error(str(error))
        if left:
            raise InputError(f"{left[0]!r} was not expected here", self._stray(normal, left[0]))
        for uses in self.uses.values():
            _warn_if_different(uses)
        return args

    def _stray(self, words: Sequence[str], word: str) -> str:
        """The fix for a word that nothing takes: often the second item of a list."""
        for flag, first, second in zip(words, words[1:], words[2:], strict=False):
            action = self.flags.get(flag)
            if second == word and action and action.nargs != 0 and not isinstance(action, _Store):
                return f"repeat the flag for each item: {shlex.join([flag, first, flag, word])}"
        return f"see {self.prog} --help"

    def _normalised(self, words: Sequence[str]) -> list[str]:
        """`words` with each flag in its declared spelling, and `=true` after a bare switch."""
        normal: list[str] = []
        for word, following in zip(words, [*words[1:], ""], strict=False):
            flag, equals, value = word.partition("=")
            if normal[-1:] == ["--server_args"]:  # Its value looks like a flag.
                flag, equals, value = normal.pop(), "=", word
            elif flag.startswith("--") and flag[2:3].isalpha() and " " not in flag:
                flag = self._known(flag)
                is_switch = self.flags[flag].metavar == SWITCH
                if is_switch and not equals and following.lower() not in _VALUES:
                    equals, value = "=", "true"  # Otherwise it would swallow a positional argument.
            normal.append(flag + equals + value)
        return normal

    def _known(self, typed: str) -> str:
        flags = self.flags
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
        own = {flag[2:] for flag in self.flags if flag.startswith("--")}
        guesses = meant(word, own | declared().keys())
        singular = own & {word.removesuffix("s")}
        if here := [name for name in guesses if name in own] or singular:
            return did_you_mean([f"--{name}" for name in here])
        see = f"see {self.prog} {_HELP_ALL if self._common else '--help'}"
        return f"--{guesses[0]} is for overt run; {see}" if len(guesses) == 1 else see


def _placeholder(action: argparse.Action) -> str:
    """A positional argument or a required flag, as the usage line writes it."""
    name = " ".join([*action.option_strings[-1:], str(action.metavar or action.dest.upper())])
    return {"?": f"[{name}]", "*": f"[{name}...]", "+": f"{name}..."}.get(str(action.nargs), name)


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
