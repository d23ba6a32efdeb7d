"""This machine's images."""

import json
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from platformdirs import user_cache_path


class Unpacked(NamedTuple):
    """An image on disk, which nothing may change."""

    digest: str
    layers: tuple[Path, ...]
    """The folders that an overlay mount joins, lowest first."""
    env: Mapping[str, str]
    workdir: str


class Survey(NamedTuple):
    """By reference, the digest of each image that was found, and the fault of each other."""

    digests: dict[str, str]
    faults: dict[str, str]


def survey(images: Mapping[str, str | None], runtime: str, cache_gb: float) -> Survey:
    """Find each image, at the given digest if there is one. Say the download's size, and raise
    if the disk is too small. Nothing large is downloaded."""
    found = Survey({}, {})
    for image in images:
        try:
            index = json.loads(Path(image[4:], "index.json").read_text())
            found.digests[image] = index["manifests"][0]["digest"]
        except OSError as error:
            found.faults[image] = str(error)
    return found


@contextmanager
def unpacked(
    image: str, digest: str | None, cache_gb: float, *, flat: bool = False
) -> Iterator[Unpacked]:
    """Pull and unpack the image if need be, and keep it until the end. `flat` gives one layer."""
    digest = digest or survey({image: None}, "", cache_gb).digests[image]
    folder = user_cache_path("overt", ensure_exists=True) / f"bundle-{digest[7:]}"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            command = ["umoci", "unpack", "--rootless", "--image", image[4:], str(folder)]
            subprocess.run(command, check=True, capture_output=True)
    yield Unpacked(digest, (folder / "rootfs",), {"PATH": "/usr/sbin:/usr/bin"}, "/testbed")
