"""Counts what only a task in workspaces has: its patches, and the episodes that made them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, get_args

from overt.analysis.published import sample_entry
from overt.records import Completion, Ending, SampleId, Step, Verdict
from overt.settings.layers import Entry

_LIMITS = ("max_steps", "max_cost", "max_malformed")
"""The endings that are named after the setting that causes them."""


def is_malformed(step: Step) -> bool:
    """Whether the reply named no command, and neither the context nor the provider is why."""
    return not step.commands and step.reply.finish_reason not in ("context", "content_filter")


class PatchTally:
    """One task's patches and episodes."""

    def __init__(self, differing: Mapping[SampleId, bool]) -> None:
        self.endings = Counter[str]()
        self.empty = 0
        self.episode_lengths: list[int] = []
        self.troubles = Counter[str]()
        """How many replies were `cut_off` or `malformed`, and how many commands `timed_out`."""
        self.touching_tests: dict[SampleId, tuple[Sequence[str], bool]] = {}
        """The test files that each patch changes, and whether it passed."""
        self.differing = differing
        """As in `PublishedTally`."""
        self.faults: dict[SampleId, str] = {}

    def add_patch(self, patch: Completion) -> None:
        if patch.ending:
            self.endings[patch.ending] += 1
        self.empty += patch.ending != "missing" and not patch.text.strip()

    def add_verdict(self, verdict: Verdict) -> None:
        passed = verdict.status == "passed"
        if verdict.touched_tests:
            self.touching_tests[verdict.id] = verdict.touched_tests, passed

    def add_episode(self, steps: Sequence[Step]) -> None:
        self.episode_lengths.append(len(steps))
        for step in steps:
            self.troubles["cut_off"] += step.reply.finish_reason == "length"
            self.troubles["malformed"] += is_malformed(step)
            self.troubles["timed_out"] += sum(command.timed_out for command in step.commands)

    def summary(self, settings: Mapping[str, Entry]) -> dict[str, Any]:
        """Give these counts as keys of the task's summary."""
        endings = {name: self.endings[name] for name in get_args(Ending) if self.endings[name]}
        touching = [
            {**sample_entry(sample), "files": list(files), "passed": passed}
            for sample, (files, passed) in sorted(self.touching_tests.items())
        ]
        summary: dict[str, Any] = {
            "endings": endings,
            "limits": {n: settings[n].value for n in _LIMITS if n in endings and n in settings},
            "patches": {
                "empty": self.empty,
                "missing": self.endings["missing"],
                "touching_tests": touching,
            },
            "faults": [
                {**sample_entry(s), "message": text} for s, text in sorted(self.faults.items())
            ],
        }
        if lengths := self.episode_lengths:
            summary["steps"] = {
                "total": sum(lengths),
                "mean": sum(lengths) / len(lengths),
                "most": max(lengths),
                **self.troubles,
            }
        return summary
