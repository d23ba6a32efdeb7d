"""Runs Harbor's trials, each under its own key for the endpoint."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable
from typing import Any

from harbor.environments.factory import EnvironmentFactory
from harbor.models.environment_type import EnvironmentType
from harbor.models.trial.config import TrialConfig
from harbor.trial.hooks import TrialEvent
from harbor.trial.trial import Trial

from .link import TRIAL, overt

_READ_LIMITS = """cd /sys/fs/cgroup 2>/dev/null || exit
echo cpus $(cat cpu.max || cat cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us)
echo memory $(cat memory.max || cat memory/memory.limit_in_bytes)
""".replace("\n", " 2>/dev/null\n")
_creating = asyncio.Lock()
_endings: dict[str, asyncio.Event] = {}


async def check_environment(environment: dict[str, Any]) -> None:
    """Raise unless Harbor has this environment, and all that it needs on this machine."""
    name = environment.get("type")
    if name and name not in (names := EnvironmentFactory.registered_names()):
        raise ValueError(f"it has no such environment, only {', '.join(names)}")
    EnvironmentFactory.run_preflight(name and EnvironmentType(name), environment.get("import_path"))


async def run_trial(
    name: str, config: dict[str, Any], variables: dict[str, str], forwards: bool, probes: bool
) -> dict[str, Any]:
    """Give the trial's result. With `probes`, also what its control groups say of its limits."""
    TRIAL.set(name)
    # The stored config names the key's variable, so that it is the same for every trial.
    async with _creating:
        os.environ.update(variables)
        try:
            trial = await Trial.create(TrialConfig.model_validate(config))
        finally:
            for variable in variables:
                del os.environ[variable]
    limits = []

    async def before_agent(_: object) -> None:
        if forwards:
            await overt.ask("forward", pid=await _first_process(trial.agent_environment))
        if probes:
            limits.append((await trial.agent_environment.exec(_READ_LIMITS)).stdout)

    trial.add_hook(TrialEvent.AGENT_START, before_agent)
    _endings[name] = ending = asyncio.Event()
    for method in ("run", "load", "resume"):
        setattr(trial.agent, method, _until(ending, getattr(trial.agent, method)))
    try:
        result = await trial.run()
    finally:
        del _endings[name]
    return {"result": result.model_dump(mode="json"), "limits": next(iter(limits), None) or ""}


async def end_agent(name: str) -> None:
    """End the agent's work at a limit of Overt's. The trial goes on to its verifier."""
    if name in _endings:
        _endings[name].set()


def _until(
    ending: asyncio.Event, work: Callable[..., Awaitable[None]]
) -> Callable[..., Awaitable[None]]:
    async def limited(**arguments: Any) -> None:
        working, waiting = (
            asyncio.ensure_future(work(**arguments)),
            asyncio.create_task(ending.wait()),
        )
        try:
            await asyncio.wait([working, waiting], return_when=asyncio.FIRST_COMPLETED)
        finally:
            waiting.cancel()
            working.cancel()
            await asyncio.wait([working])
        if not (working.cancelled() and ending.is_set()):
            working.result()

    return limited


async def _first_process(environment: Any) -> int | None:
    """Find the main container of Docker or podman. None for a workspace, which Overt knows."""
    if not isinstance(environment.type(), EnvironmentType):
        return None

    async def engine(*words: str) -> str:
        program = environment.type().value
        process = await asyncio.create_subprocess_exec(program, *words, stdout=-1)
        return (await process.communicate())[0].decode().strip()

    project = re.sub(r"[^a-z0-9_-]", "-", environment.session_id.lower())
    labels = (f"project={project}", "service=main")
    container = await engine(
        "ps", "-q", *(f"--filter=label=com.docker.compose.{x}" for x in labels)
    )
    return int(await engine("inspect", "--format={{.State.Pid}}", container))
