"""The programs that pull images, and those of the default runtime."""

from functools import cache
from pathlib import Path

from overt.workspaces.conda import CondaEnvironment

PROGRAMS = CondaEnvironment(
    "workspace",
    download_gb=0.1,
    disk_gb=0.2,
    programs=("bubblewrap>=0.11", "skopeo>=1.22,<2", "slirp4netns"),
    # util-linux asks for a Python, which none of its programs needs.
    alone=("util-linux>=2.40",),
)


@cache
def program(name: str) -> Path:
    """The path of one of these programs. They are installed if they are missing."""
    if PROGRAMS.state != "built":
        PROGRAMS.build(wait=True)
    return PROGRAMS.location / name
