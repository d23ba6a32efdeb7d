"""The messages between Overt and a fork server. Both ends are trusted, so they are pickled."""

import os
import pickle
import socket
from array import array
from typing import Any, Literal, NamedTuple, TypeAlias

MB = 2**20
SHARED_ADVICE = "--isolation shared runs code and tests in one process"
MEMORY_STATUS = 111
"""The exit status of a process that ran out of memory."""
_USUAL_BYTES = 448
_FILES_BYTES = 64
"""Room for the ancillary data of four file descriptors."""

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


class MachineFault(NamedTuple):
    """The machine failed, and the program is not to blame."""

    message: str


def send(channel: socket.socket, message: object, fd: int | None = None) -> None:
    """Send a length-prefixed pickle, optionally with a file descriptor."""
    body = pickle.dumps(message)
    frame = len(body).to_bytes(4, "big") + body
    sent = 0 if fd is None else socket.send_fds(channel, [frame], [fd])
    if sent < len(frame):
        channel.sendall(frame[sent:])


def receive(channel: socket.socket) -> tuple[Any, int | None]:
    """The next message and its file descriptor. Raise `EOFError` if the other end closed."""
    # The two ends take turns, so nothing follows the message.
    frame, fds = _receive_with_files(channel, _USUAL_BYTES)
    frame += _read(channel, 4 - len(frame))
    frame += _read(channel, 4 + int.from_bytes(frame[:4], "big") - len(frame))
    return pickle.loads(frame[4:]), fds[0] if fds else None


def send_files(channel: socket.socket, fds: list[int]) -> None:
    channel.sendmsg([b"!"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", fds))])


def receive_files(channel: socket.socket) -> list[int]:
    """Receive up to four file descriptors, or none if the other end closed."""
    try:
        return _receive_with_files(channel, 1)[1]
    except ConnectionError:
        return []


def _receive_with_files(channel: socket.socket, size: int) -> tuple[bytes, list[int]]:
    """As `socket.recv_fds`, with less of the work that each fork would pay for in page faults."""
    data, attached, _, _ = channel.recvmsg(size, _FILES_BYTES)
    return data, memoryview(attached[0][2]).cast("i").tolist() if attached else []


def _read(channel: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := channel.recv(size - len(data))):
            raise EOFError
        data += more
    return data


def read_file(fd: int) -> bytes:
    return os.pread(fd, os.fstat(fd).st_size, 0)


def replace_file(fd: int, data: bytes) -> None:
    written = 0
    while written < len(data):
        written += os.pwrite(fd, data[written:], written)
    os.ftruncate(fd, len(data))
