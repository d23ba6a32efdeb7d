"""Virtual environments without Overt, and packages to put in them."""

import shutil
import venv


def empty_environment(folder):
    """Returns its interpreter."""
    venv.create(folder, symlinks=True)
    return folder / "bin" / "python"


def install(python, name, version, source):
    """Lay out a package of one module as pip does, in place of any earlier version."""
    packages = next(python.parents[1].glob("lib/*/site-packages"))
    for old in packages.glob(f"{name}-*.dist-info"):
        shutil.rmtree(old)
    (packages / f"{name}-{version}.dist-info").mkdir()
    (packages / f"{name}.py").write_text(source)
