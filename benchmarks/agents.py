"""Time scripted agents beside mini-swe-agent on podman, and weigh a run of many long episodes.

    bash .ci/install-images && bash .ci/install-clients
    python -m benchmarks.agents speed
    python -m benchmarks.agents memory --outputs maximal

A stand-in for the model answers at once, so all the time is the harness's and the commands'.
`speed` times each program from its start to its end, with the toy image unpacked before. Its CPU
time leaves out the processes that outlive their parents, such as podman's containers.
"""

import argparse
import asyncio
import json
import os
import re
import resource
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.endpoint import read_message
from benchmarks.servers import whole_response
from overt.episodes.agent import MAX_OUTPUT
from tests.support.instances import FIX, SUBMIT, write_instances
from tests.support.mini_swe_agent import batch_command, podman_with_toy

LOOKS = ["ls -la", "cat stats.py", "grep -rn median --include=*.py .", "git status --short"]
LINE = '    return "a line of output" + x'


def printing(characters: int) -> str:
    return f"yes '{LINE}' | head -c {characters}"


OUTPUTS: dict[str, Callable[[int], str]] = {
    "realistic": lambda step: printing([200, 600, 1500, 6000][step % 4]),
    # Each fills its message, and every 25th is more than Overt reads.
    "maximal": lambda step: printing(20_000 if step % 25 else 2 * MAX_OUTPUT),
}


class Usage(NamedTuple):
    seconds: float
    all_cpu: float
    own_cpu: float
    own_megabytes: float


class ScriptedModel:
    """Calls `command(step)` at each step, and fixes the bug and submits at the last."""

    def __init__(self, steps: int, command: Callable[[int], str]) -> None:
        self.steps, self.command = steps, command

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                _, request = await read_message(reader)
                writer.write(whole_response(self.reply(request) if request else {}))
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    def reply(self, request: bytes) -> dict[str, object]:
        """Reads the step from the last call's id, as parsing the request would cost too much."""
        last_id = re.compile(rb"call-(\d+)").match(request, max(request.rfind(b"call-"), 0))
        step = int(last_id[1]) + 1 if last_id else 1
        command = f"{FIX} && {SUBMIT}" if step == self.steps else self.command(step)
        function = {"name": "bash", "arguments": json.dumps({"command": command})}
        call = {"id": f"call-{step}", "type": "function", "function": function}
        message = {"role": "assistant", "content": "I look at it. " * 20, "tool_calls": [call]}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls"}
        usage = {"prompt_tokens": len(request) // 4, "completion_tokens": 100}
        return {"model": "served", "choices": [choice], "usage": usage}


async def measured(words: Sequence[str], env: Mapping[str, str], log: Path) -> Usage:
    def children_cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start, cpu_before, own_cpu, kilobytes = time.perf_counter(), children_cpu(), 0.0, 0
    with log.open("wb") as output:
        child = await asyncio.create_subprocess_exec(*words, env=env, stdout=output, stderr=output)
    while child.returncode is None:
        with suppress(psutil.Error, OSError, IndexError):  # It has just ended.
            status = Path(f"/proc/{child.pid}/status").read_text()
            kilobytes = int(re.findall(r"VmHWM:\s*(\d+)", status)[0])
            own_cpu = sum(psutil.Process(child.pid).cpu_times()[:2])
        await asyncio.sleep(0.02)
    if child.returncode:
        sys.exit(log.read_text())
    return Usage(
        time.perf_counter() - start, children_cpu() - cpu_before, own_cpu, kilobytes / 1024
    )


async def with_overt(folder: Path, url: str, episodes: int, parallel: int) -> Usage:
    task = write_instances(folder.parent, *(f"toy-{number}" for number in range(episodes)))
    flags = {"model": "served", "backend": "openai", "base_url": url, "tasks": task}
    flags |= {"max_episodes": parallel, "max_requests": parallel, "output": folder}
    words = [sys.executable, "-m", "overt", "run", "--generation_only"]
    words += [f"--{name}={value}" for name, value in flags.items()]
    usage = await measured(words, os.environ, folder.with_suffix(".log"))
    lines = (folder / "completions.jsonl").read_text().splitlines()
    check_patches([json.loads(line)["text"] for line in lines], episodes)
    return usage


async def with_mini_swe_agent(folder: Path, url: str, episodes: int, parallel: int) -> Usage:
    task = write_instances(folder.parent, *(f"toy-{number}" for number in range(episodes)))
    with podman_with_toy(folder.with_name("podman")) as podman:
        words, env = batch_command(task, url, folder, podman, "--workers", parallel)
        usage = await measured(words, env, folder.with_suffix(".log"))
    predictions = json.loads((folder / "preds.json").read_text()).values()
    check_patches([prediction["model_patch"] for prediction in predictions], episodes)
    return usage


def check_patches(patches: list[str], episodes: int) -> None:
    if (fixed := sum("ordered[~middle]" in patch for patch in patches)) != episodes:
        sys.exit(f"only {fixed} of {episodes} episodes submitted the fix")


def report(name: str, usage: Usage) -> None:
    print(
        f"{name}: {usage.seconds:.1f} s, {usage.all_cpu:.1f} s of CPU time; its own process took "
        f"{usage.own_cpu:.1f} s and {usage.own_megabytes:.0f} MB at most",
        flush=True,
    )


def report_storage(folder: Path, steps: int) -> None:
    by_step = Counter[int]()
    with (folder / "steps.jsonl").open("rb") as lines:
        for line in lines:
            by_step[json.loads(line)["step"]] += len(line)
    for last in (steps * fifth // 5 for fifth in range(1, 6)):
        size = sum(size for step, size in by_step.items() if step <= last)
        print(f"steps.jsonl up to step {last}: {size / 1e6:.1f} MB")
    whole = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    print(f"the whole folder: {whole / 1e6:.1f} MB")


async def measure(args: argparse.Namespace, scratch: Path) -> None:
    is_speed = args.check == "speed"
    command = (lambda step: LOOKS[step % len(LOOKS)]) if is_speed else OUTPUTS[args.outputs]
    model = ScriptedModel(args.steps, command)
    async with await asyncio.start_server(model.serve, "127.0.0.1", 0, limit=2**24) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        if is_speed:
            await with_overt(scratch / "unpacking", url, 1, 1)
        ours = await with_overt(scratch / "overt", url, args.episodes, args.parallel)
        report("Overt", ours)
        if not is_speed:
            report_storage(scratch / "overt", args.steps)
        elif not args.only_overt:
            theirs = await with_mini_swe_agent(scratch / "mini", url, args.episodes, args.parallel)
            report("mini-swe-agent", theirs)
            print(f"Overt is {theirs.seconds / ours.seconds:.1f} times as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    checks = parser.add_subparsers(dest="check", required=True)
    speed, memory = checks.add_parser("speed"), checks.add_parser("memory")
    for check, episodes, steps, parallel in ((speed, 32, 30, 16), (memory, 64, 250, 64)):
        check.add_argument("--episodes", type=int, default=episodes)
        check.add_argument("--steps", type=int, default=steps)
        check.add_argument("--parallel", type=int, default=parallel)
    speed.add_argument("--only_overt", action="store_true")
    memory.add_argument("--outputs", choices=OUTPUTS, default="realistic")
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(measure(parser.parse_args(), Path(scratch)))


if __name__ == "__main__":
    main()
