"""Finds the interpreter that runs Python programs, and what is installed for it."""

import hashlib
import json
import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from overt.errors import InputError
from overt.records import PythonNeeds
from overt.sandbox.inside import layout

_OLDEST = (3, 10)
_PROBE_SECONDS = 120
_KEPT = ("PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE")
_MARK = "overt-interpreter:"
_FIX = "give python the path of a CPython 3.10 or later, such as .venv/bin/python"

# Overt need not be installed there, so its package is entered by hand. Skipping the `__init__`
# files above `inside` also keeps their imports out of every fork.
_BOOT = """
import sys
del sys.path[0]
for name in ("overt", "overt.sandbox"):
    sys.modules[name] = type(sys)(name)
    sys.modules[name].__path__ = [sys.argv[1] + "/" + name.replace(".", "/")]
"""
# Any Python can run its first lines, while a shell stops at `()` before it runs anything.
# Importing the fork server shows that its needs are met.
_PROBE = f"""()
import sys
if sys.version_info < {_OLDEST}:
    sys.exit("it is Python %s, which is too old" % sys.version.split()[0])
if sys.implementation.name != "cpython":
    sys.exit("it is %s, not CPython" % sys.implementation.name)
{_BOOT}
import json, overt.sandbox.inside.fork_server, overt.sandbox.inside.layout as layout
print("\\n{_MARK}" + json.dumps(layout.describe()))
"""
_SOURCES = str(Path(__file__).parents[2])

NO_NEEDS = PythonNeeds()


@dataclass(frozen=True)
class Interpreter:
    """An installation of Python."""

    executable: str
    version: str
    """As `sys.version`, which names the build too."""
    prefix: str
    base_prefix: str
    import_path: tuple[str, ...]
    packages: tuple[tuple[str, str], ...]
    """The name and version of each package that a program can import, sorted."""

    @cached_property
    def digest(self) -> str:
        """A hash of all that can change a verdict: the build and the packages."""
        return hashlib.sha256(repr((self.version, self.packages)).encode()).hexdigest()

    def command(self, module: str) -> list[str]:
        """The command that calls `main(arguments)` in a module of `overt.sandbox.inside`."""
        call = f"from overt.sandbox.inside.{module} import main; main(sys.argv[2:])"
        return [self.executable, "-S", "-X", "utf8", "-c", _BOOT + call, _SOURCES]


def find_interpreter(python: str | None) -> Interpreter:
    """The interpreter that the setting `python` names. None stands for Overt's own."""
    facts = layout.describe() if python is None else json.loads(_probe(python))
    path = tuple(facts.pop("import_path"))
    # Of two copies of a package, the first on the path is imported.
    packages = dict(reversed([*_packages(path)]))
    packages.pop("overt", None)
    return Interpreter(**facts, import_path=path, packages=tuple(sorted(packages.items())))


def anchored(python: str | None) -> str | None:
    """`python` in a form that holds in any working folder. A name is left to the PATH."""
    if python and Path(python, "" if os.sep in python else "bin/python").exists():
        return str(Path(python).absolute())
    return python


def inherited_variables() -> dict[str, str]:
    """The user's variables that a fork server gets, because Python may need them to start."""
    return {name: text for name in ("LD_LIBRARY_PATH", "PYTHONHOME") if (text := os.getenv(name))}


def _locate(python: str) -> str:
    """The file that `python` names. A link stays, as a virtual environment's interpreter is one."""
    path = os.path.expanduser(python)  # noqa: PTH111
    in_folder = path and shutil.which(Path(path, "bin/python").absolute())
    if executable := in_folder or shutil.which(path):
        return str(Path(executable).absolute())
    raise InputError(
        f"python is {python!r}, which is no executable file, no name on the PATH and no folder "
        "with bin/python",
        _FIX,
    )


def _probe(python: str) -> str:
    """The interpreter's description of itself."""
    command = [_locate(python), "-c", _PROBE, _SOURCES]
    # All other variables stay, because a version manager's shim needs them.
    environment = {k: v for k, v in os.environ.items() if k in _KEPT or not k.startswith("PYTHON")}
    try:
        done = subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PROBE_SECONDS,
        )
    except OSError as error:
        why = f"it does not start: {error.strerror}"
    except subprocess.TimeoutExpired:
        why = f"it gave no answer in {_PROBE_SECONDS} s"
    else:
        if not done.returncode and f"\n{_MARK}{{" in done.stdout:
            return done.stdout.rpartition(_MARK)[2].splitlines()[0]
        last_line = done.stderr.strip().rpartition("\n")[2][:200]
        why = last_line if last_line.startswith("it is ") else "it does not work as Python"
        why += f" ({last_line})" if last_line not in ("", why) else ""
    raise InputError(f"python is {python!r}, which cannot run programs: {why}", _FIX)


def _packages(import_path: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Read the packages off their folders' names, as parsing their metadata takes far longer."""
    for folder in map(Path, import_path):
        names = [entry.name for entry in folder.iterdir()] if folder.is_dir() else []
        for stem, _, kind in (name.rpartition(".") for name in sorted(names)):
            if kind in ("dist-info", "egg-info", "egg"):
                name, version, *_ = *stem.split("-"), ""
                if not version:
                    from importlib.metadata import Distribution

                    version = str(Distribution.at(folder / f"{stem}.{kind}").version)
                yield name.lower().replace("_", "-").replace(".", "-"), version
