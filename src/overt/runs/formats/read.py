"""Read samples that other tools made: rows with an id, or bigcode's lists in benchmark order."""

import itertools
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from overt.errors import InputError
from overt.files import MAX_EXPANDED, AnyPath
from overt.reasoning.completions import TemplateEvidence, set_apart
from overt.reasoning.formats import reply_format
from overt.records import Completion, Problem
from overt.runs.formats.layouts import Records, records_in
from overt.runs.formats.rows import read_rows
from overt.tasks.answers import from_bigcode
from overt.tasks.task import Task
from overt.tasks.workspace_task import AnyTask

logger = logging.getLogger("overt.runs")

ROWS = "the list of rows"
"""Stands for the file's name when samples are given in Python."""


def read_samples(
    source: AnyPath | list[object],
    tasks: Sequence[AnyTask],
    chat: bool,
    warn: Callable[[str], object] = logger.warning,
    *,
    first: int = 0,
) -> Iterator[Completion]:
    """Yield each sample for every task that has its problem, numbered in the file's order.

    `source` is a file, a folder of samples, or the values that a file would hold.
    With `chat`, the texts are chat replies. In a file without ids, `first` is the index of the
    first list's problem. Unknown ids are reported together, after the last sample.
    """
    unsplit = partial(_read_unsplit, source, tasks, chat, first=first)
    replies = (sample for sample, _ in unsplit(lambda _: None) if sample.form == "reply")
    evidence = cache(lambda: TemplateEvidence(c.text for c in replies if c.reasoning is None))
    drafts = 0
    for sample, prompt in unsplit(warn):
        if sample.form != "reply":
            yield sample
            continue
        form = reply_format(prompt)
        split = set_apart(sample, form)
        if split.reasoning is None and (opened := evidence().opened_for(sample)):
            split, drafts = set_apart(sample, form._replace(opened=opened)), drafts + 1
        yield split
    if drafts:
        warn(
            "the replies close reasoning that they did not open, so their chat template opened it. "
            f"{drafts:,} never closed it, and so gave no answer"
        )


def _read_unsplit(
    source: AnyPath | list[object],
    tasks: Sequence[AnyTask],
    chat: bool,
    warn: Callable[[str], object],
    *,
    first: int,
) -> Iterator[tuple[Completion, str]]:
    """Each sample with its reasoning still in its text, and its prompt if the file holds that."""
    records: Iterator[tuple[str, object]]
    code_tasks = [task for task in tasks if isinstance(task, Task)]
    if isinstance(source, list):
        label, records = ROWS, ((f"row {n}", row) for n, row in enumerate(source, 1))
    else:
        # One record may hold all of a run's patches, and a patch whatever an agent left behind.
        max_record = None if len(code_tasks) == len(tasks) else MAX_EXPANDED
        label, records = os.fspath(source), iter(records_in(Path(source), max_record))
    counts: Counter[tuple[str, str]] = Counter()
    head = list(itertools.islice(records, 1))
    rows = itertools.chain(head, records)
    samples: Iterator[tuple[Completion, str]]
    if code_tasks and head and isinstance(head[0][1], list):
        matchers = [_ProblemMatcher(task, label, first) for task in code_tasks]
        samples = zip(_read_lists(rows, label, matchers, chat, warn), itertools.repeat(""))
    else:
        samples = read_rows(rows, label, tasks, chat, warn)
    for sample, prompt in samples:
        key = (sample.task, sample.problem_id)
        yield replace(sample, sample=counts[key]), prompt
        counts[key] += 1
    if not counts:
        raise InputError(f"{label} holds no samples", "check that this is the right file")


class _ProblemMatcher:
    """Matches each list of texts to its problem.

    That is the next problem in order, unless the first text starts with another problem's prompt.
    So a file made with `--limit_start` is not scored against the wrong problems.
    """

    def __init__(self, task: Task, label: str, first: int) -> None:
        self.task = task
        self._label = label
        self._problems = task.problems()
        self._prompts = [task.context(problem).strip() for problem in self._problems]
        self._first = first
        self._position = first - 1
        self._lists = 0
        self._recognised = 0
        self._moved = False

    def next_problem(self, texts: list[str]) -> Problem:
        self._lists += 1
        self._position += 1
        if matches := self._matches(texts[0].lstrip() if texts else ""):
            self._recognised += 1
            if len(matches) == 1 and matches != [self._position]:
                self._position, self._moved = matches[0], True
        if self._position >= len(self._problems):
            raise InputError(
                f"{self._label} has more lists than {self.task.name} has problems: "
                f"list {self._lists} comes after the last of its {len(self._problems)}",
                "check --tasks, and the version of its data",
            )
        return self._problems[self._position]

    def notice(self) -> str | None:
        """A warning if the lists were out of order, or too few and matched by position alone."""
        name, total = self.task.name, len(self._problems)
        if self._moved:
            return (
                f"{self._label} does not follow the order of {name} as expected, "
                "so each list goes to the problem whose prompt it starts with"
            )
        if self._lists < total and not self._recognised and not self._first:
            return (
                f"{self._label} has lists for {self._lists} of the {total} problems of {name}, and "
                "none starts with a prompt of that task; they are taken as its first problems"
            )
        return None

    def _matches(self, text: str) -> list[int]:
        here = self._prompts[self._position : self._position + 1]
        if any(map(text.startswith, here)):
            return [self._position]
        return [i for i, prompt in enumerate(self._prompts) if prompt and text.startswith(prompt)]


def _read_lists(
    records: Records,
    label: str,
    matchers: Sequence[_ProblemMatcher],
    chat: bool,
    warn: Callable[[str], object],
) -> Iterator[Completion]:
    """Yield the samples of bigcode's `generations.json`, once for each matcher's task."""
    for number, (where, texts) in enumerate(records, 1):
        if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
            raise InputError(
                f"{label}, {where}: item {number} is not a list of texts",
                'write a list for each problem, as in [["def f(): ..."], ["def g(): ..."]]',
            )
        for matcher in matchers:
            task, problem = matcher.task, matcher.next_problem(texts)
            for text in texts:
                if chat:
                    yield Completion(task.name, problem.id, 0, text, form="reply")
                else:
                    code = from_bigcode(task, text)
                    yield Completion(task.name, problem.id, 0, code, form="solution")
    for matcher in matchers:
        if notice := matcher.notice():
            warn(notice)
