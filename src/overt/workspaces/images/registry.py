"""Looks images up and downloads them with skopeo, and remembers what registries have said."""

import hashlib
import logging
import os
import re
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from threading import Semaphore

from pydantic import BaseModel

from overt.errors import MachineError
from overt.files import write_atomic
from overt.workspaces.images.cache import ImageCache, format_size
from overt.workspaces.images.children import run, taking
from overt.workspaces.images.image import (
    PLATFORM,
    Digest,
    Image,
    ImageLayer,
    digest_in_layout,
    read_image,
    require_platform,
)
from overt.workspaces.images.reference import RemoteImage
from overt.workspaces.programs import program

log = logging.getLogger(__name__)

DOWNLOADS_AT_ONCE = 4
_RETRIES = 2
_STALL_SECONDS = 300
_SECONDS_BETWEEN_LINES = 15
_LOOKUPS_BETWEEN_LINES = 50
_NOT_FOUND = 2
"""skopeo's exit code for an image that the registry does not have."""
_SLOW_FAILURE_SECONDS = 20
"""A registry that takes this long to fail counts as down, or 500 images would fail for hours."""
_download_slots = Semaphore(DOWNLOADS_AT_ONCE)


class _ListedLayer(BaseModel):
    Digest: Digest
    Size: int


class _Inspected(BaseModel):
    Digest: Digest
    Os: str
    Architecture: str
    LayersData: list[_ListedLayer] | None


class _DownloadProgress:
    """Logs a line now and then, of all downloads together, and ends a download that has stalled."""

    _last_line = -float("inf")

    def __init__(self, remote: RemoteImage, scratch: Path, sizes: dict[Path, int]) -> None:
        self._remote, self.scratch, self._sizes = remote, scratch, sizes
        self.received, self._moved_at = 0, time.monotonic()

    def poll(self) -> None:
        now, received, total = time.monotonic(), 0, sum(self._sizes.values())
        for path in [*self._sizes, *self.scratch.glob("oci-put-blob*")]:
            with suppress(FileNotFoundError):
                received += path.stat().st_size
        if received != self.received:
            self.received, self._moved_at = received, now
        if now - self._moved_at > _STALL_SECONDS:
            raise MachineError(
                f"{self._remote.registry} has sent nothing for {_STALL_SECONDS} s",
                "check the network, and run the same command again; finished layers are kept",
            )
        if total and now - _DownloadProgress._last_line >= _SECONDS_BETWEEN_LINES:
            _DownloadProgress._last_line = now
            done = format_size(min(received, total))
            log.info("Pulling %s: %s of %s", self._remote.repository, done, format_size(total))


class Registries:
    """One series of requests. A registry that is down or limits the rate is asked no more in it."""

    def __init__(self, cache: ImageCache) -> None:
        self._cache = cache
        self._outages: dict[str, tuple[str, str]] = {}
        self._answers = count(1)

    def look_up(self, remote: RemoteImage, digest: str | None, *, anew: bool = False) -> Image:
        """Ask the registry, unless the answer is remembered. `anew` asks again what a tag names."""
        digest = digest or remote.digest
        if (digest or not anew) and (known := self._recall(remote, digest)):
            return known
        # One request gives the digest, the layers and the platform. Registries count each.
        source = remote.repository + (f"@{digest}" if digest else f":{remote.tag}")
        arguments = ["--command-timeout=90s", "inspect", "--no-tags", f"docker://{source}"]
        output = self._skopeo(remote, [*arguments, f"--tls-verify={not remote.is_loopback}"])
        if (answers := next(self._answers)) % _LOOKUPS_BETWEEN_LINES == 0:
            log.info("Looked up %d images.", answers)
        try:
            inspected = _Inspected.model_validate_json(output)
        except ValueError:
            raise MachineError("its digests are not SHA-256", "build it again") from None
        require_platform(f"{inspected.Os}/{inspected.Architecture}")
        if not (image := self._recall(remote, inspected.Digest)):
            rows = inspected.LayersData or ()
            layers = tuple(ImageLayer(digest=row.Digest, size=row.Size) for row in rows)
            image = Image(digest=inspected.Digest, layers=layers)
            write_atomic(self._record_path(image.digest), image.model_dump_json())
        if not digest:
            write_atomic(self._tag_path(remote), image.digest)
        return image

    def download(self, remote: RemoteImage, image: Image) -> Image:
        """Download what the cache lacks of `image`, and return its complete record."""
        shelf, sizes = self._cache.downloads, {layer.name: layer.size for layer in image.layers}
        with shelf.making(sizes) as missing, shelf.locks() as locks:
            locks.wait_for(image.digest)
            image = self._recall(remote, image.digest) or image
            if missing or not image.is_complete:
                sizes = {name: size for name, size in sizes.items() if name in missing}
                # The copy is in OCI's format, so its own digest may be another.
                copy = self._copy(remote, image.digest, sizes)
                image = copy.model_copy(update={"digest": image.digest})
                write_atomic(self._record_path(image.digest), image.model_dump_json())
        return image

    def forget_tags(self) -> None:
        for path in self._cache.folder.glob("tags/[!.]*"):
            path.unlink(missing_ok=True)

    def _copy(self, remote: RemoteImage, digest: str, sizes: dict[str, int]) -> Image:
        """skopeo skips a layer that is there. Any other it checks, and then renames into place."""
        shelf = self._cache.downloads
        arguments = ["copy", "--quiet", "--remove-signatures"]
        arguments += ["--dest-oci-accept-uncompressed-layers"]
        arguments += [f"--dest-shared-blob-dir={shelf.folder}"]
        arguments += [f"--src-tls-verify={not remote.is_loopback}"]
        arguments += [f"docker://{remote.repository}@{digest}", "oci:."]
        with taking(_download_slots), shelf.scratch() as scratch:
            self._cache.reserve(shelf, sizes)
            files = {shelf.data / name: size for name, size in sizes.items()}
            self._skopeo(remote, arguments, _DownloadProgress(remote, scratch, files))
            return read_image(shelf.data, digest_in_layout(scratch, ""))

    def _skopeo(
        self, remote: RemoteImage, arguments: list[str], progress: _DownloadProgress | None = None
    ) -> str:
        if outage := self._outages.get(remote.registry):
            raise MachineError(*outage)
        skopeo, env, start = program("skopeo"), dict(os.environ), time.monotonic()
        # With no such variable skopeo reads this login, and fails if root has closed its folder.
        if not os.access(f"/run/containers/{os.getuid()}/auth.json", os.R_OK):
            env.setdefault("XDG_RUNTIME_DIR", str(self._cache.folder))
        command = [str(skopeo), "--insecure-policy", *arguments, f"--retry-times={_RETRIES}"]
        if progress:
            ended = run(command, env=env, folder=progress.scratch, each_poll=progress.poll)
        else:
            ended = run(command, env=env)
        if ended.code == 0:
            return ended.output
        cause = f"{remote.registry} did not give it: {ended.cause}"
        if ended.code == _NOT_FOUND:
            self._tag_path(remote).unlink(missing_ok=True)  # The tag may have moved.
            raise MachineError(cause, "check its name, and its tag or digest")
        log_in = f"{skopeo} login --compat-auth-file ~/.docker/config.json {remote.registry}"
        if is_limited := re.search("too ?many ?requests", ended.cause, re.IGNORECASE):
            fix = f"this is a rate limit; run the same command again later, or log in: {log_in}"
        else:
            fix = (
                "check the name, the network and the disk. With no network, run overt env pull "
                f"first on a machine that shares this cache. For a private image, log in: {log_in}"
            )
        is_slow = time.monotonic() - start > _SLOW_FAILURE_SECONDS
        if is_limited or (is_slow and not (progress and progress.received)):
            skipped = f"{remote.registry} was not asked, as it has just failed: {ended.cause}"
            self._outages[remote.registry] = skipped, fix
        raise MachineError(cause, fix)

    def _recall(self, remote: RemoteImage, digest: str | None) -> Image | None:
        try:
            record = self._record_path(digest or self._tag_path(remote).read_text())
            return Image.model_validate_json(record.read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def _record_path(self, digest: str) -> Path:
        return self._cache.folder / "records" / PLATFORM / f"{digest.removeprefix('sha256:')}.json"

    def _tag_path(self, remote: RemoteImage) -> Path:
        tagged = f"{remote.repository}:{remote.tag}"
        return self._cache.folder / "tags" / hashlib.sha256(tagged.encode()).hexdigest()
