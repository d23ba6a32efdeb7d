"""What an image is made of, and how an OCI layout says so."""

import hashlib
import platform
from pathlib import Path
from typing import Annotated, TypeAlias, TypeVar

from pydantic import BaseModel, Field, ValidationError

from overt.errors import MachineError, some_of
from overt.workspaces.images.reference import DIGEST

Digest: TypeAlias = Annotated[str, Field(pattern=f"^{DIGEST}$")]
Document = TypeVar("Document", bound=BaseModel)

_ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
PLATFORM = f"linux/{_ARCHITECTURE}"
_TAG = "org.opencontainers.image.ref.name"
_MAKE_AGAIN = "check the path, or make the layout again"


class ImageLayer(BaseModel, frozen=True):
    """One archive of files. Its size is that of the download."""

    digest: Digest
    size: int
    diff_id: Digest | None = None
    """The digest of the archive when it is not compressed."""

    @property
    def name(self) -> str:
        return self.digest.removeprefix("sha256:")


class Image(BaseModel, frozen=True):
    """An image for this machine."""

    digest: Digest
    """What the reference names: a manifest, or an index of those for several platforms."""
    layers: tuple[ImageLayer, ...]
    env: dict[str, str] = {}
    workdir: str = "/"
    user: str = ""
    entrypoint: tuple[str, ...] = ()
    is_complete: bool = False
    """Whether those four and each `diff_id` are known. A registry's come with the pull."""


class _Platform(BaseModel):
    os: str
    architecture: str

    @property
    def name(self) -> str:
        return f"{self.os}/{self.architecture}"


class _Descriptor(BaseModel):
    digest: Digest
    size: int
    platform: _Platform | None = None
    annotations: dict[str, str] | None = None

    @property
    def tag(self) -> str:
        return (self.annotations or {}).get(_TAG, "")


class _Manifest(BaseModel):
    """A manifest or an index. Docker's and OCI's have the same fields."""

    manifests: list[_Descriptor] | None = None
    config: _Descriptor | None = None
    layers: list[_Descriptor] | None = None


class ImageProcess(BaseModel):
    """What an image's config gives its commands. Docker describes an image with the same keys."""

    Env: list[str] | None = None
    WorkingDir: str | None = None
    User: str | None = None
    Entrypoint: list[str] | None = None

    @property
    def env(self) -> dict[str, str]:
        return dict(variable.partition("=")[::2] for variable in self.Env or ())

    @property
    def workdir(self) -> str:
        return self.WorkingDir or "/"


class _RootFiles(BaseModel):
    diff_ids: list[Digest] | None = None


class _ImageConfig(_Platform):
    config: ImageProcess | None = None
    rootfs: _RootFiles


def require_platform(*offered: str) -> None:
    if PLATFORM not in offered:
        raise MachineError(
            f"it is made for {some_of(offered)}, and this machine is {PLATFORM}",
            "use a machine of that kind, or an image that is made for this one",
        )


def digest_in_layout(folder: Path, tag: str) -> str:
    """The digest that `tag` names. A layout of one image needs no tag."""
    entries = _parse(_Manifest, folder / "index.json").manifests or []
    chosen = [entry for entry in entries if tag in ("", entry.tag)]
    if len({entry.digest for entry in chosen}) == 1:
        return chosen[0].digest
    if len({entry.tag for entry in chosen}) == 1 and all(entry.platform for entry in chosen):
        return _for_this_machine(chosen)
    tags = sorted({entry.tag for entry in entries} - {""})
    raise MachineError(
        f"the layout has {len(chosen) or 'no'} images" + (f" with the tag {tag}" if tag else ""),
        f"end the reference with :TAG, for one of {some_of(tags)}" if tags else _MAKE_AGAIN,
    )


def read_image(blobs: Path, digest: str) -> Image:
    """Read the image `digest` from a folder of files that are named by their SHA-256."""

    def read(kind: type[Document], digest: str) -> Document:
        return _parse(kind, blobs / digest.removeprefix("sha256:"), is_blob=True)

    manifest = read(_Manifest, digest)
    while manifest.manifests:
        manifest = read(_Manifest, _for_this_machine(manifest.manifests))
    if not (manifest.config and manifest.layers):
        raise MachineError("it holds no files", "name an image that holds a shell")
    config = read(_ImageConfig, manifest.config.digest)
    require_platform(config.name)
    diff_ids, process = config.rootfs.diff_ids or [], config.config or ImageProcess()
    if len(diff_ids) != len(manifest.layers):
        raise MachineError("its manifest and its config list different layers", "build it again")
    layers = tuple(
        ImageLayer(digest=layer.digest, size=layer.size, diff_id=diff_id)
        for layer, diff_id in zip(manifest.layers, diff_ids, strict=True)
    )
    return Image(
        digest=digest,
        layers=layers,
        env=process.env,
        workdir=process.workdir,
        user=process.User or "",
        entrypoint=tuple(process.Entrypoint or ()),
        is_complete=True,
    )


def _for_this_machine(entries: list[_Descriptor]) -> str:
    """An entry that names no platform may be for any, and its config decides."""
    platforms = [entry.platform.name if entry.platform else PLATFORM for entry in entries]
    require_platform(*platforms)
    return entries[platforms.index(PLATFORM)].digest


def _parse(kind: type[Document], path: Path, *, is_blob: bool = False) -> Document:
    try:
        content = path.read_bytes()
        if is_blob and hashlib.sha256(content).hexdigest() != path.name:
            raise MachineError(f"{path} does not have the digest that names it", _MAKE_AGAIN)
        return kind.model_validate_json(content)
    except OSError as error:
        raise MachineError(f"cannot read {path}: {error.strerror}", _MAKE_AGAIN) from None
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join(map(str, [*first["loc"], first["msg"]]))
        raise MachineError(f"{path} is malformed: {cause}", _MAKE_AGAIN) from None
