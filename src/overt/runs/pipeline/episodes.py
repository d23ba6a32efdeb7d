"""Gives each unfinished sample of a run its episode, and stores what the episodes yield."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain

from overt.analysis.tally import gets_another_try
from overt.episodes.actions import Episode, Generate
from overt.episodes.replies import Retries, single_turn, with_retries
from overt.episodes.scoring import Scoring
from overt.records import Completion, SampleId, Step, Unanswered, Verdict
from overt.run_record import RunRecord
from overt.runs.pipeline.generating import TaskPrompts
from overt.runs.pipeline.plan import Phase, Progress, TaskPlan
from overt.runs.store.sample_set import SampleSet
from overt.runs.store.writer import RunWriter


def scoring_of(plan: TaskPlan) -> Scoring:
    return Scoring(plan.task, plan.problems.__getitem__, plan.scoring)


def retries_of(record: RunRecord, task: str, prompts: TaskPrompts | None = None) -> Retries | None:
    """None if the task's samples get one try. So do all in a scored copy of a run."""
    settings = record.settings_of(task)
    if record.kind != "run" or settings["turns"].value == 1:
        return None
    is_due = partial(gets_another_try, record.tasks[task], turns=settings["turns"].value)
    return Retries(is_due, settings["feedback"].value, prompts.finish if prompts else None)


class Episodes:
    """The work that is left in the folder of `writer`, whose record is `record`.

    `prompts` holds those of each task if there is a model, and `scored` the tasks to score.
    """

    def __init__(
        self,
        writer: RunWriter,
        record: RunRecord,
        scored: Mapping[str, TaskPlan],
        prompts: Mapping[str, TaskPrompts],
        progress: Progress,
    ) -> None:
        self._writer, self._record, self._progress = writer, record, progress
        self._scored, self._prompts = scored, prompts
        self._samples = writer.samples()
        self._retries = {n: retries_of(record, n, prompts.get(n)) for n in {**scored, **prompts}}
        logged = (s for s in self._samples.log.samples() if self._samples.log.count(s))
        self._unfinished = SampleSet(s for s in logged if s not in writer.completed)
        """The samples that have a reply in `steps.jsonl` alone."""
        self._done, self._total = Counter[Phase](), Counter[Phase]()
        for name in self._retries:
            self._count_work(name)

    def of_task(self, name: str) -> Iterator[list[Episode[None]]]:
        """The task's episodes, in the groups that start together. Stored replies come first."""
        writer, retries = self._writer, self._retries[name]
        scoring = scoring_of(self._scored[name]) if name in self._scored else None

        def episode(start: Generate | list[Step]) -> Episode[None]:
            if scoring and retries:
                return with_retries(start, scoring, retries)
            return single_turn(start if isinstance(start, Generate) else start[-1].reply, scoring)

        unjudged = SampleSet(
            s for s in self._counted(writer.completed, name) if s not in writer.judged
        )
        for completion in self._samples.completions if scoring and unjudged else ():
            if completion.id in unjudged:
                unjudged.remove(completion.id)
                yield [single_turn(completion, scoring)]
        for sample in self._counted(self._unfinished, name):
            yield [episode(self._samples.log.steps(sample))]
        for problem_id, prompt in self._prompts[name].first.items() if self._prompts else ():
            yield [episode(Generate(sample, prompt)) for sample in self._lacking(name, problem_id)]

    def store(self, record: Step | Completion | Verdict | Unanswered) -> None:
        """Store `record`, and count a new reply or a sample's last verdict as progress."""
        if not self._writer.add(record) or isinstance(record, Unanswered):
            return
        retries = self._retries[record.id.task]
        if isinstance(record, Verdict):
            self._report("scoring")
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
        wanted = len(task.problem_ids) * (task.n_samples or 0) if self._prompts else started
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
