"""The files of generations and references that bigcode-evaluation-harness writes."""

import json
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from overt.errors import InputError
from overt.files import write_atomic
from overt.records import Problem
from overt.runs.formats.write import write_bigcode_generations
from overt.runs.store.run import Run
from overt.tasks.task import Task

log = logging.getLogger(__name__)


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
        taken = {path.resolve() for path in inputs}
        for path in filter(None, [*paths, self.metrics]):
            if path.resolve() in taken:
                raise InputError(
                    f"writing {path} would replace another file of this command",
                    "give each of the --save_*_path and --metric_output_path flags its own name",
                )
            taken.add(path.resolve())
            _check_writable(path)

    def save_samples(self, run: Run, tasks: Sequence[Task]) -> None:
        for task in tasks:
            if self.generations:
                write_bigcode_generations(run, task, path := _path_for(self.generations, task))
                log.info("Generations are in %s", path)
            if self.references:
                references = [task.bigcode_reference(p) for p in _problems(run, task)]
                write_atomic(path := _path_for(self.references, task), json.dumps(references))
                log.info("References are in %s", path)

    def save_intermediate(self, run: Run, tasks: Sequence[Task]) -> None:
        """Save the problems before the first unfinished one, as that harness resumes by count."""
        for task in tasks:
            problems, wanted = _problems(run, task), run.record.tasks[task.name].n_samples or 1
            done = {(c.problem_id, c.sample): c for c in run.completions() if c.task == task.name}
            samples = ([done.get((p.id, n)) for n in range(wanted)] for p in problems)
            lists = [
                [task.to_bigcode(problem, c.text, c.form) for c in completions if c]
                for problem, completions in zip(problems, takewhile(all, samples), strict=False)
            ]
            if lists:
                lists += [[]] * (len(problems) - len(lists))
                write_atomic(_path_for(self.intermediate, task, "_intermediate"), json.dumps(lists))


def _path_for(given: str, task: Task, ending: str = "") -> Path:
    """`generations.json` becomes `generations_humaneval.json`."""
    stem, _ = os.path.splitext(given)  # noqa: PTH122, as a Path would drop the slash of `out/`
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
