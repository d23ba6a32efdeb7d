"""Reads an image's reference."""

import ipaddress
import re
from pathlib import Path
from typing import NamedTuple

from overt.errors import InputError

DIGEST = r"sha256:[0-9a-f]{64}"
_LABEL = r"[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?"
_WORD = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
# As for Docker, the first part is a host only if it has a dot or a port, or is localhost.
_REFERENCE = re.compile(
    rf"(?:(?=[^/]*[.:]|localhost/)"
    rf"(?P<registry>(?P<host>{_LABEL}(?:\.{_LABEL})*|\[[0-9a-fA-F:]+\])(?::[0-9]+)?)/)?"
    rf"(?P<path>{_WORD}(?:/{_WORD})*)(?::(?P<tag>\w[\w.-]{{0,127}}))?(?:@(?P<digest>{DIGEST}))?",
    re.ASCII,
)
_DOCKER_HUB = "docker.io"


class LocalImage(NamedTuple):
    """An image in a local OCI layout."""

    folder: Path
    tag: str
    """Empty if the reference has none."""

    @property
    def blobs(self) -> Path:
        return self.folder / "blobs" / "sha256"


class RemoteImage(NamedTuple):
    """An image in a registry."""

    registry: str
    repository: str
    """The whole name, which starts with the registry."""
    tag: str
    digest: str | None
    is_loopback: bool


def parse_reference(reference: str) -> LocalImage | RemoteImage:
    folder, _, tag = reference.removeprefix("oci:").partition(":")
    if reference.startswith("oci:") and folder and "\0" not in folder:
        return LocalImage(Path(folder).expanduser().absolute(), tag)
    if not (parts := _REFERENCE.fullmatch(reference)):
        raise InputError(
            f"{reference!r} is not an image's reference",
            "write [REGISTRY/]name[:TAG][@sha256:DIGEST] with the name in lower case, "
            "or oci:PATH[:TAG] for a local OCI layout",
        )
    registry, path = parts["registry"] or _DOCKER_HUB, parts["path"]
    if registry == _DOCKER_HUB and "/" not in path:
        path = f"library/{path}"
    tag, is_loopback = parts["tag"] or "latest", _is_loopback(parts["host"] or registry)
    return RemoteImage(registry, f"{registry}/{path}", tag, parts["digest"], is_loopback)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
