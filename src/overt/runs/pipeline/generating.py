"""The generating half of the pipeline: turns problems into prompts, and gets their completions."""

import logging
from collections.abc import Collection, Generator, Mapping
from contextlib import closing
from dataclasses import replace

from overt.backends.protocol import Backend, Job
from overt.errors import some_of
from overt.records import Completion, Form, RenderedPrompt, Request, SampleId
from overt.run_record import TaskRecord
from overt.runs.pipeline.plan import TaskPlan
from overt.settings.base import declarations
from overt.settings.generation import GenerationSettings
from overt.settings.generation_rules import SPECIAL_TOKEN_SETTINGS
from overt.settings.layers import Entry, as_json

log = logging.getLogger(__name__)


class TaskGenerator:
    """Generates the samples of one task on one backend."""

    def __init__(self, plan: TaskPlan, backend: Backend) -> None:
        generation = plan.generation
        assert generation, "only a model's run generates"
        self._plan, self._backend, self._task = plan, backend, plan.task.name
        self._config, self._decoding = generation.config, generation.decoding
        self._samples = range(plan.run.n_samples)
        self._prompts = {
            id: generation.finish(plan.task.render(problem, plan.chat))
            for id, problem in plan.problems.items()
        }

    def describe(self) -> tuple[TaskRecord, Mapping[str, str]]:
        """The task's record with the facts that the backend reports, and its libraries."""
        settled = self._backend.describe(self._config, self._decoding)
        return self._plan.with_entries(settled.entries).record(
            len(self._samples)
        ), settled.libraries

    def rendered_prompts(self) -> list[RenderedPrompt]:
        """The exact prompts. Those that leave no room to write are named in a warning."""
        config, decoding = self._config, self._decoding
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
        form: Form = "reply" if self._decoding.chat else "continuation"
        job = Job(requests, self._config, self._decoding)
        with closing(self._backend.generate(job)) as completions:
            for completion in completions:
                yield replace(completion, form=form)


def model_file_notice(entries: Mapping[str, Entry]) -> str | None:
    """A notice that names the decoding settings which the model's own file changes, if any."""
    names = [
        name
        for name, declaration in declarations(GenerationSettings).items()
        if entries[name].source == "model"
        and entries[name].active
        and entries[name].value != as_json(declaration.default)
        and name not in SPECIAL_TOKEN_SETTINGS
    ]
    if not names:
        return None
    return (
        f"The model's own file sets {', '.join(names)}. "
        "To switch that off, pass --generation_config none."
    )
