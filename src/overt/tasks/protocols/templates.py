"""`Template`: sandboxed Jinja, rendered within limits of time, memory and length."""

import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from overt.errors import ConfigError, MachineError, suggestion

MAX_SOURCE = 200_000
MAX_CHARACTERS = 2_000_000
MAX_BYTES = 2**30
MAX_SECONDS = 2
_ROWS_PER_SECOND = 500
_MARKUP = re.compile(r"\{[{%#]")


class Template:
    """The Jinja text `source`, which is the value of `setting`. Making one checks its syntax."""

    def __init__(self, source: str, setting: str) -> None:
        self._source, self._setting = source, setting
        if len(source) > MAX_SOURCE:
            raise ConfigError(
                f"{setting} is longer than the limit of {MAX_SOURCE:,} characters",
                "move worked examples into the setting examples",
            )
        self.has_markup = bool(_MARKUP.search(source))
        self.names = self._names() if self.has_markup else set()
        """The variables that it may read."""

    def _names(self) -> set[str]:
        from jinja2 import Environment, TemplateSyntaxError, nodes

        try:
            tree = Environment().parse(self._source)
            return {name.name for name in tree.find_all(nodes.Name) if name.ctx == "load"}
        except TemplateSyntaxError as error:
            raise ConfigError(
                f"{self._setting} is not valid Jinja on its line {error.lineno}: {error.message}",
                "correct it; text between {% raw %} and {% endraw %} is sent as it is",
            ) from None
        except (RecursionError, ValueError):
            raise self._failure("it is nested too deeply, or holds a huge number") from None

    def render_all(
        self,
        rows: Sequence[Mapping[str, Any]],
        fields: Sequence[str],
        lacking: str = "the problems do not have",
    ) -> list[str | ConfigError]:
        """For each row of variables, the text or the error. A variable not in `fields` raises."""
        if not self.has_markup or not rows:
            return [self._source] * len(rows)
        answer = self._run(rows)
        if "error" in answer:
            raise self._failure(answer["error"])
        known = sorted(fields)
        if unknown := [name for name in answer["needs"] if name not in known]:
            guess = suggestion(unknown[0], known)
            raise ConfigError(
                f"{self._setting} uses {', '.join(unknown)}, which {lacking}",
                (f"did you mean {guess}? " if guess else "") + f"The fields are {', '.join(known)}",
            )
        return [r["text"] if "text" in r else self._failure(r["error"]) for r in answer["results"]]

    def _run(self, rows: Sequence[Mapping[str, Any]]) -> Any:
        seconds = MAX_SECONDS + len(rows) // _ROWS_PER_SECOND
        limits = {"seconds": seconds, "bytes": MAX_BYTES, "characters": MAX_CHARACTERS}
        job = json.dumps({"source": self._source, "rows": rows, **limits}, default=_plain)
        done = subprocess.run(
            [sys.executable, "-S", "-P", Path(__file__).with_name("renderer.py")],
            input=job.encode(),
            capture_output=True,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            check=False,
        )
        if done.returncode == -signal.SIGXCPU:
            raise self._failure(f"it takes more than the limit of {seconds} s of CPU time")
        if done.stderr.rstrip().endswith(b"MemoryError"):
            raise self._failure("it needs more than the limit of memory")
        if done.returncode:
            reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise MachineError(
                f"the process that renders {self._setting} ended with {done.returncode}: {reason}",
                "check this machine's memory and limits, then try again",
            )
        return json.loads(done.stdout)

    def _failure(self, why: str) -> ConfigError:
        return ConfigError(f"{self._setting} cannot be rendered: {why}", "correct the template")


def _plain(value: object) -> object:
    """A field that JSON cannot hold, as data that it can."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    return getattr(value, "__dict__", None) or str(value)
