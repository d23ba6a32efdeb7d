"""A started runtime, and the conversation with the supervisor inside it."""

import errno
import itertools
import marshal
import math
import os
import re
import secrets
import select
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from overt.errors import MachineError
from overt.workspaces import keeper
from overt.workspaces.folders import DISK_FIX, SHARED, new_folder, require_space
from overt.workspaces.forwarding import listen_inside
from overt.workspaces.images.children import is_stopped
from overt.workspaces.runtimes.launch import WorkspaceLaunch, WorkspaceRuntime
from overt.workspaces.spec import WorkspaceSpec

_SUPERVISOR = Path(__file__).with_name("supervisor.bash").read_text()
_FIRST_PROCESS = ("bash", "--norc", "-c", 'exec -c "$BASH" --norc -c "$0" bash', _SUPERVISOR)
"""`exec -c` drops whatever variables the runtime adds."""
_FIRST_MARK = 1_234_500_000
_PIPE_BYTES = 1 << 20
"""The most that a pipe holds, so one read empties it."""
_EXIT_CODE = re.compile(rb" (-?\d+)\n")
_TICK = 0.25
_PATIENCE = 300
"""The seconds that a runtime gets to start, or to end a command."""


class Container:
    """Runs scripts in one workspace, one at a time. Any thread may call it."""

    launch: WorkspaceLaunch

    def __init__(self, runtime: WorkspaceRuntime, spec: WorkspaceSpec) -> None:
        self._name = spec.runtime
        self._lock = threading.RLock()
        self._marks = itertools.count(_FIRST_MARK)
        self._started = self._closed = False
        self._answers = b""
        self._network: subprocess.Popen[bytes] | None = None
        self._stack = ExitStack()
        try:
            self._start(runtime, spec)
        except BaseException as error:
            self._stack.close()
            if isinstance(error, OSError):
                raise _fault(error) from None
            raise

    def _start(self, runtime: WorkspaceRuntime, spec: WorkspaceSpec) -> None:
        enter = self._stack.enter_context
        self._folder, lock = new_folder()
        self._stack.callback(os.close, lock)
        self._stack.callback(self._remove_folder)
        require_space(self._folder.parent)
        self.launch = launch = enter(runtime.launch(spec, self._folder))
        plan = {name: getattr(launch, name) for name in keeper.PLANNED}
        plan["command"] = [*launch.command, *_FIRST_PROCESS]
        (self._folder / keeper.PLAN).write_bytes(marshal.dumps(plan))
        self._errors = enter((self._folder / "errors").open("a+b"))
        # Unlike a pipe, a socket cannot be opened through /proc/1/fd.
        self._control, their_control = map(enter, socket.socketpair())
        self._lifeline, their_lifeline = map(enter, socket.socketpair())
        with their_control, their_lifeline:
            fds = (their_lifeline.fileno(), lock)
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", keeper.__file__, self._folder, *map(str, fds)],
                stdin=their_control.fileno(),
                stdout=their_control.fileno(),
                stderr=self._errors,
                pass_fds=(*fds, *launch.fds),
                cwd=self._folder,  # podman leaves a file here when memory runs out.
                start_new_session=True,
            )
        self._keeper_id = process.pid
        self._stack.callback(process.wait)
        self._stack.callback(self._let_go)
        said = bytearray()
        script = f"{launch.limits.ulimit()} && exec /usr/bin/env -i"
        try:
            if self.run(script, _PATIENCE, said.extend) != 0:
                raise self._failure(said.decode(errors="replace"))
        except MachineError:
            runtime.facts(spec)  # This names the cause and the fix, if it is the machine's.
            raise
        if launch.connect:
            self._network = enter(launch.connect(process.pid))
        self._started = True

    def run(
        self,
        script: str,
        timeout: float | None,
        receive: Callable[[bytes], None],
        data: bytes | None = None,
    ) -> int | None:
        """Run `script`, with `data` as its input. Return its exit code, or None after a timeout."""
        with self._lock, ExitStack() as stack:
            if self._closed:
                raise self._failure()
            request = self._folder / SHARED / secrets.token_hex(8)
            try:
                output = _prepare(request, script, data, stack)
                code = self._follow(request, output, timeout, receive)
                self._check_machine()
            except (ConnectionError, EOFError):
                raise self._failure() from None
            except OSError as error:
                raise self._failure() if self._closed else _fault(error) from None
            return code

    def listen(self, port: int) -> socket.socket:
        if (first := keeper.first_process(self._keeper_id)) is None:
            raise self._failure()
        return listen_inside(first, port)

    def close(self) -> None:
        """End the workspace, and wait until nothing of it is left."""
        self._closed = True
        self._let_go()
        with self._lock:
            self._stack.close()

    def _let_go(self) -> None:
        with suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def _remove_folder(self) -> None:
        """The keeper has done this, unless it was killed or never started."""
        if self._folder.exists():
            keeper.remove(str(self._folder))

    def _follow(
        self, request: Path, output: int, timeout: float | None, receive: Callable[[bytes], None]
    ) -> int | None:
        try:
            self._control.sendall(f"\n{request.name} {next(self._marks)}\n".encode())
            code = self._wait(request.name, output, timeout, receive)
        except BaseException:
            # After Ctrl-C or a full disk, the command must not run on into the next one.
            with suppress(MachineError, OSError, EOFError):
                self._stop(request, output, receive)
            raise
        if code is None:
            self._stop(request, output, receive)
        with suppress(BlockingIOError):
            receive(os.read(output, _PIPE_BYTES))
            if not os.read(output, 1):
                return code
        socket.send_fds(self._lifeline, [keeper.DISCARD], [output])
        return code

    def _stop(self, request: Path, output: int, receive: Callable[[bytes], None]) -> None:
        """End the command. Ask again and again, as a signal can come too early to be seen."""
        try:
            request.with_suffix(".go").unlink(missing_ok=True)
            # This gets an answer even if Ctrl-C came before the request, or took its answer.
            self._control.sendall(f"\n{request.name}\n".encode())
            for _ in range(_PATIENCE):
                self._lifeline.sendall(keeper.INTERRUPT)
                if self._wait(request.name, output, 1, receive, checks=False) is not None:
                    return
            raise MachineError(f"the runtime {self._name} could not end a command")
        except BaseException:
            self._let_go()
            raise

    def _wait(
        self,
        token: str,
        output: int,
        timeout: float | None,
        receive: Callable[[bytes], None],
        *,
        checks: bool = True,
    ) -> int | None:
        """Pass on the output until the supervisor gives the exit code, or the time is up."""
        waiting = select.poll()
        waiting.register(self._control, select.POLLIN)
        waiting.register(output, select.POLLIN)
        now = checked = time.monotonic()
        deadline = math.inf if timeout is None else now + timeout
        while not (match := _EXIT_CODE.match(self._answers.partition(token.encode())[2])):
            if now >= deadline or (checks and is_stopped()):
                return None
            for fd, _ in waiting.poll(1000 * min(_TICK, deadline - now)):
                if fd == output:
                    with suppress(BlockingIOError):
                        if data := os.read(output, 1 << 16):
                            receive(data)
                        else:
                            waiting.unregister(output)
                    continue
                if not (data := self._control.recv(4096)):
                    raise EOFError
                # Under some runtimes, a command can write here too.
                self._answers = self._answers[-64:] + data
            now = time.monotonic()
            # A command that fills the disk may clear up before it ends.
            if checks and now > checked + _TICK:
                checked = now
                self._check_machine()
        return int(match[1]) & 0xFF

    def _check_machine(self) -> None:
        require_space(self.launch.disk)
        if self._network and self._network.poll() is not None:
            raise MachineError("the program that connects the workspace to the network has ended")

    def _failure(self, said: str = "") -> MachineError:
        if self._closed:
            return MachineError("the workspace is closed")
        self._errors.seek(0)
        said = (self._errors.read(2000).decode(errors="replace") + said).strip() or "no message"
        if self._started:
            return MachineError(f"the runtime {self._name} has ended: {said}")
        return MachineError(
            f"the runtime {self._name} could not start a workspace: {said}",
            "check that the image holds bash and /usr/bin/env",
        )


def _prepare(request: Path, script: str, data: bytes | None, stack: ExitStack) -> int:
    """Make the files of a request, which `stack` removes. Return its output, open for reading."""
    for suffix in ("", ".in", ".out", ".go"):
        stack.callback(request.with_suffix(suffix).unlink, missing_ok=True)
    if data is not None:
        request.with_suffix(".in").write_bytes(data)
        script = f"exec </.overt/{request.name}.in\n{script}"
    request.write_bytes(script.encode(errors="surrogatepass"))
    request.with_suffix(".go").touch()
    os.mkfifo(request.with_suffix(".out"))
    output = os.open(request.with_suffix(".out"), os.O_RDONLY | os.O_NONBLOCK)
    stack.callback(os.close, output)
    return output


def _fault(error: OSError) -> MachineError:
    fix = DISK_FIX if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
    return MachineError(f"a workspace failed on this machine: {error}", fix)
