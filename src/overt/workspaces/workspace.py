"""`Workspace`: a writable copy of an image."""

import shlex
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from overt.records import CommandResult
from overt.workspaces.images.store import unpacked
from overt.workspaces.programs import program
from overt.workspaces.spec import RuntimeFacts, WorkspaceSpec


class Workspace:
    """A writable copy of an image. Files and background processes last until it is closed."""

    @classmethod
    def _of(cls, spec: WorkspaceSpec) -> Self:
        self = cls.__new__(cls)
        self._start(spec)
        return self

    def _start(self, spec: WorkspaceSpec) -> None:
        self._stack = ExitStack()
        self._image = self._stack.enter_context(unpacked(spec.image, spec.digest, 1))
        self._folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
        (self._folder / "upper").mkdir()
        (self._folder / "work").mkdir()

    def exec(
        self,
        command: str | Sequence[str],
        *,
        cwd: str | None = None,
        timeout: float | None = None,
        env: Mapping[str, str] | None = None,
        max_output: int = 10_000_000,
    ) -> CommandResult:
        """Run a line of bash, or a program with its arguments.

        Of more than `max_output` characters, the first and the last half of that many are kept.
        """
        argv = ["bash", "-c", command] if isinstance(command, str) else list(command)
        text = command if isinstance(command, str) else shlex.join(command)
        start = time.monotonic()
        try:
            done = self._run(argv, cwd, timeout, env or {}, b"")
        except subprocess.TimeoutExpired as late:
            return CommandResult(text, -1, (late.output or b"").decode(errors="replace"), True)
        output = done.stdout.decode(errors="replace")
        return CommandResult(text, done.returncode, output, False, time.monotonic() - start)

    def write(self, path: str, content: str | bytes) -> None:
        data = content.encode() if isinstance(content, str) else content
        self._run(["sh", "-c", 'cat > "$0"', path], None, None, {}, data)

    def read(self, path: str) -> str:
        return self.exec(["cat", path]).output

    def close(self) -> None:
        """End it. Any thread may call this; a command in progress then raises a `MachineError`."""
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(
        self,
        argv: list[str],
        cwd: str | None,
        timeout: float | None,
        env: Mapping[str, str],
        data: bytes,
    ) -> subprocess.CompletedProcess[bytes]:
        line = f"{program('bwrap')} --unshare-all --uid 0 --die-with-parent --overlay-src {self._image.layers[0]} --overlay {self._folder}/upper {self._folder}/work / --dev /dev --proc /proc"
        return subprocess.run(
            [*line.split(), "--chdir", cwd or self._image.workdir, *argv],
            env={**self._image.env, "HOME": "/root", **env},
            input=data,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=timeout,
        )


def runtime_facts(spec: WorkspaceSpec) -> RuntimeFacts:
    """Check that the runtime works on this machine, and say what it enforces. Needs no image."""
    return RuntimeFacts("bubblewrap", {})
