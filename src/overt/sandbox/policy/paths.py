"""What a confined program may read."""

import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

_SYSTEM = """
    /bin /lib /lib64 /usr/bin /usr/lib /usr/lib64 /usr/local/lib /usr/share/zoneinfo /nix/store
    /etc/ld.so.cache /etc/localtime /etc/mime.types /dev/zero /dev/random /dev/urandom
    /proc/cpuinfo /proc/meminfo /proc/stat /sys/devices/system/cpu
"""
_TOOLCHAINS = """
    /sbin /usr/sbin /usr/libexec /usr/include /usr/share /usr/local/bin /usr/local/include
    /etc/alternatives /proc /sys/fs/cgroup
"""
_IN_PREFIX = ("lib", "lib64", "pyvenv.cfg")
_PACKAGES_WITH_ANSWERS = ("overt", "human_eval", "evalplus")


@cache
def import_path() -> tuple[str, ...]:
    """The standard library and the installed packages; no folder of the user's own code."""
    standard = Path(sysconfig.get_path("stdlib"))
    folders = [standard, Path(sysconfig.get_config_var("DESTSHARED") or standard)]
    folders += [Path(path) for path in sys.path if Path(path).name == "lib-dynload"]
    installed = {*site.getsitepackages(), site.getusersitepackages()}
    folders += [Path(path) for path in sys.path if path in installed]
    return tuple(dict.fromkeys(str(folder) for folder in folders if folder.is_dir()))


def readable_by_python(hidden: Iterable[Path]) -> tuple[str, ...]:
    libraries = [
        f"{prefix}/{name}" for prefix in (sys.prefix, sys.base_prefix) for name in _IN_PREFIX
    ]
    return _without([*_SYSTEM.split(), *import_path(), *libraries, sys.executable], hidden)


@cache
def readable_by_commands(
    extra: tuple[str | Path, ...], hidden: tuple[Path, ...]
) -> tuple[str, ...]:
    return _without([*_SYSTEM.split(), *_TOOLCHAINS.split(), *extra], hidden)


def _without(paths: Iterable[str | Path], hidden: Iterable[Path]) -> tuple[str, ...]:
    secret = [*_packages_with_answers(), *(path.resolve() for path in hidden)]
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
