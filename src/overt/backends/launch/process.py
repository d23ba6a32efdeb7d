"""`ServerProcess`: a server on loopback with a key of its own, and what it has printed."""

import json
import logging
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import httpx2

from overt.backends.launch.command import HOST, KEY_FILE, PORT, Command
from overt.errors import ServerError
from overt.printable import printable
from overt.settings.secrets import HIDDEN

log = logging.getLogger(__name__)

_KEEPER = str(Path(__file__).with_name("keeper.py"))
_SECONDS_BETWEEN_LINES = 10
_KEPT_LINES, _SEARCHED_LINES, _LONGEST_LINE = 5000, 500, 600
_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_ERROR = re.compile(r"^(?!.*\b(INFO|WARNING)\b).*(\w(Error|Exception): |\b[Ee]rror: )|^[\d.]+ E ")
"""Matches the last line of a traceback, and an error of argparse or llama.cpp."""


class ServerProcess:
    """Starts `command` at once. The server ends with `stop`, this object or this process."""

    def __init__(self, command: Command, program: str) -> None:
        self._command, self._name = command, command.program
        key, port = secrets.token_hex(24), _free_port()
        self.url = f"http://{HOST}:{port}"
        self.headers = {"Authorization": f"Bearer {key}"}
        self._folder = Path(tempfile.mkdtemp(prefix="overt-server-"))
        key_file = self._folder / "key.yaml"
        if KEY_FILE in command.arguments:
            key_file.write_text(json.dumps({"api-key": key}))
        filled = {PORT: str(port), KEY_FILE: str(key_file)}
        arguments = [filled.get(word, word) for word in command.arguments]
        watch = [sys.executable, "-P", _KEEPER, str(os.getpid()), str(self._folder)]
        self._keeper = subprocess.Popen(
            [*watch, program, *arguments, *command.user_arguments.words],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=command.environment(key),
            text=True,
            errors="replace",
            start_new_session=True,  # Ctrl-C is Overt's to handle.
        )
        self.stop = weakref.finalize(self, _stop, self._keeper, self._folder)
        self._lines: deque[str] = deque(maxlen=_KEPT_LINES)
        hidden = [key, *command.secrets]
        self._reader = threading.Thread(
            target=_read, args=(self._keeper, self._lines, hidden), daemon=True
        )
        self._reader.start()

    def wait_until_ready(self) -> None:
        """Show the server's progress until it answers. A download may take any time."""
        began = shown_at = time.monotonic()
        with self.client(timeout=5) as client:
            while not self._is_ready(client):
                if self.has_ended(within=0.1):
                    raise self.failure("while it started", self._command.start_hint)
                if time.monotonic() - shown_at >= _SECONDS_BETWEEN_LINES:
                    shown_at = time.monotonic()
                    latest = self._lines[-1][:160] if self._lines else "no output yet"
                    log.info("%s, after %.0f s: %s", self._name, shown_at - began, latest)
        shutil.rmtree(self._folder, ignore_errors=True)
        log.info("%s is ready at %s after %.0f s.", self._name, self.url, time.monotonic() - began)

    def client(self, timeout: float) -> httpx2.Client:
        return httpx2.Client(
            base_url=self.url, headers=self.headers, timeout=timeout, trust_env=False
        )

    def has_ended(self, within: float = 0) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._keeper.wait(within)
        return self._keeper.returncode is not None

    def failure(self, when: str, hint: str) -> ServerError:
        """The error for a server that has ended, with its own last errors."""
        self.stop()
        self._reader.join(5)
        lines, code = list(self._lines)[-_SEARCHED_LINES:], self._keeper.returncode
        errors = list(dict.fromkeys(line for line in lines if _ERROR.match(line))) or lines[-4:]
        # The first is often the cause, and the others its consequences.
        quoted = "".join(f"\n  {line[:_LONGEST_LINE]}" for line in errors[:1] + errors[1:][-3:])
        killed = ", killed perhaps for lack of memory" if code == 128 + signal.SIGKILL else ""
        return ServerError(
            f"{self._name} ended {when}, with the code {code}{killed}{quoted}",
            f"{hint}; its log is in {self.saved_log()}",
        )

    def saved_log(self) -> str:
        """Write the last lines to a file that only this user can read, and return its path."""
        self._log.write_text("".join(f"{printable(line)}\n" for line in list(self._lines)), "utf-8")
        return str(self._log)

    @cached_property
    def _log(self) -> Path:
        descriptor, path = tempfile.mkstemp(".log", f"overt-{self._name}-")
        os.close(descriptor)
        return Path(path)

    def _is_ready(self, client: httpx2.Client) -> bool:
        """The route that wants the key tells this server from one that took its port first."""
        try:
            routes = ("/health", self._command.guarded_route)
            return all(client.get(route).is_success for route in routes)
        except httpx2.TransportError:
            return False


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def _read(process: subprocess.Popen[str], lines: deque[str], hidden: Iterable[str]) -> None:
    """Keep the server's output without its secrets, as some servers print their arguments."""
    assert process.stdout
    with process.stdout as output:
        for line in output:
            for secret in hidden:
                line = line.replace(secret, HIDDEN)
            if line := _COLOUR.sub("", line).rstrip():
                lines.append(line)


def _stop(process: subprocess.Popen[str], folder: Path) -> None:
    process.terminate()
    if process.wait() < 0:  # The keeper was killed, and so could not end the others.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    shutil.rmtree(folder, ignore_errors=True)
