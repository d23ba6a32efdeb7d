"""`CondaEnvironment`: packages from conda-forge, which rattler installs in the user's cache."""

import asyncio
import hashlib
import logging
import platform
import re
import shutil
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import platformdirs
from filelock import FileLock, Timeout

from overt.errors import InputError, MachineError, require_extra
from overt.files import file_error

log = logging.getLogger(__name__)

AGAIN = "check the network and the disk, and run the command again; downloads are kept"
_CHANNEL = "conda-forge"


@dataclass(frozen=True)
class CondaEnvironment:
    """What an environment holds, where it is kept, and how it is built."""

    name: str
    download_gb: float
    disk_gb: float
    programs: tuple[str, ...]
    """The packages that are installed with all that they need."""
    alone: tuple[str, ...] = ()
    """The packages that are installed without what they ask for."""

    @property
    def folder(self) -> Path:
        return platformdirs.user_cache_path("overt") / "environments" / self.name

    @property
    def location(self) -> Path:
        """What a user would run, or look in."""
        return self.folder / "bin"

    @property
    def size(self) -> str:
        return f"{self.download_gb:g} GB to download, {self.disk_gb:g} GB on disk"

    @property
    def state(self) -> Literal["built", "outdated", "unfinished", "not built"]:
        if not self._marker.exists():
            return "unfinished" if self.folder.exists() else "not built"
        return "built" if self._marker.read_text("ascii") == self._pins_sha256 else "outdated"

    def mark_built(self) -> None:
        """Record the pins. It is a build's last step, so an interrupted one is never used."""
        self._marker.write_text(self._pins_sha256, "ascii")

    def build(self, *, force: bool = False, wait: bool = False) -> None:
        """Build it from scratch, unless it is built and `force` is false.

        If another process is building it, this waits or raises.
        """
        self._check_machine()
        try:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder.with_suffix(".lock"), blocking=wait):
                if force or self.state != "built":
                    self._build()
        except Timeout:
            raise InputError(
                f"another process is building {self.name}", "wait for it to end"
            ) from None
        except OSError as error:
            raise file_error("write", str(self.folder), error) from error

    def _check_machine(self) -> None:
        if sys.platform != "linux":
            raise InputError(
                f"the programs of {self.name} need Linux, and this is {platform.system()}",
                "use a machine with Linux",
            )

    def _install(self, downloads: Path) -> None:
        install_packages(self.programs, self.alone, self.folder, downloads)

    def _pins(self) -> list[str]:
        return [*self.programs, *self.alone]

    @property
    def _marker(self) -> Path:
        return self.folder / "overt-pins.sha256"

    @property
    def _pins_sha256(self) -> str:
        return hashlib.sha256("\n".join(self._pins()).encode()).hexdigest()

    def _build(self) -> None:
        require_extra("environments", "rattler")
        log.info("Building %s in %s: about %s.", self.name, self.folder, self.size)
        # Installed files are hard links to those in here, so a finished build can delete it.
        downloads = self.folder.with_suffix(".downloads")
        self._marker.unlink(missing_ok=True)
        if self.folder.exists():
            shutil.rmtree(self.folder)
        if not downloads.exists():
            self._check_room()
        self._install(downloads)
        shutil.rmtree(downloads)
        self.mark_built()

    def _check_room(self) -> None:
        parent = self.folder.parent
        free_gb = shutil.disk_usage(parent).free / 1e9
        if free_gb < self.disk_gb:
            raise MachineError(
                f"{self.name} needs {self.disk_gb:g} GB, and {parent} has {free_gb:.1f} GB free",
                "free some space, or set XDG_CACHE_HOME to a folder on a larger disk",
            )


def install_packages(
    programs: Sequence[str], alone: Sequence[str], folder: Path, downloads: Path
) -> None:
    """Run rattler in a thread of its own, as the caller's may have an event loop already."""
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
        task = loop.create_task(_install_packages(programs, alone, folder, downloads / "conda"))
        try:
            thread.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)


async def _install_packages(
    programs: Sequence[str], alone: Sequence[str], folder: Path, cache: Path
) -> None:
    import rattler

    gateway = rattler.Gateway(cache / "index")
    machine = rattler.VirtualPackage.detect()

    async def solve(*specs: str) -> list[rattler.RepoDataRecord]:
        return await rattler.solve([_CHANNEL], specs, gateway, virtual_packages=machine)

    try:
        records = await solve(*programs)
        for spec in alone:
            name = re.split("[<=>]", spec)[0]
            records += [record for record in await solve(spec) if record.name.normalized == name]
        await rattler.install(records, folder, cache / "packages")
    except Exception as error:  # rattler's errors have no base class of their own.
        raise MachineError(f"conda-forge's packages were not installed: {error}", AGAIN) from error
