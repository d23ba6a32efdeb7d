"""Time `overt score` beside human-eval and EvalPlus, and show how it grows with the samples.

    python benchmarks/scoring.py --samples starcoder2/humaneval.jsonl

The peers are installed from PyPI into an environment of their own. Every figure is for the whole
process, start-up included. The peers run programs unconfined, so pass only samples that you trust.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

PEERS = ("human-eval==1.0.3", "evalplus==0.3.1")
PLUS = "humanevalplus@v0.1.9"
PARTS = ("short", "heavy", "growth")
# In a process of its own, as a child's peak memory starts from that of its parent.
DESCRIBE = """
import json, sys
from overt.tasks.registry import load_tasks
(task,) = load_tasks(sys.argv[1:], [])
rows = [{"task_id": p.id, "completion": p.data["canonical_solution"]} for p in task.problems()]
print(json.dumps([str(task.file.locate(task.settings.data_dir)), rows]))
"""


class Timing(NamedTuple):
    seconds: float
    peak_mb: float
    passed: int


class Bench:
    def __init__(self, scratch: Path, peers: Path, workers: int) -> None:
        self.scratch, self.peers, self.workers = scratch, peers, str(workers)
        self.environment = {**os.environ, "XDG_CACHE_HOME": str(scratch / "cache")}

    def measure(self, *command: str | Path, **environment: str) -> tuple[float, float]:
        """Seconds, and the megabytes of the largest process."""
        log = self.scratch / "log"
        with log.open("wb") as output:
            began = time.perf_counter()
            process = subprocess.Popen(
                command, stdout=output, stderr=output, env=self.environment | environment
            )
            _, status, use = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{command[0]} failed:\n{log.read_text()[-2000:]}")
        return time.perf_counter() - began, use.ru_maxrss / 1024

    def references(self, times: int) -> Path:
        """HumanEval's own solutions, each so many times."""
        path = self.scratch / f"references-{times}.jsonl"
        rows = describe("humaneval")[1]
        with path.open("w") as file:
            for _ in range(times):
                file.writelines(json.dumps(row) + "\n" for row in rows)
        return path

    def overt(self, samples: Path, task: str) -> Timing:
        output = Path(tempfile.mkdtemp(dir=self.scratch))
        command = [sys.executable, "-m", "overt", "score", samples, "--tasks", task]
        flags = ["--output", output, "--workers", self.workers, "--share_programs", "false"]
        cost = self.measure(*command, *flags)
        with (output / "verdicts.jsonl").open() as lines:
            return Timing(*cost, sum(json.loads(line)["status"] == "passed" for line in lines))

    def human_eval(self, samples: Path) -> Timing:
        program = self.peers / "bin" / "evaluate_functional_correctness"
        cost = self.measure(program, samples, "--n_workers", self.workers)
        with Path(f"{samples}_results.jsonl").open() as lines:
            return Timing(*cost, sum(json.loads(line)["passed"] for line in lines))

    def evalplus(self, samples: Path, data: str) -> Timing:
        copy = Path(shutil.copy(samples, Path(tempfile.mkdtemp(dir=self.scratch), "s.jsonl")))
        program = self.peers / "bin" / "evalplus.evaluate"
        flags = ["--dataset", "humaneval", "--samples", copy, "--parallel", self.workers]
        cost = self.measure(program, *flags, HUMANEVAL_OVERRIDE_PATH=data)
        results = json.loads(copy.with_name("s_eval_results.json").read_text())["eval"].values()
        rows = [row for problem in results for row in problem]
        return Timing(*cost, sum(r["base_status"] == r["plus_status"] == "pass" for r in rows))


def describe(task: str) -> tuple[str, list[dict[str, str]]]:
    """Where a task's data is, and its solutions as samples."""
    return tuple(json.loads(subprocess.check_output([sys.executable, "-c", DESCRIBE, task])))


def install_peers(folder: Path) -> None:
    if not (folder / "bin" / "evalplus.evaluate").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", *PEERS], check=True)


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def compare(workload: str, ours: Timing, peer: str, theirs: Timing) -> None:
    times = (f"{ours.seconds:.1f} s", f"{peer} {theirs.seconds:.1f} s")
    ratio = f"{theirs.seconds / ours.seconds:.1f}"
    row(workload, *times, ratio, f"{ours.passed}; {theirs.passed}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=Path, help="a sample for each HumanEval problem")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--peers", type=Path, default=Path(".tools/scoring-peers"))
    options = parser.parse_args()
    if "heavy" in options.parts and not options.samples:
        parser.error("the part heavy needs --samples")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), options.peers.absolute(), options.workers)
        if {"short", "heavy"} & set(options.parts):
            install_peers(bench.peers)
            heading("Workload", "Overt", "Peer", "Times faster", "Passed: Overt; peer")
        for times in (3, 10) if "short" in options.parts else ():
            samples = bench.references(times)
            ours, theirs = bench.overt(samples, "humaneval"), bench.human_eval(samples)
            compare(f"{164 * times:,} short programs", ours, "human-eval", theirs)
        for run in ("first", "later") if "heavy" in options.parts else ():
            ours = bench.overt(options.samples, PLUS)
            theirs = bench.evalplus(options.samples, describe(PLUS)[0])
            compare(f"HumanEval+, {run} run", ours, "EvalPlus", theirs)
        if "growth" in options.parts:
            heading("Samples", "Time", "For each sample", "Peak memory")
            for times in (20, 200):
                seconds, peak_mb, _ = bench.overt(bench.references(times), "humaneval")
                each = f"{1000 * seconds / (164 * times):.2f} ms"
                row(f"{164 * times:,}", f"{seconds:.1f} s", each, f"{peak_mb:.0f} MB")


if __name__ == "__main__":
    main()
