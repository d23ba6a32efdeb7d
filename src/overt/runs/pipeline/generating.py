"""The generating half of the pipeline: turns problems into prompts, and gets their completions."""

import logging
from collections.abc import Collection, Generator
from contextlib import closing
from dataclasses import replace
from datetime import date, datetime, timedelta

from overt.backends.interface import Backend, Description, Job
from overt.errors import some_of
from overt.models.spec import TURN_END
from overt.records import Completion, Form, Prompt, RenderedPrompt, Request, SampleId
from overt.runs.pipeline.plan import TaskPlan
from overt.runs.store.run import Run
from overt.settings.base import S, declarations, layers_of, resolve
from overt.settings.generation import GenerationSettings
from overt.settings.generation_rules import SPECIAL_TOKEN_SETTINGS
from overt.settings.layers import Entry, Layer, as_json
from overt.settings.loading import SERVERS
from overt.tasks.prompts import prompt_for

log = logging.getLogger(__name__)


class TaskGenerator:
    """Generates the samples of one task on one backend.

    `earlier` is the run that is being resumed, whose date and end tokens stay in force.
    """

    def __init__(self, plan: TaskPlan, backend: Backend, earlier: Run | None = None) -> None:
        generation = plan.generation
        assert generation, "only a model's run generates"
        self._backend, self._task = backend, plan.task.name
        self._config, self._decoding = generation.config, generation.decoding
        self._generation = generation
        self._samples, self._has_turns = range(plan.run.n_samples), plan.run.turns > 1
        self._prompts = {
            id: generation.finish(prompt_for(plan.task, problem, plan.chat))
            for id, problem in plan.problems.items()
        }
        self._kept: dict[str, Entry] = {}
        if self._decoding.chat and generation.load.backend not in SERVERS:
            self._keep_end_tokens(earlier)
            if self._decoding.template_date is None:
                day = self._first_day(earlier) if earlier else date.today().isoformat()
                self._decoding = _adding(self._decoding, "template_date", Entry(day))

    def _keep_end_tokens(self, earlier: Run | None) -> None:
        """A run that began with only its generation config's end tokens goes on with those."""
        if earlier and self._task in earlier.record.tasks and any(earlier.completions()):
            stored = earlier.record.settings_of(self._task)["eos_token_id"]
            added = self._config.explain()["eos_token_id"].origin == TURN_END
            if added and stored.source == "model" and stored.origin != TURN_END:
                self._config = _adding(self._config, "eos_token_id", stored)
                self._kept["eos_token_id"] = stored

    def _first_day(self, earlier: Run) -> str:
        """The day on which `earlier` began. If it does not say, its prompts show the day."""
        record = earlier.record
        for task in sorted(record.tasks, key=lambda name: name != self._task):
            if stored := record.settings_of(task).get("template_date", Entry(None)).value:
                return str(stored)
        began = datetime.fromisoformat(record.created).date()
        # `created` is in UTC, and the template saw the date of the machine's time zone.
        days = [(began + timedelta(days=offset)).isoformat() for offset in (0, -1, 1)]
        ours = (p for p in earlier.prompts() if p.task == self._task)
        if known := next((p for p in ours if p.problem_id in self._prompts), None):
            for day in days:
                dated = self._decoding.override(template_date=day)
                prompt = self._backend.render(self._prompts[known.problem_id], self._config, dated)
                if prompt.text == known.text:
                    return day
        return days[0]

    def describe(self) -> Description:
        described = self._backend.describe(self._config, self._decoding)
        return replace(described, entries={**described.entries, **self._kept})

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

    def finish(self, prompt: Prompt) -> Prompt:
        """A later turn's `prompt` with the prefix, and the system prompt unless it has its own."""
        if isinstance(prompt, str) or prompt[0].role != "system":
            return self._generation.finish(prompt)
        without = self._generation.decoding.override(system_prompt=None)
        return replace(self._generation, decoding=without).finish(prompt)

    def render(self, prompt: Prompt) -> str:
        return self._backend.render(prompt, self._config, self._decoding).text

    def pending(self, completed: Collection[SampleId]) -> list[Request]:
        """A request for each problem that still lacks samples."""
        requests = []
        for id, prompt in self._prompts.items():
            if missing := tuple(s for s in self._samples if (self._task, id, s) not in completed):
                requests.append(Request(self._task, id, prompt, missing))
        return requests

    def run(self, requests: list[Request]) -> Generator[Completion, None, None]:
        form: Form = "reply" if self._decoding.chat else "continuation"
        job = Job(requests, self._config, self._decoding, may_continue=self._has_turns)
        with closing(self._backend.generate(job)) as completions:
            for completion in completions:
                yield replace(completion, form=form)


def _adding(settings: S, name: str, entry: Entry) -> S:
    layer = Layer(entry.source, entry.origin, {name: entry.value})
    return resolve(type(settings), [*layers_of(settings), layer])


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
