"""Time `overt score` beside LiveCodeBench's own grader, on real samples.

    python benchmarks/livecodebench.py --authors LiveCodeBench --samples o1-mini.jsonl.gz

It needs the problems' public tests in OVERT_DATA_DIR. It scores the samples on those, and then
with the same cases repeated as private tests, of which real problems have dozens. Slow programs are
left out, since they take the same time under both graders. Every figure is for the whole process.

The authors' grader runs programs unconfined, here only without a network. So pass only samples that
you trust.
"""

import argparse
import base64
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
import zlib
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from overt.files import read_json_records
from overt.tasks.registry import load_tasks

SLOW_SECONDS = 0.1
THEIR_GRADER = """
import json, sys, types
checkout, problems, samples, workers, results = sys.argv[1:]
sys.path.insert(0, checkout)
sys.modules["datasets"] = types.SimpleNamespace(load_dataset=None)
from lcb_runner.benchmarks.code_generation import CodeGenerationProblem
from lcb_runner.evaluation import codegen_metrics, extract_instance_results
tests = [CodeGenerationProblem(**json.loads(row)).get_evaluation_sample() for row in open(problems)]
codes = [row["code_list"] for row in json.load(open(samples))]
graded = codegen_metrics(tests, codes, num_process_evaluate=int(workers))[1]
json.dump([passed for (passed,) in extract_instance_results(graded)], open(results, "w"))
"""


class GraderBench:
    def __init__(self, scratch: Path, authors: Path, workers: int) -> None:
        self.scratch, self.authors, self.workers = scratch, authors, str(workers)
        self.problems = scratch / "livecodebench" / "test.jsonl"
        self.samples = scratch / "samples.json"
        self.problems.parent.mkdir()

    def write(self, rows: list[dict[str, Any]], codes: dict[str, str], private: int) -> None:
        with self.problems.open("w") as file:
            for row in rows:
                cases = list(islice(cycle(json.loads(row["public_test_cases"])), private))
                packed = base64.b64encode(zlib.compress(pickle.dumps(json.dumps(cases))))
                print(json.dumps(row | {"private_test_cases": packed.decode()}), file=file)
        ids = [row["question_id"] for row in rows]
        samples = [{"question_id": id, "code_list": [codes[id]]} for id in ids]
        self.samples.write_text(json.dumps(samples))

    def measure(self, *command: str | Path) -> tuple[float, float]:
        """Seconds on the clock, and of CPU time."""
        log = self.scratch / "log"
        environment = {**os.environ, "XDG_CACHE_HOME": str(self.scratch / "cache")}
        with log.open("wb") as output:
            began = time.perf_counter()
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                cwd=self.scratch,
            )
            _, status, use = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{command[0]} failed:\n{log.read_text()[-2000:]}")
        return time.perf_counter() - began, use.ru_utime + use.ru_stime

    def ours(self, task: str, *flags: str) -> tuple[tuple[float, float], list[dict[str, Any]]]:
        output = Path(tempfile.mkdtemp(dir=self.scratch))
        seconds = self.measure(
            *(sys.executable, "-m", "overt", "score", self.samples, "--tasks", f"{task}@v1"),
            *("--data_dir", self.scratch, "--workers", self.workers, "--output", output, *flags),
        )
        verdicts = [verdict for _, verdict in read_json_records(output / "verdicts.jsonl")]
        return seconds, sorted(verdicts, key=lambda verdict: verdict["problem_id"])

    def theirs(self) -> tuple[tuple[float, float], list[bool]]:
        results = self.scratch / "results.json"
        seconds = self.measure(
            *("unshare", "--map-root-user", "--net", sys.executable, "-B", "-c", THEIR_GRADER),
            *(self.authors, self.problems, self.samples, self.workers, results),
        )
        return seconds, json.loads(results.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--authors", type=Path, required=True, help="A checkout of LiveCodeBench")
    parser.add_argument("--samples", type=Path, required=True, help="Rows with a code_list")
    parser.add_argument("--private", type=int, default=30, help="Private cases for each problem")
    parser.add_argument("--every", type=int, default=1, help="Take every so many-th problem")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    codes = {row["question_id"]: row["code_list"][0] for _, row in read_json_records(args.samples)}
    [task] = load_tasks(["livecodebench-public"], [])
    sampled = [dict(problem.data) for problem in task.problems() if problem.id in codes]
    rows = [row for row in sampled if row["public_test_cases"] != "[]"][:: args.every]
    with tempfile.TemporaryDirectory() as scratch:
        bench = GraderBench(Path(scratch), args.authors.resolve(), args.workers)
        bench.write(rows, codes, 0)
        _, verdicts = bench.ours("livecodebench-public", "--timeout", str(SLOW_SECONDS))
        quick = [row for row, v in zip(rows, verdicts, strict=True) if v["status"] != "timeout"]
        print(f"{len(quick)} of {len(rows)} samples are quick; {args.workers} workers\n")
        print("| Private cases | Overt, confined | The authors' grader | Ratio | Verdicts differ |")
        print("|--:|--:|--:|--:|---|")
        for name, private in (("livecodebench-public", 0), ("livecodebench", args.private)):
            bench.write(quick, codes, private)
            (ours, verdicts), (theirs, graded) = bench.ours(name), bench.theirs()
            pairs = zip(verdicts, graded, strict=True)
            differ = [v["problem_id"] for v, passed in pairs if (v["status"] == "passed") != passed]
            times = [f"{clock:.1f} s ({cpu:.1f} s of CPU)" for clock, cpu in (ours, theirs)]
            cells = [str(private), *times, f"{theirs[0] / ours[0]:.1f}", ", ".join(differ)]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
