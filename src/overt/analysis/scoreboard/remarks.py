"""Says under a table why its runs are not comparable, and what else differs among them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from overt.analysis.formatting import counted, percent, shortened
from overt.analysis.patch_wording import score_caveats
from overt.analysis.scoreboard.labels import Row, as_label
from overt.analysis.scoreboard.listed import ListedRun, Variation
from overt.analysis.scoreboard.metrics import Metric
from overt.analysis.tally import FIRST_TURN, TaskTally
from overt.errors import some_of
from overt.settings.generation_rules import SPECIAL_TOKEN_SETTINGS
from overt.settings.groups import ADAPTER_FACTS, AGENT_FACTS, TaskSettings, declared

_UNEQUAL_TERMS = {
    "protocol": (*declared([TaskSettings]), "chat", "system_prompt", "prefix", "stop_strings"),
    "budget": ("max_new_tokens", "max_length", "thinking_budget", "reasoning_effort", "turns"),
    "data": ("data version", "data sha256", "task version"),
    "limits": ("timeout", "memory_mb", "isolation"),
    "an episode's limits": ("max_steps", "max_cost", "max_malformed", "command_timeout"),
    "their workspaces": ("network", *AGENT_FACTS, "git_history", "image digest"),
}
"""The differences that make two scores measure different things."""
_OF_WEIGHTS = ("model commit", "model fingerprint", *ADAPTER_FACTS, *SPECIAL_TOKEN_SETTINGS)
_LONGEST_VALUE = 53

V = TypeVar("V")


class Remarks:
    """Gathers a table's warnings and notes, each as its task and its text."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows, self._headings = rows, set(rows[0].labels)
        self.warnings: list[tuple[str, str]] = []
        self.notes: list[tuple[str, str]] = []

    def warn_of_rows(self, task: str, texts: Iterable[tuple[str, str]]) -> None:
        """Warn of each text once. `texts` pairs it with the title of the row that it is about."""
        self.warnings += [(task, f"in {rows}, {text}.") for text, rows in self._rows_of(texts)]

    def add_failures(self) -> None:
        """Warn of the cells that a sweep could not finish."""
        runs = [(row.title, run) for row in self._rows for run in row.runs]
        for task in dict.fromkeys(run.task for _, run in runs):
            of_task = [(title, run) for title, run in runs if run.task == task]
            failures = ((title, run.failure.rstrip(".")) for title, run in of_task if run.failure)
            self.warn_of_rows(task, dict.fromkeys((t, f"the run failed: {w}") for t, w in failures))

    def add_task(self, task: str, variations: Sequence[Variation]) -> None:
        """Add the remarks on `task` that hold whichever score is shown."""
        runs = {row.title: run for row in self._rows if (run := row.run_with(task))}
        tallies = {title: run.tallies[task] for title, run in runs.items()}
        for reason in self._inequalities(runs, tallies, variations):
            self.warnings.append((task, f"not comparable: the rows {reason}."))
        self.warn_of_rows(task, ((t, text) for t in tallies for text in _cautions(tallies[t])))
        first_turns = self._rows_of((title, _first_turn(tallies[title])) for title in tallies)
        self.notes += [(task, f"in {rows}, {score}.") for score, rows in first_turns]
        self.notes += [(task, text) for text in self._other_differences(task, runs, variations)]
        for tally in tallies.values():
            if edition := tally.record.edition:
                self.notes.append((task, f"{edition}, {counted(len(tally.problems), 'problem')}."))
            self.notes += [(task, note) for note in tally.record.notes]

    def add_metric(self, task: str, metric: Metric, scored: Mapping[str, ListedRun]) -> None:
        """Warn where `metric` is not what it seems. `scored` holds the runs by row title."""
        if metric.k == 1 or metric.name == "reward":
            return
        for why, rows in self._rows_of((t, _not_drawn(run, task)) for t, run in scored.items()):
            self.warnings.append((task, f"{metric.name} in {rows} comes from {why}."))
        if metric.k is None and (counts := _sample_counts(scored, task)):
            self.warnings.append((task, f"not comparable: the votes differ in budget ({counts})."))

    def _rows_of(self, texts: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
        """Pair each text that is not empty with a phrase for the rows that it is about."""
        return [(text, self._where(titles)) for text, titles in _grouped(texts).items() if text]

    def _where(self, titles: Sequence[str]) -> str:
        return "every row" if len(titles) == len(self._rows) > 1 else some_of(titles, 4)

    def _inequalities(
        self,
        runs: Mapping[str, ListedRun],
        tallies: Mapping[str, TaskTally],
        variations: Sequence[Variation],
    ) -> Iterator[str]:
        sets = _grouped((title, frozenset(tally.problems)) for title, tally in tallies.items())
        if len(sets) > 1:
            sizes = [f"{len(ids):,} in {some_of(titles, 3)}" for ids, titles in sets.items()]
            common = len(frozenset.intersection(*sets))
            yield f"hold other problems ({'; '.join(sizes[:6])}; {common:,} in common)"
        if editions := _spread({t: tally.record.edition or "none" for t, tally in tallies.items()}):
            yield f"differ in edition ({editions})"
        for kind, names in _UNEQUAL_TERMS.items():
            if unequal := [self._described(v, runs) for v in variations if v.name in names]:
                yield f"differ in {kind}: {', '.join(unequal)}"

    def _described(self, variation: Variation, runs: Mapping[str, ListedRun]) -> str:
        if variation.name in self._headings:
            return variation.name
        values = {
            title: shortened(str(as_label(side.value)), _LONGEST_VALUE) if side.active else "unused"
            for title, run in runs.items()
            if (side := variation.sides.get(run))
        }
        return f"{variation.name} ({_spread(values) or 'in a part that is too long to show'})"

    def _other_differences(
        self, task: str, runs: Mapping[str, ListedRun], variations: Sequence[Variation]
    ) -> Iterator[str]:
        named = self._headings.union(["samples"], *_UNEQUAL_TERMS.values())
        named |= {"do_sample"} if "temperature" in named else set()
        others = [v for v in variations if v.name not in named and not _follows_model(v)]
        phrases = [self._described(v, runs) for v in others if v.effect in ("text", "score")]
        if "n_samples" not in named and (counts := _sample_counts(runs, task)):
            phrases.append(f"samples for each problem ({counts})")
        if phrases:
            yield f"the rows also differ in {', '.join(phrases)}."
        if names := [v.name for v in others if v.effect == "environment"]:
            yield f"what the machines and backends reported differs in {', '.join(names)}."
        elsewhere = [title for title, run in runs.items() if not run.setup(task).run.model]
        if elsewhere and len(runs) > 1:
            yield f"how the samples in {self._where(elsewhere)} were generated is not recorded."


def with_tasks(remarks: Iterable[tuple[str, str]]) -> list[str]:
    """Give each remark once, after the names of all the tasks that it holds for."""
    grouped = _grouped(dict.fromkeys(remarks)).items()
    return [f"{', '.join(tasks)}: {text}" if any(tasks) else text for text, tasks in grouped]


def _follows_model(variation: Variation) -> bool:
    """Whether it only repeats that the models have other names."""
    if variation.name not in _OF_WEIGHTS:
        return False
    pairs = set()
    for run, side in variation.sides.items():
        setup = run.setup(variation.task)
        weights = setup.run.model and setup.run.model.name, setup.value("peft_model")
        pairs.add((weights, repr(side.value)))
    return len(pairs) == len({weights for weights, _ in pairs})


def _not_drawn(listed: ListedRun, task: str) -> str:
    """Say why the samples of a problem are no independent draws, or "" if they may be."""
    assert listed.run
    setup = listed.setup(task)
    if (setup.value("num_beams") or 1) > 1:
        return "the beams of a search, which are no independent samples"
    if setup.run.model and (not setup.value("do_sample") or setup.value("top_k") == 1):
        return "greedy samples, which are all the same, so it only repeats pass@1"
    first_hashes: dict[str, int] = {}
    for sample in listed.run.completions():
        text_hash = hash((sample.text, sample.reasoning))
        if (
            sample.task == task
            and first_hashes.setdefault(sample.problem_id, text_hash) != text_hash
        ):
            return ""
    return "samples that are all the same, as greedy ones are, so it only repeats pass@1"


def _cautions(task: TaskTally) -> Iterator[str]:
    """Say what lowers or limits one row's score."""
    held, total, finishes = len(task.problems), task.record.total_problems, task.finish_reasons
    if held < total:
        yield f"the score is partial: it covers {held:,} of {total:,} problems"
    failures = task.record.failed_references.values()
    if task.patches:
        yield from score_caveats(task)
    elif broken := sum(not failure.expected for failure in failures):
        yield f"the environment may be broken: the reference fails on {counted(broken, 'problem')}"
    if cut_off := finishes["length"] + finishes["context"]:
        text = f"{cut_off:,} of {counted(finishes.total(), 'sample')} ran out of tokens"
        if reasoning := task.ran_out_reasoning.total():
            text += f" ({reasoning:,} while still reasoning)"
        yield f"{text}, and were cut off"
    if task.cut_off_earlier:
        yield f"{counted(task.cut_off_earlier, 'earlier turn')} ran out of tokens"
    if task.redrawn:
        yield f"{counted(task.redrawn, 'sample')} drawn anew, which favours short replies"
    if blocked := finishes["content_filter"]:
        yield f"the provider blocked {counted(blocked, 'sample')}, counted as wrong"


def _first_turn(task: TaskTally) -> str:
    if task.turns == 1 or not all(map(task.is_finished, task.problems)):
        return ""
    scores = task.scores_after(1).values()
    return f"{FIRST_TURN} is {percent(sum(scores) / len(scores))}"


def _sample_counts(runs: Mapping[str, ListedRun], task: str) -> str:
    """Say how many samples a problem has in each row, or "" if the rows agree."""

    def span(tally: TaskTally) -> str:
        counts = sorted(set(map(tally.wanted, tally.problems.values()))) or [0]
        return f"{counts[0]:,}" + (f" to {counts[-1]:,}" if len(counts) > 1 else "")

    return _spread({title: span(run.tallies[task]) for title, run in runs.items()})


def _spread(values: Mapping[str, str]) -> str:
    """Name each value with its rows, as in `256 in a, b; 512 in c`, or "" if all are the same."""
    parts = [f"{value} in {some_of(rows, 3)}" for value, rows in _grouped(values.items()).items()]
    more = f"; and {len(parts) - 6} more" if len(parts) > 6 else ""
    return "; ".join(parts[:6]) + more if len(parts) > 1 else ""


def _grouped(pairs: Iterable[tuple[str, V]]) -> dict[V, list[str]]:
    """Turn pairs of a name and a value into the names that have each value."""
    names = defaultdict(list)
    for name, value in pairs:
        names[value].append(name)
    return names
