"""Problems in, completions out: the generating half of the pipeline."""

import logging
from collections.abc import Collection, Generator, Mapping
from contextlib import closing
from dataclasses import replace

from overt.backends.protocol import Backend, Job
from overt.errors import InputError, some_of
from overt.models.spec import ResolvedGeneration
from overt.records import Completion, Form, RenderedPrompt, Request, SampleId
from overt.run_record import TaskRecord
from overt.runs.pipeline.plan import TaskPlan
from overt.settings.generation import GenerationSettings
from overt.settings.generation_rules import SPECIAL_TOKEN_SETTINGS
from overt.settings.groups import RunSettings
from overt.settings.layers import Entry

log = logging.getLogger(__name__)


class Generation:
    """The samples that one task wants of one backend."""

    def __init__(
        self, plan: TaskPlan, recipe: ResolvedGeneration, backend: Backend, run: RunSettings
    ) -> None:
        self._plan = plan
        self._recipe = recipe
        self._backend = backend
        self._run = run
        self._task = plan.task.name
        self._samples = range(recipe.checked_samples(run.n_samples))
        self._prompts = {
            id: recipe.finish(plan.task.render(problem, recipe.decoding.chat))
            for id, problem in plan.problems.items()
        }

    def describe(self) -> tuple[TaskRecord, Mapping[str, str]]:
        """The task with all its settings, and the versions of the backend's libraries."""
        settled = self._backend.describe(self._recipe.config, self._recipe.decoding)
        entries = {**self._recipe.entries, **settled.entries, **self._run.explain()}
        count = entries["num_return_sequences"]
        if count.value != 1 and count.source == "argument":
            raise InputError(
                f"num_return_sequences is {count.value}, but a run counts its samples by n_samples",
                f"pass --n_samples {count.value} instead",
            )
        entries["num_return_sequences"] = replace(count, active=False, note="n_samples decides")
        return self._plan.record(entries, self._run.n_samples), settled.libraries

    def rendered_prompts(self) -> list[RenderedPrompt]:
        """The exact prompts. Those that leave no room to write are named in a warning."""
        config, decoding = self._recipe.config, self._recipe.decoding
        rendered = {
            id: self._backend.render(p, config, decoding) for id, p in self._prompts.items()
        }
        unfit = [
            f"{id} ({prompt.tokens} tokens)"
            for id, prompt in rendered.items()
            if prompt.room is not None and prompt.room < 1
        ]
        if unfit:
            log.warning(
                "%s: no room to write in the context or max_length for %s. Prompts are never cut, "
                "so these samples fail with the status `context`",
                self._task,
                some_of(unfit),
            )
        return [RenderedPrompt(self._task, id, prompt.text) for id, prompt in rendered.items()]

    def pending(self, completed: Collection[SampleId]) -> list[Request]:
        requests = (
            Request(self._task, id, prompt, self._missing(id, completed))
            for id, prompt in self._prompts.items()
        )
        return [request for request in requests if request.samples]

    def _missing(self, problem_id: str, completed: Collection[SampleId]) -> tuple[int, ...]:
        return tuple(s for s in self._samples if (self._task, problem_id, s) not in completed)

    def run(self, requests: list[Request]) -> Generator[Completion, None, None]:
        form: Form = "reply" if self._recipe.decoding.chat else "continuation"
        job = Job(requests, self._recipe.config, self._recipe.decoding)
        with closing(self._backend.generate(job)) as completions:
            for completion in completions:
                yield replace(completion, form=form)


def model_file_notice(entries: Mapping[str, Entry]) -> str | None:
    """Says so if the model's own file decides how a benchmark is decoded."""
    names = [
        name
        for name, default in GenerationSettings().explain().items()
        if entries[name].source == "model"
        and entries[name].active
        and entries[name].value != default.value
        and name not in SPECIAL_TOKEN_SETTINGS
    ]
    if not names:
        return None
    return (
        f"The model's own file sets {', '.join(names)}. "
        "To switch that off, pass --generation_config none."
    )
