"""Time `overt.Sandbox` beside `python` and human-eval, and check that it does not grow.

    python benchmarks/sandbox.py
    python benchmarks/sandbox.py --parts growth --count 100000

The rates are for 1,640 programs, and leave out each side's start. human-eval confines nothing.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import psutil
from human_eval.data import read_problems

import overt

PARTS = ("latency", "rate", "growth")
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
# In a process of its own, since human-eval forks its caller twice for each program.
HUMAN_EVAL = """
import json, os, sys, time
from human_eval.evaluation import evaluate_functional_correctness as evaluate
began, used = time.perf_counter(), sum(os.times()[:4])
evaluate(sys.argv[1], [1], int(sys.argv[3]), problem_file=sys.argv[2])
took, used = time.perf_counter() - began, sum(os.times()[:4]) - used
passed = sum(json.loads(line)["passed"] for line in open(sys.argv[1] + "_results.jsonl"))
print(json.dumps([took, used, passed]))
"""


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    passed: int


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


def cpu_seconds() -> float:
    """Of this process and all its descendants, living or ended."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(p.cpu_times()[:4]) for p in processes)


def sums() -> list[dict[str, str]]:
    """Problems in HumanEval's format that do almost no work, and so show the cost of a program."""
    return [
        {
            "task_id": f"sum/{n}",
            "prompt": f"def add_{n}(x):\n",
            "entry_point": f"add_{n}",
            "canonical_solution": f"    return x + {n}\n",
            "test": f"def check(f):\n    assert f(0) == {n}\n    assert f(1) == {n + 1}\n",
        }
        for n in range(164)
    ]


def time_overt(problems: Path, samples: Path, settings: dict[str, object]) -> Timing:
    rows = [json.loads(line) for line in samples.read_text().splitlines()]
    with overt.Judge(str(problems), **settings) as judge:
        began, used = time.perf_counter(), cpu_seconds()
        verdicts = judge.score([r["task_id"] for r in rows], [r["completion"] for r in rows])
        cost = time.perf_counter() - began, cpu_seconds() - used
    return Timing(*cost, sum(verdict.status == "passed" for verdict in verdicts))


def time_human_eval(problems: Path, samples: Path, workers: object) -> Timing:
    command = [sys.executable, "-c", HUMAN_EVAL, samples, problems, str(workers)]
    printed = subprocess.run(command, capture_output=True, check=True).stdout
    return Timing(*json.loads(printed.splitlines()[-1]))


def rate(settings: dict[str, object], repeats: int) -> None:
    print()
    row("Programs", "Overt", "human-eval", "Times faster", "Times less CPU", "Passed by each")
    row(*["---"] * 6)
    workloads = {"one-line sums": sums(), "HumanEval references": list(read_problems().values())}
    for name, rows in workloads.items():
        answers = [{"task_id": r["task_id"], "completion": r["canonical_solution"]} for r in rows]
        with tempfile.TemporaryDirectory() as scratch:
            problems, samples = Path(scratch, "problems.jsonl"), Path(scratch, "samples.jsonl")
            problems.write_text("".join(json.dumps(r) + "\n" for r in rows))
            samples.write_text("".join(json.dumps(r) + "\n" for r in answers) * repeats)
            ours = time_overt(problems, samples, settings)
            theirs = time_human_eval(problems, samples, settings["workers"])
        row(
            f"{len(rows) * repeats:,} {name}",
            *(f"{t.seconds:.1f} s, {t.cpu_seconds:.1f} s of CPU" for t in (ours, theirs)),
            f"{theirs.seconds / ours.seconds:.1f}",
            f"{theirs.cpu_seconds / ours.cpu_seconds:.1f}",
            f"{ours.passed}; {theirs.passed}",
        )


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
    parser.add_argument("--count", type=int, default=2000, help="programs in the part growth")
    parser.add_argument("--repeats", type=int, default=10, help="of 164 programs, in the part rate")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--isolation", default="separate")
    options = parser.parse_args()
    settings = {"workers": options.workers, "isolation": options.isolation}
    settings["share_programs"] = False
    if "latency" in options.parts:
        with overt.Sandbox(**settings) as sandbox:
            latency(sandbox)
    if "rate" in options.parts:
        rate(settings, options.repeats)
    if "growth" in options.parts:
        with overt.Sandbox(**settings) as sandbox:
            growth(sandbox, options.count)


if __name__ == "__main__":
    main()
