"""`EnvironmentTask`: a benchmark whose programs run on the libraries of a pinned environment."""

import re
from collections.abc import Iterable, Mapping

from overt.records import PythonNeeds
from overt.tasks.data import PinnedTask
from overt.tasks.environments.pinned import PinnedEnvironment

MEMORY_MB = 8 * 1024
"""BigCodeBench allows 30 GiB and DS-1000 any amount, which lets one answer exhaust a machine."""
_IMPORT = re.compile(r"^(?:from (?P<package>[\w.]+) )?import (?P<names>[\w., ]+)", re.M)
_FONTS = ("/usr/share/fonts", "/usr/local/share/fonts")
"""Matplotlib lists the system's fonts, and fails if it then cannot open one."""


class EnvironmentTask(PinnedTask):
    """A task whose score depends on its libraries, so its references are checked first."""

    environment: PinnedEnvironment
    unpassable: Mapping[str, str]
    """For each problem whose reference is known to fail in the sandbox: its id and the reason."""


def by_id(numbers: Mapping[str, str], prefix: str = "") -> dict[str, str]:
    """Turn the numbers of the problems for each reason into the reason for each problem's id."""
    return {prefix + number: reason for reason in numbers for number in numbers[reason].split()}


def python_needs(preload: Iterable[str], variables: Mapping[str, str]) -> PythonNeeds:
    """`preload` and `variables`, with the environment's programs and the system's fonts.

    /proc is readable, as for the other languages: TensorFlow aborts without it, and psutil fails.
    Some tests write to a fixed path under /tmp.
    """
    variables = {"PATH": "{prefix}/bin:/usr/bin:/bin", **variables}
    readable = ("{prefix}/bin", "{prefix}/share", "/proc", *_FONTS)
    return PythonNeeds(tuple(preload), tuple(variables.items()), readable, writable=("/tmp",))


def imported_by(source: str, modules: Iterable[str]) -> list[str]:
    """Those of `modules` that `source` imports at its top level, whole or in part.

    Only these may be loaded ahead. Any other would let an answer use a submodule such as
    `scipy.stats` without importing it, and so pass where it should fail.
    """
    imported = [
        ".".join(filter(None, [match["package"], name.split()[0]]))
        for match in _IMPORT.finditer(source)
        for name in match["names"].split(",")
        if name.strip()
    ]
    return [m for m in modules if any(f"{name}.".startswith(f"{m}.") for name in imported)]
