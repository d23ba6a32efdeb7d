"""What a confined program may read."""

import importlib.util
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from overt.sandbox.interpreter import Interpreter

_SYSTEM = """
    /bin /lib /lib64 /usr/bin /usr/lib /usr/lib64 /usr/local/lib /usr/share/zoneinfo /nix/store
    /etc/ld.so.cache /etc/localtime /etc/mime.types /dev/zero /dev/random /dev/urandom
    /proc/cpuinfo /proc/meminfo /proc/stat /sys/devices/system/cpu
"""
_TOOLCHAINS = """
    /sbin /usr/sbin /usr/libexec /usr/include /usr/share /usr/local/bin /usr/local/include
    /etc/alternatives /proc /sys/fs/cgroup
"""
_IN_PREFIX = ("lib", "lib64", "pyvenv.cfg", "share/zoneinfo")
_PACKAGES_WITH_ANSWERS = ("overt", "human_eval", "evalplus")


def readable_by_python(
    interpreter: Interpreter, extra: Iterable[str], hidden: Iterable[Path], covered: Collection[str]
) -> tuple[str, ...]:
    """What a Python program may read. Folders that are `covered` by a mount need no exception."""
    prefixes = (interpreter.prefix, interpreter.base_prefix)
    own = [f"{prefix}/{name}" for prefix in prefixes for name in _IN_PREFIX]
    own += [*interpreter.import_path, interpreter.executable]
    secret = [*hidden, *map(Path, answers_among(interpreter))]
    return _without([*_SYSTEM.split(), *own, *extra], secret, covered)


def answers_among(interpreter: Interpreter) -> tuple[str, ...]:
    """The interpreter's packages that hold a benchmark's answers."""
    paths = (Path(f, name) for f in interpreter.import_path for name in _PACKAGES_WITH_ANSWERS)
    return tuple(str(path.resolve()) for path in paths if path.is_dir())


def to_cover(
    interpreter: Interpreter, readable: Iterable[str], hidden: Iterable[Path]
) -> tuple[str, ...]:
    """The folders of answers to hide under an empty mount, where there is no Landlock.

    A folder that holds a `readable` path stays, as programs could not start without it.
    """
    cache = user_cache_path("overt")
    folders = [*hidden, *map(Path, answers_among(interpreter)), *_packages_with_answers()]
    folders += [cache / "data", cache / "references"]
    needed = [*map(Path, readable)]
    return tuple(
        str(folder)
        for folder in dict.fromkeys(folder.resolve() for folder in folders)
        if not any(path.is_relative_to(folder) for path in needed)
    )


@cache
def readable_by_commands(
    extra: tuple[str | Path, ...], hidden: tuple[Path, ...]
) -> tuple[str, ...]:
    return _without([*_SYSTEM.split(), *_TOOLCHAINS.split(), *extra], hidden)


def _without(
    paths: Iterable[str | Path], hidden: Iterable[Path], covered: Collection[str] = ()
) -> tuple[str, ...]:
    secret = [*_packages_with_answers(), *(path.resolve() for path in hidden)]
    secret = [path for path in secret if str(path) not in covered]
    roots = dict.fromkeys(Path(path).resolve() for path in paths)
    return tuple(dict.fromkeys(path for root in roots for path in _around(root, secret)))


def _around(path: Path, secret: list[Path]) -> Iterator[str]:
    """Yield paths that cover `path` except for the `secret` folders in it.

    Landlock has no deny rule, so a folder that holds a secret is allowed entry by entry. The folder
    itself gets a final slash, which allows only listing it, as imports need.
    """
    inside = [other for other in secret if other.is_relative_to(path)]
    if not inside:
        yield str(path)
    elif path not in inside and path.is_dir():
        yield f"{path}/"
        for entry in path.iterdir():
            if not entry.is_symlink():
                yield from _around(entry, inside)


@cache
def _packages_with_answers() -> list[Path]:
    specs = filter(None, map(importlib.util.find_spec, _PACKAGES_WITH_ANSWERS))
    return [Path(path).resolve() for s in specs for path in s.submodule_search_locations or ()]
