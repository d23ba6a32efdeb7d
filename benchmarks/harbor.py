"""Time scripted trials of Terminus 2 beside Harbor alone on podman.

    bash .ci/install-images && bash .ci/install-runtimes && overt env build harbor
    python -m benchmarks.harbor

A stand-in for the model answers at once. Each program is timed from its start to its end, with
the toy image unpacked before. Overt's first run also checks each task's solution and the empty
agent, which triples its trials; later runs find those results cached.
"""

import argparse
import asyncio
import json
import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from uuid import uuid4

import overt
from benchmarks.agents import LOOKS, Usage, measured
from tests.support.agents import AgentStandIn
from tests.support.harbor import CONTEXT, SOLVING, harbor_command, typed, write_task
from tests.support.mini_swe_agent import IMAGE, podman_with_toy


def write_tasks(folder: Path, count: int, **environment: str) -> Path:
    """Tasks with new names, so that no check of theirs is cached."""
    for _ in range(count):
        write_task(folder / uuid4().hex[:8], environment=environment)
    return folder


async def with_overt(tasks: Path, server: AgentStandIn, parallel: int) -> Usage:
    output = tasks.with_name(uuid4().hex)
    words = [sys.executable, "-m", "overt", "run", *server.flags, *CONTEXT]
    words += ["--tasks", tasks, "--max_episodes", parallel, "--output", output]
    usage = await measured(list(map(str, words)), os.environ, output.with_suffix(".log"))
    check_solved(overt.Run(output).summary["tasks"][tasks.name]["pass@1"])
    return usage


async def with_harbor(
    tasks: Path, server: AgentStandIn, parallel: int, podman: Mapping[str, str]
) -> Usage:
    job = tasks.with_name("job")
    words, env = harbor_command(
        *("run", "--path", tasks, "--agent", "terminus-2", "--model", "openai/served"),
        *("--ak", f"api_base={server.url}/v1", "--env", "podman", "--no-delete", "--yes"),
        *("--n-concurrent", parallel, "--jobs-dir", job.parent, "--job-name", job.name),
        env=podman,
    )
    usage = await measured(words, env, job.with_suffix(".log"))
    [evaluation] = json.loads((job / "result.json").read_text())["stats"]["evals"].values()
    check_solved(evaluation["metrics"][0]["mean"])
    return usage


def check_solved(share: float) -> None:
    if share != 1:
        sys.exit(f"only {share:.0%} of the trials passed")


async def measure(trials: int, parallel: int, scratch: Path) -> None:
    own = write_tasks(scratch / "own", trials)
    pulled = write_tasks(scratch / "pulled", trials, docker_image=IMAGE)
    with AgentStandIn(*map(typed, LOOKS), *SOLVING) as server:
        await with_overt(write_tasks(scratch / "unpacking", 1), server, 1)
        with podman_with_toy(scratch / "podman") as podman:
            peer = (await with_harbor(pulled, server, parallel, podman)).seconds
        print(f"Harbor alone on podman: {peer:.1f} s", flush=True)
        for run in ("first", "later"):
            ours = (await with_overt(own, server, parallel)).seconds
            print(f"Overt's {run} run: {ours:.1f} s, {peer / ours:.1f} times as fast", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--trials", type=int, default=16)
    parser.add_argument("--parallel", type=int, default=16)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(measure(args.trials, args.parallel, Path(scratch)))


if __name__ == "__main__":
    main()
