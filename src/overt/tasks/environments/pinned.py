"""What each environment holds, where it is kept, and whether it has been built."""

import hashlib
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Literal

import platformdirs

from overt.errors import InputError, suggestion


@dataclass(frozen=True)
class PinnedEnvironment:
    """A Python from conda-forge, with the packages that `NAME.txt` in this folder pins."""

    name: str
    download_gb: float
    disk_gb: float
    programs: tuple[str, ...] = ("python=3.10",)
    """conda-forge's packages that are installed with all that they need."""
    data: tuple[str, ...] = ()
    """conda-forge's packages that are installed alone, because what they need is pinned here."""
    zipped: tuple[str, ...] = ()
    """Folders of data that a library reads only from a zip file of the same name."""

    @property
    def folder(self) -> Path:
        return platformdirs.user_cache_path("overt") / "environments" / self.name

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def requirements(self) -> str:
        return resources.files(__package__).joinpath(f"{self.name}.txt").read_text("utf-8")

    @property
    def state(self) -> Literal["built", "outdated", "unfinished", "not built"]:
        if not self._marker.exists():
            return "unfinished" if self.folder.exists() else "not built"
        return "built" if self._marker.read_text("ascii") == self._pins_sha256 else "outdated"

    def mark_built(self) -> None:
        """Record the pins. It is a build's last step, so an interrupted one is never used."""
        self._marker.write_text(self._pins_sha256, "ascii")

    def require_built(self) -> None:
        if (state := self.state) != "built":
            raise InputError(
                f"the tests need the environment {self.name}, which is {state}",
                f"run overt env build {self.name} ({self.size}), or name your own with --python",
            )

    @property
    def size(self) -> str:
        return f"{self.download_gb:g} GB to download, {self.disk_gb:g} GB on disk"

    @property
    def _marker(self) -> Path:
        return self.folder / "overt-pins.sha256"

    @property
    def _pins_sha256(self) -> str:
        pins = [line for line in self.requirements.splitlines() if not line.startswith("#")]
        parts = [*self.programs, *self.data, *self.zipped, *pins]
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()


BIGCODEBENCH = PinnedEnvironment(
    "bigcodebench",
    download_gb=1.6,
    disk_gb=7,
    programs=("python=3.10", "zip", "unzip", "procps-ng"),
    data=("nltk_data=2022.05.27",),
    zipped=("lib/nltk_data/sentiment/vader_lexicon",),
)
DS1000 = PinnedEnvironment("ds1000", download_gb=3.4, disk_gb=7)

ENVIRONMENTS = {environment.name: environment for environment in (BIGCODEBENCH, DS1000)}


def environment_named(name: str) -> PinnedEnvironment:
    if name not in ENVIRONMENTS:
        guess = suggestion(name, ENVIRONMENTS)
        raise InputError(
            f"there is no environment called {name}",
            f"did you mean {guess}?" if guess else f"choose {' or '.join(ENVIRONMENTS)}",
        )
    return ENVIRONMENTS[name]
