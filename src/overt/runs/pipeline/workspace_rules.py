"""Which settings suit each kind of task: code, a patch in a workspace, or one of Harbor's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from overt.errors import ConfigError
from overt.runs.harbor.options import LOCAL_RUNTIMES
from overt.sandbox.cores import usable_cores
from overt.settings.agent import TASKS_OWN, AgentSettings, HarborSettings, is_users
from overt.settings.base import pick
from overt.settings.groups import AGENT_FACTS, WORKSPACE_NAMES, declared
from overt.settings.layers import Entry, Layer, show
from overt.settings.loading import LoadSettings
from overt.settings.workspaces import WorkspaceSettings
from overt.tasks.harbor.task import HarborTask
from overt.tasks.workspace_task import AnyTask, WorkspaceTask

FOR_PROGRAMS = ("isolation", "stop_at_failure", "python", "sandbox", "share_programs")
NO_COST = "no cost is known without prices, unless the server reports one"

_FOR_HARBOR = frozenset(declared([HarborSettings]))
_FOR_BASH_AGENT = declared([AgentSettings]).keys() - {"max_steps", "max_cost", "max_episodes"}
_BY_HARBOR = "Harbor runs its agent and its tests"


def refuse_unsuited(tasks: Sequence[AnyTask], layers: Sequence[Layer]) -> None:
    """Raise if the user passed a setting that is only for a kind of task that is not there."""
    typed = {
        k: v for layer in layers if layer.source == "argument" for k, v in layer.values.items()
    }
    for name, value in sorted(typed.items(), key=lambda setting: setting[0]):
        whys = [_why_unsuited(task, name) for task in tasks]
        if all(whys) and value != declared()[name].default:
            raise ConfigError(
                f"{name} has no effect on {', '.join(task.name for task in tasks)}: {whys[0]}",
                f"leave out --{name}",
            )


def _why_unsuited(task: AnyTask, name: str) -> str | None:
    if isinstance(task, HarborTask):
        return _BY_HARBOR if name in (*FOR_PROGRAMS, *_FOR_BASH_AGENT) else None
    if name in _FOR_HARBOR:
        return "it is for Harbor's tasks, such as terminal-bench"
    if isinstance(task, WorkspaceTask):
        return "a patch is tested in its workspace" if name in FOR_PROGRAMS else None
    is_unsuited = name in WORKSPACE_NAMES
    return "it is for tasks in workspaces, such as swebench-verified" if is_unsuited else None


def trials_at_once(layers: Sequence[Layer], load: LoadSettings | None) -> Layer:
    """The default of `max_episodes`. A trial's clock runs while it waits for a core or a turn."""
    limits = {"": declared()["max_episodes"].default}
    if pick(WorkspaceSettings, layers).runtime in LOCAL_RUNTIMES:
        limits["one for each core"] = usable_cores()
    is_sized_later = load and load.starts_server and not is_users(load.explain()["max_requests"])
    if load and load.is_served and not is_sized_later:
        limits["as many as max_requests"] = load.max_requests
    why = min(limits, key=limits.__getitem__)
    return Layer("default", why, {"max_episodes": limits[why]} if why else {})


def for_harbor(
    task: HarborTask, entries: Mapping[str, Entry], protocols: Sequence[Layer]
) -> dict[str, Entry]:
    """`entries` without what only Overt's own agent has, and with what each task decides marked."""
    for layer in protocols:
        if unsuited := sorted(_FOR_BASH_AGENT & layer.values.keys()):
            raise ConfigError(
                f"{layer.origin} sets {unsuited[0]}, which has no effect on {task.name}: "
                f"{_BY_HARBOR}",
                "remove it, or move it under for_tasks",
            )
    for name in ("scheduler", "generation_only"):
        if entries[name].value:
            raise ConfigError(
                f"{name} is set for {task.name}, but {_BY_HARBOR}\n  set by: {entries[name].where}",
                "remove it" + "; --runtime takes the trials to a cloud" * (name == "scheduler"),
            )
    kept = {k: e for k, e in entries.items() if k not in (*_FOR_BASH_AGENT, *AGENT_FACTS)}
    notes = dict.fromkeys(FOR_PROGRAMS, _BY_HARBOR)
    notes |= {
        n: "each task has its own" for n in TASKS_OWN if kept[n].source in ("default", "task")
    }
    return kept | {name: replace(kept[name], active=False, note=notes[name]) for name in notes}


def for_grading(entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """The settings of the sandbox, which a task in workspaces does not use."""
    note = "a patch is tested in its workspace"
    return {name: replace(entries[name], active=False, note=note) for name in FOR_PROGRAMS}


def for_agent(entries: Mapping[str, Entry], load: LoadSettings) -> dict[str, Entry]:
    """What the agent's workspace is like, which stays when its patches are graded in another way.

    Also `max_cost`, if it has no effect.
    """
    facts = {fact: Entry(entries[fact.removeprefix("agent_")].value) for fact in AGENT_FACTS}
    limit = entries["max_cost"]
    if limit.value is None or load.prices or (is_users(limit) and load.is_served):
        return facts
    return facts | {"max_cost": replace(limit, active=False, note=NO_COST)}


def check_agent(task: AnyTask, entries: Mapping[str, Entry], load: LoadSettings) -> None:
    """Refuse settings under which no agent can run."""
    limit = entries["max_cost"]
    if not entries["chat"].value:
        name, why, fix = "chat", "an agent needs a conversation", "pass --chat"
    elif entries["turns"].value > 1:
        name, why, fix = "turns", "an agent's work is graded once", "pass --turns 1"
    elif entries["num_beams"].value > 1:
        name, why, fix = "num_beams", "an agent follows one reply", "pass --num_beams 1"
    elif isinstance(task, HarborTask) and entries["devices"].value and not load.starts_server:
        name, why, fix = "devices", "the endpoint serves one model", "pass one --device"
    elif not limit.active and is_users(limit):
        name, why, fix = "max_cost", "no cost is known", "pass --prices, or remove max_cost"
    else:
        return
    entry = entries[name]
    raise ConfigError(
        f"{name} is {show(entry.value)} for {task.name}, but {why}\n  set by: {entry.where}", fix
    )
