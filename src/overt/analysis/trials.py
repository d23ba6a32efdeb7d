"""Counts what only one of Harbor's tasks has: its trials' rewards, and their agents' time."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from math import fsum
from typing import Any

from overt.analysis.patches import PatchTally
from overt.records import Completion, Step, Verdict, main_reward
from overt.run_record import HarborRecord
from overt.settings.layers import Entry


class TrialTally(PatchTally):
    """A trial ends and has steps as an episode does, but it leaves no patch."""

    def __init__(self, record: HarborRecord, is_imported: bool) -> None:
        super().__init__({})
        self._record, self._is_imported = record, is_imported
        self._rewards = defaultdict[str, list[Mapping[str, float]]](list)
        self._clocks: list[tuple[float, float]] = []
        """For each trial that says, its agent's seconds, and those in which it waited."""

    def add_patch(self, patch: Completion) -> None:
        super().add_patch(patch)
        if patch.agent_seconds is not None and patch.waited_seconds is not None:
            self._clocks.append((patch.agent_seconds, patch.waited_seconds))

    def add_verdict(self, verdict: Verdict) -> None:
        self._rewards[verdict.problem_id].append(verdict.rewards or {"reward": 0})

    def add_episode(self, steps: Sequence[Step]) -> None:
        super().add_episode(steps)
        self.troubles["malformed"] = 0  # Only the agent knows which replies it could not read.

    @property
    def rewards_are_verdicts(self) -> bool:
        """Whether every reward is 0 or 1."""
        return all(main_reward(r) in (0, 1) for trials in self._rewards.values() for r in trials)

    def mean_rewards(self) -> dict[str, float]:
        """Each problem's mean reward. Empty unless all are shares, and one is neither 0 nor 1."""
        rewards = {id: list(map(main_reward, trials)) for id, trials in self._rewards.items()}
        are_shares = all(0 <= reward <= 1 for trials in rewards.values() for reward in trials)
        if self.rewards_are_verdicts or not are_shares:
            return {}
        return {id: fsum(trials) / len(trials) for id, trials in rewards.items()}

    def summary(self, settings: Mapping[str, Entry]) -> dict[str, Any]:
        problems = self._rewards.values()
        names = sorted({name for trials in problems for rewards in trials for name in rewards})
        means = {
            name: fsum(fsum(r.get(name, 0) for r in trials) / len(trials) for trials in problems)
            / len(problems)
            for name in names
        }
        trials: dict[str, Any] = {"rewards": means, "harbor_mean": self._record.mean}
        if self._is_imported:
            trials["imported"] = True
        if self._clocks:
            agent, waited = (round(fsum(part), 3) for part in zip(*self._clocks, strict=True))
            trials |= {"agent_seconds": agent, "waited_seconds": waited}
        runtimes = Counter(setup.runtime for setup in self._record.problems.values())
        if len(runtimes) > 1:
            trials["runtimes"] = dict(runtimes)
        if "max_episodes" in settings:
            trials["at_once"] = settings["max_episodes"].value
        summary = super().summary(settings)
        del summary["patches"]
        return summary | {"trials": trials}
