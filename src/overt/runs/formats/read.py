"""Read samples that other tools made: rows with an id, or bigcode's lists in benchmark order."""

import itertools
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from overt.errors import InputError
from overt.files import AnyPath, read_json_records
from overt.records import Completion
from overt.runs.formats.lists import ProblemMatcher, read_lists
from overt.runs.formats.rows import read_rows
from overt.tasks.task import Task

logger = logging.getLogger("overt.runs")


def read_samples(
    path: AnyPath,
    tasks: Sequence[Task],
    chat: bool,
    warn: Callable[[str], object] = logger.warning,
    *,
    first: int = 0,
) -> Iterator[Completion]:
    """Yield each sample for every task that has its problem, numbered in the file's order.

    With `chat`, the texts are chat replies. In a file without ids, `first` is the index of the
    first list's problem. Unknown ids are reported together, after the last sample.
    """
    label = os.fspath(path)
    counts: Counter[tuple[str, str]] = Counter()
    records = read_json_records(path)
    head = list(itertools.islice(records, 1))
    rows = itertools.chain(head, records)
    if head and isinstance(head[0][1], list):
        matchers = [ProblemMatcher(task, label, first) for task in tasks]
        samples = read_lists(rows, label, matchers, chat, warn)
    else:
        samples = read_rows(rows, label, tasks, chat)
    for task, problem, text, form in samples:
        key = (task.name, problem.id)
        yield Completion(*key, counts[key], text, form=form)
        counts[key] += 1
    if not counts:
        raise InputError(f"{label} holds no samples", "check that this is the right file")
