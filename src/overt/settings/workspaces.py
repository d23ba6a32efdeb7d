"""The settings of a workspace."""

from typing import Literal

from overt.settings.base import Settings
from overt.settings.declarations import Range, setting
from overt.settings.resolution import Resolution

MEMORY_MB = 8 * 1024
"""A workspace's default `memory_mb`."""


class WorkspaceSettings(Settings, topic="workspaces"):
    """What runs the workspaces of a task such as SWE-bench, and what they may reach."""

    runtime: Literal["rootless", "docker", "podman", "apptainer"] = setting(
        "rootless",
        "What runs a workspace; rootless needs no daemon and no root",
        effect="score",
        scopes=("permission",),
    )
    network: bool = setting(
        False, "Let a workspace reach other hosts", effect="score", scopes=("permission",)
    )
    image_cache_gb: float = setting(
        30.0,
        "Gigabytes of disk that unpacked images may take",
        Range(above=0),
        effect="none",
        scopes=("machine",),
    )

    @classmethod
    def _reconcile(cls, resolution: Resolution) -> None:
        if resolution["runtime"] != "docker":
            return
        resolution.annotate("image_cache_gb", "Docker keeps its own images", active=False)
        if resolution.by_user("image_cache_gb"):
            resolution.refuse(
                "image_cache_gb is set, but Docker keeps its own images",
                ["image_cache_gb", "runtime"],
                "remove it, or choose another runtime",
            )
