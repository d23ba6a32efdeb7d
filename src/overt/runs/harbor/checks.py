"""Runs each task's own solution and the empty agent, to find those that cannot pass or fail."""

import hashlib
import logging
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from platformdirs import user_cache_path
from pydantic import BaseModel

from overt.analysis.formatting import counted
from overt.episodes.actions import Episode
from overt.errors import MachineError, in_one_line
from overt.files import write_atomic
from overt.records import SampleId, Verdict
from overt.run_record import FailedReference, TrialSetup
from overt.runs.harbor.results import VERIFIER_FAULTS
from overt.runs.harbor.trials import TrialEnd, Trials, ending_trials
from overt.runs.store.journal import writing
from overt.tasks.harbor.process import VERSION

log = logging.getLogger(__name__)

SOLUTION, EMPTY_AGENT = "oracle", "nop"
_UNLIMITED_BYTES = 1 << 60
_PROGRESS_STEP = 20


class _Checked(BaseModel, defer_build=True):
    """What came of one trial. The reward is None if the verifier gave none."""

    reward: float | None
    enforced: dict[str, str] = {}


class TaskCheck:
    """Each result is cached for all that `setups` and `machine` say of its task.

    A fault is not cached, nor a solution that ran out of time, as the machine may have been busy.
    """

    def __init__(self, trials: Trials, setups: Mapping[str, TrialSetup], machine: object) -> None:
        self._trials, self._setups, self._machine = trials, setups, machine
        self._folder = user_cache_path("overt") / "references" / "trials"
        self._results: dict[tuple[str, str], _Checked] = {}
        self.faults: dict[str, str] = {}

    def adopt(self, solution: Verdict) -> None:
        """Take a new verdict on a task's solution, in place of all that is cached of the task."""
        self._store(solution.problem_id, SOLUTION, _Checked(reward=solution.reward))
        self._path(solution.problem_id, EMPTY_AGENT).unlink(missing_ok=True)

    @contextmanager
    def episodes(self) -> Iterator[list[list[Episode[None]]]]:
        """The trials that are not cached, to be run before the context ends."""
        listed = self._trials.task.listed
        wanted = [(id, SOLUTION) for id in self._setups if listed[id].has_solution]
        wanted += [(id, EMPTY_AGENT) for id in self._setups]
        for trial in wanted:
            with suppress(OSError, ValueError):  # A damaged entry is made again.
                self._results[trial] = _Checked.model_validate_json(self._path(*trial).read_bytes())
        if left := [trial for trial in wanted if trial not in self._results]:
            amount = counted(len({id for id, _ in left}), "task")
            log.info("Checking the solution and the empty agent on %s. That is cached.", amount)
        with tempfile.TemporaryDirectory() as folder, ending_trials(self._trials.harbor):
            yield [[self._check(*trial, Path(folder), len(wanted))] for trial in left]

    def failure(self, id: str) -> FailedReference | None:
        solved, empty = (self._results.get((id, agent)) for agent in (SOLUTION, EMPTY_AGENT))
        if empty and (empty.reward or 0) >= 1:
            return FailedReference(reason="passes with no work", expected=False, cannot_fail=True)
        if solved and (solved.reward or 0) < 1:
            return FailedReference(reason=f"reward {solved.reward or 0:g}", expected=False)
        return None

    def enforced(self, id: str) -> dict[str, str]:
        results = (self._results.get((id, agent)) for agent in (EMPTY_AGENT, SOLUTION))
        return next((result.enforced for result in results if result and result.enforced), {})

    def _check(self, id: str, agent: str, folder: Path, total: int) -> Episode[None]:
        probes = not self._trials.limits.in_workspaces
        trials = replace(self._trials, agent={"name": agent}, folder=folder, probes=probes)
        try:
            end: TrialEnd = yield from trials.run(SampleId(trials.task.name, id, 0))
        except MachineError as fault:
            # A verifier may need the work to exist. The solution's trial shows if it works at all.
            may_need_work = agent == EMPTY_AGENT and trials.task.listed[id].has_solution
            if not (may_need_work and fault.message.startswith(VERIFIER_FAULTS)):
                self.faults[id] = in_one_line(fault)
            return
        checked = _Checked(reward=end.verdict.reward)
        if probes:
            checked.enforced = _enforced(end.control_groups, trials.limits.runtime)
        self._results[id, agent] = checked
        if end.completion.ending != "time":
            self._store(id, agent, checked)
        if len(self._results) % _PROGRESS_STEP == 0:
            log.info("Checked %d of %d trials.", len(self._results), total)

    def _store(self, id: str, agent: str, checked: _Checked) -> None:
        with writing(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
        write_atomic(self._path(id, agent), checked.model_dump_json())

    def _path(self, id: str, agent: str) -> Path:
        digests = [self._trials.digests.get(image) for image in self._trials.task.listed[id].images]
        setup = self._setups[id].model_dump(exclude={"enforced"})
        key = repr((VERSION, agent, setup, digests, self._machine))
        return self._folder / hashlib.sha256(key.encode()).hexdigest()[:32]


def _enforced(control_groups: str, runtime: str) -> dict[str, str]:
    """Word what a container's control groups say, as in `cpus 50000 100000` and `memory max`."""
    lines = (line.split() for line in control_groups.splitlines())
    values = {name: numbers for name, *numbers in filter(None, lines) if numbers}
    words = {}
    for name in ("cpus", "memory"):
        numbers = [int(word) for word in values.get(name, ()) if word.isdigit()]
        if name not in values:
            words[name] = f"left to {runtime}, whose container does not show it"
        elif name == "cpus" and len(numbers) == 2:
            words[name] = f"{numbers[0] / numbers[1]:g} CPUs, by a control group"
        elif name == "memory" and numbers and numbers[0] < _UNLIMITED_BYTES:
            words[name] = f"{numbers[0] >> 20} MB for the whole container, by a control group"
        else:
            words[name] = "not enforced by the container's control group"
    return words
