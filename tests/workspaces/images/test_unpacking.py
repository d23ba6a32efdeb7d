"""Layers become folders that bubblewrap's overlay joins into the image's files."""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

from overt.errors import MachineError
from overt.workspaces.images.store import prune, unpacked
from overt.workspaces.programs import PROGRAMS, program
from tests.support.images import SmallImage, files_in, image

CLOSED = {"type": tarfile.DIRTYPE, "mode": 0}
LOWER = {"kept": "1", "changed": "1", "removed": "1", "gone/a": "1", "opaque/old": "1"}
UPPER = {
    "changed": "2",
    ".wh.removed": "",
    ".wh.gone": "",
    "opaque/.wh..wh..opq": "",
    "opaque/new": "2",
    "foreign": {"uid": 197609, "gid": 197609},
    "device": {"type": tarfile.CHRTYPE, "devmajor": 1, "devminor": 3},
    "closed": CLOSED,
    "closed/inside": "2",
    "twin": {"type": tarfile.LNKTYPE, "linkname": "changed"},
}
JOINED = {"kept": "1", "changed": "2", "opaque/new": "2", "closed/inside": "2", "twin": "2"}


@pytest.mark.parametrize("flat", [False, True])
def test_deletions_hold_and_foreign_owners_do_no_harm(tmp_path, flat):
    reference = SmallImage(LOWER, UPPER).write(tmp_path / "layout")
    with unpacked(reference, None, 1, flat=flat) as found:
        assert len(found.layers) == (1 if flat else 2)
        assert files_in(found.layers) == JOINED
        assert (found.layers[-1] / "foreign").stat().st_uid == os.getuid()
        assert os.path.lexists(found.layers[-1] / "removed") != flat
        assert (found.env, found.workdir) == ({"PATH": "/bin", "PAIR": "a=b"}, "/testbed")


def test_a_layer_is_shared_between_images_and_appears_once_in_each(tmp_path):
    base, again = {"a": "base"}, {"b": "again"}
    one = SmallImage(base, again, {"b": "between", "c": "c"}, again).write(tmp_path / "one")
    with (
        unpacked(one, None, 1) as first,
        unpacked(SmallImage(base).write(tmp_path), None, 1) as low,
    ):
        assert files_in(first.layers) == {"a": "base", "b": "again", "c": "c"}
        assert low.layers == first.layers[:1]


@pytest.mark.slow
def test_an_image_may_have_more_layers_than_a_mount_takes(tmp_path):
    layers = [{f"f{n}": str(n), f".wh.f{n - 2}": "", "top": str(n)} for n in range(70)]
    with unpacked(SmallImage(*layers).write(tmp_path / "layout"), None, 1) as found:
        assert files_in(found.layers) == {"f68": "68", "f69": "69", "top": "69"}


def test_a_warm_image_starts_no_process(registry, monkeypatch):
    reference = registry.push(SmallImage({"a": "a"}))
    with unpacked(reference, None, 1) as cold:
        monkeypatch.setattr(subprocess, "Popen", None)
    with unpacked(reference, None, 1) as warm:
        assert warm == cold


def test_a_damaged_layer_is_a_fault_and_leaves_nothing(tmp_path, cache):
    good, other = SmallImage({"a": "a"}), SmallImage({"a": "b"})
    good.blobs[good.layers[0]["digest"]] = other.blobs[other.layers[0]["digest"]]
    with pytest.raises(MachineError, match="not unpacked"), unpacked(good.write(tmp_path), None, 1):
        pass
    assert not [*cache.unpacked.data.iterdir(), *cache.unpacked.folder.glob("scratch/*")]


def test_a_link_in_a_layer_does_not_lead_its_files_outside(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    files = {"link": {"type": tarfile.SYMTYPE, "linkname": str(outside)}, "link/a": "a"}
    reference = SmallImage(files).write(tmp_path / "layout")
    with pytest.raises(MachineError, match="not unpacked"), unpacked(reference, None, 1):
        pass
    assert not list(outside.iterdir())


def test_the_unpacked_layers_may_lie_on_another_disk(tmp_path, cache, monkeypatch):
    shutil.rmtree(link := cache.folder / "unpacked")
    link.symlink_to(tmp_path / "not yet" / "made")
    with unpacked(SmallImage({"a": "a"}).write(tmp_path / "layout"), None, 1) as found:
        assert found.layers[0].is_relative_to(tmp_path / "not yet")
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(MachineError, match="belongs to another user"):
        prune()


@pytest.mark.slow
def test_a_cache_on_an_overlay_is_refused_with_the_fix(tmp_path, cache):
    reference = SmallImage({"a": "a"}).write(tmp_path / "layout")
    mount = ["--overlay-src", tmp_path / "layout", "--tmp-overlay", cache.unpacked.folder]
    script = f"from {unpacked.__module__} import *; unpacked({reference!r}, None, 1).__enter__()"
    command = [program("bwrap"), "--unshare-user", "--uid", "1", "--dev-bind", "/", "/", *mount]
    errors = subprocess.run([*command, sys.executable, "-c", script], capture_output=True).stderr
    assert b"overlay mounts do not work in" in errors
    assert b"set XDG_CACHE_HOME" in errors


AS_NOBODY = """
import ctypes, encodings.ascii, os, sys  # Python's own files may be closed to that user.
from overt.workspaces.images.store import prune, unpacked
from tests.support.images import files_in

if os.getuid() == 0:
    os.setgroups([]), os.setgid(65534), os.setuid(65534)
    ctypes.CDLL(None).prctl(4, 1)  # As after an exec, /proc/self is the user's.
for flat in (False, True):
    with unpacked(sys.argv[1], None, 1, flat=flat) as found:
        print(sorted(files_in(found.layers).items()))
assert prune()
"""


@pytest.mark.slow
def test_an_ordinary_user_pulls_unpacks_and_prunes(registry, pytestconfig):
    reference = registry.push(SmallImage(LOWER, UPPER))
    with tempfile.TemporaryDirectory() as home:
        Path(home).chmod(0o777)
        (overt := Path(home, "overt")).mkdir()
        overt.chmod(0o777)
        (programs := overt / "environments/workspace").mkdir(parents=True)
        for name in ("overt-pins.sha256", "bin/bwrap", "bin/skopeo"):
            (programs / name).parent.mkdir(exist_ok=True)
            shutil.copy(PROGRAMS.folder / name, programs / name)
        (programs / "lib").mkdir()
        for library in PROGRAMS.folder.glob("lib/libcap.so*"):
            shutil.copy(library, programs / "lib")
        env = os.environ | {"HOME": home, "XDG_CACHE_HOME": home}
        command = [sys.executable, "-c", AS_NOBODY, reference]
        output = subprocess.check_output(command, cwd=pytestconfig.rootpath, env=env, text=True)
        assert output == f"{sorted(JOINED.items())}\n" * 2
        assert not [*overt.glob("images/unpacked/s*/*")]


@pytest.mark.slow
def test_a_real_image_has_the_files_that_umoci_finds(tmp_path):
    umoci = shutil.which("umoci") or pytest.skip("see .ci/install-images")
    layout = image("toy").removeprefix("oci:")
    bundle = tmp_path / "bundle"
    subprocess.run([umoci, "unpack", "--rootless", "--image", layout, bundle], check=True)

    def listing(folder):
        command = ["find", ".", "-mindepth", "1", "-printf", r"%p %y %m %l\n"]
        command += ["-type", "f", "-printf", r"%p %s %Ts\n"]
        return sorted(subprocess.check_output(command, cwd=folder).splitlines())

    with unpacked(image("toy"), None, 1, flat=True) as found:
        assert listing(found.layers[0]) == listing(bundle / "rootfs")
    assert prune() > 10**8
