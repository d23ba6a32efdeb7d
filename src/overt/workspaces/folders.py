"""The folder that each workspace has on this machine."""

import fcntl
import os
import socket
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from overt.errors import MachineError
from overt.workspaces.keeper import remove

SHARED = "shared"
"""The subfolder that a workspace sees, read-only, as /.overt."""
DISK_FIX = "free some space there, or set TMPDIR to a folder on a larger local disk"
_FULL_BYTES = 16 << 20
_FULL_FILES = 16


def new_folder() -> tuple[Path, int]:
    """Make a folder, and return it with its lock. The folder is safe while that is open."""
    # Other machines may share the temporary folder, and do not see this one's locks.
    prefix = f"overt-workspace-{socket.gethostname()}_"
    _remove_abandoned(tempfile.gettempdir(), prefix)
    folder = Path(tempfile.mkdtemp(prefix=prefix)).resolve()
    lock = os.open(folder, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    (folder / SHARED).mkdir()
    (folder / SHARED).chmod(0o755)
    return folder, lock


@cache
def _remove_abandoned(parent: str, prefix: str) -> None:
    """Remove the folders whose keepers were killed, as when a scheduler ends a whole job."""
    # A folder gets its subfolder only once it is locked.
    for shared in Path(parent).glob(f"{prefix}*/{SHARED}"):
        with suppress(OSError):
            lock = os.open(shared.parent, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                if os.fstat(lock).st_uid == os.geteuid():
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove(str(shared.parent))
            finally:
                os.close(lock)


def require_space(disk: Path) -> None:
    """Raise if the disk that holds this folder is full."""
    free = os.statvfs(disk)
    if free.f_bavail * free.f_frsize < _FULL_BYTES or (
        free.f_files and free.f_favail < _FULL_FILES
    ):
        raise MachineError(f"the disk of {disk}, to which workspaces write, is full", DISK_FIX)
