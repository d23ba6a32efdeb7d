"""Keeps `run.json` up to date with what a server's answers show, such as the fields it refuses."""

from collections.abc import Callable, Mapping

from overt.backends.interface import Backend, Learner
from overt.records import Completion
from overt.run_record import RunRecord
from overt.runs.pipeline.plan import TaskPlan
from overt.runs.store.resume import plan_resume
from overt.runs.store.sample_set import SampleSet
from overt.runs.store.writer import RunWriter


class Learning:
    """Tells a backend what the run has stored, and stores what the backend finds out."""

    def __init__(self, backend: Backend, plans: Mapping[str, TaskPlan], writer: RunWriter) -> None:
        self._learner = backend if isinstance(backend, Learner) else None
        self._plans = plans
        self._writer, self._completed_before = writer, SampleSet()
        self._earlier = earlier = writer.earlier.record if writer.earlier else None
        if self._learner is None:
            return
        self._completed_before |= writer.completed
        started = {sample.task for sample in writer.completed}
        self._learner.recall(
            (plan.generation.config, plan.generation.decoding, earlier.settings_of(name))
            for name, plan in plans.items()
            if earlier and earlier.model and name in started and plan.generation
        )

    def store(self, describe: Callable[[], RunRecord]) -> None:
        """Store any news. Raises if the settings of earlier samples no longer hold."""
        if self._learner and self._learner.has_news():
            resume = plan_resume(self._earlier, describe(), self._completed_before, generating=True)
            self._writer.set_record(resume.record)

    def revise_completions(self) -> None:
        """Read the stored replies again, as a later one may have shown more of their template."""
        if learner := self._learner:

            def revised(completion: Completion) -> Completion:
                plan = self._plans.get(completion.task)
                if plan and plan.generation and plan.chat:
                    return learner.revised(completion, plan.generation.decoding)
                return completion

            self._writer.revise_completions(revised)
