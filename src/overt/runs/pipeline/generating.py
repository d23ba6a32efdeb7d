"""The generating half of the pipeline: turns problems into prompts, and gets their completions."""

import logging
from collections.abc import Collection, Generator
from contextlib import closing
from dataclasses import replace

from overt.backends.protocol import Backend, Description, Job
from overt.errors import some_of
from overt.records import Completion, Form, RenderedPrompt, Request, SampleId
from overt.runs.pipeline.plan import TaskPlan
from overt.settings.base import declarations
from overt.settings.generation import GenerationSettings
from overt.settings.generation_rules import SPECIAL_TOKEN_SETTINGS
from overt.settings.layers import as_json

log = logging.getLogger(__name__)


class TaskGenerator:
    """Generates the samples of one task on one backend."""

    def __init__(self, plan: TaskPlan, backend: Backend) -> None:
        generation = plan.generation
        assert generation, "only a model's run generates"
        self._backend, self._task = backend, plan.task.name
        self._config, self._decoding = generation.config, generation.decoding
        self._samples = range(plan.run.n_samples)
        self._prompts = {
            id: generation.finish(plan.task.render(problem, plan.chat))
            for id, problem in plan.problems.items()
        }

    def describe(self) -> Description:
        return self._backend.describe(self._config, self._decoding)

    def rendered_prompts(self) -> list[RenderedPrompt]:
        """The exact prompts. Those that leave no room to write are named in a warning."""
        config, decoding, render = self._config, self._decoding, self._backend.render
        rendered = {id: render(prompt, config, decoding) for id, prompt in self._prompts.items()}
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
        """A request for each problem that still lacks samples."""
        requests = []
        for id, prompt in self._prompts.items():
            if missing := tuple(s for s in self._samples if (self._task, id, s) not in completed):
                requests.append(Request(self._task, id, prompt, missing))
        return requests

    def run(self, requests: list[Request]) -> Generator[Completion, None, None]:
        form: Form = "reply" if self._decoding.chat else "continuation"
        job = Job(requests, self._config, self._decoding)
        with closing(self._backend.generate(job)) as completions:
            for completion in completions:
                yield replace(completion, form=form)


def announce_model_file(plans: Collection[TaskPlan]) -> None:
    """Name the decoding settings that the model's own file changes, as users rarely expect any."""
    names = [
        name
        for name, declaration in declarations(GenerationSettings).items()
        if name not in SPECIAL_TOKEN_SETTINGS
        for entry in (plan.entries[name] for plan in plans)
        if entry.source == "model" and entry.active and entry.value != as_json(declaration.default)
    ]
    if names:
        log.info(
            "The model's own file sets %s. To switch that off, pass --generation_config none.",
            ", ".join(dict.fromkeys(names)),
        )
