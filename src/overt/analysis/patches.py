"""Counts what only a task in workspaces has: its patches, and the episodes that made them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_args

from overt.records import Completion, Ending, SampleId, Step, Verdict
from overt.settings.layers import Entry

_LIMITS = ("max_steps", "max_cost", "max_malformed")
"""The endings that are named after the setting that causes them."""


def is_malformed(step: Step) -> bool:
    """Whether the reply named no command, and neither the context nor the provider is why."""
    return not step.commands and step.reply.finish_reason not in ("context", "content_filter")


class PatchTally:
    """One task's patches and episodes. A verdict has to come after its patch."""

    def __init__(self) -> None:
        self.endings = Counter[str]()
        self.empty = 0
        self.episode_lengths: list[int] = []
        self.troubles = Counter[str]()
        """How many replies were `cut_off` or `malformed`, and how many commands `timed_out`."""
        self.touching_tests: dict[SampleId, tuple[Sequence[str], bool]] = {}
        """The test files that each patch changes, and whether it passed."""
        self.compared = 0
        """How many verdicts have a published one."""
        self.differing: dict[SampleId, bool] = {}
        """Whether each sample passed here, if its published verdict says otherwise."""
        self.faults: dict[SampleId, str] = {}
        self._published: dict[SampleId, bool] = {}

    def add_patch(self, patch: Completion) -> None:
        if patch.ending:
            self.endings[patch.ending] += 1
        self.empty += patch.ending != "missing" and not patch.text.strip()
        if patch.published is not None:
            self._published[patch.id] = patch.published

    def add_verdict(self, verdict: Verdict) -> None:
        passed = verdict.status == "passed"
        if verdict.touched_tests:
            self.touching_tests[verdict.id] = verdict.touched_tests, passed
        self.compared += verdict.id in self._published
        if self._published.get(verdict.id, passed) != passed:
            self.differing[verdict.id] = passed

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
            {**_named(sample), "files": list(files), "passed": passed}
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
            "faults": [{**_named(s), "message": text} for s, text in sorted(self.faults.items())],
        }
        if lengths := self.episode_lengths:
            summary["steps"] = {
                "total": sum(lengths),
                "mean": sum(lengths) / len(lengths),
                "most": max(lengths),
                **self.troubles,
            }
        if self.compared:
            summary["published"] = {
                "compared": self.compared,
                "agree": self.compared - len(self.differing),
                "passed_only_here": _listed(s for s, here in self.differing.items() if here),
                "failed_only_here": _listed(s for s, here in self.differing.items() if not here),
            }
        return summary


def _named(sample: SampleId) -> dict[str, Any]:
    return {"problem_id": sample.problem_id, "sample": sample.sample}


def _listed(samples: Iterable[SampleId]) -> list[dict[str, Any]]:
    return [_named(sample) for sample in sorted(samples)]
