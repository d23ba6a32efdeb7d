"""Words what a summary says of Harbor's trials."""

from collections.abc import Mapping
from math import isclose
from typing import Any

from overt.analysis.formatting import counted, estimates_of, percent


def trial_facts(task: Mapping[str, Any]) -> dict[str, list[str]]:
    """Give phrases under a label for each kind. Rewards that a score already shows are left out."""
    trials, facts = task["trials"], {}
    rewards, scores = trials["rewards"], estimates_of(task)
    shown = scores.get("reward") or scores.get("pass@1")
    if len(rewards) > 1 or any(shown and not isclose(r, shown.value) for r in rewards.values()):
        facts["mean rewards"] = [f"{name} {mean:.4g}" for name, mean in rewards.items()]
    if seconds := trials.get("agent_seconds"):
        share = percent(trials["waited_seconds"] / seconds)
        facts["clock"] = [f"{share} of the agents' {seconds:,.0f} s went to waiting for the model"]
    return facts


def trial_cautions(task: Mapping[str, Any]) -> list[str]:
    trials, sentences = task["trials"], []
    if waiting := task["endings"].get("time_waiting"):
        fewer = "A lower --max_episodes, or a" if trials.get("at_once", 1) > 1 else "A"
        sentences.append(
            f"{counted(waiting, 'trial')} ended on time while waiting for the model, so its speed "
            f"may have lowered the score. {fewer} higher --agent_timeout_multiplier would tell."
        )
    if runtimes := trials.get("runtimes"):
        shares = (f"{counted(count, 'problem')} on {name}" for name, count in runtimes.items())
        sentences.append(f"The runtimes differ, and so may their limits: {', '.join(shares)}.")
    ours, theirs = trials["rewards"], trials["harbor_mean"]
    for name, mean in theirs.items():
        # Harbor calls the mean of a job's only reward just that.
        own = ours.get(name, next(iter(ours.values()), None) if len(theirs) == 1 else None)
        if own is None or not isclose(own, mean, abs_tol=1e-9):
            label, beside = "mean" if len(theirs) == 1 else f"mean {name}", f"{own or 0:.4g}"
            sentences.append(
                f"Harbor's own {label} is {mean:.4g}, and ours is "
                f"{'unknown' if own is None else beside}. Harbor counts some trials that a fault "
                "ended, and weighs each trial the same, where Overt weighs each problem."
            )
    return sentences
