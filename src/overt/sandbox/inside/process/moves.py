"""Lets Python programs move files between their own folders under Landlock 1, which forbids it.

A move that the kernel refuses is done by copying, under the same guards.
"""

import errno
import os
from collections.abc import Callable
from functools import wraps
from typing import Any


def move_by_copying() -> None:
    """Patch `os.rename` and `os.replace`, on which `pathlib` and `shutil` build."""
    os.rename, os.replace = _with_copying(os.rename), _with_copying(os.replace)


def _with_copying(rename: Callable[..., None]) -> Callable[..., None]:
    @wraps(rename)
    def move(src: Any, dst: Any, **folder_fds: Any) -> None:
        try:
            return rename(src, dst, **folder_fds)
        except OSError as error:
            if error.errno != errno.EXDEV or any(folder_fds.values()):
                raise
        import shutil
        import tempfile

        # The last step is a real rename within one folder, so it treats `dst` as usual.
        source, target = os.fsdecode(src), os.path.normpath(os.fsdecode(dst))
        copy = tempfile.mktemp(dir=os.path.dirname(target) or ".")  # noqa: PTH120
        is_folder = os.path.isdir(source) and not os.path.islink(source)  # noqa: PTH112, PTH114
        remove: Callable[[str], None] = shutil.rmtree if is_folder else os.unlink
        if is_folder:
            shutil.copytree(source, copy, symlinks=True)
        else:
            shutil.copy2(source, copy, follow_symlinks=False)
        try:
            rename(copy, target)
        except OSError:
            remove(copy)
            raise
        return remove(source)

    return move
