"""bigcode-evaluation-harness's `generations.json`: a list of texts for each problem, no ids."""

from collections.abc import Callable, Iterator, Sequence

from overt.errors import InputError
from overt.records import Problem
from overt.runs.formats.rows import Records, Sample
from overt.tasks.task import Task


class ProblemMatcher:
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


def read_lists(
    records: Records,
    label: str,
    matchers: Sequence[ProblemMatcher],
    chat: bool,
    warn: Callable[[str], object],
) -> Iterator[Sample]:
    """Yield the samples in `records`, once for each matcher's task."""
    for number, (line, texts) in enumerate(records, 1):
        if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
            raise InputError(
                f"{label}, line {line}: item {number} is not a list of texts",
                'write a list for each problem, as in [["def f(): ..."], ["def g(): ..."]]',
            )
        for matcher in matchers:
            task, problem = matcher.task, matcher.next_problem(texts)
            for text in texts:
                if chat:
                    yield task, problem, text, "reply"
                else:
                    yield task, problem, *task.from_bigcode(problem, text)
    for matcher in matchers:
        if notice := matcher.notice():
            warn(notice)
