"""The workloads, and how a contender is started on one."""

import json
import subprocess
import sys
from dataclasses import asdict, dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from statistics import median

from overt.tasks.prompts import prompt_for
from overt.tasks.registry import load_tasks
from tests.support.gguf import smol_folder

ROOT = Path(__file__).parents[2]
PEERS = ROOT / ".venv-peers"


@dataclass(frozen=True)
class Workload:
    """Problems of HumanEval from the `first` on, with the task's prompts and stop strings."""

    problems: int
    samples: int = 1
    temperature: float | None = None
    top_p: float | None = None
    max_length: int | None = None
    max_new_tokens: int | None = None
    first: int = 0
    conversations: int = 0
    """If above 0, the problems are the steps of so many conversations."""


SAMPLING = Workload(8, 20, temperature=0.2, top_p=0.95, max_length=256)
MANY = Workload(8, 200, temperature=0.2, top_p=0.95, max_length=256)
HOT = Workload(8, 20, temperature=0.8, top_p=0.95, max_length=256)
GREEDY = Workload(32, max_new_tokens=128)
ONE_SAMPLE = Workload(6, max_new_tokens=200, first=40)
CONVERSATION = Workload(12, max_new_tokens=128, first=120, conversations=1)


@dataclass(frozen=True)
class Result:
    name: str
    setup: dict
    seconds: list[float]
    """One for each seed."""
    texts: list[str]
    peak_bytes: int
    counts: dict

    @property
    def typical(self):
        return median(self.seconds)


def trial(contender, workload, setup=None, *, seeds=1, patience=0):
    """The result, or None if it took more than `patience` seconds. 0 waits without end."""
    [task] = load_tasks(["humaneval"], [])
    problems = task.problems()[workload.first :][: workload.problems]
    job = {
        **asdict(workload),
        "prompts": [prompt_for(task, problem, chat=False) for problem in problems],
        "stops": task.stop_strings,
        "model": str(smol_folder()),
        "contender": contender,
        "setup": setup or {},
        "seeds": seeds,
        "patience": patience,
    }
    python = _peers_python() if contender == "lm_eval" else sys.executable
    command = [python, "-m", f"{__package__}.contenders"]
    done = subprocess.run(command, input=json.dumps(job), capture_output=True, text=True, cwd=ROOT)
    if done.returncode:
        sys.exit(f"{contender} failed:\n{done.stderr[-3000:]}")
    found = json.loads(done.stdout.splitlines()[-1])
    took = [round(s, 1) for s in found["seconds"]] if found else f"more than {patience:.0f}"
    print(f"{contender} {setup or ''} on {workload}: {took} s", file=sys.stderr)
    return found and Result(setup=job["setup"], **found)


def best_of(contender, workload, setups):
    """The fastest set-up. Each is given up as soon as it has lost."""
    best = None
    for setup in setups:
        best = trial(contender, workload, setup, patience=best.typical if best else 0) or best
    return best


@cache
def _peers_python():
    """lm-evaluation-harness gets an environment of its own, with our torch and transformers."""
    python = PEERS / "bin" / "python"
    if not (PEERS / "bin" / "lm_eval").exists():
        same = [f"{name}=={version(name).split('+')[0]}" for name in ("torch", "transformers")]
        subprocess.run([sys.executable, "-m", "venv", PEERS], check=True)
        install = [python, "-m", "pip", "install", "--quiet", "lm-eval[hf]==0.4.13", *same]
        subprocess.run(install, check=True, stdout=sys.stderr)
    return python
