"""Runs a benchmark's reference solution once, confined, and caches its results on disk."""

import hashlib
import os
import platform
import re
import shutil
import tempfile
import zlib
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from typing import IO

from platformdirs import user_cache_path

from overt.errors import MachineError
from overt.records import Program
from overt.sandbox.inside.messages import MB, ResourceLimits
from overt.sandbox.interpreter import Interpreter, inherited_variables
from overt.sandbox.python import run_python
from overt.sandbox.worker import WorkerPool

# What a reference returns must not depend on the limits of the run that first needed it.
_LIMITS = ResourceLimits(cpu_seconds=900, memory_mb=8192, file_mb=4096)
_CHECKSUM_BYTES = 4
_CPU_INFO = Path("/proc/cpuinfo")


def values_path(oracle: Program, interpreter: Interpreter) -> Path:
    """Where the values of `oracle` are cached."""
    python = (interpreter.digest, inherited_variables())
    digest = hashlib.sha256(repr((_machine(), python, oracle.script)).encode())
    for text in (oracle.code, oracle.setup, oracle.tests, oracle.entry_point or ""):
        digest.update(hashlib.sha256(text.encode(errors="surrogatepass")).digest())
    return user_cache_path("overt") / "references" / digest.hexdigest()


@cache
def _machine() -> tuple[object, ...]:
    """What the values depend on: floats on libc, and time limits on the processor."""
    info = _CPU_INFO.read_text() if _CPU_INFO.exists() else ""
    processors = sorted(set(re.findall(r"(?m)^(?:model name|CPU part)\s*:(.*)", info)))
    return platform.libc_ver(), platform.machine(), processors


def cached_values(pool: WorkerPool, oracle: Program) -> Path:
    """The file of the values that `oracle` records. Run it first, if that is missing or damaged."""
    path = values_path(oracle, pool.interpreter)
    if _is_intact(path):
        return path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with pool.borrow() as worker, tempfile.TemporaryFile(dir=path.parent) as values:
            outcome = run_python(worker, oracle, _LIMITS, values)
            if outcome.status != "passed":
                raise MachineError(
                    f"the reference for {oracle.entry_point} gave no expected values "
                    f"({outcome.status}): {outcome.output}",
                    f"check the free memory, and the room in {path.parent}",
                )
            _store(values, path)
    except OSError as error:
        raise MachineError(
            f"cannot cache a reference's values in {path.parent}: {error}",
            "make room there, or choose another folder with XDG_CACHE_HOME",
        ) from None
    return path


def _is_intact(path: Path) -> bool:
    """Whether the file matches its final checksum. A damaged one would fail right answers."""
    try:
        with path.open("rb") as file:
            return _checksum(file, path.stat().st_size - _CHECKSUM_BYTES) == file.read()
    except OSError:
        return False


def opened(path: Path | None) -> AbstractContextManager[IO[bytes] | None]:
    try:
        return path.open("rb", buffering=0) if path else nullcontext()
    except OSError as error:
        hint = "the same command computes them again"
        raise MachineError(f"cannot read a reference's values: {error}", hint) from None


def _store(values: IO[bytes], path: Path) -> None:
    """Add the checksum, and copy the unnamed file, which a kill cannot leave behind, to `path`."""
    size = values.seek(0, os.SEEK_END)
    values.seek(0)
    values.write(_checksum(values, size))
    values.seek(0)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as copy:
        try:
            shutil.copyfileobj(values, copy)
            copy.flush()
            Path(copy.name).replace(path)
        finally:
            Path(copy.name).unlink(missing_ok=True)


def _checksum(file: IO[bytes], size: int) -> bytes:
    value = zlib.crc32(b"overt")
    for start in range(0, size, MB):
        value = zlib.crc32(file.read(min(MB, size - start)), value)
    return value.to_bytes(_CHECKSUM_BYTES)
