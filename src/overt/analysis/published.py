"""Compares the verdicts of imported samples with those that their file held."""

from collections import Counter
from typing import Any

from overt.records import Completion, SampleId, Verdict


class PublishedTally:
    """One task's agreement with its published verdicts. A verdict has to come after its sample."""

    def __init__(self) -> None:
        self.differing: dict[SampleId, bool] = {}
        """Whether each sample passed here, if its published verdict says otherwise."""
        self._compared = 0
        self._sample_bits = {True: Counter[str](), False: Counter[str]()}
        """By published verdict and problem, one bit for each sample number."""

    def add_completion(self, completion: Completion) -> None:
        if completion.published is not None:
            self._sample_bits[completion.published][completion.problem_id] |= 1 << completion.sample

    def add_verdict(self, verdict: Verdict) -> None:
        passed = verdict.status == "passed"
        for published, bits in self._sample_bits.items():
            if bits[verdict.problem_id] >> verdict.sample & 1:
                self._compared += 1
                if published != passed:
                    self.differing[verdict.id] = passed

    def summary(self) -> dict[str, Any]:
        """Give the key `published` of the task's summary, if any verdict could be compared."""
        if not self._compared:
            return {}
        differing = sorted(self.differing.items())
        return {
            "published": {
                "compared": self._compared,
                "agree": self._compared - len(differing),
                "passed_only_here": [sample_entry(s) for s, here in differing if here],
                "failed_only_here": [sample_entry(s) for s, here in differing if not here],
            }
        }


def sample_entry(sample: SampleId) -> dict[str, Any]:
    """Name a sample in one of the summary's lists."""
    return {"problem_id": sample.problem_id, "sample": sample.sample}
