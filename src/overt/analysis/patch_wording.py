"""Words a task's patches and published verdicts, for the terminal, reports and tables alike."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from overt.analysis.formatting import counted
from overt.analysis.tally import TaskTally
from overt.analysis.trial_wording import trial_cautions, trial_facts
from overt.errors import some_of

ENDINGS = {
    "submitted": "submitted",
    "max_steps": "ended at --max_steps",
    "max_cost": "ended at --max_cost",
    "max_malformed": "ended at --max_malformed",
    "context": "outgrew the context",
    "content_filter": "blocked by the provider",
    "output": "submitted too large a patch",
    "missing": "missing from the file",
    "time": "ended on time",
    "time_waiting": "ended on time while waiting for the model",
    "agent_error": "ended with an error of the agent",
}
_MOST_NAMED = 5
_MOST_FAULTS = 3


def patch_facts(task: Mapping[str, Any]) -> dict[str, list[str]]:
    """Give the counts in a task's summary as phrases, under a label for each kind."""
    if "endings" not in task:
        return _published_facts(task)
    patches = task.get("patches", {})
    facts = {
        "endings": _ending_counts(task),
        "steps": list(_step_counts(task["steps"])) if "steps" in task else [],
        "patches": [f"{patches[k]:,} {k}" for k in ("empty", "missing") if patches.get(k)],
        **(trial_facts(task) if "trials" in task else {}),
    }
    if touching := patches.get("touching_tests"):
        passed = sum(patch["passed"] for patch in touching)
        facts["patches"].append(f"{len(touching):,} touching tests ({passed:,} of those passed)")
    return {label: phrases for label, phrases in facts.items() if phrases} | _published_facts(task)


def _published_facts(task: Mapping[str, Any]) -> dict[str, list[str]]:
    if not (published := task.get("published")):
        return {}
    compared = counted(published["compared"], "verdict")
    return {"published": [f"agree on {published['agree']:,} of {compared}"]}


def _ending_counts(task: Mapping[str, Any]) -> list[str]:
    """Say how many episodes ended in each way. A limit is named by its setting and value."""
    limits = {name: f" {value:.12g}" for name, value in task["limits"].items() if value is not None}
    return [
        f"{count:,} {ENDINGS[ending]}{limits.get(ending, '')}"
        for ending, count in task["endings"].items()
        if ending != "missing"
    ]


def _step_counts(steps: Mapping[str, Any]) -> Iterator[str]:
    yield f"{steps['total']:,} (mean {steps['mean']:,.1f}, most {steps['most']:,})"
    if steps["malformed"]:
        yield f"{steps['malformed']:,} malformed"
    if steps["cut_off"]:
        yield f"{steps['cut_off']:,} cut at --max_new_tokens"
    if steps["timed_out"]:
        yield f"{counted(steps['timed_out'], 'command')} ended at --command_timeout"


def patch_cautions(task: Mapping[str, Any]) -> list[str]:
    """Name the samples that a reader has to look at. The summary's file lists all of them."""
    if "endings" not in task:
        return _published_cautions(task)
    named = partial(_named, task)
    by_fault = defaultdict(list)
    for fault in task["faults"]:
        by_fault[fault["message"]].append(fault)
    commonest = sorted(by_fault.items(), key=lambda fault: -len(fault[1]))
    sentences = [
        f"A fault left {named(samples)} pending: {message}"
        for message, samples in commonest[:_MOST_FAULTS]
    ]
    if rest := [sample for _, samples in commonest[_MOST_FAULTS:] for sample in samples]:
        sentences.append(f"Other faults left {named(rest)} pending; summary.json has each.")
    sentences += trial_cautions(task) if "trials" in task else []
    if touching := task.get("patches", {}).get("touching_tests"):
        outcomes = {
            "Passed": [patch for patch in touching if patch["passed"]],
            "Not passed": [patch for patch in touching if not patch["passed"]],
        }
        lists = (f"{outcome}: {named(some)}." for outcome, some in outcomes.items() if some)
        sentences.append(
            f"A patch that touches tests or a conftest.py can sway its verdict. {' '.join(lists)}"
        )
    return sentences + _published_cautions(task)


def _named(task: Mapping[str, Any], samples: Sequence[Mapping[str, Any]]) -> str:
    form = "{problem_id}" + " sample {sample}" * (task["samples_per_problem"]["max"] > 1)
    return some_of([form.format_map(sample) for sample in samples], _MOST_NAMED)


def _published_cautions(task: Mapping[str, Any]) -> list[str]:
    published, sentences = task.get("published", {}), []
    if samples := published.get("passed_only_here"):
        sentences.append(f"Passed here, but published as failed: {_named(task, samples)}.")
    if samples := published.get("failed_only_here"):
        sentences.append(f"Failed here, but published as passed: {_named(task, samples)}.")
    return sentences


def score_caveats(task: TaskTally) -> Iterator[str]:
    """Say in short what has lowered or raised a score that stands beside another run's."""
    if not task.patches:
        return
    cannot_fail = Counter(why.cannot_fail for why in task.record.failed_references.values())
    for count, what in ((cannot_fail[False], "pass"), (cannot_fail[True], "fail")):
        if count:
            yield f"{counted(count, 'problem')} could not {what} on the machine used"
    for ending, words in ENDINGS.items():
        if ending != "submitted" and (count := task.patches.endings[ending]):
            yield f"{counted(count, 'sample')} {words}"
    if passed := sum(passed for _, passed in task.patches.touching_tests.values()):
        yield f"{counted(passed, 'sample')} passed with a patch that touches tests"
