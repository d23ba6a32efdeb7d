"""This machine's images."""

import logging
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple, TypeVar

from overt.errors import InputError, MachineError, OvertError, in_one_line
from overt.workspaces.images.cache import MORE_ROOM, ImageCache, folder_name, format_size
from overt.workspaces.images.children import in_parallel
from overt.workspaces.images.image import Image, digest_in_layout, read_image
from overt.workspaces.images.reference import DIGEST, LocalImage, RemoteImage, parse_reference
from overt.workspaces.images.registry import DOWNLOADS_AT_ONCE, Registries
from overt.workspaces.images.unpacking import parts_of, require_overlay, unpack
from overt.workspaces.spec import Survey

log = logging.getLogger(__name__)

Answer = TypeVar("Answer")

_LOOKUPS_AT_ONCE = 16
_IMAGES_BETWEEN_LINES = 10


class Unpacked(NamedTuple):
    """An image on disk, which nothing may change."""

    digest: str
    layers: tuple[Path, ...]
    """The folders that an overlay mount joins, lowest first."""
    env: Mapping[str, str]
    workdir: str


def survey(images: Mapping[str, str | None], runtime: str, cache_gb: float) -> Survey:
    """Find each image, at the given digest if there is one. Say the download's size, and raise
    if the disk is too small. Nothing large is downloaded."""
    with _as_fault("the images"):
        cache = ImageCache()
        found, faults = _find_all(cache, images)
        if runtime != "docker":  # Docker's daemon pulls and keeps its own.
            incomplete = _incomplete(cache, found).values()
            # Downloads give way to one another, so a run needs room for only the largest.
            largest = max((cache.missing_bytes(image) for image in incomplete), default=0)
            _announce(cache, incomplete)
            cache.check_disk(found.values(), largest, cache_gb)
    return Survey({reference: image.digest for reference, image in found.items()}, faults)


def missing_bytes(references: Collection[str]) -> tuple[int, dict[str, str]]:
    """Give the size of what the cache lacks of these images, and the fault of each not found."""
    with _as_fault("the images"):
        cache = ImageCache()
        found, faults = _find_all(cache, dict.fromkeys(references))
        return cache.missing_bytes(*_incomplete(cache, found).values()), faults


def pull(references: Collection[str], cache_gb: float) -> dict[str, str]:
    """Download these images, unpack none, and return the fault of each that failed.

    If all are there already, each tag is looked up again. Otherwise none is, so that a pull which
    meets a rate limit gets further each time.
    """
    with _as_fault("the images"):
        cache, unpinned = ImageCache(), dict.fromkeys(references)
        known, faults = _find_all(cache, unpinned)
        if not (faults or _incomplete(cache, known)):
            known, faults = _find_all(cache, unpinned, anew=True)
        with cache.downloads.using(
            layer.name for image in known.values() for layer in image.layers
        ):
            incomplete, pulled = _incomplete(cache, known), count(1)
            registries = Registries(cache)
            _announce(cache, incomplete.values())
            cache.check_disk(known.values(), cache.missing_bytes(*incomplete.values()), cache_gb)

            def download(reference: str, source: LocalImage | RemoteImage) -> None:
                assert isinstance(source, RemoteImage)
                registries.download(source, incomplete[reference])
                if (done := next(pulled)) % _IMAGES_BETWEEN_LINES == 0:
                    log.info("Pulled %d of %d images.", done, len(incomplete))

            return faults | _for_each(incomplete, download, DOWNLOADS_AT_ONCE)[1]


@contextmanager
def unpacked(
    image: str, digest: str | None, cache_gb: float, *, flat: bool = False
) -> Iterator[Unpacked]:
    """Pull and unpack the image if need be, and keep it until the end. `flat` gives one layer."""
    source = parse_reference(image)
    with ExitStack() as held:
        with _as_fault(f"the image {image}"):
            cache = ImageCache()
            held.callback(_trim_after_use, cache, cache_gb)
            found = _find(registries := Registries(cache), source, digest)
            held.enter_context(cache.downloads.using(layer.name for layer in found.layers))
            if isinstance(source, RemoteImage) and not found.is_complete:
                require_overlay(cache)
                found = registries.download(source, found)
            parts = parts_of(cache, found, flat=flat)
            names = [folder_name(part.digest) for part in parts]
            held.enter_context(cache.unpacked.using(names))
            # Other images share the lowest layers, so those count as the most recent.
            held.callback(cache.unpacked.touch, names[::-1])
            if not all(map(cache.unpacked.has, names)):
                require_overlay(cache)
                if isinstance(source, RemoteImage):
                    registries.download(source, found)
                blobs = source.blobs if isinstance(source, LocalImage) else cache.downloads.data
                for part in parts:
                    unpack(cache, part, blobs)
                    cache.trim(cache_gb)
        folders = tuple(cache.unpacked.data / name for name in names)
        yield Unpacked(found.digest, folders, found.env, found.workdir)


def described(image: str, digest: str | None) -> Image:
    """What is known of an image. That is all of it, once a workspace has been opened on it."""
    with _as_fault(f"the image {image}"):
        return _find(Registries(ImageCache()), parse_reference(image), digest)


def prune() -> int:
    """Remove all that is not in use, forget what each tag named, and return the bytes freed."""
    with _as_fault("the images"):
        cache = ImageCache()
        Registries(cache).forget_tags()
        return cache.prune()


def _trim_after_use(cache: ImageCache, cache_gb: float) -> None:
    if cache.was_over_budget:
        with _as_fault("the images"):
            cache.trim(cache_gb)


def _find(
    registries: Registries,
    source: LocalImage | RemoteImage,
    digest: str | None,
    *,
    anew: bool = False,
) -> Image:
    if digest and not re.fullmatch(DIGEST, digest):
        raise InputError(f"{digest!r} is not a digest", "write sha256: and 64 hexadecimal digits")
    if isinstance(source, RemoteImage):
        return registries.look_up(source, digest, anew=anew)
    return read_image(source.blobs, digest or digest_in_layout(source.folder, source.tag))


def _find_all(
    cache: ImageCache, images: Mapping[str, str | None], *, anew: bool = False
) -> tuple[dict[str, Image], dict[str, str]]:
    registries = Registries(cache)

    def find(reference: str, source: LocalImage | RemoteImage) -> Image:
        return _find(registries, source, images[reference], anew=anew)

    return _for_each(images, find, _LOOKUPS_AT_ONCE)


def _for_each(
    references: Collection[str],
    function: Callable[[str, LocalImage | RemoteImage], Answer],
    threads: int,
) -> tuple[dict[str, Answer], dict[str, str]]:
    """Call `function` for all at once. Return its answers and its faults, by reference."""
    answers, faults = {}, {}

    def call(reference: str) -> None:
        try:
            source = parse_reference(reference)
            with _as_fault(f"the image {reference}"):
                answers[reference] = function(reference, source)
        except OvertError as error:
            faults[reference] = in_one_line(error)

    in_parallel(call, references, threads)
    return answers, {
        reference: faults[reference] for reference in references if reference in faults
    }


def _incomplete(cache: ImageCache, images: Mapping[str, Image]) -> dict[str, Image]:
    """Those of registries' images that have not been pulled whole."""
    return {
        reference: image
        for reference, image in images.items()
        if isinstance(parse_reference(reference), RemoteImage)
        and (not image.is_complete or cache.missing_bytes(image))
    }


def _announce(cache: ImageCache, images: Collection[Image]) -> None:
    if size := cache.missing_bytes(*images):
        log.info(
            "%s to download for %s, into %s, which has %s free.",
            format_size(size),
            "1 image" if len(images) == 1 else f"{len(images)} images",
            cache.folder,
            format_size(cache.downloads.free_bytes()),
        )


@contextmanager
def _as_fault(subject: str) -> Iterator[None]:
    """Name `subject` in any fault, and make the disk's errors faults too."""
    try:
        yield
    except MachineError as error:
        raise MachineError(f"cannot use {subject}: {error.message}", error.hint) from error
    except OSError as error:
        fix = f"check that the cache can be written and locked; {MORE_ROOM}"
        raise MachineError(f"cannot use {subject}: {error}", fix) from error
