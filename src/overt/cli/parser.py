"""argparse with Overt's errors and help, dashes for underscores, and a warning for repeats."""

import argparse
import logging
import re
import shlex
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple, NoReturn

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
_EVERYWHERE = ("help", "help_all", "debug")
"""Every command has these flags, so a short help leaves them out."""
_MAY_BE_SECRET = re.compile(r"_(url|kwargs|key_env|headers)\b|://|@")
"""Matches the flags and the values that may hold a token or a password."""


class _Argument(NamedTuple):
    """One call of `add_argument`, and the action that it made."""

    action: argparse.Action
    options: dict[str, Any]
    section: str | None

    @property
    def is_list(self) -> bool:
        return self.options.get("action") in ("append", "extend")


class _Store(argparse.Action):
    """Stores a flag's value, and notes each use of the flag in its `Parser`."""

    def __call__(self, parser: Any, args: Any, value: Any, flag: str | None = None) -> None:
        value = self.const if self.nargs == 0 else value
        setattr(args, self.dest, value)
        parser.uses.setdefault(self.dest, []).append((flag, value))


class Parser(argparse.ArgumentParser):
    """A flag is never guessed from its first letters: `--temp` is an error with a suggestion.

    The help starts with `examples`. If there are `common` flags, `--help` leaves out the other
    flags of the named sections, and `--help-all` shows them.
    """

    def __init__(
        self, examples: Sequence[str] = (), common: Sequence[str] = (), **options: Any
    ) -> None:
        super().__init__(allow_abbrev=False, add_help=False, exit_on_error=False, **options)
        self._examples, self._common = examples, common
        self.arguments: list[_Argument] = []
        self.flags: dict[str, _Argument] = {}
        self.uses: dict[str, list[tuple[str, Any]]] = {}
        self.unabbreviated = {_HELP_ALL}
        """With `allow_abbrev`, the flags that must still be typed in full."""
        self.add_argument("-h", "--help", action="help", help="show this help message and exit")
        shown = "Show every flag" if common else argparse.SUPPRESS
        self.add_argument(_HELP_ALL, action="help", help=shown)

    def add_argument(self, *names: str, section: str | None = None, **options: Any) -> Any:
        if options.get("action") == "store_false":
            options = {"default": True, **options, "action": _Store, "nargs": 0, "const": False}
        action = super().add_argument(*names, **{"action": _Store, **options})
        self.arguments.append(argument := _Argument(action, options, section))
        self.flags |= dict.fromkeys(action.option_strings, argument)
        return action

    def add_argument_group(self, title: str | None = None, *_: Any, **__: Any) -> Any:
        group: Any = super().add_argument_group(title)
        group.add_argument = partial(self.add_argument, section=title)
        return group

    def error(self, message: str) -> NoReturn:
        raise InputError(message, f"see {self.prog} --help")

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        """Parse `words`. Of a repeated flag the last value wins, with a warning if they differ."""
        self.uses = {}
        end = words.index("--") if "--" in words else len(words)
        normal = self._normalised(words[:end])
        if {"-h", "--help", _HELP_ALL}.intersection(normal):
            print(self._help(everything=_HELP_ALL in normal), end="")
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

    def _help(self, *, everything: bool) -> str:
        """The help, with a one-line usage, since a hundred flags in brackets help nobody."""
        own = [argument for argument in self.arguments if not argument.section]
        positional = [argument for argument in own if not argument.action.option_strings]
        needed = [_placeholder(a.action) for a in own if a.action.required or a in positional]
        parts = [" ".join(["usage:", self.prog, *needed, "[flags]"]), str(self.description)]
        if self._examples:
            parts.append("\n  ".join(["examples:", *self._examples]))
        if everything or not self._common:
            return "\n\n".join([*parts, _listed(self.arguments)])
        shown = [a for a in own if a not in positional and a.action.dest not in _EVERYWHERE]
        shown = [*positional, *shown, *(self.flags[f"--{name}"] for name in self._common)]
        common = _listed([argument._replace(section="common flags") for argument in shown])
        return "\n\n".join([*parts, f"{common}\n{self.prog} {_HELP_ALL} lists every flag.\n"])

    def _stray(self, words: Sequence[str], word: str) -> str:
        """The fix for a word that nothing takes: often the second item of a list."""
        for flag, first, second in zip(words, words[1:], words[2:], strict=False):
            if second == word and flag in self.flags and self.flags[flag].is_list:
                return f"repeat the flag for each item: {shlex.join([flag, first, flag, word])}"
        return f"see {self.prog} --help"

    def _normalised(self, words: Sequence[str]) -> list[str]:
        """`words` with each flag in its declared spelling, and `=true` after a bare switch."""
        normal = []
        for word, following in zip(words, [*words[1:], ""], strict=False):
            flag, equals, value = word.partition("=")
            if flag.startswith("--") and flag[2:3].isalpha() and " " not in flag:
                flag = self._known(flag)
                is_switch = self.flags[flag].action.metavar == SWITCH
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
            if len({flags[f].action for f in longer}) > 1:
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


def _listed(arguments: Sequence[_Argument]) -> str:
    """The arguments with their help, by section, as argparse writes them."""
    formatter = partial(argparse.HelpFormatter, max_help_position=26)
    parser = argparse.ArgumentParser(
        usage=argparse.SUPPRESS, formatter_class=formatter, add_help=False
    )
    section_of = cache(parser.add_argument_group)
    for action, options, section in arguments:
        names = action.option_strings or [action.dest]
        (section_of(section) if section else parser).add_argument(*names, **options)
    return parser.format_help()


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
