"""Turns layers into the lower folders of an overlay mount.

skopeo unpacks each layer as an image of its own, inside a user namespace. So it needs no root, it
marks deletions as bubblewrap's overlay reads them, and it can write only to a scratch folder.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from threading import Semaphore
from typing import NamedTuple, TypeAlias

from overt.errors import MachineError
from overt.workspaces.images.cache import GROWTH, ImageCache, folder_name
from overt.workspaces.images.children import Ended, run, taking
from overt.workspaces.images.image import PLATFORM, Image, ImageLayer
from overt.workspaces.programs import program

_OPTION_BYTES = 3000
"""What the lower folders may take of the 4,096 bytes that a mount's options can have."""
_OCI = "application/vnd.oci.image"
_STORAGE = "[overlay@/scratch/storage+/scratch/run:overlay.ignore_chown_errors=true]layer"
_slots = Semaphore(min(os.cpu_count() or 1, 8))


class Merged(NamedTuple):
    """Several layers in one plain folder."""

    parts: tuple["Part", ...]

    @property
    def digest(self) -> str:
        return hashlib.sha256(" ".join(part.digest for part in self.parts).encode()).hexdigest()


Part: TypeAlias = ImageLayer | Merged


def parts_of(cache: ImageCache, image: Image, *, flat: bool) -> list[Part]:
    """The image's folders, lowest first. The lowest are merged if one mount cannot take all."""
    # A mount refuses the same folder twice, and the higher one hides all of the lower.
    from_the_top = {layer.digest: layer for layer in reversed(image.layers)}
    parts: list[Part] = [*reversed(from_the_top.values())]
    option = b":/oldroot" + bytes(cache.unpacked.data / folder_name(image.digest))
    most = max(2, _OPTION_BYTES // len(option))
    while len(parts) > most:
        parts[:most] = [Merged(tuple(parts[:most]))]
    return [Merged(tuple(parts))] if flat else parts


def require_overlay(cache: ImageCache) -> None:
    """Raise unless this machine can unpack layers in the cache."""
    with cache.unpacked.scratch() as scratch:
        lower, upper, work = folders = [scratch / name for name in ("lower", "upper", "work")]
        for folder in folders:
            folder.mkdir()
        mount: list[str | Path] = ["--overlay-src", lower, "--overlay", upper, work, "/overlay"]
        if not (mounted := _confined(scratch, mount, ["true"])).code:
            return
        if (started := _confined(scratch, [], ["true"])).code:
            raise MachineError(
                f"unpacking needs a user namespace, which this machine refuses: {started.cause}",
                "have an administrator allow them; overt doctor says more",
            )
    link = cache.folder / "unpacked"
    raise MachineError(
        f"overlay mounts do not work in {cache.unpacked.folder}: {mounted.cause}. They need "
        "Linux 5.11, and a local file system such as ext4 or XFS; not NFS, Lustre or an overlay",
        f"set XDG_CACHE_HOME to a folder on such a disk, or replace {link} with a link to one",
    )


def unpack(cache: ImageCache, part: Part, blobs: Path) -> None:
    """Make the folder of `part` unless it is there. `blobs` holds the layers' archives."""
    shelf, name = cache.unpacked, folder_name(part.digest)
    with shelf.making([name]) as missing:
        if not missing:
            return
        lower_parts = part.parts if isinstance(part, Merged) else ()
        lower_names = [folder_name(lower.digest) for lower in lower_parts]
        with shelf.using(lower_names):
            for lower in lower_parts:
                unpack(cache, lower, blobs)
            with taking(_slots), shelf.scratch() as scratch:
                if isinstance(part, Merged):
                    folder = _merge(cache, name, lower_names, scratch)
                else:
                    folder = _extract(cache, part, blobs, scratch)
                inside = "/scratch" / folder.relative_to(scratch)
                kilobytes = _checked(_confined(scratch, [], ["du", "-sk", inside])).split()[0]
                shelf.record({name: 1024 * int(kilobytes)})
                folder.chmod(0o755)
                folder.rename(shelf.data / name)
            shelf.touch(lower_names[::-1])


def _merge(cache: ImageCache, name: str, lower_names: Sequence[str], scratch: Path) -> Path:
    shelf = cache.unpacked
    cache.reserve(shelf, {name: sum(e.size for e in shelf.entries() if e.name in lower_names)})
    mount = [word for lower in lower_names for word in ("--overlay-src", f"{shelf.data / lower}")]
    copy = ["cp", "-a", "/overlay", "/scratch/files"]
    _checked(_confined(scratch, [*mount, "--tmp-overlay", "/overlay"], copy))
    return scratch / "files"


def _extract(cache: ImageCache, layer: ImageLayer, blobs: Path, scratch: Path) -> Path:
    # skopeo first makes a copy of the archive.
    cache.reserve(cache.unpacked, {folder_name(layer.digest): (GROWTH + 1) * layer.size})
    _write_layout(layer, scratch / "image")
    options: list[str | Path] = ["--ro-bind", program("skopeo"), "/skopeo"]
    options += ["--ro-bind", blobs / layer.name, f"/scratch/image/blobs/sha256/{layer.name}"]
    # Its unpacker sees no /proc, and unless told would mark opaque folders as only root can.
    options += ["--setenv", "_CONTAINERS_USERNS_CONFIGURED", "done"]
    copy = ["/skopeo", "--insecure-policy", "--tmpdir=/scratch", "copy", "--quiet"]
    copy += ["oci:/scratch/image", f"containers-storage:{_STORAGE}"]
    _checked(_confined(scratch, options, copy))
    [folder] = scratch.glob("storage/overlay/*/diff")
    return folder


def _write_layout(layer: ImageLayer, folder: Path) -> None:
    """Describe an image that has only `layer`."""
    blobs = folder / "blobs" / "sha256"
    blobs.mkdir(parents=True)

    def add(kind: str, **document: object) -> dict[str, object]:
        content = json.dumps(document).encode()
        (blobs / (name := hashlib.sha256(content).hexdigest())).write_bytes(content)
        return {"mediaType": f"{_OCI}.{kind}", "digest": f"sha256:{name}", "size": len(content)}

    system, architecture = PLATFORM.split("/")
    files = {"type": "layers", "diff_ids": [layer.diff_id]}
    config = add("config.v1+json", os=system, architecture=architecture, rootfs=files)
    # skopeo tells the compression from the content.
    archive = {"mediaType": f"{_OCI}.layer.v1.tar", "digest": layer.digest, "size": layer.size}
    manifest = add("manifest.v1+json", schemaVersion=2, config=config, layers=[archive])
    (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [manifest]}))


def _confined(scratch: Path, more: Sequence[str | Path], command: Sequence[str | Path]) -> Ended:
    """Run `command` as the root of a user namespace, with `scratch` as /scratch."""
    options: list[str | Path] = ["--unshare-user", "--uid", "0", "--gid", "0", "--cap-add", "ALL"]
    for folder in ("/usr", "/bin", "/lib", "/lib64"):
        options += ["--ro-bind-try", folder, folder]
    options += ["--bind", "/proc", "/proc", "--dev-bind", "/dev/null", "/dev/null"]
    # With a PATH, skopeo could pick fuse-overlayfs, and mark deletions in that program's way.
    options += ["--bind", scratch, "/scratch", "--clearenv", "--setenv", "HOME", "/scratch"]
    return run([program("bwrap"), *options, *more, *command])


def _checked(ended: Ended) -> str:
    if ended.code:
        raise MachineError(
            f"a layer was not unpacked: {ended.cause}",
            "check the disk's free space. If the layer is damaged, run overt env prune, "
            "or build the image again",
        )
    return ended.output
