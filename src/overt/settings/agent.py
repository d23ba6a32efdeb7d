"""The settings of an agent's episode."""

from typing import Literal

from overt.settings.base import Settings
from overt.settings.declarations import Range, setting


class AgentSettings(Settings, topic="agent"):
    """How an agent works in its workspace, and when it has to stop."""

    max_steps: int = setting(250, "Replies in an episode", Range(at_least=1))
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
