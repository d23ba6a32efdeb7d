"""Caches what a toolchain builds once, such as precompiled headers. Programs can only read it."""

import hashlib
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import filelock
import platformdirs

from overt.errors import MachineError
from overt.sandbox.languages.row import BuildCache
from overt.sandbox.languages.search import Installation


def cache_root() -> Path:
    return platformdirs.user_cache_path("overt") / "toolchains"


def cached(cache: BuildCache, installation: Installation, build: Callable[[Path], None]) -> Path:
    """The folder for `cache`. If it does not exist yet, `build(path)` creates it, under a lock."""
    root = cache_root().resolve()
    target = root / _key(cache, installation)
    try:
        if not target.is_dir():
            root.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(f"{target}.lock"):
                _build_once(target, build)
    except OSError as error:
        raise MachineError(
            f"cannot write a build cache in {root}: {error}",
            "make room there, or set XDG_CACHE_HOME to a folder that you can write",
        ) from None
    return target


def _key(cache: BuildCache, installation: Installation) -> str:
    """Changes with the recipe, and with any upgrade of the tools or the crates."""
    paths = [*map(Path, installation.tools.values())]
    if installation.library and (crate := Path(installation.library)).is_dir():
        paths += sorted(crate.parent.iterdir())  # A build also reads the crates beside it.
    modified = [(str(path), path.stat().st_mtime_ns) for path in paths if path.exists()]
    facts = repr((cache, modified, installation.version, installation.library))
    return f"{next(iter(installation.tools))}-{hashlib.sha256(facts.encode()).hexdigest()[:16]}"


def _build_once(target: Path, build: Callable[[Path], None]) -> None:
    if target.is_dir():
        return
    scratch = Path(tempfile.mkdtemp(dir=target.parent))
    try:
        build(scratch / "cache")
        (scratch / "cache").rename(target)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
