"""The pinned environments. Python and uv come from conda-forge, and uv installs the rest."""

import logging
import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from overt.errors import InputError, MachineError, suggestion
from overt.workspaces.conda import AGAIN, CondaEnvironment, install_packages
from overt.workspaces.programs import PROGRAMS

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PinnedEnvironment(CondaEnvironment):
    """A Python from conda-forge, with the packages that `NAME.txt` in this folder pins."""

    programs: tuple[str, ...] = ("python=3.10",)
    zipped: tuple[str, ...] = ()
    """Folders of data that a library reads only from a zip file of the same name."""

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def location(self) -> Path:
        return self.python

    @property
    def requirements(self) -> str:
        return resources.files(__package__).joinpath(f"{self.name}.txt").read_text("utf-8")

    def require_built(self) -> None:
        if (state := self.state) != "built":
            raise InputError(
                f"the tests need the environment {self.name}, which is {state}",
                f"run overt env build {self.name} ({self.size}), or name your own with --python",
            )

    def _pins(self) -> list[str]:
        pins = [line for line in self.requirements.splitlines() if not line.startswith("#")]
        return [*super()._pins(), *self.zipped, *pins]

    def _check_machine(self) -> None:
        if (sys.platform, platform.machine()) != ("linux", "x86_64"):
            raise InputError(
                f"the packages of {self.name} are pinned for Linux on x86-64, and this is "
                f"{platform.system()} on {platform.machine()}",
                "score on such a machine, or make an environment yourself and name it with "
                "--python",
            )

    def _install(self, downloads: Path) -> None:
        log.info("1/2 Python and programs from conda-forge")
        install_packages([*self.programs, "uv>=0.11"], self.alone, self.folder, downloads)
        log.info("2/2 Packages from PyPI")
        self._install_pins(downloads / "uv")
        for data in map(self.folder.joinpath, self.zipped):
            shutil.make_archive(str(data), "zip", data.parent, data.name)

    def _install_pins(self, cache: Path) -> None:
        """Install exactly the pins. They are compiled now, as a confined program cannot do that."""
        command: list[str | Path] = [self.folder / "bin" / "uv", "pip", "install", "-r", "-"]
        command += ["--python", self.python, "--cache-dir", cache]
        command += ["--no-deps", "--compile-bytecode", "--system-certs"]
        # In the environment's folder, uv reads the user's own settings and no project's.
        done = subprocess.run(
            command, input=self.requirements, text=True, cwd=self.folder, check=False
        )
        if done.returncode:
            raise MachineError("uv did not install the pinned packages; it says why above", AGAIN)


class HarborInstallation(PinnedEnvironment):
    """Harbor's packages, which exist for every processor and which no other Python replaces."""

    def require_built(self) -> None:
        if (state := self.state) != "built":
            raise InputError(
                f"these tasks need Harbor, whose environment is {state}",
                f"run overt env build {self.name} ({self.size})",
            )

    def _check_machine(self) -> None:
        CondaEnvironment._check_machine(self)


BIGCODEBENCH = PinnedEnvironment(
    "bigcodebench",
    download_gb=1.6,
    disk_gb=7,
    programs=("python=3.10", "zip", "unzip", "procps-ng"),
    alone=("nltk_data=2022.05.27",),
    zipped=("lib/nltk_data/sentiment/vader_lexicon",),
)
DS1000 = PinnedEnvironment("ds1000", download_gb=3.4, disk_gb=7)
HARBOR = HarborInstallation("harbor", download_gb=0.2, disk_gb=0.8, programs=("python=3.12",))

ENVIRONMENTS = {
    environment.name: environment for environment in (BIGCODEBENCH, DS1000, HARBOR, PROGRAMS)
}


def environment_named(name: str) -> CondaEnvironment:
    if name not in ENVIRONMENTS:
        guess = suggestion(name, ENVIRONMENTS)
        raise InputError(
            f"there is no environment called {name}",
            f"did you mean {guess}?" if guess else f"choose {' or '.join(ENVIRONMENTS)}",
        )
    return ENVIRONMENTS[name]
