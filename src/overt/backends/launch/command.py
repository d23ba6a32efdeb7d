"""What a server is started for, and the command that starts it."""

import os
import shlex
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from overt.backends.cards import spelt_out
from overt.backends.servers.dialect import Dialect
from overt.checkpoints.model_files import ModelFiles
from overt.errors import ConfigError, InputError
from overt.settings.layers import Entry
from overt.settings.loading import STARTED, LoadSettings
from overt.settings.secrets import without_secrets
from overt.settings.server_args import ServerArgs

HOST = "127.0.0.1"
PORT, KEY_FILE = "PORT", "KEY_FILE"
"""These words of a command stand for what is new at each start."""

MODEL, ADAPTER = "model", "adapter"
"""The names under which a server holds the model and its adapter."""

OWN_ADDRESS = "Overt chooses the address and the key; for a server of your own, pass --base_url"
_VISIBLE = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Launch:
    """The model that a server is to run, how, and on which `devices`."""

    files: ModelFiles
    load: LoadSettings
    devices: Sequence[str] = ()

    @cached_property
    def config(self) -> dict[str, Any]:
        return self.files.read_json("config.json") or {}

    @cached_property
    def args(self) -> ServerArgs:
        return ServerArgs.of(self.load.server_args)

    @property
    def name(self) -> str:
        return self.load.served_model_name or MODEL

    @property
    def on_cpu(self) -> bool:
        return self.load.device == "cpu"

    @cached_property
    def cards(self) -> list[int]:
        """The chosen cards, counted among the visible ones. Empty if the server chooses."""
        one = {"auto": [], "cpu": [], "cuda": ["cuda:0"]}.get(self.load.device, [self.load.device])
        names = spelt_out(self.devices) or one
        numbers = [name.removeprefix("cuda:") for name in names]
        if not all(map(str.isdecimal, numbers)) or len(set(numbers)) < len(numbers):
            raise InputError(
                f"{self.load.backend} cannot be started on {', '.join(names)}",
                "name different cards, as in --devices 0,1; or pass --device cpu; or neither",
            )
        return list(map(int, numbers))

    def card_variables(self) -> dict[str, str]:
        """Hide all other cards from the server. A job on a cluster may see only some already."""
        if not self.cards:
            return {_VISIBLE: ""} if self.on_cpu else {}
        if _VISIBLE not in os.environ:
            return {_VISIBLE: ",".join(map(str, self.cards))}
        visible = list(filter(None, os.environ[_VISIBLE].split(",")))
        if max(self.cards) >= len(visible):
            raise InputError(
                f"there is no cuda:{max(self.cards)}, as {_VISIBLE} is {os.environ[_VISIBLE]!r}",
                "count the visible cards from 0",
            )
        return {_VISIBLE: ",".join(visible[card] for card in self.cards)}

    def refuse_flags(self, fixes: Mapping[str, str], *, abbreviated: bool = False) -> None:
        """Refuse each of `server_args` that is among the flags in a key of `fixes`.

        With `abbreviated`, the server also takes the start of a flag for the whole.
        """
        for typed in self.args.flags:
            is_short = abbreviated and typed.startswith("--")
            for flags, fix in fixes.items():
                if any(f == typed or (is_short and f.startswith(typed)) for f in flags.split()):
                    raise ConfigError(
                        f"server_args has {typed}, which would overrule Overt's own settings"
                        f"\n  set by: {self.load.explain()['server_args'].origin or 'an argument'}",
                        fix,
                    )

    def count(self, *flags: str) -> int | None:
        """The number that `server_args` gives to one of `flags`."""
        if (value := self.args.value(*flags)) is None:
            return None
        if not value.isdecimal():
            raise ConfigError(f"server_args gives {flags[0]} no whole number", "correct it")
        return int(value)

    def from_args(self, value: object) -> Entry:
        """The entry of a fact that `server_args` decides."""
        return Entry(value, "server", "server_args")

    def requests(self, count: int, why: str) -> Entry:
        """The entry of `max_requests`, with `count` unless the user chose."""
        entry = self.load.explain()["max_requests"]
        return replace(entry, value=count, note=why) if entry.source == "default" else entry


@dataclass(frozen=True, kw_only=True)
class Command:
    """How to start a server, and how to talk to it then."""

    install: str
    """How to get the program."""
    arguments: Sequence[str]
    user_arguments: ServerArgs
    variables: Mapping[str, str]
    """The variables that are shown with the command: Overt's, and the server's own that are set."""
    private_variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    removed_variables: Collection[str] = ()
    dialect: Dialect
    model: str
    """The name that requests give."""
    guarded_route: str
    """A route that answers a GET only with the key."""
    entries: Mapping[str, Entry]
    """The settings as they are passed on, and the facts that are known before the start."""
    is_invariant_mode: bool = False
    start_hint: str = "correct what it names, with --server_args if that is one of its flags"

    def __str__(self) -> str:
        """The command as a shell would take it, without secrets."""
        shown = without_secrets(self.variables)
        assignments = [f"{name}={shlex.quote(value)}" for name, value in shown.items()]
        words = [self.program, *self.arguments, *self.user_arguments.public]
        return " ".join([*assignments, shlex.join(words)])

    @property
    def program(self) -> str:
        return STARTED[self.dialect.name]

    @property
    def secrets(self) -> list[str]:
        return [*self.user_arguments.secrets, *self.private_variables.values()]

    def find_program(self) -> str:
        if path := shutil.which(self.program):
            return path
        raise InputError(
            f"there is no {self.program} on the PATH, so Overt cannot start that server",
            f"{self.install}; or pass the address of a running one as --base_url",
        )

    def environment(self, key: str) -> dict[str, str]:
        kept = {k: v for k, v in os.environ.items() if k not in self.removed_variables}
        return {**kept, **self.variables, **self.private_variables, self.dialect.key_env: key}
