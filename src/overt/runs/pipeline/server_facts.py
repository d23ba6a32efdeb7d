"""Keeps a run up to date with what a server's answers show, such as the fields that it refuses."""

from collections.abc import Mapping
from dataclasses import replace

from overt.backends.interface import Backend, Learner
from overt.runs.pipeline.plan import TaskPlan
from overt.runs.store.sample_set import SampleSet
from overt.runs.store.writer import RunWriter


class ServerFacts:
    """Restores a backend's facts from the stored run, and notices when it finds out more."""

    def __init__(self, backend: Backend, plans: Mapping[str, TaskPlan], writer: RunWriter) -> None:
        self._learner = backend if isinstance(backend, Learner) else None
        self._plans, self._writer = plans, writer
        self._is_noted = False
        if self._learner is None:
            return
        earlier = writer.earlier.record if writer.earlier else None
        started = {sample.task for sample in writer.started}
        self._learner.restore(
            (plan.generation.config, plan.generation.decoding, earlier.settings_of(name))
            for name, plan in plans.items()
            if earlier and earlier.model and name in started and plan.generation
        )

    def changed(self) -> bool:
        """Whether the server has reported something new since the last call."""
        is_noted, self._is_noted = self._is_noted, False
        return bool(self._learner and self._learner.facts_changed()) or is_noted

    def note_change(self) -> None:
        """Hear of something new from an endpoint, which has asked the backend first."""
        self._is_noted = True

    def revise_replies(self) -> bool:
        """Take back each episode to a reply that later ones show to be misread. True if any is."""
        chats = {name: p.generation for name, p in self._plans.items() if p.generation and p.chat}
        if not (self._learner and chats):
            return False
        samples, revised = self._writer.samples(), SampleSet()
        for steps in samples.episodes():
            for index, step in enumerate(steps if steps[0].id.task in chats else ()):
                reply = self._learner.revised(step.reply, chats[step.id.task].decoding)
                if reply != step.reply and step.reply.finish_reason:  # Else it was given up.
                    kept = [*steps[:index], replace(step, reply=reply, verdict=None)]
                    self._writer.change_steps(samples.log.steps(step.id), kept)
                    revised.add(step.id)
                    break
        if revised:
            self._writer.take_back(revised, revised)
        return bool(revised)
