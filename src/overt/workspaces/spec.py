"""What a workspace is made of, and what a runtime says of itself."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class WorkspaceSpec:
    """One workspace. All but the first two fields are the settings of those names."""

    image: str
    digest: str | None
    """The image's manifest. None takes the one that the reference names now."""
    runtime: str
    network: bool
    memory_mb: int
    image_cache_gb: float


class RuntimeFacts(NamedTuple):
    """The fields `runtime` and `limits` of a `WorkspaceRecord`."""

    runtime: str
    limits: Mapping[str, str]


class Survey(NamedTuple):
    """By reference, the digest of each image that was found, and the fault of each other."""

    digests: dict[str, str]
    faults: dict[str, str]
