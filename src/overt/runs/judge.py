"""`Judge`: gives verdicts and rewards for a task's samples, and writes no folder."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from overt.episodes.scoring import Scoring
from overt.errors import InputError
from overt.reasoning.formats import ReplyFormat
from overt.records import Problem, SampleId, Verdict
from overt.runs.formats.forms import real_form
from overt.runs.pipeline.plan import TaskChoice, task_choices
from overt.runs.pipeline.resolve import check_environment, resolve_tasks
from overt.runs.pipeline.start import data_folders
from overt.runs.training.checks import ProblemCheck, checked_ahead
from overt.runs.training.isolation import check_verdicts, for_training
from overt.runs.training.rows import empty_task, rows_of, task_for
from overt.runs.training.samples import Sample, Trainer, completions_of
from overt.runs.training.warm import WarmScorer, listed
from overt.settings.groups import SCORING_NAMES, RunSettings, arguments, declared
from overt.settings.workspaces import WorkspaceSettings
from overt.tasks.own_file.task import OwnFile
from overt.tasks.protocols.protocol import default_protocol
from overt.tasks.registry import find_tasks
from overt.tasks.task import Task

log = logging.getLogger(__name__)

_SETTINGS = [
    name
    for name in SCORING_NAMES
    if name not in (*declared([RunSettings, WorkspaceSettings]), "group_by")
]


class Judge(WarmScorer):
    """Scores samples of one task, as `overt score` does. It stays warm, and is thread-safe.

    It needs no `with`: its processes end at `close`, when it is collected, or when Python exits.

    Args:
        task: A task's name, the path of a task file, a list of rows, a `Dataset` or a `Task`.
            With none, each row of the training set holds its own tests.
        partial_credit: Whether `reward` gives the share of tests passed, in place of 1.0 or 0.0.
        **settings: Any setting of `overt score` that says how a sample is judged, such as `chat`,
            `timeout` or `isolation`, which defaults to "separate".
    """

    def __init__(
        self, task: TaskChoice | None = None, *, partial_credit: bool = False, **settings: Any
    ) -> None:
        if not isinstance(partial_credit, bool):
            raise InputError(f"partial_credit is {partial_credit!r}", "pass True or False")
        layer = arguments(settings, _SETTINGS, "Judge")
        self._has_task = task is not None
        chosen = find_tasks(task_choices(task)) if self._has_task else [empty_task()]
        if isinstance(chosen[0], OwnFile):
            chosen[0].reads_all_tests = False
        resolved, *others = resolve_tasks(None, chosen, [layer])
        if others:
            raise InputError(
                f"a Judge takes one task, but {task!r:.200} names {len(others) + 1}",
                "make a Judge for each",
            )
        self._task, self._chat, self._partial_credit = (
            resolved.code_task,
            resolved.chat,
            partial_credit,
        )
        name = self._task.name
        if partial_credit and resolved.scoring.stop_at_failure:
            raise InputError(
                "partial_credit counts every test, but stop_at_failure ends at the first failure",
                "remove one of them",
            )
        if self._task.metric == "none":
            raise InputError(
                f"{name} writes text, so it has nothing to score", "choose another task"
            )
        protocol = None if self._task.settings.prompt_template else default_protocol(self._task)
        if protocol and not protocol.has_form(self._task, self._chat):
            raise InputError(
                f"{name} has no prompt for a base model, so its samples are replies",
                "pass chat=True",
            )
        self._notices: set[str] = set()
        check_environment(resolved)
        # The data is read now, so that a fault in it shows before any training.
        ahead = checked_ahead(self._task.problems()) if self._has_task else ()
        super().__init__(for_training(resolved), data_folders([resolved]), self._task.language)
        self._check = ProblemCheck(self._settings, resolved.scoring)
        self._is_separate_by_default = self._settings.isolation != resolved.scoring.isolation
        self._checked: set[str] = set()
        try:
            if ahead:
                self._check_once(ahead)
        except BaseException:
            self.close()
            raise

    def score(
        self, problem_ids: Iterable[str | int | Mapping[str, Any]], samples: Iterable[Sample]
    ) -> list[Verdict]:
        """Return a verdict for each sample, in order. A fault of the machine raises.

        A verdict's `sample` counts the samples of its problem within this call.

        Args:
            problem_ids: For each sample, its problem's id, spelled as for `overt score`. With no
                task, its row.
            samples: Texts, which with `chat` are replies and otherwise complete the prompt; or
                conversations, whose last assistant message is the reply.
        """
        samples = listed(samples, "samples")
        task, problems = self._problems(listed(problem_ids, "problem_ids"), len(samples))
        known = [problem for problem in problems if problem]
        if len(known) < len(problems):
            raise InputError(
                f"sample {problems.index(None)} has no tests, so it can get no verdict",
                "leave it out; reward gives None for such a sample",
            )
        return self._score(task, known, samples, ())

    def reward(
        self,
        completions: Iterable[Sample],
        task_id: Iterable[str | int | None] | None = None,
        prompts: Iterable[Any] | None = None,
        **columns: Any,
    ) -> list[float | None]:
        """A reward function for TRL's `GRPOTrainer`: 1.0 for a sample that passes, else 0.0.

        A row of another kind gets None, which TRL skips. That is one whose `task_id` is None, or
        with no task, one that has no tests.

        Args:
            completions: Texts or conversations, as for `score`.
            task_id: Each one's problem. The trainer takes it from the data set's column.
            prompts: Each one's prompt. If it opens the reasoning, a reply that never closes that
                has no answer. For a conversation, the trainer's chat template shows that.
            **columns: Whatever else the trainer passes. With no task, they hold the tests.
        """
        trainer = Trainer(columns)
        samples = trainer.with_marks(listed(completions, "completions"))
        for name, values in (("task_id", task_id), ("prompt", prompts)):
            if values is not None:
                columns[name] = listed(values, name)
        ids = self._ids(columns) if self._has_task else rows_of(columns, len(samples))
        task, problems = self._problems(ids, len(samples))
        tested = {at: problem for at, problem in enumerate(problems) if problem}
        formats = [
            trainer.format_of(prompt)
            for prompt, problem in zip(columns.get("prompt", ()), problems, strict=False)
            if problem
        ]
        verdicts = self._score(
            task,
            list(tested.values()),
            [samples[at] for at in tested],
            formats,
            stop_at_failure=not self._partial_credit,
        )
        rewards = dict(zip(tested, map(self._credit, verdicts), strict=True))
        return list(map(rewards.get, range(len(samples))))

    def __repr__(self) -> str:
        own = f"partial_credit={self._partial_credit}, chat={self._chat}"
        return f"Judge({self._task.name if self._has_task else None!r}, {own}, {self._describe()})"

    def _ids(self, columns: Mapping[str, Any]) -> list[Any]:
        """Take the ids from the trainer's `task_id`, or from the column that has the task's own."""
        own = self._task.table.id_column if isinstance(self._task, OwnFile) else None
        is_mapped = "task_id" in self._task.settings.column_map
        for name in filter(None, (own, "task_id") if is_mapped else ("task_id", own)):
            if name in columns:
                return listed(columns[name], name)
        raise InputError(
            f"the reward got no task_id, only {', '.join(['completions', *columns])}",
            "give the data set a task_id column, and leave remove_unused_columns off; "
            "if its rows hold their tests, make the Judge with no task",
        )

    def _problems(self, ids: list[Any], samples: int) -> tuple[Task, list[Problem | None]]:
        """Return the task, and the checked problem of each id. With no task, `ids` are rows."""
        if len(ids) != samples:
            raise InputError(
                f"there are {len(ids)} problem ids, but {samples} samples",
                "give one id for each sample, repeating it for samples of the same problem",
            )
        task = self._task
        if ids and not self._has_task:
            task, ids = task_for(ids, task.settings)
        problems = [None if id is None else _problem(task, id) for id in ids]
        if self._has_task:
            self._check_once(filter(None, problems))
        elif any(problems):
            self._check.run(self._scorer(), task, task.problems())
        return task, problems

    def _check_once(self, problems: Iterable[Problem]) -> None:
        if unchecked := {p.id: p for p in problems if p.id not in self._checked}:
            self._check.run(self._scorer(), self._task, unchecked.values())
            self._checked.update(unchecked)

    def _score(
        self,
        task: Task,
        problems: list[Problem],
        samples: list[Sample],
        formats: Sequence[ReplyFormat | None],
        *,
        stop_at_failure: bool = False,
    ) -> list[Verdict]:
        counts, by_id = Counter[str](), {}
        for problem, sample in zip(problems, samples, strict=True):
            by_id[SampleId(task.name, problem.id, counts[problem.id])] = sample
            counts[problem.id] += 1
        replies = completions_of(by_id, formats, chat=self._chat)
        for index, (problem, reply) in enumerate(zip(problems, replies, strict=True)):
            form = real_form(task, problem, reply.text, reply.form, self._warn_once)
            if form != reply.form:
                replies[index] = replace(reply, form=form)
        limits = self._settings
        if stop_at_failure:
            limits = limits.model_copy(update={"stop_at_failure": True})
        scoring = Scoring(task, partial(_problem, task), limits, every_case=self._partial_credit)
        verdicts = self._run(map(scoring.verdict, replies))
        if isinstance(task, OwnFile) and self._is_separate_by_default:
            check_verdicts(self._scorer(), task, verdicts, self._settings)
        return verdicts

    def _warn_once(self, notice: str) -> None:
        if notice not in self._notices:
            self._notices.add(notice)
            log.warning("a call of the Judge %s", notice)

    def _credit(self, verdict: Verdict) -> float:
        if verdict.status == "passed":
            return 1.0
        if self._partial_credit and verdict.tests_total:
            return (verdict.tests_passed or 0) / verdict.tests_total
        return 0.0


def _problem(task: Task, id: str | int) -> Problem:
    if problem := task.find(id):
        return problem
    raise InputError(
        f"{task.name} has no problem {id!r:.60}", f"its ids look like {task.problems()[0].id}"
    )
