"""Reads the setting `server_args`: its flags, their values, and the secrets among them."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from overt.settings.secrets import HIDDEN, without_secrets

_FLAG = re.compile(r"(--?[A-Za-z][\w.+-]*)(=.*)?", re.S)
_NUMBERS = re.compile(r"[\d.,-]+[kKmMgG]?|auto|on|off")
_CHANGE_NO_TEXT = {
    *("--gpu-memory-utilization", "--kv-cache-memory-bytes", "--max-num-seqs"),
    *("--mem-fraction-static", "--max-running-requests", "--log-level", "--uvicorn-log-level"),
    *("--threads", "-t", "--threads-batch", "-tb", "--cache-ram", "-cram", "--verbose", "-v"),
    *("--download-dir", "--hf-token"),
}
_TAKE_A_CHOICE = {
    *("--reasoning-parser", "--tool-call-parser", "--quantization", "-q", "--kv-cache-dtype"),
    *("--attention-backend", "--tokenizer-mode", "--split-mode", "-sm"),
    *("--cache-type-k", "-ctk", "--cache-type-v", "-ctv"),
}


@dataclass(frozen=True)
class ServerArgs:
    """The words of `server_args`, which are passed on as they are."""

    words: Sequence[str]
    flags: dict[str, list[str]]
    """The values of each flag, by its name with dashes, and without any key after a dot."""
    public: Sequence[str]
    """`words` with the secrets hidden."""
    secrets: Sequence[str]

    @classmethod
    def of(cls, value: str | Sequence[str]) -> Self:
        """Read a list of words, or text as a shell would. A `ValueError` says what is wrong."""
        words = shlex.split(value) if isinstance(value, str) else list(value)
        flags: dict[str, list[str]] = {}
        public, secrets = list[str](), list[str]()
        typed = name = ""
        for word in words:
            start, text = "", word
            if flag := _FLAG.fullmatch(word):
                typed, name = flag[1], flag[1].partition(".")[0].replace("_", "-")
                flags.setdefault(name, [])
                if flag[2] is None:
                    public.append(word)
                    continue
                start, text = f"{typed}=", flag[2][1:]
            elif not name:
                raise ValueError("It does not begin with a flag")
            flags[name].append(text)
            key = "--hf-token" if typed == "-hft" else typed
            public.append(start + without_secrets({key: text}, secrets.append)[key])
        return cls(words, flags, public, list(filter(None, secrets)))

    def value(self, *names: str) -> str | None:
        """The last value of the flag that has these `names`."""
        values = [value for name in names for value in self.flags.get(name, ())]
        return values[-1] if values else None

    def gives_the_texts_of(self, other: "ServerArgs") -> bool:
        """Whether the two differ only in flags for memory, threads and logs."""
        ours, theirs = (
            {name: values for name, values in args.flags.items() if name not in _CHANGE_NO_TEXT}
            for args in (self, other)
        )
        dotted = [[word for word in a.words if re.match(r"-[\w-]+\.", word)] for a in (self, other)]
        return ours == theirs and dotted[0] == dotted[1]

    def may_name_code(self) -> bool:
        """Whether a value could be a file, a module or an address, which the server would use."""
        values = (v for name, vs in self.flags.items() if name not in _TAKE_A_CHOICE for v in vs)
        return not all(map(_NUMBERS.fullmatch, values))


def hide_server_args(value: Any) -> str:
    """`value` as one text without its secrets. What cannot be read may be one whole."""
    try:
        return shlex.join(ServerArgs.of(value).public)
    except (ValueError, TypeError):
        return HIDDEN
