"""The settings of an agent's episode."""

from typing import Any, Literal

from overt.settings.base import Settings
from overt.settings.declarations import Range, setting
from overt.settings.layers import Entry, as_public_object, show
from overt.settings.resolution import Resolution

TASKS_OWN = ("network", "memory_mb", "timeout")
"""The settings for which each of Harbor's tasks has a value, unless the user sets one."""


class AgentSettings(Settings, topic="agent"):
    """How an agent works in its workspace, and when it has to stop."""

    max_steps: int | None = setting(250, "Replies in an episode; null, no limit", Range(at_least=1))
    max_cost: float | None = setting(
        None, "Dollars after which an episode ends; unset, no limit", Range(above=0), example=3
    )
    command_timeout: float = setting(60.0, "Seconds on the clock for a command", Range(above=0))
    git_history: Literal["pruned", "full"] = setting(
        "pruned", "pruned removes every commit after the problem's own, since one holds the fix"
    )
    max_episodes: int = setting(
        16, "Episodes in progress at once", Range(at_least=1), effect="none", scopes=("machine",)
    )

    command_fence: str | None = setting(
        None,
        "The word after the backticks of a reply's one command; unset, commands are tool calls",
        example="bash",
    )
    shell: tuple[str, ...] = setting(
        ("bash", "-c"),
        "The program and the arguments that come before each command",
        example=["bash", "-lc"],
        shape="a list of texts",
    )
    shell_env: dict[str, str] = setting(
        {}, "Variables for each command", example={"PAGER": "cat"}, shape="a JSON object of texts"
    )
    observation_template: str = setting(
        "{{ error or output }}", "Jinja for the message that gives a command's result"
    )
    malformed_template: str = setting(
        "{{ error }}", "Jinja for the message after a reply with no valid command"
    )
    keep_malformed: bool = setting(False, "Keep such a reply in the conversation")
    max_malformed: int | None = setting(
        None,
        "Such replies in a row that end an episode; unset, no limit",
        Range(at_least=1),
        example=3,
    )
    submit_lines: tuple[str, ...] = setting(
        ("COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT",),
        "An output that starts with one of these lines submits the rest as the patch",
        shape="a text or a list of texts",
    )
    submit_needs_success: bool = setting(True, "Only a command with the exit code 0 submits")

    @classmethod
    def _reconcile(cls, resolution: Resolution) -> None:
        shell, lines, variables = (resolution[n] for n in ("shell", "submit_lines", "shell_env"))
        if not shell or not shell[0] or " " in shell[0] or "\0" in "".join(shell):
            resolution.refuse(
                f"shell is {show(shell)}, which does not start with a program",
                ["shell"],
                """give each word apart, as in --shell '["bash", "-c"]'""",
            )
        if not lines or any(line.strip().splitlines() != [line] for line in lines):
            resolution.refuse(
                f"submit_lines is {show(lines)}, which an output's first line cannot match",
                ["submit_lines"],
                "give at least one line, with no white space around it",
            )
        for name, value in variables.items():
            if not name or "=" in name or "\0" in name + value:
                resolution.refuse(
                    f"shell_env has {show(name)}, which cannot be a variable",
                    ["shell_env"],
                    "give a name with no = in it, and no null character",
                )


class HarborSettings(Settings, topic="agent"):
    """Which of Harbor's agents works on a task in its format."""

    agent: str = setting(
        "terminus-2",
        "One of Harbor's agents, or module:Class for your own",
    )
    agent_kwargs: dict[str, Any] = setting(
        {},
        "That agent's options",
        example={"parser_name": "xml"},
        shape="a JSON object",
        shown_as=as_public_object,
    )
    agent_timeout_multiplier: float = setting(
        1.0, "Multiplies the time that each task gives its agent", Range(above=0)
    )


def is_users(max_cost: Entry) -> bool:
    """Whether the user set this limit. Without a cost it is refused, and a protocol's is not."""
    return max_cost.source not in ("task", "protocol")
