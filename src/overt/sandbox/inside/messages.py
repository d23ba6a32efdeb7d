"""The messages between Overt and a fork server. Both ends are trusted, so they are pickled."""

import os
import pickle
import socket
from typing import Any, Literal, NamedTuple, TypeAlias

MB = 2**20
SHARED_ADVICE = "--isolation shared runs code and tests in one process"
MEMORY_STATUS = 111
"""The exit status of a process that ran out of memory."""

ANSWER_FILE, TESTS_FILE = "solution.py", "test_program.py"
"""The files of the code and the tests, where these are modules of their own."""

Exceeded: TypeAlias = Literal["timeout", "memory", "output"]


class ResourceLimits(NamedTuple):
    """What a process may use, together with all that it starts."""

    cpu_seconds: float
    memory_mb: int
    file_mb: int = 64
    """For one file. The whole folder may hold four times as much."""
    idle_seconds: float | None = None
    """How long it may sleep or wait. Unset, it follows from `cpu_seconds`."""


def idle_seconds(cpu_seconds: float) -> float:
    """How long a program with this CPU limit may sleep."""
    return 2 * cpu_seconds + 5


class ForkServerConfig(NamedTuple):
    """The first message to a fork server: how it must confine its children."""

    landlock_abi: int
    """0 for a fork server without Landlock."""
    seccomp_filter: bytes
    """Empty for a fork server that confines nothing."""
    signals_filter: bytes
    """A second seccomp filter, for signals. Empty if Landlock restricts them."""
    private_folder: str | None
    """Where to mount the folder. None for a fork server without namespaces."""
    folder_aliases: tuple[str, ...]
    """Further places at which to mount it."""
    temporary: str
    import_path: tuple[str, ...]
    prefix: str
    readable: tuple[str, ...]
    covered: tuple[str, ...]
    """Folders to hide under an empty mount."""
    variables: dict[str, str]
    preload: tuple[str, ...]


class RunPython(NamedTuple):
    """Run the job in the job file. The fork server never reads it, so forks lack the tests."""

    limits: ResourceLimits


class RunCommand(NamedTuple):
    argv: tuple[str, ...]
    limits: ResourceLimits
    environment: dict[str, str]
    readable: tuple[str, ...]
    sentinels: tuple[bytes, ...] = ()
    """Texts to look for in all of the output, of which only the end is kept."""
    trusted: bool = False
    """Whether the command runs none of a model's code."""


class ClearFolder(NamedTuple):
    """Empty the folder."""


class PythonJob(NamedTuple):
    """A Python program, as its examiner reads it."""

    code: str
    tests: str
    setup: str
    entry_point: str | None
    script: bool
    seconds_per_call: float
    time_each_call: bool
    """False if a call's limit equals the total limit, which the fork server enforces anyway."""
    shared: bool = False
    stop_at_failure: bool = False
    files: tuple[tuple[str, str], ...] = ()

    @property
    def required_name(self) -> str | None:
        """The entry point, if it is a name that the code must define."""
        is_name = not self.script and (self.entry_point or "").isidentifier()
        return self.entry_point if is_name else None


class ProcessResult(NamedTuple):
    """How a command, or a candidate's process, ended."""

    returncode: int
    """Negative for a signal."""
    output: str
    """The end of standard output and standard error, in the order written."""
    cpu_seconds: float
    exceeded: Exceeded | None = None
    reason: str = ""
    """Which limit was exceeded, in words."""
    saw_sentinel: bool = False


def send(channel: socket.socket, message: object, fd: int | None = None) -> None:
    """Send a pickle, after one byte that may carry a file descriptor."""
    sent = 0 if fd is None else socket.send_fds(channel, [b"!"], [fd])
    channel.sendall((b"!" + pickle.dumps(message))[sent:])


def receive(channel: socket.socket) -> tuple[Any, int | None]:
    """The next message and its file descriptor. Raise `EOFError` if the other end closed."""
    fds = receive_files(channel)
    # The two ends take turns, so the buffer cannot take in a later message.
    with open(channel.fileno(), "rb", closefd=False) as stream:
        return pickle.load(stream), fds[0] if fds else None


def receive_files(channel: socket.socket) -> list[int]:
    """Receive one byte with up to four file descriptors, or none if the other end closed."""
    try:
        return socket.recv_fds(channel, 1, 4)[1]
    except ConnectionError:
        return []


def read_file(fd: int) -> bytes:
    return os.pread(fd, os.fstat(fd).st_size, 0)


def replace_file(fd: int, data: bytes) -> None:
    written = 0
    while written < len(data):
        written += os.pwrite(fd, data[written:], written)
    os.ftruncate(fd, len(data))
