"""Time a warm workspace's start and its commands, beside mini-swe-agent's environment on podman.

    bash .ci/install-images && bash .ci/install-runtimes && bash .ci/install-clients
    PATH=$PATH:$PWD/.tools/runtimes/bin python -m benchmarks.workspace

Each figure is a median, on the clock, with the toy image unpacked before. A command is
`bash -c true`, and what it adds is measured against the same command on this machine.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import overt
from tests.support.images import image
from tests.support.mini_swe_agent import IMAGE, RUNNER, podman_with_toy

RUNTIMES = ("rootless", "podman", "apptainer")
COMMAND = ["bash", "-c", "true"]
MINI_SWE_AGENT = """
import json, sys, time
from minisweagent.environments.docker import DockerEnvironment
image, starts, commands = sys.argv[1], [], []
options = ["--rm", "--network=none", "--ulimit=nofile=4096", "--ulimit=nproc=4096"]
settings = dict(image=image, executable="podman", run_args=options, interpreter=["bash", "-c"])
DockerEnvironment.cleanup = lambda self: None  # It would stop them in the background.
for _ in range(int(sys.argv[2])):
    began = time.perf_counter()
    environment = DockerEnvironment(**settings)
    starts.append(time.perf_counter() - began)
for _ in range(int(sys.argv[3])):
    began = time.perf_counter()
    assert environment.execute({"command": "true"})["returncode"] == 0
    commands.append(time.perf_counter() - began)
print(json.dumps([starts, commands]))
"""


class Timings(NamedTuple):
    starts: list[float]
    commands: list[float]


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def with_overt(runtime: str, starts: int, commands: int) -> Timings:
    timings, start = Timings([], []), partial(overt.Workspace, image("toy"), runtime=runtime)
    with start() as workspace:
        assert workspace.exec(COMMAND).exit_code == 0
        timings.commands.extend(seconds(lambda: workspace.exec(COMMAND)) for _ in range(commands))
    for _ in range(starts):
        began = time.perf_counter()
        with start():
            timings.starts.append(time.perf_counter() - began)
    return timings


def with_mini_swe_agent(starts: int, commands: int) -> Timings:
    with tempfile.TemporaryDirectory() as folder, podman_with_toy(Path(folder, "podman")) as env:
        words = [RUNNER.with_name("python"), "-c", MINI_SWE_AGENT, IMAGE, starts, commands]
        env = env | {"MSWEA_GLOBAL_CONFIG_DIR": folder, "MSWEA_SILENT_STARTUP": "1"}
        printed = subprocess.check_output(list(map(str, words)), env=env, text=True)
    return Timings(*json.loads(printed.splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--starts", type=int, default=10)
    parser.add_argument("--commands", type=int, default=100)
    parser.add_argument("--docker", action="store_true", help="Also use Docker's daemon")
    args = parser.parse_args()
    run_bare = partial(subprocess.run, COMMAND, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    bare = statistics.median(seconds(run_bare) for _ in range(args.commands))
    sides = {
        f"Overt, {name}": partial(with_overt, name)
        for name in (*RUNTIMES, *["docker"] * args.docker)
        if name == "rootless" or shutil.which(name)
    }
    if shutil.which("podman") and RUNNER.exists():
        sides["mini-swe-agent, podman"] = with_mini_swe_agent
    print(f"A bare command takes {bare * 1000:.1f} ms.\n")
    print("| Workspace | Starts in | A command adds |\n|---|---|---|")
    for name, measure in sides.items():
        try:
            start, command = map(statistics.median, measure(args.starts, args.commands))
            print(f"| {name} | {start:.3f} s | {(command - bare) * 1000:.1f} ms |", flush=True)
        except overt.OvertError as error:
            print(f"| {name} | not measured: {error.message} | |", flush=True)


if __name__ == "__main__":
    main()
