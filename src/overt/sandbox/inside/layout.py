"""Says where the running interpreter keeps its files. It needs `site`, which fork servers lack."""

import site
import sys
import sysconfig
from pathlib import Path
from typing import Any


def describe() -> dict[str, Any]:
    """The fields of an `Interpreter`, as JSON values."""
    return {
        "executable": sys.executable,
        "version": sys.version,
        "prefix": sys.prefix,
        "base_prefix": sys.base_prefix,
        "import_path": _import_path(),
    }


def _import_path() -> list[str]:
    """The standard library and the installed packages; no folder of the user's own code."""
    standard = Path(sysconfig.get_path("stdlib"))
    folders = [standard, Path(sysconfig.get_config_var("DESTSHARED") or standard)]
    folders += [Path(path) for path in sys.path if Path(path).name == "lib-dynload"]
    installed = {*site.getsitepackages(), site.getusersitepackages()}
    # A .pth file may add an egg, or another folder among the packages.
    folders += [p for p in map(Path, sys.path) if any(map(p.is_relative_to, installed))]
    return list(dict.fromkeys(str(folder) for folder in folders if folder.exists()))
