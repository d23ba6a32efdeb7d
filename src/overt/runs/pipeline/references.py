"""Runs a task's own solutions before its samples, so that a broken environment is noticed."""

import hashlib
import json
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from platformdirs import user_cache_path

from overt.analysis.formatting import counted, describe_failed_references
from overt.episodes.actions import Episode, run_program
from overt.files import file_error, write_atomic
from overt.records import Outcome, Problem, Verdict
from overt.run_record import FailedReference, RunRecord
from overt.runs.pipeline.driver import Scorer, results_of
from overt.runs.pipeline.plan import TaskPlan
from overt.sandbox.interpreter import Interpreter
from overt.tasks.environments.task import EnvironmentTask

log = logging.getLogger(__name__)

_REASON_CHARACTERS = 120
_PROGRESS_STEP = 100


class ReferenceCheck:
    """Finds the problems of a plan whose reference fails on this machine.

    A pass and a known failure are cached for the interpreter, the sandbox and the program. Any
    other failure is tried again by the next run, which so notices a repair.
    """

    def __init__(
        self,
        task: EnvironmentTask,
        plan: TaskPlan,
        record: RunRecord,
        interpreters: Iterable[Interpreter],
    ) -> None:
        """`record` names the toolchain and the sandbox's layers."""
        self._task, self._plan = task, plan
        machine = (record.libraries["overt"], record.sandbox_layers, plan.scoring.memory_mb)
        pythons = [(i.executable, i.digest, _files_digest(i)) for i in interpreters]
        key = _digest((machine, record.tasks[task.name].toolchain, pythons))
        self._folder = user_cache_path("overt") / "references" / f"checks-{key}"

    def run(self, scorer: Scorer) -> dict[str, FailedReference]:
        """Run the references that are not cached, and warn of any that should have passed."""
        task, problems = self._task, self._plan.problems.values()
        outcomes = {p.id: outcome for p in problems if (outcome := self._cached(p))}
        unchecked = self._announced([p for p in problems if p.id not in outcomes])
        checked = count(1)

        def check(problem: Problem) -> Episode[None]:
            program = task.program(problem, task.reference(problem))
            outcomes[problem.id] = yield from run_program(program, self._plan.scoring)
            self._store(problem, outcomes[problem.id])
            if (done := next(checked)) % _PROGRESS_STEP == 0:
                log.info("Checked %s of %s.", f"{done:,}", counted(len(unchecked), "reference"))

        results_of(scorer, map(check, unchecked))
        failed = self._failures(outcomes)
        odd = {id: failure.model_dump() for id, failure in failed.items() if not failure.expected}
        for sentence in describe_failed_references(odd):
            log.warning("%s: %s", task.name, sentence)
        return failed

    def adopt(self, verdicts: Iterable[Verdict]) -> dict[str, FailedReference]:
        """Take the verdicts of a run of the references as the check, in place of what is cached."""
        outcomes = {
            v.problem_id: Outcome(v.status, v.output, v.cpu_seconds)
            for v in verdicts
            if v.task == self._task.name and v.problem_id in self._plan.problems
        }
        for id, outcome in outcomes.items():
            self._store(self._plan.problems[id], outcome)
        return self._failures(outcomes)

    def _announced(self, problems: list[Problem]) -> list[Problem]:
        if problems:
            amount = counted(len(problems), "reference solution")
            log.info("Checking %s of %s first. The result is cached.", amount, self._task.name)
        return problems

    def _failures(self, outcomes: Mapping[str, Outcome]) -> dict[str, FailedReference]:
        known = self._task.unpassable
        return {
            id: FailedReference(reason=known.get(id) or _reason(outcome), expected=id in known)
            for id in self._plan.problems
            if (outcome := outcomes[id]).status != "passed"
        }

    def _path(self, problem: Problem) -> Path:
        return self._folder / _digest(self._task.program(problem, self._task.reference(problem)))

    def _cached(self, problem: Problem) -> Outcome | None:
        with suppress(OSError, ValueError, TypeError):  # A damaged entry is made again.
            outcome = Outcome(*json.loads(self._path(problem).read_bytes()))
            if outcome.cpu_seconds <= self._plan.scoring.timeout:
                return outcome
        return None

    def _store(self, problem: Problem, outcome: Outcome) -> None:
        path = self._path(problem)
        is_known = problem.id in self._task.unpassable and outcome.status != "timeout"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            if outcome.status == "passed" or is_known:
                write_atomic(path, json.dumps([outcome.status, "", outcome.cpu_seconds]))
            else:
                path.unlink(missing_ok=True)
        except OSError as error:
            raise file_error("write", str(path), error) from None


def _reason(outcome: Outcome) -> str:
    """The line of the output that names the error, or else its last."""
    lines = [line.strip() for line in outcome.output.splitlines()] or [outcome.status]
    errors = [line for line in lines if line.partition(":")[0].endswith(("Error", "Exception"))]
    return (errors or lines)[-1][:_REASON_CHARACTERS]


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]


def _files_digest(interpreter: Interpreter) -> str:
    """A hash of the upper levels of an installation, which shows damage that versions do not."""
    roots = [*interpreter.import_path, f"{interpreter.prefix}/lib/nltk_data"]
    return _digest([sorted(_files(root, depth=2)) for root in roots])


def _files(folder: str, depth: int) -> Iterator[tuple[str, int]]:
    """The path of each entry down to `depth`, with its size if it is a file."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in (item for item in entries if item.name != "__pycache__"):
            yield entry.path, entry.stat().st_size if entry.is_file() else 0
            if depth > 1 and entry.is_dir():
                yield from _files(entry.path, depth - 1)
