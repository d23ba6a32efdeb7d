"""Runs compilers and other programs confined, one after another in one folder."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from overt.sandbox.inside.messages import ResourceLimits, Result, RunCommand
from overt.sandbox.policy.paths import readable_by_commands
from overt.sandbox.worker import Worker

__all__ = ["Folder", "ResourceLimits", "Result"]


class Folder:
    """An empty folder, which is the commands' working folder, HOME and TMPDIR."""

    def __init__(self, worker: Worker, hidden: tuple[Path, ...]) -> None:
        self._worker = worker
        self._hidden = hidden
        self.path = worker.folder
        """How Overt reaches the files. It may lead through /proc, so it must not be resolved."""
        self.inside = worker.inside
        """The same folder as the commands see it."""

    def run(
        self,
        argv: Sequence[str | Path],
        limits: ResourceLimits,
        env: Mapping[str, str] | None = None,
        readable: Iterable[str | Path] = (),
    ) -> Result:
        """Run an absolute path or `./name`. One that cannot start is a `MachineError`."""
        paths = readable_by_commands(tuple(readable), self._hidden)
        command = RunCommand(tuple(map(str, argv)), limits, dict(env or {}), paths)
        result: Result = self._worker.request(command)
        return result
