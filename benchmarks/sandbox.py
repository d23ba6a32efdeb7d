"""Time a warm call of `overt.Sandbox`, and check that it holds no more after many programs.

python benchmarks/sandbox.py --count 100000
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import psutil

import overt

CALLS = 100
BATCH = 100
REPORTS = 10
ALLOWED_GROWTH_MB = 16
# Every hundred programs hold each way to end, so that a leak on any path shows.
UNUSUAL = {
    "return a - b - 1": "failed",
    "raise ValueError(a)": "error",
    "return (": "syntax",
    "import os; os._exit(0)": "exited",
    "open('file', 'w').write('x'); return a + b": "passed",
    "print('x' * 100_000); return a + b": "passed",
    "import os, time; os.fork() or time.sleep(60); return a + b": "passed",
}


class Held(NamedTuple):
    """What this process and all its descendants hold."""

    megabytes: float
    descriptors: int
    processes: int
    threads: int

    @classmethod
    def now(cls) -> "Held":
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return cls(
            round(sum(p.memory_info().rss for p in processes) / 2**20, 1),
            sum(p.num_fds() for p in processes),
            len(processes),
            sum(p.num_threads() for p in processes),
        )


def program(number: int, body: str = "return a + b") -> overt.Program:
    """No two are alike, so no cache can help."""
    code = f"# {number}\ndef add(a, b):\n    {body}\n"
    return overt.Program(code, f"assert add({number}, 1) == {number + 1}")


def median_ms(call: Callable[[int], object]) -> float:
    times = []
    for number in range(CALLS):
        began = time.perf_counter()
        call(number)
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def latency(sandbox: overt.Sandbox) -> None:
    warm = median_ms(lambda number: sandbox.run([program(number)]))
    row("Call", "Median")
    row("---", "---")
    row("One short program, warm", f"{warm:.1f} ms")
    for flags in (["-c", "pass"], ["-I", "-S", "-c", "pass"]):
        command = [sys.executable, *flags]
        bare = median_ms(lambda _, command=command: subprocess.run(command, check=True))
        row(f"`python {' '.join(flags)}`", f"{bare:.1f} ms")


def run_batch(sandbox: overt.Sandbox, first: int) -> None:
    bodies = [*UNUSUAL, *["return a + b"] * (BATCH - len(UNUSUAL))]
    outcomes = sandbox.run([program(first + n, body) for n, body in enumerate(bodies)])
    if [outcome.status for outcome in outcomes] != [UNUSUAL.get(b, "passed") for b in bodies]:
        sys.exit(f"a wrong outcome among the programs from {first} on")


def growth(sandbox: overt.Sandbox, count: int) -> None:
    print()
    row("Programs", "Time", "Memory in MB", "Descriptors", "Processes", "Threads")
    row(*["---"] * 6)
    began, done, seen = time.perf_counter(), 0, []
    for report in range(1, REPORTS + 1):
        while done < count * report / REPORTS:
            run_batch(sandbox, done)
            done += BATCH
        seen.append(Held.now())
        row(f"{done:,}", f"{time.perf_counter() - began:.1f} s", *seen[-1])
    # A server's helpers are replaced now and then, so compare the peaks of the two halves.
    early, late = (Held(*map(max, *half)) for half in (seen[: REPORTS // 2], seen[REPORTS // 2 :]))
    allowed = early._replace(megabytes=early.megabytes + ALLOWED_GROWTH_MB)
    if any(now > most for now, most in zip(late, allowed, strict=True)):
        sys.exit(f"it grew from {early} to {late}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=2000, help="programs to run")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--isolation", default="separate")
    options = parser.parse_args()
    settings = {"workers": options.workers, "isolation": options.isolation}
    with overt.Sandbox(**settings, share_programs=False) as sandbox:
        latency(sandbox)
        growth(sandbox, options.count)


if __name__ == "__main__":
    main()
