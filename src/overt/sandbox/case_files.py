"""Hands a program's cases to its tests as a file, so that no process has to hold them all."""

import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterable
from typing import IO

from overt.errors import MachineError

_ONE_AT_A_TIME = threading.Lock()
"""A single case may take a hundred megabytes while it is decoded."""


class CaseFile:
    """An unnamed file of pickles: the number of cases, and then each case.

    It is written on first use, and is gone once nothing refers to it.
    """

    def __init__(self, cases: Iterable[object]) -> None:
        self._cases = cases
        self._written: tuple[IO[bytes], int] | None = None

    def written(self) -> tuple[IO[bytes], int]:
        """The file, and the number of cases in it."""
        if self._written is None:
            with _ONE_AT_A_TIME:
                self._written = self._written or self._write()
        return self._written

    def _write(self) -> tuple[IO[bytes], int]:
        try:
            file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, file.close)
            count = 0
            file.write(_pickled_count(count))
            for case in self._cases:
                pickle.dump(case, file, 5)
                count += 1
            file.seek(0)
            file.write(_pickled_count(count))
            file.flush()
        except OSError as error:
            raise MachineError(
                f"cannot store a problem's cases in {tempfile.gettempdir()}: {error}",
                "make room there, or choose another folder with TMPDIR",
            ) from None
        return file, count


def _pickled_count(count: int) -> bytes:
    """A pickle whose length is the same for any count, so that it can be written over."""
    return pickle.BININT + count.to_bytes(4, "little") + pickle.STOP
