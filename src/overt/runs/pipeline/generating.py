"""The model's side of one task: its prompts, and the job that its samples share."""

import logging
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from datetime import date

from overt.backends.chat.files import turn_end_ids
from overt.backends.interface import Backend, Description, Job
from overt.episodes.agent_commands import tools_for
from overt.errors import InputError, some_of
from overt.models.spec import ModelSpec
from overt.records import Prompt, RenderedPrompt
from overt.runs.pipeline.plan import TaskPlan
from overt.runs.pipeline.resolve import ResolvedTask
from overt.runs.store.run import Run
from overt.settings.base import declarations, layers_of, resolve
from overt.settings.generation import GenerationSettings
from overt.settings.generation_rules import SPECIAL_TOKEN_SETTINGS
from overt.settings.layers import Layer, as_json
from overt.tasks.prompts import prompt_for

log = logging.getLogger(__name__)

_PROMPT_FORM = ("chat", "protocol", "prompt", "prompt_template", "instruction_tokens")


class TaskPrompts:
    """What one task asks of `backend`. `earlier` is the run that goes on, whose date stays."""

    def __init__(self, plan: TaskPlan, backend: Backend, earlier: Run | None = None) -> None:
        generation = plan.generation
        assert generation, "only a model's run generates"
        self._backend, self._task, self._generation = backend, plan.task.name, generation
        self._tools = tools_for(plan.agent) if plan.agent else None
        # Harbor's agent writes its own prompts.
        self.first = {
            id: generation.finish(prompt_for(plan.task, problem, plan.chat))
            for id, problem in plan.problems.items()
            if not plan.harbor
        }
        """The prompt with which each problem's episodes begin."""
        decoding = generation.decoding
        if decoding.chat and not decoding.template_date and not generation.load.is_served:
            dated = Layer("default", "", {"template_date": self._first_day(earlier)})
            decoding = resolve(type(decoding), [*layers_of(decoding), dated])
        self.job = Job(
            generation.config, decoding, has_turns=plan.run.turns > 1 or bool(plan.agent)
        )

    def _first_day(self, earlier: Run | None) -> str:
        tasks = sorted(earlier.record.tasks if earlier else (), key=lambda name: name != self._task)
        stored = (
            earlier.record.settings_of(name).get("template_date") for name in tasks if earlier
        )
        return next((day.value for day in stored if day and day.value), date.today().isoformat())

    def describe(self) -> Description:
        return self._backend.describe(self.job.config, self.job.decoding)

    def rendered(self) -> list[RenderedPrompt]:
        """The exact prompts. Those that leave no room to write are named in a warning."""
        config, decoding, render = self.job.config, self.job.decoding, self._backend.render
        rendered = {
            id: render(prompt, config, decoding, self._tools) for id, prompt in self.first.items()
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

    def finish(self, prompt: Prompt) -> Prompt:
        """A later turn's `prompt` with the prefix, and the system prompt unless it has its own."""
        if isinstance(prompt, str) or prompt[0].role != "system":
            return self._generation.finish(prompt)
        without = self._generation.decoding.override(system_prompt=None)
        return replace(self._generation, decoding=without).finish(prompt)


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


def suggest_chat(spec: ModelSpec, tasks: Collection[ResolvedTask]) -> None:
    """Point to `--chat` if a model that is tuned for it gets plain prompts that nobody chose.

    Base models often ship a chat template too, but they do not stop at the end of its turn.
    """
    plain = [
        resolved.generation
        for resolved in tasks
        if all(resolved.entries[name].source in ("default", "task") for name in _PROMPT_FORM)
        if not resolved.chat
    ]
    if not (spec.files and plain and plain[0]):
        return
    with suppress(InputError):  # This run does not need the template.
        ends = turn_end_ids(spec.files, plain[0].decoding)
        if ends and set(ends) <= set(plain[0].config.eos_token_id):
            log.info(
                "This looks like a chat model, but it gets plain text. "
                "Pass --chat to use its template, or --chat false to keep plain text."
            )
