"""The settings of a workspace."""

from overt.errors import ConfigError, did_you_mean, suggestions
from overt.settings.base import Settings
from overt.settings.declarations import Range, setting
from overt.settings.layers import Entry, show
from overt.settings.resolution import Resolution

MEMORY_MB = 8 * 1024
"""A workspace's default `memory_mb`."""
RUNTIMES = ("rootless", "docker", "podman", "apptainer")
"""Those that run a `Workspace`."""


class WorkspaceSettings(Settings, topic="workspaces"):
    """What runs the workspaces of a task such as SWE-bench, and what they may reach."""

    runtime: str = setting(
        "rootless",
        "rootless (no daemon, no root), docker, podman or apptainer; for Harbor, also its clouds",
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


def check_runtime(runtime: Entry) -> None:
    """Refuse a runtime that runs no `Workspace`. Only Harbor's tasks have others."""
    if runtime.value not in RUNTIMES:
        raise ConfigError(
            f"runtime is {show(runtime.value)}, but it must be one of {', '.join(RUNTIMES)}"
            f"\n  set by: {runtime.where}",
            did_you_mean(suggestions(runtime.value, RUNTIMES)) or "only Harbor's tasks have others",
        )
