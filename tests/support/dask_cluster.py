"""A real Dask scheduler and its workers, as processes on 127.0.0.1."""

import socket
import sys
from contextlib import ExitStack
from pathlib import Path

import overt
from tests.support.processes import free_port, running, wait_until

_SUPPORT = Path(__file__).parent
_LOCAL = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Desk(ExitStack):
    """A folder for logs and for the notes of `dask_preload`. Leaving it ends its processes."""

    def __init__(self, path):
        super().__init__()
        self.path, self.workers = path, {}
        self._strays = path / "stray-addresses"
        self.callback(self._check_strays)

    def start(self, name, *words):
        # The workers need the Overt that is under test, even if another one is installed.
        search = f"{_SUPPORT / 'on_start'}:{_SUPPORT.parents[1]}:{Path(overt.__file__).parents[1]}"
        env = {"PYTHONPATH": search, "DESK": str(self.path), "STRAY_ADDRESSES": str(self._strays)}
        command = [sys.executable, "-m", *words]
        return self.enter_context(running(command, self.path / f"{name}.log", **env))

    def start_scheduler(self):
        port = free_port()
        self.address = f"tcp://127.0.0.1:{port}"
        self.scheduler = self.start(
            "scheduler", "distributed.cli.dask_scheduler", *_LOCAL, "--port", port
        )
        wait_until(lambda: _listens(port), "the scheduler")

    def start_workers(self, count):
        names = [f"worker-{len(self.workers) + n}" for n in range(count)]
        flags = ["--nthreads", 1, "--no-nanny", "--memory-limit", 0, "--local-directory", self.path]
        flags += ["--preload", "tests.support.dask_preload", *_LOCAL]
        for name in names:
            process = self.start(name, "distributed.cli.dask_worker", self.address, *flags)
            self.workers[process.pid] = process
        wait_until(lambda: all("Registered to" in self.log(n) for n in names), "the workers")

    def log(self, name):
        return (self.path / f"{name}.log").read_text()

    def notes(self, name):
        """The lines of a note, as words. The first is the worker's process id."""
        path = self.path / name
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def hold(self, problem):
        (self.path / f"hold-{problem}").touch()

    def release(self, problem):
        (self.path / f"hold-{problem}").unlink()

    def holder(self, problem, times=1):
        """The worker that waits at `problem`, once that has happened so many times."""
        wait_until(lambda: len(self.notes(f"held-{problem}")) >= times, f"problem {problem}")
        return self.workers[int(self.notes(f"held-{problem}")[times - 1][0])]

    def _check_strays(self):
        assert not self._strays.exists(), self._strays.read_text()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
