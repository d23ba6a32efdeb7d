"""Gives each unfinished sample of a run its episode, and stores what the episodes yield."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

from overt.analysis.formatting import counted
from overt.analysis.tally import gets_another_try
from overt.episodes.actions import Episode, Generate, Open, Store
from overt.episodes.agent import bash_agent
from overt.episodes.patches import patch_episode
from overt.episodes.replies import Retries, single_turn, with_retries
from overt.episodes.scoring import Scoring
from overt.errors import MachineError, in_one_line, some_of
from overt.records import Completion, SampleId, Step, Unanswered, Verdict
from overt.run_record import RunRecord
from overt.runs.pipeline.generating import TaskPrompts
from overt.runs.pipeline.instances import grading_of
from overt.runs.pipeline.plan import Phase, Progress, TaskPlan
from overt.runs.store.files import REPORT
from overt.runs.store.sample_set import SampleSet
from overt.runs.store.writer import RunWriter
from overt.tasks.workspace_task import WorkspaceTask

if TYPE_CHECKING:
    from overt.runs.harbor.trials import Trials

log = logging.getLogger(__name__)


def scoring_of(plan: TaskPlan) -> Scoring:
    return Scoring(plan.code_task, plan.problems.__getitem__, plan.scoring)


def retries_of(record: RunRecord, task: str, prompts: TaskPrompts | None = None) -> Retries | None:
    """None if the task's samples get one try. So do all in a scored copy of a run."""
    settings = record.settings_of(task)
    if record.kind != "run" or settings["turns"].value == 1:
        return None
    is_due = partial(gets_another_try, record.tasks[task], turns=settings["turns"].value)
    return Retries(is_due, settings["feedback"].value, prompts.finish if prompts else None)


def _agent(plan: TaskPlan, prompts: TaskPrompts, sample: SampleId) -> Episode[Completion]:
    task, settings, opening = plan.task, plan.agent, prompts.first[sample.problem_id]
    assert isinstance(task, WorkspaceTask) and settings and not isinstance(opening, str)
    prepare = task.preparation(plan.problems[sample.problem_id], settings.git_history)
    yield Open(plan.workspace_of(sample.problem_id), prepare)
    return (yield from bash_agent(sample, opening, task.folder, settings, prompts.finish))


class Episodes:
    """The work that is left in the folder of `writer`, whose record is `record`.

    `prompts` holds those of each task if there is a model.
    """

    def __init__(
        self,
        writer: RunWriter,
        record: RunRecord,
        plans: Mapping[str, TaskPlan],
        prompts: Mapping[str, TaskPrompts],
        progress: Progress,
    ) -> None:
        self._writer, self._record, self._progress = writer, record, progress
        self._plans, self._prompts = plans, prompts
        self._scored = {
            n for n, p in plans.items() if p.scored and not (prompts and p.run.generation_only)
        }
        self._faults: dict[SampleId, str] = {}
        self._samples = writer.samples()
        self._retries = {n: retries_of(record, n, prompts.get(n)) for n in plans}
        logged = (s for s in self._samples.log.samples() if self._samples.log.count(s))
        unfinished = [sample for sample in logged if sample not in writer.completed]
        agents = {name for name, plan in plans.items() if plan.workspace}
        self._unfinished = SampleSet(s for s in unfinished if s.task not in agents)
        """The samples that go on from a reply in `steps.jsonl`."""
        self._restarted = SampleSet(s for s in unfinished if s.task in agents)
        """The agents' episodes that start again, since their workspaces are gone."""
        self._done, self._total = Counter[Phase](), Counter[Phase]()
        for name in self._retries:
            self._count_work(name)

    def of_trials(self, name: str, trials: "Trials") -> Iterator[list[Episode[None]]]:
        """The episodes of one of Harbor's tasks. A fault leaves its trial pending."""
        plan = self._plans[name]

        def episode(sample: SampleId) -> Episode[None]:
            try:
                if fault := plan.faults.get(sample.problem_id):
                    raise MachineError(fault)
                end = yield from trials.run(sample)
            except MachineError as error:
                yield Store(Unanswered(sample, 1, in_one_line(error)))
            else:
                yield Store(end.completion)
                yield Store(end.verdict)

        self._name_restarted(name)
        return ([episode(sample)] for id in plan.problems for sample in self._lacking(name, id))

    def of_task(self, name: str) -> Iterator[list[Episode[None]]]:
        """The task's episodes, in the groups that start together. Stored replies come first."""
        plan = self._plans[name]
        return self._with_patches(name, plan) if plan.workspace else self._with_code(name, plan)

    def _with_code(self, name: str, plan: TaskPlan) -> Iterator[list[Episode[None]]]:
        retries = self._retries[name]
        scoring = scoring_of(plan) if name in self._scored else None

        def episode(start: Generate | list[Step]) -> Episode[None]:
            if scoring and retries:
                return with_retries(start, scoring, retries)
            return single_turn(start if isinstance(start, Generate) else start[-1].reply, scoring)

        yield from ([single_turn(completion, scoring)] for completion in self._unjudged(name))
        for sample in self._counted(self._unfinished, name):
            yield [episode(self._samples.log.steps(sample))]
        for problem_id, prompt in self._prompts[name].first.items() if self._prompts else ():
            yield [episode(Generate(sample, prompt)) for sample in self._lacking(name, problem_id)]

    def _with_patches(self, name: str, plan: TaskPlan) -> Iterator[list[Episode[None]]]:
        grading = grading_of(plan) if name in self._scored else None

        def episode(sample: SampleId, start: Episode[Completion] | Completion) -> Episode[None]:
            if fault := plan.faults.get(sample.problem_id):
                yield Store(Unanswered(sample, 1, fault))
            else:
                yield from patch_episode(sample, start, grading)

        yield from ([episode(patch.id, patch)] for patch in self._unjudged(name))
        if not self._prompts:
            return
        self._name_restarted(name)
        for problem_id in plan.problems:
            for sample in self._lacking(name, problem_id):
                yield [episode(sample, _agent(plan, self._prompts[name], sample))]

    def _name_restarted(self, name: str) -> None:
        again = [f"{s.problem_id} sample {s.sample}" for s in self._counted(self._restarted, name)]
        if again:
            log.info(
                "%s: unfinished episodes start again from step 1: %s.", name, some_of(again, 50)
            )

    def _unjudged(self, name: str) -> Iterator[Completion]:
        writer = self._writer
        unjudged = SampleSet(
            s for s in self._counted(writer.completed, name) if s not in writer.judged
        )
        for completion in self._samples.completions if name in self._scored and unjudged else ():
            if completion.id in unjudged:
                unjudged.remove(completion.id)
                yield completion

    def raise_faults(self) -> None:
        """Raise if a fault has left samples pending."""
        if not self._faults:
            return
        problems: dict[str, list[str]] = {}
        for sample, fault in sorted(self._faults.items()):
            problems.setdefault(fault, []).append(sample.problem_id)
        lines = [f"{some_of([*dict.fromkeys(ids)], 3)}: {fault}" for fault, ids in problems.items()]
        more = [f"and {counted(len(lines) - 5, 'other fault')}"] if len(lines) > 5 else []
        raise MachineError(
            f"faults have left {counted(len(self._faults), 'sample')} pending\n  "
            + "\n  ".join(lines[:5] + more),
            f"remove the cause, and the same command goes on; {self._writer.path / REPORT} "
            "has the score so far",
        )

    def store(self, record: Step | Completion | Verdict | Unanswered) -> None:
        """Store `record`, and count a new reply or a sample's last verdict as progress."""
        if not self._writer.add(record):
            return
        if isinstance(record, Unanswered):
            self._faults[record.sample] = record.message
            return
        retries = self._retries[record.id.task]
        if isinstance(record, Verdict):
            self._report("scoring")
        elif self._plans[record.id.task].workspace:
            if isinstance(record, Completion):
                self._report("generating")
        elif isinstance(record, Completion):
            if not retries and record.id not in self._unfinished:
                self._report("generating")
        elif not record.verdict:
            self._report("generating")
        elif retries and retries.is_due(record.verdict, record.number):
            self._total["generating"] += 1

    def report_start(self, phase: Phase) -> None:
        self._progress(phase, self._done[phase], self._total[phase])

    def _report(self, phase: Phase) -> None:
        self._done[phase] += 1
        self._total[phase] = max(self._total[phase], self._done[phase])
        self._progress(phase, self._done[phase], self._total[phase])

    def _count_work(self, name: str) -> None:
        task, writer = self._record.tasks[name], self._writer
        started = sum(1 for _ in self._counted(chain(writer.completed, self._unfinished), name))
        wanted = len(task.problem_ids) * (task.n_samples or 0)
        wanted = wanted if self._prompts or task.harbor else started
        self._done["generating"] += started
        self._total["generating"] += wanted
        if name in self._scored:
            self._done["scoring"] += sum(1 for _ in self._counted(writer.judged, name))
            self._total["scoring"] += wanted

    def _counted(self, samples: Iterable[SampleId], task: str) -> Iterator[SampleId]:
        return (sample for sample in samples if sample.task == task and self._record.counts(sample))

    def _lacking(self, task: str, problem_id: str) -> list[SampleId]:
        numbers = range(self._record.tasks[task].n_samples or 0)
        samples = (SampleId(task, problem_id, number) for number in numbers)
        return [s for s in samples if s not in self._writer.completed and s not in self._unfinished]
