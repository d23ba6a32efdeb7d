"""LiveCodeBench's files: which make a release, and where a copy of each is found."""

import logging
from pathlib import Path
from typing import NamedTuple

from overt.errors import InputError, MachineError
from overt.tasks.builtin.livecodebench.index import FileIndex, OtherDataError, index_of
from overt.tasks.data import chosen_folder
from overt.tasks.downloads import HubFile

log = logging.getLogger(__name__)

_REPOSITORY = "livecodebench/code_generation_lite"
_REVISION = "0fe84c3912ea0c4d4a78037083943e8f0c4dd505"
_FOLDERS = ("livecodebench", "livecodebench/code_generation_lite", "code_generation_lite")
_PUBLIC_FOLDER = "livecodebench/public"


class Shard(NamedTuple):
    """The file of the problems that one release adds to the release before it."""

    name: str
    megabytes: int
    problems: int
    days: tuple[str, str]
    """The days of its first and its last contest."""
    sha256: str
    public_sha256: str
    """The hash of its rows without the private tests, which identifies a copy that lacks them."""

    def is_published(self, index: FileIndex, private: bool) -> bool:
        public_only = not private and index.public_sha256 == self.public_sha256
        return public_only or index.sha256 == self.sha256


SHARDS = {
    "v1": Shard(
        "test.jsonl",
        1253,
        400,
        ("2023-05-07", "2024-03-02"),
        "2bd02b38beb48e8c46b5b9987095d999ff38cd8efc255ea5d58974317c48f63f",
        "5cd07d970e3ce57e45bfbb3e163c48eec5609e9b672ef4ea558a0be91fd074dc",
    ),
    "v2": Shard(
        "test2.jsonl",
        713,
        111,
        ("2024-03-09", "2024-05-25"),
        "095df7c5daf15f882c51a9deb84085cff1e073495a5dbcf95015a564d485f3a3",
        "59d37157277fadfa69c90cae18fa6d41a3b92a6a595bd52e892aec8189ffb5c3",
    ),
    "v3": Shard(
        "test3.jsonl",
        623,
        101,
        ("2024-06-01", "2024-08-10"),
        "28ed26cc83363ce3f1fe2d5fad9f8393077beb1907b167a31bd3b32f80801b79",
        "d7fcd0554c11f302a78bc227a2cc402ee6f090a0d0f03e78fa0583baa21efb86",
    ),
    "v4": Shard(
        "test4.jsonl",
        1205,
        101,
        ("2023-08-26", "2024-10-05"),
        "d711138ddaebfcf5f8ec6a4283ee677298c0f5c5d374a235af92aaf0584510da",
        "b26f201ede501c77c26a8d1abc7adca8a018c15d960a7a06fcec2c58680e121b",
    ),
    "v5": Shard(
        "test5.jsonl",
        558,
        167,
        ("2024-09-22", "2025-01-04"),
        "7f77571c2a6df0c2a72a3277650309f67e01e0008e18117e624633df53f81214",
        "88f15cb55d157712d1270503313d5dabb346792feb198d63b46a2d5cf1c12df0",
    ),
    "v6": Shard(
        "test6.jsonl",
        134,
        175,
        ("2025-01-04", "2025-04-06"),
        "bb4c364f71921c4495a6ad15abe1a927350b720009f4933e2e71f8af0f6fd1f5",
        "467395675131ab82f7e3c63e3c0ff459e7592aa668e6506a0923de7c9a6e73d0",
    ),
}


def release_shards(release: str) -> list[Shard]:
    return list(SHARDS.values())[: list(SHARDS).index(release) + 1]


def release_files(
    release: str, window: tuple[str, str], data_dir: str | None, private: bool
) -> dict[Shard, FileIndex]:
    """The files of `release` in the data folder, and from the Hub any more that `window` needs."""
    shards, folder = release_shards(release), chosen_folder(data_dir)
    local = {s: index for s in shards if folder and (index := _local_copy(s, folder, private))}
    needed = [s for s in shards if window[0] <= s.days[1] and s.days[0] <= window[1]]
    missing = [shard for shard in needed if shard not in local]
    for shard, index in local.items():
        if private and not index.has_private_tests:
            raise InputError(
                f"{index.path} lacks private tests, so it cannot give a livecodebench score",
                "pass --tasks livecodebench-public for the public tests alone, "
                f"or replace it with {shard.name} of the Hub's data set {_REPOSITORY}",
            )
        if missing and not shard.is_published(index, private):
            whole = shards.index(missing[0])
            raise InputError(
                f"release {release} needs {missing[0].name}, which {folder} lacks. It is not "
                f"downloaded, because {index.path} is not the published file",
                "add it" + (f", or put @v{whole} after the task" if whole else ""),
            )
    wanted = (shard for shard in shards if shard in local or shard in missing)
    return {shard: local.get(shard) or _from_hub(shard, folder, private) for shard in wanted}


def _local_copy(shard: Shard, folder: Path, private: bool) -> FileIndex | None:
    places = _FOLDERS if private else (_PUBLIC_FOLDER, *_FOLDERS)
    names = (shard.name, f"{shard.name}.gz")
    for path in (folder / place / name for place in places for name in names):
        if path.is_file():
            return index_of(path)
    # At the top of the folder, a name like test.jsonl may be another benchmark's.
    for path in (folder / name for name in names):
        if path.is_file():
            try:
                return index_of(path)
            except OtherDataError:
                log.warning("%s is not used: it does not hold LiveCodeBench's problems", path)
    return None


def _from_hub(shard: Shard, folder: Path | None, private: bool) -> FileIndex:
    """The file in the Hub's cache. It is downloaded first, if it is not there."""
    file = HubFile(_REPOSITORY, _REVISION, shard.name)
    try:
        path = file.cached() or file.download(shard.megabytes)
    except MachineError as error:
        place = folder / _FOLDERS[0] if folder else f"{_FOLDERS[0]}/ under --data_dir"
        hint = f"put {shard.name} of the Hub's data set {_REPOSITORY} into {place}"
        if private and folder and (folder / _PUBLIC_FOLDER).is_dir():
            hint += f". {folder / _PUBLIC_FOLDER} serves only --tasks livecodebench-public"
        raise MachineError(error.message, hint) from error
    index = index_of(path)
    if index.sha256 != shard.sha256:
        raise MachineError(
            f"the download of {shard.name} has the sha256 {index.sha256}, not {shard.sha256}",
            f"delete {index.path}, check HF_ENDPOINT, and try again",
        )
    return index
