"""Builds an environment. rattler installs Python and uv from conda-forge, and uv does the rest."""

import asyncio
import logging
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock, Timeout

from overt.errors import InputError, MachineError
from overt.files import file_error
from overt.tasks.environments.pinned import PinnedEnvironment

log = logging.getLogger(__name__)

_CHANNEL = "conda-forge"
_AGAIN = "check the network and the disk, and run the command again; downloads are kept"


def build(environment: PinnedEnvironment, *, force: bool = False) -> None:
    """Build `environment` from scratch, unless it is built and `force` is false."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise InputError(
            f"the packages of {environment.name} are pinned for Linux on x86-64, and this is "
            f"{platform.system()} on {platform.machine()}",
            "score on such a machine, or make an environment yourself and name it with --python",
        )
    folder = environment.folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock"), blocking=False):
            if force or environment.state != "built":
                _build(environment)
    except Timeout:
        raise InputError(
            f"another process is building {environment.name}", "wait for it to end"
        ) from None
    except OSError as error:
        raise file_error("write", str(folder), error) from error


def _build(environment: PinnedEnvironment) -> None:
    folder = environment.folder
    log.info("Building %s in %s: about %s.", environment.name, folder, environment.size)
    # Installed files are hard links to those in here, so a finished build can delete it.
    downloads = folder.with_suffix(".downloads")
    if folder.exists():
        shutil.rmtree(folder)
    if not downloads.exists():
        _check_room(environment)
    log.info("1/2 Python and programs from conda-forge")
    asyncio.run(_install_conda_packages(environment, downloads / "conda"))
    log.info("2/2 Packages from PyPI")
    _install_pins(environment, downloads / "uv")
    for data in map(folder.joinpath, environment.zipped):
        shutil.make_archive(str(data), "zip", data.parent, data.name)
    shutil.rmtree(downloads)
    environment.mark_built()


def _check_room(environment: PinnedEnvironment) -> None:
    parent = environment.folder.parent
    free_gb = shutil.disk_usage(parent).free / 1e9
    if free_gb < environment.disk_gb:
        raise MachineError(
            f"{environment.name} needs {environment.disk_gb:g} GB, and {parent} has "
            f"{free_gb:.1f} GB free",
            "free some space, or set XDG_CACHE_HOME to a folder on a larger disk",
        )


async def _install_conda_packages(environment: PinnedEnvironment, cache: Path) -> None:
    import rattler  # It has no build for some of the systems on which Overt generates.

    gateway = rattler.Gateway(cache / "index")
    machine = rattler.VirtualPackage.detect()

    async def solve(*specs: str) -> list[rattler.RepoDataRecord]:
        return await rattler.solve([_CHANNEL], specs, gateway, virtual_packages=machine)

    try:
        records = await solve(*environment.programs, "uv>=0.11")
        for spec in environment.data:
            name = spec.partition("=")[0]
            records += [record for record in await solve(spec) if record.name.normalized == name]
        await rattler.install(records, environment.folder, cache / "packages")
    except Exception as error:  # rattler's errors have no base class of their own.
        raise MachineError(f"conda-forge's packages were not installed: {error}", _AGAIN) from error


def _install_pins(environment: PinnedEnvironment, cache: Path) -> None:
    """Install exactly the pins. They are compiled now, since a confined program cannot do that."""
    command: list[str | Path] = [environment.folder / "bin" / "uv", "pip", "install", "-r", "-"]
    command += ["--python", environment.python, "--cache-dir", cache]
    command += ["--no-deps", "--compile-bytecode", "--system-certs"]
    # In the environment's folder, uv reads the user's own settings and no project's.
    done = subprocess.run(
        command, input=environment.requirements, text=True, cwd=environment.folder, check=False
    )
    if done.returncode:
        raise MachineError("uv did not install the pinned packages; it says why above", _AGAIN)
