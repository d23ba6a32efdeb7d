"""The first contents of an overlay's writable layer: what Docker would add to the image."""

from collections.abc import Sequence
from pathlib import Path

from overt.workspaces.runtimes.launch import HOSTNAME

_HOSTS = f"127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n127.0.1.1 {HOSTNAME}\n"


def make_upper(upper: Path, layers: Sequence[Path], resolver: str = "") -> None:
    """Make the layer. Its mount points hide the image's, which could be links to anywhere."""
    folders = ["", ".overt", "dev", "proc", "sys", "tmp", "etc"]
    files = {"etc/hosts": _HOSTS, "etc/hostname": f"{HOSTNAME}\n", "etc/resolv.conf": resolver}
    if any((layer / "etc/apt/apt.conf.d").is_dir() for layer in layers):
        # apt would download as another user, and a workspace has only one.
        folders += ["etc/apt", "etc/apt/apt.conf.d"]
        files["etc/apt/apt.conf.d/99one-user"] = 'APT::Sandbox::User "root";\n'
    for name in folders:
        (upper / name).mkdir(parents=True)
        (upper / name).chmod(0o1777 if name == "tmp" else 0o755)
    for name, text in files.items():
        (upper / name).write_text(text)
        (upper / name).chmod(0o644)
