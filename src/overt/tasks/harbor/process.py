"""`Harbor`: the pinned Harbor in a process of its own, which ends when this one does."""

import json
import os
import re
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, TypeAlias

from overt.errors import MachineError, OvertError, in_one_line
from overt.tasks.environments.pinned import HARBOR
from overt.workspaces.images.children import stopped_by

Host: TypeAlias = Callable[[str, dict[str, Any]], Any]
"""Does what a trial asks of this machine. It gets the call's name and its arguments."""

VERSION = HARBOR.requirements.partition("\nharbor==")[2].partition("\n")[0]
WORKSPACE_ENVIRONMENT = "overt_harbor.environment:WorkspaceEnvironment"

_START = """
import importlib.util, os, sys
spec = importlib.util.spec_from_file_location("overt_harbor", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
from overt_harbor.main import main
sys.path.append(os.getcwd())  # A user's own agent or environment is found there.
main(int(sys.argv[2]))
"""
_PASSED = re.compile(
    r"PATH|HOME|USER|LOGNAME|TMPDIR|LANG|LC_\w+|XDG_\w+|DBUS_SESSION_BUS_ADDRESS|HARBOR_\w+"
    r"|SSL_CERT_(FILE|DIR)|\w+_CA_BUNDLE|GIT_SSL_\w+|(?i:(https?|all|no)_proxy)"
    r"|DOCKER_\w+|CONTAINERS?_\w+"
)
"""The variables that Harbor gets, beside those of its runtime. No provider's key is among them."""
_OTHER_PREFIXES = {
    "ec2": ("AWS_",),
    "gke": ("KUBECONFIG", "CLOUDSDK_", "GOOGLE_APPLICATION_CREDENTIALS"),
    "ack": ("KUBECONFIG",),
    "openshift": ("KUBECONFIG",),
}
_FIXED = {
    "HARBOR_TELEMETRY": "0",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "HF_HUB_OFFLINE": "1",  # LiteLLM would download a tokenizer for some models' names.
    "PYTHON_DOTENV_DISABLED": "1",  # It would read keys from a .env file.
    "REQUEST_TIMEOUT": "1000000",  # It would give up on a reply after ten minutes.
}
_MOST_THREADS = 4096
_SECONDS_TO_END = 120


class HarborError(MachineError):
    """Harbor has refused a call, or failed in it."""


class Harbor:
    """Any thread may call it. `runtime` decides whose credentials it gets."""

    def __init__(self, runtime: str = "") -> None:
        HARBOR.require_built()
        self.hosts: dict[str, Host] = {}
        """Those of the trials in progress, by name."""
        self._numbers = count()
        self._waiting: dict[int, Future[Any]] = {}
        self._stops: dict[int, threading.Event] = {}
        self._ended: MachineError | None = None
        self._sending, self._lock = threading.Lock(), threading.Lock()
        self._threads = ThreadPoolExecutor(_MOST_THREADS, "overt-harbor")
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._socket, theirs = socket.socketpair()
        package = Path(__file__).with_name("inside") / "__init__.py"
        with theirs:
            self._process = subprocess.Popen(
                [HARBOR.python, "-I", "-B", "-c", _START, package, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env=_variables(runtime),
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # It has to outlive a kill, to remove its containers.
            )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def has_ended(self) -> bool:
        return self._ended is not None

    def ask(self, call: str, **arguments: Any) -> Future[Any]:
        answer: Future[Any] = Future()
        with self._lock:
            if self._ended:
                answer.set_exception(self._ended)
                return answer
            self._waiting[number := next(self._numbers)] = answer
        self._send(id=number, call=call, arguments=arguments)
        return answer

    def cancel(self, answer: Future[Any]) -> None:
        """Have Harbor give up that call. Its future still waits until Harbor has cleared up."""
        with self._lock:
            numbers = [number for number, future in self._waiting.items() if future is answer]
        for number in numbers:
            self._send(id=number, cancel=True)

    def close(self) -> None:
        with self._socket, self._log:
            self._socket.shutdown(socket.SHUT_WR)
            try:
                self._process.wait(_SECONDS_TO_END if self.hosts else 1)
            except subprocess.TimeoutExpired:
                self._process.kill()
            self._reader.join()
            self._threads.shutdown(wait=False)

    def _send(self, **message: Any) -> None:
        with self._sending, suppress(OSError):  # The reader reports Harbor's end.
            self._socket.sendall(json.dumps(message).encode() + b"\n")

    def _read(self) -> None:
        with self._socket.makefile("rb") as lines, suppress(ConnectionError):
            while (line := lines.readline()).endswith(b"\n"):
                self._take(json.loads(line))
        code = self._process.wait()
        self._log.seek(0)
        said = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        with self._lock:
            self._ended = MachineError(
                ": ".join([f"Harbor has ended with the code {code}", *said]),
                "run the same command again",
            )
        for stop in list(self._stops.values()):
            stop.set()
        for number in list(self._waiting):
            self._waiting[number].set_exception(self._ended)

    def _take(self, message: dict[str, Any]) -> None:
        number = message["id"]
        if "call" in message:
            self._stops[number] = threading.Event()
            self._threads.submit(self._answer, message)
        elif "cancel" in message:
            self._stops.get(number, threading.Event()).set()
        else:
            with self._lock:
                answer = self._waiting.pop(number)
            if "error" in message:
                answer.set_exception(HarborError(message["error"]))
            else:
                answer.set_result(message["result"])

    def _answer(self, message: dict[str, Any]) -> None:
        number = message["id"]
        try:
            with stopped_by(self._stops[number]):
                result = self.hosts[message["trial"]](message["call"], message["arguments"])
            self._send(id=number, result=result)
        except Exception as error:
            said = in_one_line(error) if isinstance(error, OvertError) else repr(error)
            self._send(id=number, error=said)
        finally:
            del self._stops[number]


def withheld(variables: Mapping[str, bool], runtime: str) -> list[str]:
    """Those of a task's `variables` that it needs and does not get, or that are credentials."""
    passed, credentials = _variables(runtime), ("HARBOR_", "DOCKER_", *_prefixes(runtime))
    return [
        name
        for name, is_required in variables.items()
        if (name.startswith(credentials) if name in passed else is_required)
    ]


def _prefixes(runtime: str) -> tuple[str, ...]:
    return f"{runtime.upper().replace('-', '_')}_", *_OTHER_PREFIXES.get(runtime, ())


def _variables(runtime: str) -> dict[str, str]:
    own = _prefixes(runtime)
    passed = {k: v for k, v in os.environ.items() if _PASSED.fullmatch(k) or k.startswith(own)}
    direct = ",".join(filter(None, [passed.get("no_proxy", passed.get("NO_PROXY")), "127.0.0.1"]))
    return passed | _FIXED | {"no_proxy": direct, "NO_PROXY": direct}
