"""The fork server: a warm interpreter that forks confined children and runs no program itself."""
# Importing pathlib would make every fork slower.
# ruff: noqa: PTH101, PTH114, PTH118

import gc
import importlib
import os
import signal
import site
import socket
import sys
from contextlib import closing, suppress
from typing import NoReturn

from overt.sandbox.inside.messages import (
    ClearFolder,
    ForkServerConfig,
    ProcessResult,
    ResourceLimits,
    RunCommand,
    RunPython,
    receive,
    send,
)
from overt.sandbox.inside.process.confinement import Guards, prepare_fork_server
from overt.sandbox.inside.process.folder import DiskFolder, PrivateFolder, is_untouched
from overt.sandbox.inside.process.landlock import RENAME_ABI
from overt.sandbox.inside.process.launcher import Launcher
from overt.sandbox.inside.process.moves import move_by_copying
from overt.sandbox.inside.process.namespaces import cover
from overt.sandbox.inside.process.watch import Watchdog
from overt.sandbox.inside.python.examiner import HARMLESS_MODULES
from overt.sandbox.inside.python.supervisor import Supervisor
from overt.sandbox.inside.python.warm_up import warm_up

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class ForkServer:
    def __init__(self, control: socket.socket, config: ForkServerConfig, files: list[int]) -> None:
        self._control = control
        self._files = files
        self._config = config
        self._child_ended, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        private, aliases = config.private_folder, config.folder_aliases
        self._folder = PrivateFolder(private, aliases) if private else DiskFolder(config.temporary)
        path = self._folder.path
        self._environment = {"HOME": path, "TMPDIR": path, "PATH": "/usr/bin:/bin", "TZ": "UTC"}
        self._supervisor: Supervisor | None = None

    def serve(self) -> NoReturn:
        os.environ.clear()
        os.environ.update(self._environment | _ONE_THREAD | {"USER": "user"})
        os.environ.update(self._config.variables)
        _prepare_interpreter(self._config)
        for folder in self._config.covered:
            cover(folder)
        self._clear()
        send(self._control, self._folder.path)
        while True:
            message, fd = receive(self._control)
            reply: ProcessResult | OSError | None
            try:
                reply = self._handle(message, fd)
            except OSError as error:  # The machine failed, and the program is not to blame.
                reply = error
            if fd is not None:
                os.close(fd)
            send(self._control, reply)

    def close(self) -> None:
        self._end_supervisor()
        self._folder.remove()

    def _handle(
        self, message: RunPython | RunCommand | ClearFolder, fd: int | None
    ) -> ProcessResult | None:
        if isinstance(message, RunCommand):
            return self._run_command(message)
        try:
            return self._run_python(message.limits, fd) if isinstance(message, RunPython) else None
        finally:
            self._clear()

    def _clear(self) -> None:
        if not is_untouched(self._folder.path):
            self.close()
            self._folder.create()
        elif self._supervisor and not self._supervisor.programs_left:
            self._end_supervisor()

    def _end_supervisor(self) -> None:
        supervisor, self._supervisor = self._supervisor, None
        if supervisor:
            supervisor.close()

    def _run_python(self, limits: ResourceLimits, values_fd: int | None) -> ProcessResult:
        if not self._supervisor or self._supervisor.limits != limits:
            self._end_supervisor()
            self._supervisor = Supervisor(
                self._launcher(self._config.readable), limits, self._files
            )
        with closing(Watchdog(limits, self._folder, self._control)) as watch:
            return self._supervisor.run(watch, values_fd)

    def _run_command(self, command: RunCommand) -> ProcessResult:
        program = os.path.join(self._folder.path, command.argv[0])
        if command.argv[0].startswith("./") and not os.path.islink(program):
            # Without namespaces a confined chmod does nothing, so linkers cannot set the x bit.
            with suppress(FileNotFoundError):
                os.chmod(program, 0o700)
        limits, ended = command.limits, self._child_ended
        with (
            closing(self._launcher(command.readable, command.trusted)) as launcher,
            closing(Watchdog(limits, self._folder, self._control, command.sentinels)) as watch,
        ):
            environment = self._environment | command.environment
            group = launcher.command(command.argv, environment, limits, watch.output_end)
            try:
                watch.follow(
                    [group], {ended: lambda: os.read(ended, 4096) and group.leader_has_ended()}
                )
            finally:
                group.end()
            launcher.check()
            return watch.result(group.returncode or 0, group.leader_seconds + group.other_seconds)

    def _launcher(self, readable: tuple[str, ...], trusted: bool = False) -> Launcher:
        config, path = self._config, self._folder.path
        if trusted and config.landlock_abi < RENAME_ABI:  # Cargo moves files between folders.
            config = config._replace(landlock_abi=0)
        return Launcher(Guards(config, path, readable) if config.seccomp_filter else None, path)


def _prepare_interpreter(config: ForkServerConfig) -> None:
    sys.path[:] = config.import_path
    sys.prefix = sys.exec_prefix = config.prefix  # `site`, which is off, finds a venv's.
    if config.landlock_abi and config.landlock_abi < RENAME_ABI:
        move_by_copying()
    sys.argv[:] = ["program.py"]
    for module in HARMLESS_MODULES:
        importlib.import_module(module)
    for module in config.preload:
        with suppress(Exception):  # A program that imports it then gets the error itself.
            importlib.import_module(module)
    site.setquit()
    warm_up()
    sys.dont_write_bytecode = True
    # Reopen standard input, because the inherited /dev/null is on a writable mount.
    os.close(0)
    os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)
    # Otherwise a child's garbage collector would trigger copy-on-write on every inherited page.
    gc.collect()
    gc.freeze()


def _renumber(inherited: str) -> int:
    fd = os.dup(int(inherited))
    os.close(int(inherited))
    return fd


def main(arguments: list[str]) -> None:
    """Serve until Overt disconnects. The arguments are the fds of the socket, job and report."""
    socket_fd, *files = map(_renumber, arguments)
    control = socket.socket(fileno=socket_fd)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in (signal.SIGXFSZ, signal.SIGPROF):
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        config, _ = receive(control)
        prepare_fork_server()
        with closing(ForkServer(control, config, files)) as fork_server:
            fork_server.serve()
    except (EOFError, ConnectionError):
        return
    except OSError as error:
        sys.exit(str(error))
