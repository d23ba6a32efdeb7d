"""Time `overt score` beside BigCodeBench's own grader, on a random sample of the references.

    python benchmarks/bigcodebench.py --count 120

Both run in the environment that `overt env build bigcodebench` makes, and each figure is for a
whole process. The authors' grader comes from PyPI, or from `--checkout`. It confines nothing, so it
is started without a network and with a /tmp of its own. Its `untrusted_check` is called as its
`evaluate` does, which saves it the import of what it needs only to download and to generate.
"""

import argparse
import json
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from overt.tasks.environments.pinned import BIGCODEBENCH
from overt.tasks.registry import load_tasks

PEER = "bigcodebench==0.2.5"
TASK = "bigcodebench-complete"
APART = ("unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "sh", "-c")
APART += ('mount -t tmpfs tmpfs /tmp && "$@"', "sh")
THEIR_GRADER = """
import json, sys
from concurrent.futures import ProcessPoolExecutor
import pandas  # As their `evaluate` does, through `datasets`.
from bigcodebench.eval import untrusted_check

def check(program):
    return untrusted_check(*program, "task_func", 30 * 1024, 30 * 1024, 10, 1, 20)[0]

programs = json.load(open("programs.json"))
with ProcessPoolExecutor(int(sys.argv[1])) as pool:
    statuses = dict(zip(programs, pool.map(check, programs.values())))
json.dump([id for id, status in statuses.items() if status == "pass"], open("passed.json", "w"))
"""


class Seconds(NamedTuple):
    wall: float
    cpu: float


def now() -> Seconds:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return Seconds(time.perf_counter(), used.ru_utime + used.ru_stime)


def timed(scratch: Path, *command: str | Path, **variables: str) -> Seconds:
    began = now()
    done = subprocess.run(
        command, cwd=scratch, env=os.environ | variables, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return Seconds(now().wall - began.wall, now().cpu - began.cpu)


def ours(scratch: Path, ids: list[str], workers: int) -> tuple[Seconds, set[str]]:
    command = [sys.executable, "-m", "overt", "score", "--references", "--tasks", TASK]
    command += ["--problems", ",".join(ids), "--workers", str(workers), "--output", "run"]
    seconds = timed(scratch, *command)
    verdicts = map(json.loads, (scratch / "run/verdicts.jsonl").read_text().splitlines())
    return seconds, {each["problem_id"] for each in verdicts if each["status"] == "passed"}


def theirs(scratch: Path, checkout: Path | None, workers: int) -> tuple[Seconds, set[str]]:
    python, peer = BIGCODEBENCH.python, scratch / "peer"
    if checkout:
        shutil.copytree(checkout / "bigcodebench", peer / "bigcodebench")
    else:
        timed(scratch, sys.executable, "-m", "pip", "install", "--no-deps", "-t", peer, PEER)
    variables = {
        "PYTHONPATH": str(peer),
        "TMPDIR": "/tmp",
        "PATH": f"{python.parent}:/usr/bin:/bin",
        **dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(scratch)),
        **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    }
    timed(scratch, python, "-c", "import matplotlib.pyplot", **variables)  # Caches the fonts.
    seconds = timed(scratch, *APART, python, "-c", THEIR_GRADER, str(workers), **variables)
    return seconds, set(json.loads((scratch / "passed.json").read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=120, help="problems to draw, of 1,140")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--checkout", type=Path, help="a clone of the authors' repository")
    options = parser.parse_args()
    BIGCODEBENCH.require_built()
    (task,) = load_tasks([TASK], [])
    problems = random.Random(options.seed).sample(task.problems(), options.count)
    problems.sort(key=task.problems().index)
    programs = {p.id: task.program(p, task.reference(p)) for p in problems}
    with tempfile.TemporaryDirectory(dir=BIGCODEBENCH.folder.parent) as folder:
        scratch = Path(folder)
        texts = {id: (program.code, program.tests) for id, program in programs.items()}
        (scratch / "programs.json").write_text(json.dumps(texts))
        their_seconds, their_passes = theirs(scratch, options.checkout, options.workers)
        our_seconds, our_passes = ours(scratch, list(programs), options.workers)
    print(f"| Grader | Wall | CPU | References that pass, of {options.count} |\n|---|---|---|---|")
    for name, seconds, passes in [
        ("The authors', unconfined", their_seconds, their_passes),
        ("Overt, confined", our_seconds, our_passes),
    ]:
        print(f"| {name} | {seconds.wall:.1f} s | {seconds.cpu:.1f} s | {len(passes)} |")
    print(f"\nOvert is {their_seconds.wall / our_seconds.wall:.1f} times as fast.")
    if differing := sorted(their_passes ^ our_passes):
        print(f"The verdicts differ on {', '.join(differing)}.")


if __name__ == "__main__":
    main()
