"""Read samples that other tools made: rows with an id, or bigcode's lists in benchmark order."""

import itertools
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from overt.errors import InputError
from overt.files import AnyPath, json_records, open_text
from overt.records import Completion
from overt.runs.formats.lists import Placer, read_lists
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
    """Each sample once for every task that has its problem, numbered in the order of the file.

    With `chat`, the texts are replies. `first` is the position of the problem with which a file
    without ids starts. Unknown ids are reported together, after the last sample.
    """
    label = os.fspath(path)
    counts: Counter[tuple[str, str]] = Counter()
    with open_text(path) as stream:
        records = json_records(stream, label)
        head = list(itertools.islice(records, 1))
        records = itertools.chain(head, records)
        if head and isinstance(head[0][1], list):
            placers = [Placer(task, label, first) for task in tasks]
            samples = read_lists(records, label, placers, chat, warn)
        else:
            samples = read_rows(records, label, tasks, chat)
        for task, problem, text, form in samples:
            key = (task.name, problem.id)
            yield Completion(*key, counts[key], text, form=form)
            counts[key] += 1
    if not counts:
        raise InputError(f"{label} holds no samples", "check that this is the right file")
