"""Resolves a model, its tasks and the user's layers into one frozen record for each task.

`overt run` runs that record, `overt config show` prints it, and `run.json` stores it. The steps
after this one get the record, and never the layers.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Self

from overt.errors import ConfigError, InputError, require_extra
from overt.runs.pipeline import workspace_rules
from overt.settings.agent import AgentSettings, HarborSettings
from overt.settings.base import pick
from overt.settings.groups import (
    SCORING_NAMES,
    DecodeSettings,
    RunSettings,
    ScoreSettings,
    TaskSettings,
    effect_of,
)
from overt.settings.layers import LEGACY, Entry, Layer, in_order
from overt.settings.loading import LoadSettings
from overt.settings.workspaces import WorkspaceSettings, check_runtime
from overt.tasks.answers import check_extractor
from overt.tasks.builtin_task import benchmark_of
from overt.tasks.configuring import task_layer
from overt.tasks.environments.task import EnvironmentTask
from overt.tasks.harbor.task import HarborTask
from overt.tasks.prompts import check_templates
from overt.tasks.protocols.layers import protocol_layers
from overt.tasks.registry import find_tasks, load_tasks
from overt.tasks.task import Task
from overt.tasks.workspace_task import AnyTask, WorkspaceTask

if TYPE_CHECKING:  # Scoring needs no backend, and starts sooner without importing one.
    from overt.models.spec import ModelSpec, ResolvedGeneration

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ResolvedTask:
    """A task with all its groups of settings. The prompt settings are `task.settings`."""

    task: AnyTask
    generation: "ResolvedGeneration | None"
    """The loading, generation and decoding settings. None if the samples exist already."""
    run: RunSettings
    scoring: ScoreSettings
    entries: Mapping[str, Entry]
    """Every value with its source, as it is shown and stored."""
    companions: Sequence[AnyTask] = field(default=(), kw_only=True)
    """All tasks of the same command, among which `problems` chooses."""
    workspace: WorkspaceSettings | None = field(default=None, kw_only=True)
    """Set for a task in workspaces."""
    agent: AgentSettings | None = field(default=None, kw_only=True)
    """Set for a model's run of such a task."""
    harbor: HarborSettings | None = field(default=None, kw_only=True)
    """Set for one of Harbor's tasks, which has the two above as well."""
    layers: Sequence[Layer] = field(default=(), kw_only=True)
    """What the task and its protocols add to the model's layers, for the requests of an agent."""

    @property
    def chat(self) -> bool:
        return bool(self.entries["chat"].value)

    @property
    def code_task(self) -> Task:
        """The task, for what takes only answers that are code."""
        if not isinstance(self.task, Task):
            raise InputError(
                f"the answers of {self.task.name} are {'trials' if self.harbor else 'patches'}, "
                "but this takes only code",
                "use overt run and overt score, or overt.evaluate and overt.score",
            )
        return self.task

    def with_entries(self, entries: Mapping[str, Entry]) -> Self:
        """A copy that also records `entries`, such as how imported samples were made."""
        return replace(self, entries=MappingProxyType({**self.entries, **entries}))


def resolve_tasks(
    spec: "ModelSpec | None",
    choices: Sequence[str | AnyTask],
    layers: Sequence[Layer],
    stored: Mapping[str, Sequence[Layer]] | None = None,
    resumed: Mapping[str, Mapping[str, Entry]] | None = None,
) -> list[ResolvedTask]:
    """Resolve every setting of the tasks `choices`, without reading weights or benchmark data.

    `spec` is None for scoring. `stored` holds, by task name, the layers of a run whose texts are
    scored, and `resumed` the settings of a run that goes on.
    """
    chosen, stored, resumed = find_tasks(choices), stored or {}, resumed or {}
    workspace_rules.refuse_unsuited(chosen, layers)
    models_chat = [layer.only(["chat"]) for layer in spec.user_layers] if spec else []
    protocols = {
        task.name: protocol_layers(
            task,
            [*stored.get(task.name, ()), *layers, *models_chat],
            resumed.get(task.name),
            generating=spec is not None,
            texts_stored=task.name in stored,
            from_model=spec.from_model if spec else (),
        )
        for task in chosen
    }
    own, added = {}, {}
    for task in chosen:
        name, before = task.name, stored.get(task.name, ())
        given = protocols[name].layers
        if spec is None and isinstance(task, WorkspaceTask):
            # No prompt bears on a patch's verdict.
            given = tuple(la.only(k for k in la.values if effect_of(k) != "text") for la in given)
        recorded = [layer for layer in (*before, *layers) if layer.source == "task"]
        added[name] = [
            *_without_unfit_prefill(given, spec, [*layers, *recorded]),
            *recorded,
            *_legacy_reasoning(resumed.get(name, {})),
        ]
        own[name] = [*before, *added[name]]
    tasks = load_tasks(chosen, layers, spec.files if spec else None, own)
    resolved = []
    for task in tasks:
        check_templates(task)
        if isinstance(task, Task):
            check_extractor(task)
        protocol, stack = protocols[task.name], [*own[task.name], *layers]
        chat = pick(DecodeSettings, [*stack, *models_chat]).explain()["chat"]
        task_values = _own_layer(task, chat.value, protocol.layers)
        run, scoring = pick(RunSettings, stack), pick(ScoreSettings, [task_values, *stack])
        if run.tracker:
            require_extra(run.tracker, run.tracker)
        entries = {**run.explain(), **task.settings.explain(), **scoring.explain()}
        entries |= protocol.entries
        if isinstance(task, EnvironmentTask):
            _check_isolation(task, entries["isolation"])
            # The path is this machine's, so it is stored with the interpreter and not as a setting.
            if scoring.python is None:
                scoring = scoring.model_copy(update={"python": str(task.environment.python)})
                note = f"the environment {task.environment.name}"
                entries["python"] = replace(entries["python"], note=note)
        workspace = agent = harbor = None
        if isinstance(task, HarborTask):
            at_once = workspace_rules.trials_at_once(stack, spec.load if spec else None)
            stack = [task_values, at_once, *stack]
        if isinstance(task, WorkspaceTask | HarborTask):
            workspace = pick(WorkspaceSettings, stack)
            entries |= workspace.explain() | workspace_rules.for_grading(entries)
        if workspace and spec:
            agent = pick(AgentSettings, stack)
            entries |= agent.explain()
            entries |= workspace_rules.for_agent(entries, spec.load)
        if isinstance(task, HarborTask):
            harbor = pick(HarborSettings, stack)
            entries = workspace_rules.for_harbor(task, entries | harbor.explain(), protocol.layers)
        elif workspace:
            check_runtime(entries["runtime"])
        generation = spec.resolve(task_values, *added[task.name]) if spec else None
        if generation:
            entries = {**generation.entries, **entries}
            unused = dict.fromkeys(generation.warn_without_chat(), "chat is false")
            for name, note in {**unused, "num_return_sequences": "n_samples decides"}.items():
                entries[name] = replace(entries[name], active=False, note=note)
        else:
            shown = (*SCORING_NAMES, "generation_only")
            entries = {"chat": chat} | {name: e for name, e in entries.items() if name in shown}
        frozen = MappingProxyType(entries)
        resolved.append(
            ResolvedTask(
                task,
                generation,
                run,
                scoring,
                frozen,
                companions=tasks,
                workspace=workspace,
                agent=agent,
                harbor=harbor,
                layers=(task_values, *added[task.name]),
            )
        )
    return resolved


def _legacy_reasoning(resumed: Mapping[str, Entry]) -> list[Layer]:
    """Let a run that began before `keep_reasoning` existed go on with the prompts that it had."""
    entry = resumed.get("keep_reasoning")
    is_legacy = entry and entry.origin == LEGACY and entry.value is False
    return [Layer("default", LEGACY, {"keep_reasoning": False})] if is_legacy else []


def _without_unfit_prefill(
    protocols: Sequence[Layer], spec: "ModelSpec | None", layers: Sequence[Layer]
) -> Sequence[Layer]:
    """Turn off a task's own prefill if the backend cannot continue it or the model may reason.

    The task's stop strings go with it, as they are for a reply that starts inside a code block.
    """
    setters = [layer for layer in in_order([*protocols, *layers]) if "prefill" in layer.values]
    if not (spec and setters and setters[-1].values["prefill"] and setters[-1] in protocols):
        return protocols
    prefilling, stack = setters[-1], [*spec.user_layers, *protocols, *layers]
    if not pick(DecodeSettings, stack).chat:
        return protocols
    reasons = spec.may_reason(stack)
    if prefilling.source != "task":
        if reasons and spec.files:
            log.warning("the prefill of %s keeps the model from reasoning", prefilling.origin)
        return protocols
    if not reasons and spec.takes_prefill:
        return protocols
    why = "room to reason" if reasons else f"{spec.load.backend} cannot continue a reply"
    return [*protocols, Layer("task", why, {"prefill": "", "stop_strings": ()})]


def typed_entries(layers: Sequence[Layer]) -> dict[str, Entry]:
    """The prompt, run and scoring settings that `layers` set, for a command with no task."""
    groups = (pick(group, layers) for group in (TaskSettings, RunSettings, ScoreSettings))
    return {n: e for group in groups for n, e in group.explain().items() if e.source != "default"}


def check_runnable(resolved: ResolvedTask) -> None:
    """Refuse settings that are valid one by one, but that a model's run cannot honour."""
    assert resolved.generation, "only a model's run is checked"
    _check_devices(resolved.generation.load, resolved.run)
    resolved.generation.check(resolved.run.n_samples)
    if resolved.agent:
        workspace_rules.check_agent(resolved.task, resolved.entries, resolved.generation.load)
    _check_turns(resolved)
    count = resolved.entries["num_return_sequences"]
    if count.value != 1 and count.source == "argument":
        raise InputError(
            f"num_return_sequences is {count.value}, but a run counts its samples by n_samples",
            f"pass --n_samples {count.value} instead",
        )


def _check_turns(resolved: ResolvedTask) -> None:
    task, run, turns = resolved.task, resolved.run, resolved.entries["turns"]
    if run.turns == 1:
        return
    one = "--turns 1"
    if run.generation_only:
        why, fix = (
            "generation_only runs no test that could give feedback",
            f"remove it, or pass {one}",
        )
    elif task.metric == "none":
        why, fix = f"{task.name} has no tests to give feedback", f"pass {one}"
    elif not resolved.chat:
        why, fix = "only a conversation can hold feedback", f"pass --chat, or {one}"
    elif run.feedback == "livecodebench" and benchmark_of(task) != "livecodebench":
        why, fix = f"the feedback livecodebench does not suit {task.name}", "pass --feedback full"
    else:
        return
    raise ConfigError(f"turns is {run.turns}, but {why}\n  set by: {turns.where}", fix)


def check_environment(resolved: ResolvedTask) -> None:
    """Refuse a task whose programs are to run in an environment that this machine has not built."""
    if isinstance(resolved.task, EnvironmentTask) and resolved.entries["python"].value is None:
        resolved.task.environment.require_built()


def _check_isolation(task: Task, isolation: Entry) -> None:
    if isolation.value != "shared":
        raise InputError(
            f"isolation is {isolation.value} from {isolation.where}, but the tests of {task.name} "
            "work only in the answer's own process",
            "pass --isolation shared",
        )


def _own_layer(task: AnyTask, chat: bool, protocols: Sequence[Layer]) -> Layer:
    """Return the task's own values, without those that its default protocol gives."""
    own = task_layer(task, chat)
    replaced = {key for layer in protocols if layer.source == "task" for key in layer.values}
    return own.only(own.values.keys() - replaced)


def _check_devices(load: LoadSettings, run: RunSettings) -> None:
    """Refuse `devices` beside anything else that says where the model runs."""
    if not run.devices:
        return
    if run.scheduler is not None:
        raise InputError(
            "devices starts a cluster on this machine, but scheduler names another",
            "remove one of them",
        )
    if load.is_served and not load.starts_server:
        raise InputError(
            f"devices is set, but the {load.backend} server picks its own", "remove --devices"
        )
    if load.device != "auto" or "device_map" in load.automodel_kwargs:
        raise InputError(
            "devices says where the model runs, so neither device nor a device_map can",
            "remove one of them",
        )
