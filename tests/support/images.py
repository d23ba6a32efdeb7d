"""The images that .ci/install-images makes, and small ones that a test makes itself."""

import gzip
import hashlib
import io
import json
import subprocess
import tarfile
from pathlib import Path

import pytest

from overt.workspaces.images.image import PLATFORM
from overt.workspaces.programs import PROGRAMS, program

IMAGES = Path(__file__).parents[2] / ".tools" / "images"
ARCHITECTURE = PLATFORM.removeprefix("linux/")
_OCI_KINDS = {
    "index": "application/vnd.oci.image.index.v1+json",
    "manifest": "application/vnd.oci.image.manifest.v1+json",
    "config": "application/vnd.oci.image.config.v1+json",
    "layer": "application/vnd.oci.image.layer.v1.tar+gzip",
}
_DOCKER_KINDS = {
    "index": "application/vnd.docker.distribution.manifest.list.v2+json",
    "manifest": "application/vnd.docker.distribution.manifest.v2+json",
    "config": "application/vnd.docker.container.image.v1+json",
    "layer": "application/vnd.docker.image.rootfs.diff.tar.gzip",
}


def image(name):
    """The reference of the image `toy` or `django`. Skips the test if it has not been made."""
    if not (IMAGES / name / "index.json").exists():
        pytest.skip("the test images are not made; see .ci/install-images")
    return f"oci:{(IMAGES / name).resolve()}"


def toy_row(**changes):
    """The toy image's one instance, in SWE-bench's format."""
    reference = image("toy")
    return json.loads((IMAGES / "toy.jsonl").read_text()) | {"image": reference} | changes


def move_cache(monkeypatch, folder):
    """Give the test an empty cache in `folder`, but for the programs, which are installed once."""
    program("bwrap")
    shared, environments = PROGRAMS.folder.resolve(), folder / "overt" / "environments"
    environments.mkdir(parents=True)
    (environments / PROGRAMS.name).symlink_to(shared)
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))


def archive(files):
    """A layer. Each value is a file's content, or the fields of another kind of member."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        for name, value in files.items():
            member, content = tarfile.TarInfo(name), b""
            if isinstance(value, dict):
                for field, setting in value.items():
                    setattr(member, field, setting)
            else:
                content = value.encode() if isinstance(value, str) else value
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def sha256(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


class SmallImage:
    """An image of a few files, with no program in it. Each of `layers` is as for `archive`."""

    def __init__(self, *layers, architecture=ARCHITECTURE, docker=False, compress=True):
        self.blobs, self.architecture = {}, architecture
        kinds = _DOCKER_KINDS if docker else _OCI_KINDS
        tars = [archive(files) for files in layers]
        config = {
            "os": "linux",
            "architecture": architecture,
            "config": {"Env": ["PATH=/bin", "PAIR=a=b"], "WorkingDir": "/testbed"},
            "rootfs": {"type": "layers", "diff_ids": [sha256(tar) for tar in tars]},
        }
        kind = kinds["layer"] if compress else kinds["layer"].removesuffix("+gzip")
        self.layers = [
            self._add(kind, gzip.compress(tar, 1, mtime=0) if compress else tar) for tar in tars
        ]
        manifest = {"config": self._add(kinds["config"], config), "layers": self.layers}
        self._describe(kinds["manifest"], manifest)

    @classmethod
    def index(cls, *images, docker=False):
        """An index of `images`, each for its own architecture."""
        self = cls.__new__(cls)
        self.blobs = {digest: blob for one in images for digest, blob in one.blobs.items()}
        manifests = [
            one.top | {"platform": {"os": "linux", "architecture": one.architecture}}
            for one in images
        ]
        self._describe((_DOCKER_KINDS if docker else _OCI_KINDS)["index"], {"manifests": manifests})
        return self

    def write(self, folder, tag="latest"):
        """Add it to the OCI layout in `folder`, and return its reference."""
        (blobs := folder / "blobs" / "sha256").mkdir(parents=True, exist_ok=True)
        for digest, content in self.blobs.items():
            (blobs / digest[7:]).write_bytes(content)
        index, names = folder / "index.json", {"org.opencontainers.image.ref.name": tag}
        others = json.loads(index.read_text())["manifests"] if index.exists() else []
        entries = [entry for entry in others if entry["annotations"] != names]
        entries.append(self.top | {"annotations": names})
        index.write_text(json.dumps({"schemaVersion": 2, "manifests": entries}))
        return f"oci:{folder}:{tag}"

    def _describe(self, kind, fields):
        self.top = self._add(kind, {"schemaVersion": 2, "mediaType": kind, **fields})
        self.digest = self.top["digest"]

    def _add(self, kind, content):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.blobs[sha256(content)] = content
        return {"mediaType": kind, "digest": sha256(content), "size": len(content)}


def files_in(layers):
    """The text of each file that bubblewrap's overlay of `layers` shows."""
    sources = [word for layer in layers for word in ("--overlay-src", layer)]
    command = [program("bwrap"), "--unshare-user", "--uid", "0", "--cap-add", "ALL"]
    command += ["--dev-bind", "/", "/", *sources, "--tmp-overlay", "/mnt", "--chdir", "/mnt"]
    listing = subprocess.run([*command, "grep", "-rI", ""], capture_output=True, text=True)
    assert not listing.stderr
    return dict(line.split(":", 1) for line in listing.stdout.splitlines())
