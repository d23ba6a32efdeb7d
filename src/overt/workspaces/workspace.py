"""`Workspace`: a writable copy of an image."""

import math
import posixpath
import shlex
import socket
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from os import PathLike, fspath
from typing import Any, Self

from overt.errors import InputError
from overt.records import CommandResult
from overt.settings.base import pick
from overt.settings.groups import ScoreSettings, arguments, declared
from overt.settings.layers import Layer
from overt.settings.workspaces import MEMORY_MB, WorkspaceSettings, check_runtime
from overt.workspaces.memory import blame_memory, oom_kills
from overt.workspaces.output import BoundedOutput
from overt.workspaces.runtimes import load_runtime
from overt.workspaces.spec import RuntimeFacts, WorkspaceSpec

MAX_READ = 64 << 20
_FILE_SECONDS = 600
_CANNOT_RUN = 126
"""The exit code that shells give to a command that cannot be started."""
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_REFUSE_SPECIAL = '[[ -e $1 && ! -f $1 ]] && { echo "it is not a regular file"; exit 1; }'
_READ = f"""{_REFUSE_SPECIAL}
[[ -e $1 ]] || {{ echo "there is no such file"; exit 1; }}
exec head -c {MAX_READ + 1} -- "$1"
"""
_WRITE = f"""{_REFUSE_SPECIAL}
[[ -d ${{1%/*}}/ ]] || mkdir -p -- "${{1%/*}}" && exec cat >"$1"
"""


class Workspace:
    """A writable copy of an image. Files and background processes last until it is closed.

    Any thread may call it, and its commands run one at a time. It ends at `close`, when it is
    collected, or when Python exits. A fault of the machine raises `MachineError`.

    Args:
        image: A registry's reference, or `oci:PATH` for a local OCI layout.
        **settings: `runtime`, `network`, `memory_mb` and `image_cache_gb`, as for `overt run`.
    """

    def __init__(self, image: str, **settings: Any) -> None:
        if not isinstance(image, str) or not image:
            raise InputError(
                f"the image is {image!r}, which is not a reference",
                "pass a registry's reference or oci:PATH, as a string",
            )
        layer = arguments(settings, [*declared([WorkspaceSettings]), "memory_mb"], "Workspace")
        chosen = pick(WorkspaceSettings, [layer])
        check_runtime(chosen.explain()["runtime"])
        memory = Layer("argument", "", {"memory_mb": settings.get("memory_mb", MEMORY_MB)})
        memory_mb = pick(ScoreSettings, [memory]).memory_mb
        self._start(WorkspaceSpec(image, None, memory_mb=memory_mb, **dict(chosen)))

    @classmethod
    def _of(cls, spec: WorkspaceSpec) -> Self:
        self = cls.__new__(cls)
        self._start(spec)
        return self

    def _start(self, spec: WorkspaceSpec) -> None:
        runtime = load_runtime(spec)
        from overt.workspaces.container import Container  # It imports what only Linux has.

        self._spec = spec
        self._container = Container(runtime, spec)
        weakref.finalize(self, self._container.close)

    def exec(
        self,
        command: str | Sequence[str],
        *,
        cwd: str | PathLike[str] | None = None,
        timeout: float | None = None,
        env: Mapping[str, str] | None = None,
        max_output: int = 10_000_000,
    ) -> CommandResult:
        """Run a command as root, with no input, and wait until it exits.

        Args:
            command: Text for bash, which first reads /root/.bashrc; or a list of a program and its
                arguments, which is run as it is.
            cwd: The folder to run it in. The default is the image's working folder.
            timeout: The seconds after which it is ended, with every process that it started.
            env: Variables to add to those of the image.
            max_output: Of more characters than this, the first and the last half of that many
                are kept.
        """
        _check(command, timeout, env or {}, max_output)
        if isinstance(command, str):
            text, argv = command, ["bash", "-c", command]
            env = {"BASH_ENV": "/root/.bashrc", **(env or {})}
        else:
            text, argv = shlex.join(command), list(command)
        script = "\n".join(
            [
                f"{self._container.launch.limits.ulimit()} || exit {_CANNOT_RUN}",
                f"folder={shlex.quote(self._absolute(cwd or ''))}",
                'cd "$folder" 2>/dev/null ||',
                f'{{ echo "cannot enter the folder $folder"; exit {_CANNOT_RUN}; }}',
                self._exec_line(argv, env or {}),
            ]
        )
        if "\0" in script:
            return CommandResult(text, _CANNOT_RUN, "a command cannot hold a NUL character\n")
        kept = BoundedOutput(max_output)
        kills, start = oom_kills(), time.monotonic()
        code = self._container.run(script, timeout, kept.add)
        seconds = time.monotonic() - start
        output, omitted = kept.finish()
        if not self._container.launch.limits.memory_cgroup:
            blame_memory(kills, code, output)
        timed_out = code is None
        return CommandResult(
            text, -1 if code is None else code, output, timed_out, seconds, omitted
        )

    def write(self, path: str | PathLike[str], content: str | bytes) -> None:
        """Write a file of any size, and make the folders above it.

        Args:
            path: The file in the workspace. A relative path starts at the image's working folder.
            content: Bytes, or text to be written as UTF-8.
        """
        if isinstance(content, str):
            content = content.encode(errors="surrogatepass")
        elif not isinstance(content, bytes):
            raise InputError(f"the content is of type {type(content).__name__}, not text or bytes")
        self._transfer("write", _WRITE, path, content)

    def read(self, path: str | PathLike[str]) -> str:
        """Read a file of at most 64 MiB as UTF-8. Invalid bytes become U+FFFD.

        Args:
            path: The file in the workspace. A relative path starts at the image's working folder.
        """
        content = self._transfer("read", _READ, path, None)
        if len(content) > MAX_READ:
            raise InputError(
                f"cannot read {path} in the workspace: it is larger than {MAX_READ >> 20} MiB",
                "split it with a command, and read the parts",
            )
        return content.decode(errors="replace")

    def close(self) -> None:
        """End it. Any thread may call this; a command in progress then raises a `MachineError`."""
        self._container.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Workspace({self._spec.image!r}, runtime={self._spec.runtime!r})"

    def _transfer(
        self, action: str, script: str, path: str | PathLike[str], data: bytes | None
    ) -> bytearray:
        """Run `script` on a file. It runs inside, so a link leads only to what a command sees."""
        if "\0" in (absolute := self._absolute(path)):
            raise InputError(f"cannot {action} {absolute!r}: a path cannot hold a NUL character")
        output = bytearray()

        def receive(chunk: bytes) -> None:
            output.extend(chunk[: MAX_READ + 1 - len(output)])

        script = f"PATH={_PATH}; set -- {shlex.quote(absolute)}\n{script}"
        code = self._container.run(script, _FILE_SECONDS, receive, data)
        if code != 0:
            said = output[-500:].decode(errors="replace").strip()
            cause = f"it took more than {_FILE_SECONDS} s" if code is None else said
            raise InputError(f"cannot {action} {path} in the workspace: {cause}")
        return output

    def _pipe(self, script: str, data: bytes | None, receive: Callable[[bytes], None]) -> bool:
        """Run `script` with bytes as its input and output, and say whether it succeeded."""
        return self._container.run(f"PATH={_PATH}\n{script}", _FILE_SECONDS, receive, data) == 0

    def _listen(self, port: int) -> socket.socket:
        """A socket that takes the connections to that port of the workspace's own 127.0.0.1."""
        return self._container.listen(port)

    def _absolute(self, path: str | PathLike[str]) -> str:
        return posixpath.join("/", self._container.launch.workdir, fspath(path))

    def _exec_line(self, argv: list[str], env: Mapping[str, str]) -> str:
        variables = {"PATH": _PATH, "HOME": "/root", **self._container.launch.env, **env}
        if "=" in argv[0]:  # env would take it for a variable.
            argv = ["sh", "-c", 'exec "$0" "$@"', *argv]
        assignments = [f"{name}={value}" for name, value in variables.items()]
        return shlex.join(["exec", "/usr/bin/env", "-i", "--", *assignments, *argv])


def runtime_facts(spec: WorkspaceSpec) -> RuntimeFacts:
    """Check that the runtime works on this machine, and say what it enforces. Needs no image."""
    return load_runtime(spec).facts(spec)


def _check(command: object, timeout: object, env: object, max_output: object) -> None:
    is_list = isinstance(command, Sequence) and command and all(isinstance(w, str) for w in command)
    if not (isinstance(command, str) or is_list):
        raise InputError(f"the command is {command!r}", "pass a string, or a list of strings")
    if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout <= math.inf):
        raise InputError(f"timeout is {timeout!r}", "pass a number of seconds above 0, or None")
    if not isinstance(max_output, int) or max_output < 0:
        raise InputError(f"max_output is {max_output!r}", "pass a whole number, 0 or more")
    if not isinstance(env, Mapping):
        raise InputError(f"env is of type {type(env).__name__}", "pass a dict of strings")
    for name, value in env.items():
        if not (isinstance(name, str) and isinstance(value, str) and name and "=" not in name):
            raise InputError(
                f"env cannot set {name!r} to a value of type {type(value).__name__}",
                "give each name and value as a string, and no = in a name",
            )
