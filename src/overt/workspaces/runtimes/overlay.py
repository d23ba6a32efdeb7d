"""The overlay that makes an image writable."""

from collections.abc import Sequence
from pathlib import Path

from overt.workspaces.runtimes.launch import HOSTNAME

_HOSTS = f"127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n127.0.1.1 {HOSTNAME}\n"


def overlay(layers: Sequence[Path], folder: Path, target: str, resolver: str = "") -> list[str]:
    """Make the writable layer in `folder`, and return bubblewrap's options that mount it."""
    _make_upper(folder / "upper", layers, resolver)
    (folder / "work").mkdir()
    sources = [word for layer in layers for word in ("--overlay-src", str(layer))]
    return [*sources, "--overlay", str(folder / "upper"), str(folder / "work"), target]


def _make_upper(upper: Path, layers: Sequence[Path], resolver: str) -> None:
    """Add what Docker would. These mount points hide the image's, which could be links."""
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
