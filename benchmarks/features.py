"""Time each command that needs no weights, and its Python call, on a small and a large run.

    OVERT_DATA_DIR=data python benchmarks/features.py

The runs hold MBPP's solutions, of which a quarter are spoilt: 20 samples, and 20,000. A command's
time is that of its whole process. A call's time leaves out the imports.
"""

import json
import logging
import random
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import overt
from overt.tasks.registry import load_tasks

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIZES = {"small": (20, 1), "large": (500, 40)}
"""Problems, and samples of each."""


def seconds(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def command(*words):
    argv = [sys.executable, "-m", "overt", *map(str, words)]
    return partial(subprocess.run, argv, check=True, capture_output=True)


def write_samples(path, problems, samples):
    [task], draw = load_tasks(["mbpp"], []), random.Random(path.name).random
    rows = [
        {"task_id": p.id, "completion": task.reference(p) + "\nraise KeyError" * (draw() < 0.25)}
        for p in task.problems()[:problems]
        for _ in range(samples)
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return rows


def features(folder, problems, samples):
    """Each feature's name, command and call. The first two make the runs that the others read."""
    rows = write_samples(folder / "a.jsonl", problems, samples)
    write_samples(folder / "b.jsonl", problems, samples)
    a, b = folder / "a", folder / "b"
    score = command("score", folder / "a.jsonl", "--tasks", "mbpp", "--output", a)
    score_call = partial(overt.score, folder / "b.jsonl", tasks="mbpp", output=b)
    yield "Score a file", score, score_call
    yield "The same again, with nothing to do", score, score_call
    yield "Compare", command("compare", a, b), partial(overt.compare, a, b)
    yield "Table; `Run.summary`", command("table", a, b), lambda: overt.Run(a).summary
    yield "Report", command("report", a), None
    yield (
        "Export; `Run.verdicts`",
        command("export", a, "--format", "human-eval"),
        lambda: list(overt.Run(a).verdicts()),
    )

    def reward():
        with overt.Judge("mbpp") as judge:
            judge.reward([row["completion"] for row in rows], [row["task_id"] for row in rows])

    yield "`Judge.reward`, with its start", None, reward


def main():
    logging.getLogger("overt").setLevel(logging.ERROR)
    for name in overt.__all__:
        getattr(overt, name)
    cells = {}
    for size in SIZES.values():
        with tempfile.TemporaryDirectory() as folder:
            for name, *calls in features(Path(folder), *size):
                timed = [f"{seconds(call):.2f} s" if call else "" for call in calls]
                cells.setdefault(name, []).extend(timed)
    print(
        "| Feature |", " | ".join(f"{s}: {way}" for s in SIZES for way in ("command", "call")), "|"
    )
    print("|---" * 5 + "|")
    for name, row in cells.items():
        print(f"| {name} | {' | '.join(row)} |")
    print()
    for words in (
        ["--help"],
        ["tasks"],
        ["doctor", "python"],
        ["config", "show", "--model", MODEL],
    ):
        print(f"overt {' '.join(words)}: {seconds(command(*words)):.2f} s")


if __name__ == "__main__":
    main()
