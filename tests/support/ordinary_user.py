"""Runs this Python as an ordinary user, when the tests run as root."""

import os
import stat
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import overt
from overt.workspaces.programs import PROGRAMS, program

NOBODY = 65534
_TUN = "/dev/net/tun"


@contextmanager
def as_nobody():
    """Give the start of a command line, which runs the rest as `nobody`, with an empty home.

    Root's home may hold Python and the runtime's programs. The child gets a view of the files in
    which those can be reached, and in which it can open a tun device, as on most machines.
    """
    bwrap = program("bwrap")
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        link = home / "cache/overt/environments" / PROGRAMS.name
        link.parent.mkdir(parents=True)
        link.symlink_to(PROGRAMS.folder)
        for folder in ("tmp", "run"):
            (home / folder).mkdir(0o700)
        for path in [home, *home.glob("*"), *link.parents[:2]]:
            os.chown(path, NOBODY, NOBODY)
        os.mknod(home / "tun", stat.S_IFCHR, Path(_TUN).stat().st_rdev)
        (home / "tun").chmod(0o666)
        view = ["--dev-bind", "/", "/", "--dev-bind", home / "tun", _TUN, "--tmpfs", Path.home()]
        needed = [sys.base_prefix, sys.prefix, PROGRAMS.folder, Path(overt.__file__).parents[2]]
        for folder in map(Path, needed):
            if folder.is_relative_to(Path.home()):
                view += ["--dir", folder, "--bind", folder, folder]
        variables = {"HOME": home, "XDG_CACHE_HOME": home / "cache", "TMPDIR": home / "tmp"}
        variables |= {"XDG_RUNTIME_DIR": home / "run", "USER": "nobody", "LOGNAME": "nobody"}
        user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        env = ["env", *(f"{name}={value}" for name, value in variables.items())]
        # In a PID namespace of its own, the process that podman leaves for later ends too.
        own = ["--unshare-pid", "--proc", "/proc", "--cap-add", "ALL", "--die-with-parent"]
        own += ["unshare", "--mount-proc"]  # bubblewrap hides parts of its own.
        yield [str(word) for word in (bwrap, *view, *own, *user, "--inh-caps=-all", *env)]
