"""`Judge`: gives verdicts and rewards for a task's samples, and writes no folder."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from overt.episodes.scoring import Scoring
from overt.errors import InputError
from overt.reasoning.formats import ReplyFormat
from overt.records import Problem, SampleId, Verdict
from overt.runs.formats.forms import real_form
from overt.runs.pipeline.plan import TaskChoice, task_choices
from overt.runs.pipeline.preflight import check_tests
from overt.runs.pipeline.resolve import check_environment, resolve_tasks
from overt.runs.pipeline.start import data_folders
from overt.runs.training.isolation import check_references, for_training
from overt.runs.training.samples import Sample, Trainer, completions_of
from overt.runs.training.warm import WarmScorer, listed
from overt.settings.groups import SCORING_NAMES, RunSettings, arguments, declared
from overt.settings.workspaces import WorkspaceSettings
from overt.tasks.protocols.protocol import default_protocol

log = logging.getLogger(__name__)

_SETTINGS = [
    name for name in SCORING_NAMES if name not in declared([RunSettings, WorkspaceSettings])
]


class Judge(WarmScorer):
    """Scores samples of one task, as `overt score` does. It stays warm, and is thread-safe.

    It needs no `with`: its processes end at `close`, when it is collected, or when Python exits.

    Args:
        task: A task's name, the path of a task file, or a `Task`.
        partial_credit: Whether `reward` gives the share of tests passed, in place of 1.0 or 0.0.
        **settings: Any setting of `overt score` that says how a sample is judged, such as `chat`,
            `timeout` or `isolation`, which defaults to "separate".
    """

    def __init__(self, task: TaskChoice, *, partial_credit: bool = False, **settings: Any) -> None:
        if not isinstance(partial_credit, bool):
            raise InputError(f"partial_credit is {partial_credit!r}", "pass True or False")
        layer = arguments(settings, _SETTINGS, "Judge")
        resolved, *others = resolve_tasks(None, task_choices(task), [layer])
        if others:
            raise InputError(
                f"a Judge takes one task, but {task!r} names {len(others) + 1}",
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
        self._task.find("")  # Read the data now, so that a fault in it shows before any training.
        super().__init__(for_training(resolved), data_folders([resolved]), self._task.language)
        try:
            check_tests(self._scorer(), self._task, self._task.problems(), self._settings)
            if self._settings.isolation != resolved.scoring.isolation:
                check_references(self._scorer(), resolved, self._settings)
        except BaseException:
            self.close()
            raise

    def score(self, problem_ids: Iterable[str | int], samples: Iterable[Sample]) -> list[Verdict]:
        """Return a verdict for each sample, in order. A fault of the machine raises.

        A verdict's `sample` counts the samples of its problem within this call.

        Args:
            problem_ids: For each sample, its problem's id, spelled as for `overt score`.
            samples: Texts, which with `chat` are replies and otherwise complete the prompt; or
                conversations, whose last assistant message is the reply.
        """
        return self._score(listed(problem_ids, "problem_ids"), listed(samples, "samples"), ())

    def _score(
        self,
        ids: list[str | int],
        samples: list[Sample],
        formats: Sequence[ReplyFormat | None],
        *,
        stop_at_failure: bool = False,
    ) -> list[Verdict]:
        if len(ids) != len(samples):
            raise InputError(
                f"there are {len(ids)} problem ids, but {len(samples)} samples",
                "give one id for each sample, repeating it for samples of the same problem",
            )
        problems, counts, by_id = list(map(self._problem, ids)), Counter[str](), {}
        for problem, sample in zip(problems, samples, strict=True):
            by_id[SampleId(self._task.name, problem.id, counts[problem.id])] = sample
            counts[problem.id] += 1
        replies = completions_of(by_id, formats, chat=self._chat)
        for index, (problem, reply) in enumerate(zip(problems, replies, strict=True)):
            form = real_form(self._task, problem, reply.text, reply.form, self._warn_once)
            if form != reply.form:
                replies[index] = replace(reply, form=form)
        limits = self._settings
        if stop_at_failure:
            limits = limits.model_copy(update={"stop_at_failure": True})
        scoring = Scoring(self._task, self._problem, limits, every_case=self._partial_credit)
        return self._run(map(scoring.verdict, replies))

    def reward(
        self,
        completions: Iterable[Sample],
        task_id: Iterable[str | int] | None = None,
        prompts: Iterable[Any] | None = None,
        **columns: Any,
    ) -> list[float]:
        """A reward function for TRL's `GRPOTrainer`: 1.0 for a sample that passes, else 0.0.

        Args:
            completions: Texts or conversations, as for `score`.
            task_id: Each one's problem. The trainer takes it from the data set's column.
            prompts: Each one's prompt. If it opens the reasoning, a reply that never closes that
                has no answer. For a conversation, the trainer's chat template shows that.
            **columns: Whatever else the trainer passes.
        """
        if task_id is None:
            raise InputError(
                f"the reward got no task_id, only {', '.join(['completions', *columns])}",
                "give the data set a task_id column, and leave remove_unused_columns off",
            )
        trainer = Trainer(columns)
        samples = trainer.with_marks(listed(completions, "completions"))
        formats = [] if prompts is None else list(map(trainer.format_of, prompts))
        ids, all_or_nothing = listed(task_id, "task_id"), not self._partial_credit
        verdicts = self._score(ids, samples, formats, stop_at_failure=all_or_nothing)
        return list(map(self._credit, verdicts))

    def __repr__(self) -> str:
        own = f"partial_credit={self._partial_credit}, chat={self._chat}"
        return f"Judge({self._task.name!r}, {own}, {self._describe()})"

    def _problem(self, id: str | int) -> Problem:
        if problem := self._task.find(id):
            return problem
        raise InputError(
            f"{self._task.name} has no problem {id!r:.60}",
            f"its ids look like {self._task.problems()[0].id}",
        )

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
