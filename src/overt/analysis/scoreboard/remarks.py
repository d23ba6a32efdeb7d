"""What must be said under a table: why runs are not comparable, and what else differs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from overt.analysis.differences import Side
from overt.analysis.formatting import counted, percent
from overt.analysis.scoreboard.labels import Row, as_label
from overt.analysis.scoreboard.listed import ListedRun, Variation
from overt.analysis.scoreboard.metrics import Metric
from overt.analysis.tally import FIRST_TURN, TaskTally
from overt.errors import some_of
from overt.settings.generation_rules import SPECIAL_TOKEN_SETTINGS
from overt.settings.groups import ADAPTER_FACTS, TaskSettings, declared

_UNEQUAL_TERMS = {
    "protocol": (*declared([TaskSettings]), "chat", "system_prompt", "prefix", "stop_strings"),
    "budget": ("max_new_tokens", "max_length", "thinking_budget", "reasoning_effort", "turns"),
    "data": ("data version", "data sha256", "task version"),
    "limits": ("timeout", "memory_mb", "isolation"),
}
"""The differences that make two scores measure different things."""
_OF_WEIGHTS = ("model commit", "model fingerprint", *ADAPTER_FACTS, *SPECIAL_TOKEN_SETTINGS)
_LONGEST_VALUE = 50


class Remarks:
    """Gathers a table's warnings and notes. One that holds for several tasks is said once."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows, self._headings = rows, set(rows[0].labels)
        self._warnings: dict[str, dict[str, None]] = {}
        self._notes: dict[str, dict[str, None]] = {}

    @property
    def warnings(self) -> list[str]:
        return _with_tasks(self._warnings)

    @property
    def notes(self) -> list[str]:
        return _with_tasks(self._notes)

    def warn(self, task: str, text: str) -> None:
        self._warnings.setdefault(text, {})[task] = None

    def warn_of_rows(self, task: str, texts: Mapping[str, str]) -> None:
        """Warn of each text once. `texts` holds it by the title of the row that it is about."""
        for text, titles in _by_value(texts).items():
            self.warn(task, f"in {self._where(titles)}, {text}.")

    def add_task(self, task: str, found: Sequence[Variation]) -> None:
        """Say what there is to say of `task`, whichever score is shown."""
        tallies = {row.title: run.tallies[task] for row, run in self._holders(task)}
        problems = {title: frozenset(each.problems) for title, each in tallies.items()}
        if len(set(problems.values())) > 1:
            self.warn(task, f"not comparable: the rows hold other problems ({_sets(problems)}).")
        editions = {title: each.record.edition or "none" for title, each in tallies.items()}
        if len(set(editions.values())) > 1:
            self.warn(task, f"not comparable: the rows differ in edition ({_spread(editions)}).")
        for kind, names in _UNEQUAL_TERMS.items():
            if told := [self._described(each) for each in found if each.name in names]:
                self.warn(task, f"not comparable: the rows differ in {kind}: {', '.join(told)}.")
        self.warn_of_rows(task, {t: _partial(each) for t, each in tallies.items()})
        self.warn_of_rows(task, {t: _broken_references(each) for t, each in tallies.items()})
        self.warn_of_rows(task, {t: _cut_off(each) for t, each in tallies.items()})
        self.warn_of_rows(task, {t: _blocked(each) for t, each in tallies.items()})
        first = {title: _first_turn(each) for title, each in tallies.items() if each.turns > 1}
        for score, titles in _by_value(first).items():
            self._notes.setdefault(f"in {self._where(titles)}, {score}.", {})[task] = None
        for text in (*self._other_differences(task, found), *_notes_of(tallies.values())):
            self._notes.setdefault(text, {})[task] = None

    def add_metric(self, task: str, metric: Metric, scored: Mapping[str, ListedRun]) -> None:
        """Warn where `metric` is not what it seems. `scored` holds the runs by row title."""
        if metric.k == 1:
            return
        for why, titles in _by_value({t: _not_drawn(r, task) for t, r in scored.items()}).items():
            self.warn(task, f"{metric.name} in {self._where(titles)} comes from {why}.")
        counts = {title: _samples_each(run.tallies[task]) for title, run in scored.items()}
        if metric.k is None and len(set(counts.values())) > 1:
            self.warn(task, f"not comparable: the votes differ in budget ({_spread(counts)}).")

    def _holders(self, task: str) -> list[tuple[Row, ListedRun]]:
        return [(row, run) for row in self._rows if (run := row.holder(task))]

    def _where(self, titles: Sequence[str]) -> str:
        return "every row" if len(titles) == len(self._rows) > 1 else some_of(titles, 4)

    def _described(self, variation: Variation) -> str:
        if variation.name in self._headings:
            return variation.name
        values = {
            row.title: _brief(variation.sides[run])
            for row, run in self._holders(variation.task)
            if run in variation.sides
        }
        return f"{variation.name} ({_spread(values)})"

    def _other_differences(self, task: str, found: Sequence[Variation]) -> Iterator[str]:
        said = {
            *self._headings,
            "samples",
            *(n for names in _UNEQUAL_TERMS.values() for n in names),
        }
        said |= {"do_sample"} if "temperature" in said else set()
        left = [each for each in found if each.name not in said and not _follows_model(each)]
        told = [self._described(each) for each in left if each.bearing in ("text", "score")]
        holders = self._holders(task)
        counts = {row.title: _samples_each(run.tallies[task]) for row, run in holders}
        if len(set(counts.values())) > 1 and "n_samples" not in said:
            told.append(f"samples for each problem ({_spread(counts)})")
        if told:
            yield f"the rows also differ in {', '.join(told)}."
        if names := [each.name for each in left if each.bearing == "environment"]:
            yield f"what the machines and backends reported differs in {', '.join(names)}."
        elsewhere = [row.title for row, run in holders if not run.setup(task).run.model]
        if elsewhere and len(holders) > 1:
            yield f"how the samples in {self._where(elsewhere)} were generated is not recorded."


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
    """Why the samples of a problem are no independent draws, or "" if they may be."""
    assert listed.run
    setup = listed.setup(task)
    if (setup.value("num_beams") or 1) > 1:
        return "the beams of a search, which are no independent samples"
    if setup.run.model and (not setup.value("do_sample") or setup.value("top_k") == 1):
        return "greedy samples, which are all the same, so it only repeats pass@1"
    first: dict[str, int] = {}
    for each in (c for c in listed.run.completions() if c.task == task):
        if first.setdefault(each.problem_id, text := hash((each.text, each.reasoning))) != text:
            return ""
    return "samples that are all the same, as greedy ones are, so it only repeats pass@1"


def _partial(task: TaskTally) -> str:
    held, total = len(task.problems), task.record.total_problems
    return f"the score is partial: it covers {held:,} of {total:,} problems" * (held < total)


def _cut_off(task: TaskTally) -> str:
    count = task.finish_reasons["length"] + task.finish_reasons["context"]
    told = f"{count:,} of {counted(task.finish_reasons.total(), 'sample')} ran out of tokens"
    if reasoning := task.ran_out_reasoning.total():
        told += f" ({reasoning:,} while still reasoning)"
    return f"{told}, and were cut off" if count else ""


def _blocked(task: TaskTally) -> str:
    count = task.finish_reasons["content_filter"]
    return f"the provider blocked {counted(count, 'sample')}, counted as wrong" if count else ""


def _first_turn(task: TaskTally) -> str:
    scores = task.first_turn_scores().values()
    is_finished = all(map(task.is_finished, task.problems))
    return f"{FIRST_TURN} is {percent(sum(scores) / len(scores))}" if is_finished else ""


def _broken_references(task: TaskTally) -> str:
    odd = sum(not each.expected for each in task.record.failed_references.values())
    told = f"the environment may be broken: the reference fails on {counted(odd, 'problem')}"
    return told if odd else ""


def _notes_of(tasks: Iterable[TaskTally]) -> list[str]:
    """What must be said with any score of these tasks."""
    notes = []
    for task in tasks:
        if task.record.edition:
            notes.append(f"{task.record.edition}, {counted(len(task.problems), 'problem')}.")
        notes += task.record.notes
    return notes


def _samples_each(task: TaskTally) -> str:
    counts = sorted({task.wanted(problem) for problem in task.problems.values()}) or [0]
    return f"{counts[0]:,}" + (f" to {counts[-1]:,}" if len(counts) > 1 else "")


def _sets(problems: Mapping[str, frozenset[str]]) -> str:
    """Each set of problems by its size, and the rows that hold it."""
    titles: dict[frozenset[str], list[str]] = {}
    for title, ids in problems.items():
        titles.setdefault(ids, []).append(title)
    told = [f"{len(ids):,} in {some_of(each, 3)}" for ids, each in titles.items()]
    return f"{'; '.join(told[:6])}; {len(frozenset.intersection(*titles)):,} in common"


def _spread(values: Mapping[str, str]) -> str:
    """Each value with the rows that have it: `256 in a, b; 512 in c`."""
    told = [f"{value} in {some_of(titles, 3)}" for value, titles in _by_value(values).items()]
    if len(told) == 1:  # They differ only in a part that is cut off.
        return "in a part that is too long to show"
    return "; ".join(told[:6]) + (f"; and {len(told) - 6} more" if len(told) > 6 else "")


def _by_value(values: Mapping[str, str]) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for title, value in values.items():
        if value:
            grouped.setdefault(value, []).append(title)
    return grouped


def _brief(side: Side) -> str:
    text = str(as_label(side.value)) if side.active else "unused"
    half = _LONGEST_VALUE // 2
    return text if len(text) <= _LONGEST_VALUE else f"{text[:half]}...{text[-half:]}"


def _with_tasks(texts: Mapping[str, Iterable[str]]) -> list[str]:
    named = ((", ".join(filter(None, tasks)), text) for text, tasks in texts.items())
    return [f"{tasks}: {text}" if tasks else text for tasks, text in named]
