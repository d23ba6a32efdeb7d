"""Reads a trial's `result.json`, and decides whether its reward says anything of the agent."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, FiniteFloat

from overt.records import Completion, Ending, SampleId, Verdict, main_reward
from overt.tasks.harbor.process import WORKSPACE_ENVIRONMENT

_ENDINGS: dict[str, Ending] = {
    "AgentTimeoutError": "time",
    "NonZeroAgentExitCodeError": "agent_error",
    "ContextWindowExceededError": "context",
    "ContextLengthExceededError": "context",
    "OutputTokenExceededError": "agent_error",
    "OutputLengthExceededError": "agent_error",
    "AgentSafetyRefusalError": "content_filter",
    "ContentPolicyViolationError": "content_filter",
}
"""The exceptions that are the agent's own doing. Harbor also counts each that it does not know."""
_OUTPUT_BYTES = 10_000
_LONGEST_FAULT = 400
_LEAVING_SECONDS = 0.5
"""How long before Harbor notes an agent's end its request may have been given up."""


class _Part(BaseModel, defer_build=True):
    """Older versions of Harbor lack some keys, and newer ones add others."""


class _Timing(_Part):
    started_at: datetime | None = None
    finished_at: datetime | None = None


class _Raised(_Part):
    exception_type: str
    exception_message: str = ""


class _Rewards(_Part):
    rewards: dict[str, FiniteFloat] | None = None


class AgentTotals(_Part):
    n_input_tokens: int | None = None
    n_cache_tokens: int | None = None
    n_output_tokens: int | None = None
    cost_usd: float | None = None
    metadata: dict[str, Any] | None = None


class _Phases(_Part):
    """What a trial has, and each step of a task that has several."""

    agent_result: AgentTotals | None = None
    verifier_result: _Rewards | None = None
    exception_info: _Raised | None = None
    agent_execution: _Timing | None = None


class _ModelName(_Part):
    name: str


class _AgentName(_Part):
    name: str
    version: str | None = None
    model_info: _ModelName | None = None


class TrialResult(_Phases):
    task_name: str
    trial_name: str
    source: str | None = None
    config: dict[str, Any]
    agent_info: _AgentName
    started_at: datetime | None = None
    step_results: list[_Phases] | None = None

    @property
    def phases(self) -> list[_Phases]:
        return [self, *(self.step_results or ())]

    @property
    def rewards(self) -> dict[str, float]:
        return (self.verifier_result and self.verifier_result.rewards) or {}

    @property
    def fault(self) -> str | None:
        """Why the trial says nothing of the agent, if that is so."""
        for raised in self._exceptions():
            if self._ending_of(raised) is None:
                message = " ".join(raised.exception_message.split())[:_LONGEST_FAULT]
                return f"{raised.exception_type}: {message}".removesuffix(": ")
        return None if self.rewards else "the verifier gave no reward"

    def completion(
        self, sample: SampleId, steps: int, waits: Iterable[tuple[float, float, bool]] | None
    ) -> Completion:
        """`waits` holds when each request began and ended, and whether it was given up."""
        clocks = [
            (timing.started_at.timestamp(), timing.finished_at.timestamp())
            for timing in (phase.agent_execution for phase in self.phases)
            if timing and timing.started_at and timing.finished_at
        ]
        ending = next(map(self._ending_of, self._exceptions()), None) or "submitted"
        waited = None
        if waits is not None:
            waits = sorted(waits)
            waited = round(sum(_overlap(waits, *clock) for clock in clocks), 3)
            if ending == "time" and any(_is_waiting(waits, end) for _, end in clocks):
                ending = "time_waiting"
        return Completion(
            *sample,
            self.trial_name,
            form="trial",
            turn=max(steps, 1),
            ending=ending,
            agent_seconds=round(sum(end - start for start, end in clocks), 3),
            waited_seconds=waited,
        )

    def verdict(self, sample: SampleId, folder: Path) -> Verdict:
        """`folder` is the trial's, which holds what the verifier printed."""
        logs = [folder / "verifier", *sorted(folder.glob("steps/*/verifier"))]
        output = "".join(_end_of(log / "test-stdout.txt") for log in logs)
        passed = main_reward(self.rewards) >= 1
        return Verdict(*sample, "passed" if passed else "failed", output, rewards=self.rewards)

    def _exceptions(self) -> Iterator[_Raised]:
        return (phase.exception_info for phase in self.phases if phase.exception_info)

    def _ending_of(self, raised: _Raised) -> Ending | None:
        # An agent raises this if the model closes its terminal. Only a workspace has another
        # exception for its own faults.
        environment = self.config.get("environment") or {}
        in_workspace = environment.get("import_path") == WORKSPACE_ENVIRONMENT
        is_agents = in_workspace and raised.exception_type == "RuntimeError" and self.rewards
        return "agent_error" if is_agents else _ENDINGS.get(raised.exception_type)


def _overlap(waits: Iterable[tuple[float, float, bool]], start: float, end: float) -> float:
    """The seconds from `start` to `end` in which at least one of the sorted `waits` went on."""
    seconds = 0.0
    for began, ended, _ in waits:
        seconds += max(min(ended, end) - max(began, start), 0)
        start = max(start, ended)
    return seconds


def _is_waiting(waits: Iterable[tuple[float, float, bool]], at: float) -> bool:
    return any(began < at <= ended + gave_up * _LEAVING_SECONDS for began, ended, gave_up in waits)


def _end_of(path: Path) -> str:
    if path.is_symlink() or not path.is_file():  # A container wrote it, and a link leads anywhere.
        return ""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _OUTPUT_BYTES, 0))
        return file.read().decode(errors="replace")
