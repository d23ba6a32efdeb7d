"""podman, on an image that Overt has unpacked. So it needs no subordinate ids."""

import json
import resource
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from overt.errors import MachineError
from overt.workspaces.images.store import unpacked
from overt.workspaces.limits import PROCESSES
from overt.workspaces.runtimes.engines import ContainerEngine
from overt.workspaces.runtimes.launch import WorkspaceLaunch, installed, output_of
from overt.workspaces.runtimes.syscalls import KEYRING_CALLS
from overt.workspaces.spec import RuntimeFacts, WorkspaceSpec


def facts(spec: WorkspaceSpec) -> RuntimeFacts:
    return _engine(installed("podman")).facts(spec.memory_mb)


@contextmanager
def launch(spec: WorkspaceSpec, folder: Path) -> Iterator[WorkspaceLaunch]:
    engine, profile = _engine(installed("podman")), folder / "seccomp.json"
    profile.write_text(_profile_without_keys(engine.program))
    with unpacked(spec.image, spec.digest, spec.image_cache_gb, flat=True) as image:
        root = ["--http-proxy=false", "--env-host=false", f"--security-opt=seccomp={profile}"]
        root += ["--rootfs", f"{image.layers[0]}:O"]
        if not engine.is_rootless:
            # It would raise these two, which root may not do on every machine.
            files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            root = [f"--ulimit=nofile={files}", f"--ulimit=nproc={PROCESSES}", *root]
        yield engine.launch(root, dict(image.env), image.workdir, spec.memory_mb, folder)


@cache
def _info(program: str) -> Any:
    return json.loads(output_of([program, "info", "--format=json"], "podman does not work"))


def _profile_without_keys(program: str) -> str:
    """podman's own seccomp profile, which unlike Docker's lets a command use the user's keys."""
    if not (path := _info(program)["host"]["security"].get("seccompProfilePath")):
        raise MachineError(
            "podman has no seccomp.json, so a workspace cannot be kept from the user's keyring",
            "install the package containers-common, or use the default runtime, rootless",
        )
    profile = json.loads(Path(path).read_text())
    for rule in profile["syscalls"]:
        rule["names"] = [name for name in rule["names"] if name not in KEYRING_CALLS]
    return json.dumps(profile)


def _engine(program: str) -> ContainerEngine:
    info = _info(program)
    host = info["host"]
    if host["serviceIsRemote"]:
        raise MachineError("podman runs on another machine", "use the default runtime, rootless")
    is_rootless = host["security"]["rootless"]
    # Only the second version of control groups can be handed to a user.
    usable = host["cgroupVersion"] == "v2" or not is_rootless
    controllers = (usable and host["cgroupControllers"]) or ()
    return ContainerEngine(
        program,
        f"podman {info['version']['Version']}",
        Path(info["store"]["graphRoot"]),
        "memory" in controllers,
        "pids" in controllers,
        is_rootless,
    )
