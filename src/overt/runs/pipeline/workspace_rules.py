"""Which settings suit a task in workspaces, and which suit only the others."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from overt.errors import ConfigError
from overt.settings.agent import is_users
from overt.settings.groups import AGENT_FACTS, WORKSPACE_NAMES, declared
from overt.settings.layers import Entry, Layer, show
from overt.settings.loading import LoadSettings
from overt.tasks.workspace_task import AnyTask, WorkspaceTask

FOR_PROGRAMS = ("isolation", "stop_at_failure", "python", "sandbox", "share_programs")
NO_COST = "no cost is known without prices, unless the server reports one"


def refuse_unsuited(tasks: Sequence[AnyTask], layers: Sequence[Layer]) -> None:
    """Raise if the user passed a setting that is only for the kind of task that is not there."""
    kinds = {isinstance(task, WorkspaceTask) for task in tasks}
    if len(kinds) > 1:
        return
    names, why = WORKSPACE_NAMES, "it is for tasks in workspaces, such as swebench-verified"
    if True in kinds:
        names, why = frozenset(FOR_PROGRAMS), "a patch is tested in its workspace"
    typed = {
        k: v for layer in layers if layer.source == "argument" for k, v in layer.values.items()
    }
    for name in sorted(names & typed.keys()):
        if typed[name] != declared()[name].default:
            raise ConfigError(
                f"{name} has no effect on {', '.join(task.name for task in tasks)}: {why}",
                f"leave out --{name}",
            )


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


def check_agent(task: AnyTask, entries: Mapping[str, Entry]) -> None:
    """Refuse settings under which no agent can run."""
    limit = entries["max_cost"]
    if not entries["chat"].value:
        name, why, fix = "chat", "an agent needs a conversation", "pass --chat"
    elif entries["turns"].value > 1:
        name, why, fix = "turns", "an agent's patch is graded once", "pass --turns 1"
    elif entries["num_beams"].value > 1:
        name, why, fix = "num_beams", "an agent follows one reply", "pass --num_beams 1"
    elif not limit.active and is_users(limit):
        name, why, fix = "max_cost", "no cost is known", "pass --prices, or remove max_cost"
    else:
        return
    entry = entries[name]
    raise ConfigError(
        f"{name} is {show(entry.value)} for {task.name}, but {why}\n  set by: {entry.where}", fix
    )
