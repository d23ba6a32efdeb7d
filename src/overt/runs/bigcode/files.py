"""The files of generations, references and metrics that bigcode-evaluation-harness writes."""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from overt.analysis.passk import Counts, pass_at_k, why_unavailable
from overt.analysis.tally import TaskTally, tallies_of
from overt.errors import InputError
from overt.files import write_atomic
from overt.records import Problem, Verdict
from overt.runs.bigcode.references import reference_entry
from overt.runs.formats.write import bigcode_lines
from overt.runs.store.destinations import check_destination
from overt.runs.store.run import Run
from overt.tasks.answers import to_bigcode
from overt.tasks.task import Task

log = logging.getLogger(__name__)

_KS = (1, 10, 100)


@dataclass(frozen=True)
class Outputs:
    """The paths as the flags give them; None for a file that is not wanted."""

    metrics: Path | None
    generations: str | None
    references: str | None
    intermediate: str
    every: int
    """After how many problems the intermediate generations are written; below 1, never."""

    def check(self, tasks: Sequence[Task], inputs: Sequence[Path]) -> None:
        """Refuse, before any work, a file that cannot be written or would replace another."""
        stems = filter(None, [self.generations, self.references])
        paths = [_path_for(stem, task) for stem in stems for task in tasks]
        taken = {path.resolve() for path in (*inputs, *(Path(t.spec) for t in tasks if t.spec))}
        for path in filter(None, [*paths, self.metrics]):
            if path.resolve() in taken:
                raise InputError(
                    f"writing {path} would replace another file of this command",
                    "give each of the --save_*_path and --metric_output_path flags its own name",
                )
            taken.add(path.resolve())
            check_destination(path)
            _check_writable(path)

    def save_samples(self, run: Run, tasks: Sequence[Task]) -> None:
        for task in tasks:
            if self.generations:
                generations = "".join(bigcode_lines(run, task))
                write_atomic(path := _path_for(self.generations, task), generations)
                log.info("Generations are in %s", path)
            if self.references:
                references = [reference_entry(task, p) for p in _problems(run, task)]
                write_atomic(path := _path_for(self.references, task), json.dumps(references))
                log.info("References are in %s", path)

    def save_intermediate(self, run: Run, tasks: Sequence[Task]) -> None:
        """Save the problems before the first unfinished one, as that harness resumes by count."""
        for task in tasks:
            problems, wanted = _problems(run, task), run.record.tasks[task.name].n_samples or 1
            done = {(c.problem_id, c.sample): c for c in run.completions() if c.task == task.name}
            samples = ([done.get((p.id, n)) for n in range(wanted)] for p in problems)
            lists = [
                [to_bigcode(task, problem, c.text, c.form) for c in completions if c]
                for problem, completions in zip(problems, takewhile(all, samples), strict=False)
            ]
            if lists:
                lists += [[]] * (len(problems) - len(lists))
                write_atomic(_path_for(self.intermediate, task, "_intermediate"), json.dumps(lists))


def _path_for(flag: str, task: Task, ending: str = "") -> Path:
    """`generations.json` becomes `generations_humaneval.json`."""
    stem, _ = os.path.splitext(flag)  # noqa: PTH122, as a Path would drop the slash of `out/`
    return Path(f"{stem}_{task.name}{ending}.json")


def _check_writable(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder", "name a file")
    nearest = next(p for p in (path.absolute(), *path.absolute().parents) if p.exists())
    in_a_file = nearest != path.absolute() and not nearest.is_dir()
    if in_a_file or not os.access(nearest, os.W_OK):
        cause = "is not a folder" if in_a_file else "is read-only"
        raise InputError(f"cannot write {path}: {nearest} {cause}", "choose another path")


def _problems(run: Run, task: Task) -> list[Problem]:
    chosen = set(run.record.tasks[task.name].problem_ids)
    return [problem for problem in task.problems() if problem.id in chosen]


def metrics(run: Run) -> dict[str, dict[str, Any]]:
    """The scores of a finished run by task, under that harness's names."""
    return {
        name: _task_metrics(run, name, task)
        for name, task in tallies_of(run).items()
        if task.record.metric != "none"
    }


def _task_metrics(run: Run, name: str, task: TaskTally) -> dict[str, Any]:
    counts = {id: problem.counts for id, problem in task.problems.items()}
    overall = _pass_rates(list(counts.values()))
    if name.startswith("pal-"):
        return _arithmetic(task, [v for v in run.verdicts() if v.task == name])
    if name == "quixbugs":
        by_problem = {id: _pass_rates([problem]) for id, problem in counts.items()}
        return {**by_problem, "all": overall, "num_correct": overall["pass@1"] * len(counts)}
    if name.startswith("apps-"):
        return _apps(counts, overall)
    return overall


def _pass_rates(counts: Sequence[Counts]) -> dict[str, float]:
    return {f"pass@{k}": pass_at_k(counts, k) for k in _KS if not why_unavailable(counts, k)}


def _arithmetic(task: TaskTally, verdicts: Sequence[Verdict]) -> dict[str, Any]:
    """Accuracy by majority vote, or for a greedy task by the first program that gives an answer."""
    latest_first = sorted(verdicts, key=lambda verdict: -verdict.sample)
    right = {v.problem_id: v.status == "passed" for v in latest_first if v.answer is not None}
    if task.record.metric == "majority":
        right = {id: task.problems[id].majority_is_right for id in right}
    total = len(task.problems)
    return {"accuracy": sum(right.values()) / total, "num_failed_execution": total - len(right)}


def _apps(counts: Mapping[str, Counts], overall: dict[str, float]) -> dict[str, Any]:
    """APPS's metrics. `avg_accuracy` is null, as Overt stops at the first failing test."""
    single = all(problem.samples == 1 for problem in counts.values())
    return {
        "avg_accuracy": None,
        "strict_accuracy": overall["pass@1"] if single else None,
        "pass_at_k": None if single else overall,
    }
