"""Benchmark data pinned by its sha256.

`DataFile` finds or downloads a file and checks it. `PinnedTask` reads its problems from one.
"""

import gzip
import hashlib
import importlib.util
import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import resources
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock

from overt.errors import InputError, MachineError
from overt.records import Problem
from overt.tasks.builtin_task import BuiltinTask
from overt.tasks.downloads import HubFile, download

log = logging.getLogger(__name__)


def github(repository: str, commit: str, path: str) -> str:
    """The URL of a file in a GitHub repository."""
    return f"https://raw.githubusercontent.com/{repository}/{commit}/{path}"


@cache
def embedded_source(module: str) -> str:
    """The source of a module under `builtin`, such as `apps/grader`, to run in the sandbox."""
    return resources.files("overt.tasks.builtin").joinpath(f"{module}.py").read_text("utf-8")


def chosen_folder(data_dir: str | None) -> Path | None:
    """The folder that the setting `data_dir` names, if it is set."""
    if not data_dir:
        return None
    folder = Path(data_dir).expanduser()
    if not folder.is_dir():
        raise InputError(
            f"--data_dir or OVERT_DATA_DIR is {data_dir}, which is not a folder",
            "name the folder that holds the benchmark files, or leave it unset to download them",
        )
    return folder


def cache_folder() -> Path:
    """Where downloads are kept."""
    return platformdirs.user_cache_path("overt") / "data"


def sha256_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", "make it readable") from None


@dataclass(frozen=True)
class DataFile:
    """One published file, pinned by its hash."""

    path: str
    """The path relative to the data folder or the cache."""
    url: str
    sha256: str
    packaged: tuple[str, str] | None = None
    """An importable package that ships the same bytes, and the path inside it."""
    on_hub: tuple[HubFile, int] | None = None
    """The file that `url` names and its megabytes, if it is on the Hub."""

    def stream(self, data_dir: str | None) -> Iterator[dict[str, Any]]:
        """Read the file's rows one at a time. It is JSON Lines, and may be gzipped."""
        path = self.locate(data_dir)
        opener = gzip.open if path.suffix == ".gz" else open
        with opener(path, "rb") as lines:
            yield from (json.loads(line) for line in lines if line.strip())

    def locate(self, data_dir: str | None) -> Path:
        """Find a verified copy in the data folder, a package or the cache, or else download it."""
        return self.local_copy(data_dir) or self._download(chosen_folder(data_dir))

    def local_copy(self, data_dir: str | None) -> Path | None:
        """The path of a verified copy, if this machine has one."""
        folder = chosen_folder(data_dir)
        if folder and (folder / self.path).is_file():
            return self._checked(folder / self.path)
        # Elsewhere a wrong hash is no error: a name like test.jsonl may be another benchmark's.
        loose = folder / Path(self.path).name if folder else None
        from_hub = self.on_hub[0].cached() if self.on_hub else None
        for path in (loose, self._in_package(), cache_folder() / self.path, from_hub):
            if path and path.is_file():
                if sha256_of(path) == self.sha256:
                    return path
                log.warning("%s is not used: its sha256 is not that of %s", path, self.path)
        return None

    def _checked(self, path: Path) -> Path:
        sha256 = sha256_of(path)
        if sha256 != self.sha256:
            raise InputError(
                f"{path} is not the published file: its sha256 is {sha256}, not {self.sha256}",
                f"replace it with {self.url}, or move it away",
            )
        return path

    def _in_package(self) -> Path | None:
        if self.packaged is None:
            return None
        package, path = self.packaged
        spec = importlib.util.find_spec(package)
        return Path(spec.origin).parent / path if spec and spec.origin else None

    def _download(self, folder: Path | None) -> Path:
        target = cache_folder() / self.path
        place = folder / self.path if folder else f"{target}, or as {self.path} under --data_dir"
        hint = f"save {self.url} as {place}"
        try:
            if self.on_hub:
                return self._verified(self.on_hub[0].download(self.on_hub[1]))
            part = target.with_name(f"{target.name}.part")
            target.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(cache_folder() / f".{self.sha256}.lock"):
                if not (target.is_file() and sha256_of(target) == self.sha256):
                    download(self.url, part, self.path)
                    self._verified(part).replace(target)
        except MachineError as error:
            raise MachineError(error.message, hint) from error
        except OSError as error:
            raise MachineError(f"cannot download {self.path}: {error}", hint) from error
        return target

    def _verified(self, arrived: Path) -> Path:
        """Return `arrived` if its hash is right. Else delete it, so the next try starts afresh."""
        if (sha256 := sha256_of(arrived)) != self.sha256:
            arrived.resolve().unlink()
            raise OSError(f"what arrived has the sha256 {sha256}, not {self.sha256}")
        return arrived


class PinnedTask(BuiltinTask):
    """A task whose problems are the rows of a `DataFile`.

    A subclass sets `data`. If there are several, it sets `versions` and a default `data_version`.
    """

    data: DataFile
    versions: Mapping[str, DataFile] = {}
    id_field: str = "task_id"

    @property
    def file(self) -> DataFile:
        """The file of the chosen version."""
        return self.versions[self.data_version] if self.data_version else self.data

    def data_sha256(self) -> str:
        return self.file.sha256

    def problems(self) -> Sequence[Problem]:
        return self._problems

    @cached_property
    def _problems(self) -> tuple[Problem, ...]:
        return tuple(self.select(self.file.stream(self.settings.data_dir)))

    def select(self, rows: Iterable[dict[str, Any]]) -> Iterable[Problem]:
        """Turn the file's rows into problems. Override it to filter, sort or number them."""
        return (Problem(str(row[self.id_field]), row) for row in rows)
