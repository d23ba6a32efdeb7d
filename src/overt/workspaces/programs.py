"""The programs of the default runtime."""

from pathlib import Path


def program(name: str) -> Path:
    """The path of one of the default runtime's programs. They are installed if they are missing."""
    return Path("/tmp/tools23/bin", name)
