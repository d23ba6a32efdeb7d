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
_NO_REWARD = "the verifier gave no reward"
VERIFIER_FAULTS = ("RewardFile", "VerifierOutputParseError", "VerifierTimeoutError", _NO_REWARD)
"""How `TrialResult.fault` begins if the verifier ran, but left no usable reward."""
_TOTALS = {
    "prompt_tokens": "n_input_tokens",
    "cached_tokens": "n_cache_tokens",
    "completion_tokens": "n_output_tokens",
    "cost": "cost_usd",
}
_OUTPUT_BYTES = 10_000
_LONGEST_FAULT = 400
_LEAVING_SECONDS = 0.5
"""How long before Harbor notes an agent's end its request may have been given up."""


class HarborPart(BaseModel, defer_build=True):
    """Older versions of Harbor lack some keys, and newer ones add others."""


class _Timing(HarborPart):
    started_at: datetime | None = None
    finished_at: datetime | None = None


class _Raised(HarborPart):
    exception_type: str
    exception_message: str = ""


class _Rewards(HarborPart):
    rewards: dict[str, FiniteFloat] | None = None


class _Totals(HarborPart):
    n_input_tokens: int | None = None
    n_cache_tokens: int | None = None
    n_output_tokens: int | None = None
    cost_usd: float | None = None


class _Phases(HarborPart):
    """What a trial has, and each step of a task that has several."""

    step_name: str = ""
    agent_result: _Totals | None = None
    verifier_result: _Rewards | None = None
    exception_info: _Raised | None = None
    agent_execution: _Timing | None = None


class _ModelName(HarborPart):
    name: str


class _AgentName(HarborPart):
    name: str
    version: str | None = None
    model_info: _ModelName | None = None


class _AgentConfig(HarborPart):
    model_name: str | None = None
    kwargs: dict[str, Any] = {}
    override_timeout_sec: float | None = None


class _EnvironmentConfig(HarborPart):
    type: str | None = "docker"
    import_path: str | None = None
    override_cpus: float | None = None
    override_memory_mb: int | None = None


class _VerifierConfig(HarborPart):
    override_timeout_sec: float | None = None


class _TrialConfig(HarborPart):
    """The part of a trial's config that can move its score."""

    agent: _AgentConfig = _AgentConfig()
    environment: _EnvironmentConfig = _EnvironmentConfig()
    verifier: _VerifierConfig = _VerifierConfig()
    timeout_multiplier: float = 1.0
    agent_timeout_multiplier: float | None = None
    verifier_timeout_multiplier: float | None = None


class TrialResult(_Phases):
    task_name: str
    trial_name: str
    source: str | None = None
    config: _TrialConfig
    agent_info: _AgentName
    step_results: list[_Phases] | None = None

    @property
    def phases(self) -> list[_Phases]:
        return [self, *(self.step_results or ())]

    @property
    def rewards(self) -> dict[str, float]:
        return (self.verifier_result and self.verifier_result.rewards) or {}

    @property
    def totals(self) -> dict[str, Any]:
        """What the agent says that it spent, under the names that a `Completion` has."""
        parts = [phase.agent_result for phase in self.step_results or [self] if phase.agent_result]
        values = {name: [getattr(part, key) for part in parts] for name, key in _TOTALS.items()}
        return {name: sum(known) for name, known in values.items() if known and None not in known}

    def folders(self, trial: Path) -> list[Path]:
        """The folders in `trial` that may hold logs of the agent and the verifier, in order."""
        names = (Path(step.step_name).name for step in self.step_results or ())
        return [trial, *(trial / "steps" / name for name in names)]

    @property
    def fault(self) -> str | None:
        """Why the trial says nothing of the agent, if that is so."""
        for raised in self._exceptions():
            if self._ending_of(raised) is None:
                message = " ".join(raised.exception_message.split())
                if len(message) > _LONGEST_FAULT:  # A long command comes before its cause.
                    message = f"{message[:100]} ... {message[100 - _LONGEST_FAULT :]}"
                return f"{raised.exception_type}: {message}".removesuffix(": ")
        return None if self.rewards else _NO_REWARD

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
        output = "".join(_end_of(f / "verifier" / "test-stdout.txt") for f in self.folders(folder))
        passed = main_reward(self.rewards) >= 1
        return Verdict(*sample, "passed" if passed else "failed", output, rewards=self.rewards)

    def _exceptions(self) -> Iterator[_Raised]:
        return (phase.exception_info for phase in self.phases if phase.exception_info)

    def _ending_of(self, raised: _Raised) -> Ending | None:
        # An agent raises this if the model closes its terminal. Only a workspace has another
        # exception for its own faults.
        in_workspace = self.config.environment.import_path == WORKSPACE_ENVIRONMENT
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
