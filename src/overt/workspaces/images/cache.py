"""`ImageCache`: where images are kept, and what gives way when the budget or the disk is full."""

import logging
import os
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from overt.errors import MachineError
from overt.workspaces.images.image import Image
from overt.workspaces.images.shelf import Shelf

log = logging.getLogger(__name__)

GROWTH = 3
"""About how many times larger a layer becomes when it is unpacked."""
SPARE_BYTES = 5 * 10**9
"""What is kept free on the disk, for the files that workspaces and the run write."""
MORE_ROOM = "free some space, or set XDG_CACHE_HOME to a folder on a larger disk"

_over_budget: set[Path] = set()


def format_size(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def folder_name(digest: str) -> str:
    """It is short, as the paths of all layers must fit in the 4,096 bytes of a mount's options."""
    return digest.removeprefix("sha256:")[:32]


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


class ImageCache:
    """The downloads may lie on any disk, and the unpacked layers need one that overlay can use."""

    def __init__(self) -> None:
        self.folder = user_cache_path("overt") / "images"
        self.downloads = Shelf(self.folder / "downloads")
        link = self.folder / "unpacked"
        self.unpacked = Shelf(link)
        # In a place such as /tmp, another user could have made the folder, and filled it.
        if link.is_symlink() and link.stat().st_uid != os.geteuid():
            raise MachineError(
                f"{self.unpacked.folder} belongs to another user",
                f"point {link} at your own folder",
            )

    @property
    def was_over_budget(self) -> bool:
        """Whether this process last found more in use than the budget allows."""
        return self.unpacked.folder in _over_budget

    def trim(self, cache_gb: float) -> None:
        """Evict unpacked layers, the least recently used first, until they fit the budget."""
        with self.unpacked.locks() as locks:
            locks.wait_for("trimming")
            ready = [entry for entry in self.unpacked.entries() if entry.is_ready]
            excess = sum(entry.size for entry in ready) - cache_gb * 1e9
            for entry in ready:
                if excess > 0 and self.unpacked.evict(entry.name):
                    excess -= entry.size
        if excess <= 0:
            _over_budget.discard(self.unpacked.folder)
            return
        _over_budget.add(self.unpacked.folder)
        _warn_once(
            f"the images that are in use take more than image_cache_gb, {cache_gb:g} GB, in "
            f"{self.unpacked.folder}; they stay until their workspaces end"
        )

    def reserve(self, shelf: Shelf, sizes: Mapping[str, int]) -> None:
        """Announce entries that are about to be made, and free the disk for them if need be.

        Unpacked layers go first, as they can be made again with no network. Of the downloads the
        newest go first: a run passes over its images in the same order each time, so evicting the
        oldest would evict each just before it is needed.
        """
        shelves = self._beside(shelf)
        for neighbour in shelves:
            neighbour.sweep()
        shelf.record(sizes)
        promised = sum(e.size for s in shelves for e in s.entries() if not e.is_ready)
        for neighbour in shelves:
            is_downloads = neighbour is self.downloads
            for entry in neighbour.entries()[:: -1 if is_downloads else 1]:
                if shelf.free_bytes() >= promised + SPARE_BYTES:
                    return
                if neighbour.evict(entry.name) and is_downloads:
                    _warn_once(
                        f"the disk of {self.folder} is nearly full, so some downloaded layers "
                        "are removed, and will be downloaded again when they are needed"
                    )
        if (needed := sum(sizes.values())) > (free := shelf.free_bytes()):
            raise MachineError(
                f"it needs about {format_size(needed)} more, and {shelf.folder} has "
                f"{format_size(free)} free",
                f"run fewer workspaces at once, {MORE_ROOM}",
            )

    def missing_bytes(self, *images: Image) -> int:
        """The size of the layers that have not been downloaded, each counted once."""
        sizes = {layer.name: layer.size for image in images for layer in image.layers}
        return sum(size for name, size in sizes.items() if not self.downloads.has(name))

    def check_disk(self, images: Collection[Image], download: int, cache_gb: float) -> None:
        """Raise unless the disk holds `download` more bytes, and `images` within the budget."""
        known = {entry.name: entry.size for entry in self.unpacked.entries() if entry.is_ready}
        sizes = [
            {folder_name(layer.digest): GROWTH * layer.size for layer in image.layers}
            for image in images
        ]
        sizes = [{name: known.get(name, size) for name, size in own.items()} for own in sizes]
        total = sum({name: size for own in sizes for name, size in own.items()}.values())
        largest = max((sum(own.values()) for own in sizes), default=0)
        needs = {self.downloads: download, self.unpacked: max(largest, min(total, cache_gb * 1e9))}
        for shelf in needs:
            shelves = self._beside(shelf)
            needed = sum(needs[neighbour] for neighbour in shelves)
            room = shelf.free_bytes() + (self.unpacked.size() if self.unpacked in shelves else 0)
            if needed > room:
                raise MachineError(
                    f"the images need about {format_size(needed)}, and {shelf.folder} has room "
                    f"for {format_size(room)}",
                    f"lower --image_cache_gb, run overt env prune, {MORE_ROOM}",
                )

    def prune(self) -> int:
        """Remove all that is not in use, and return its size."""
        freed = 0
        for shelf in (self.unpacked, self.downloads):
            shelf.sweep()
            freed += sum(entry.size for entry in shelf.entries() if shelf.evict(entry.name))
        return freed

    def _beside(self, shelf: Shelf) -> list[Shelf]:
        return [other for other in (self.unpacked, self.downloads) if other.shares_disk(shelf)]
