"""Docker, whose daemon pulls and keeps the images. It must run on this machine."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from overt.errors import MachineError
from overt.workspaces.images.image import ImageProcess
from overt.workspaces.images.store import survey
from overt.workspaces.programs import program
from overt.workspaces.runtimes.engines import ContainerEngine
from overt.workspaces.runtimes.launch import WorkspaceLaunch, installed, output_of
from overt.workspaces.spec import RuntimeFacts, WorkspaceSpec


def facts(spec: WorkspaceSpec) -> RuntimeFacts:
    return _engine(installed("docker")).facts(spec.memory_mb)


@contextmanager
def launch(spec: WorkspaceSpec, folder: Path) -> Iterator[WorkspaceLaunch]:
    engine = _engine(installed("docker"))
    digest = spec.digest or _digest(spec)
    if spec.image.startswith("oci:"):
        name = f"localhost/overt:{digest.removeprefix('sha256:')}"
    else:
        name = f"{spec.image.partition('@')[0]}@{digest}"
    inspect = [engine.program, "image", "inspect", "--format={{json .Config}}", name]
    failure, described = f"Docker cannot get the image {spec.image}", None
    with suppress(MachineError):
        described = output_of(inspect, failure)
    if described is None:
        if not spec.image.startswith("oci:"):
            output_of([engine.program, "pull", "--quiet", name], failure)
        elif digest != _digest(spec):
            raise MachineError(f"{failure}: its digest is no longer {digest}")
        else:
            archive = folder / "image.tar"
            copy = ["--insecure-policy", "copy", spec.image, f"docker-archive:{archive}:{name}"]
            output_of([program("skopeo"), *copy], failure)
            output_of([engine.program, "load", f"--input={archive}"], failure)
            archive.unlink()
    process = ImageProcess.model_validate_json(described or output_of(inspect, failure))
    yield engine.launch([name], process.env, process.workdir, spec.memory_mb, folder)


def _digest(spec: WorkspaceSpec) -> str:
    found = survey({spec.image: None}, spec.runtime, spec.image_cache_gb)
    if found.faults:
        raise MachineError(found.faults[spec.image])
    return found.digests[spec.image]


@cache
def _engine(docker: str) -> ContainerEngine:
    failure, fix = "Docker does not work", "start its daemon, or use the default runtime, rootless"
    info = json.loads(output_of([docker, "info", "--format={{json .}}"], failure, fix))
    # With a format, some versions exit with 0 though they found no daemon.
    if errors := info.get("ServerErrors"):
        raise MachineError(f"{failure}: {errors[0]}", fix)
    return ContainerEngine(
        docker,
        f"Docker {info['ServerVersion']}",
        Path(info["DockerRootDir"]),
        info["MemoryLimit"],
        info["PidsLimit"],
        "name=rootless" in (info["SecurityOptions"] or ()),
    )
