"""Overt's workspace, as an environment of Harbor's."""

import shlex
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from tempfile import NamedTemporaryFile
from typing import Any

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import (
    EnvironmentCapabilities,
    EnvironmentResourceCapabilities,
)
from harbor.environments.tar_transfer import extract_dir_from_file

from .link import overt

# apt would change to a user of its own, and a workspace has only root.
_KEEP_APT_ROOT = """[ ! -d /etc/apt/apt.conf.d ] ||
echo 'APT::Sandbox::User "root";' >/etc/apt/apt.conf.d/99-one-user"""


class WorkspaceEnvironment(BaseEnvironment):
    @staticmethod
    def type() -> str:
        return "overt"

    @property
    def capabilities(self) -> Any:
        # For an agent inside, Harbor allows the endpoint's address, whose port Overt forwards.
        # A task with a list of its own is refused before the run.
        return EnvironmentCapabilities(
            disable_internet=True, network_allowlist=True, network_allowlist_ipv4_addresses=True
        )

    @classmethod
    def resource_capabilities(cls) -> Any:
        return EnvironmentResourceCapabilities(memory_limit=True, fractional_cpus=True)

    def _validate_definition(self) -> None:
        if not self.task_env_config.docker_image:
            raise ValueError("a workspace needs a ready image")

    async def start(self, force_build: bool) -> None:
        await self._ask(
            "open",
            image=self.task_env_config.docker_image,
            memory_mb=self.task_env_config.memory_mb,
            network=self._network_is_public,
            env=self._startup_env(),
        )
        folders = [*self._mount_targets(), self.task_env_config.workdir or "/"]
        done = await self.exec(f"{_KEEP_APT_ROOT}; mkdir -p {shlex.join(folders)}", cwd="/")
        if done.return_code:
            raise OSError(f"cannot prepare the workspace: {done.stdout}")
        await self._upload_environment_dir_after_start()

    async def stop(self, delete: bool) -> None:
        await self._ask("close")

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> Any:
        if (user := self._resolve_user(user)) not in (None, "root", 0, "0"):
            raise PermissionError(f"a workspace has no user {user}, only root")
        code, output, timed_out = await self._ask(
            "exec",
            command=command,
            cwd=cwd or self.task_env_config.workdir,
            env=self._merge_env(env),
            timeout=timeout_sec or None,
        )
        if timed_out:
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds")
        # Harbor's own environment for Docker joins the two streams too.
        return ExecResult(stdout=output or None, return_code=code)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        target = PurePosixPath(target_path)
        await self._upload(Path(source_path).resolve(), target.name, str(target.parent))

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self._upload(Path(source_dir).resolve(), ".", target_dir)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        source = shlex.quote(source_path)
        with _temporary() as copy:
            if not await self._ask(
                "download", script=f"[ -f {source} ] && cat {source}", path=copy
            ):
                raise FileNotFoundError(f"cannot read {source_path} in the workspace")
            Path(target_path).unlink(missing_ok=True)  # An earlier download may have left a link.
            shutil.copyfile(copy, target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        # tar exits with 1 if a file grew while it was read, as a terminal's log does.
        script = f"cd {shlex.quote(source_dir)} && {{ tar -cf - . 2>/dev/null || [ $? = 1 ]; }}"
        with _temporary() as archive:
            if not await self._ask("download", script=script, path=archive):
                raise FileNotFoundError(f"cannot read {source_dir} in the workspace with tar")
            extract_dir_from_file(archive, target_dir)

    async def _upload(self, source: Path, name: str, folder: str) -> None:
        quoted = shlex.quote(folder)
        script = f"mkdir -p {quoted} && tar -xf - --no-same-owner -C {quoted}"
        with _temporary() as archive:
            with tarfile.open(archive, "w") as tar:
                tar.add(source, name)
            if not await self._ask("upload", script=script, path=archive):
                raise OSError(f"cannot write to {folder} in the workspace with tar")

    async def _ask(self, call: str, **arguments: Any) -> Any:
        return await overt.ask(call, workspace=self.session_id, **arguments)


@contextmanager
def _temporary() -> Iterator[str]:
    with NamedTemporaryFile() as file:
        yield file.name
