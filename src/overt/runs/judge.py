"""`Judge`: gives verdicts and rewards for a task's samples, and writes no folder."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import starmap
from typing import Any, Self

from overt.errors import InputError
from overt.reasoning import opened_by, split_reasoning
from overt.records import Outcome, Problem, Verdict
from overt.runs.pipeline.plan import TaskChoice, task_choices
from overt.runs.pipeline.resolve import check_environment, resolve_tasks
from overt.runs.pipeline.start import data_folders
from overt.sandbox.warm import WarmScorer, listed
from overt.settings.groups import SCORING_NAMES, RunSettings, arguments, declared
from overt.tasks.environments.task import EnvironmentTask
from overt.tasks.protocols.answers import code_of
from overt.tasks.protocols.protocol import load_protocol

log = logging.getLogger(__name__)

_SETTINGS = [name for name in SCORING_NAMES if name not in declared([RunSettings])]
_NO_ANSWER = Outcome("failed", "the reply has reasoning, but no answer")

Sample = str | Sequence[Mapping[str, Any]]


class Judge:
    """Scores samples of one task, as `overt score` does. It stays warm, and is thread-safe.

    It needs no `with`: its processes end at `close`, when it is collected, or when Python exits.

    Args:
        task: A task's name, the path of a task file, or a `Task`.
        partial_credit: Whether `reward` gives the share of tests passed, in place of 1.0 or 0.0.
        **settings: Any setting of `overt score` that says how a sample is judged, such as `chat`,
            `timeout` or `isolation`.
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
        self._task, self._chat, self._partial_credit = resolved.task, resolved.chat, partial_credit
        name, language = self._task.name, self._task.language
        if self._task.metric == "none":
            raise InputError(
                f"{name} writes text, so it has nothing to score", "choose another task"
            )
        protocol = None if self._task.settings.prompt_template else self._task._protocol
        if protocol and not load_protocol(protocol).has_form(self._task, self._chat):
            raise InputError(
                f"{name} has no prompt for a base model, so its samples are replies",
                "pass chat=True",
            )
        check_environment(resolved)
        self._task.find("")  # Read the data now, so that a fault in it shows before any training.
        self._scorer = WarmScorer(resolved.scoring, data_folders([resolved]), language)
        isolation = resolved.entries["isolation"]
        if language == "python" and isolation.value == "shared" and isolation.source != "argument":
            log.warning(
                "%s runs code and tests in one process, where a model in training could learn to "
                "forge a pass; %s",
                name,
                "its tests work in no other way, so read some of the samples that pass"
                if isinstance(self._task, EnvironmentTask)
                else 'pass isolation="separate" if its values are plain data',
            )

    def score(self, problem_ids: Iterable[str | int], samples: Iterable[Sample]) -> list[Verdict]:
        """Return a verdict for each sample, in order. A fault of the machine raises.

        A verdict's `sample` counts the samples of its problem within this call.

        Args:
            problem_ids: For each sample, its problem's id, spelled as for `overt score`.
            samples: Texts, which with `chat` are replies and otherwise complete the prompt; or
                conversations, whose last assistant message is the reply.
        """
        ids, samples = listed(problem_ids, "problem_ids"), listed(samples, "samples")
        if len(ids) != len(samples):
            raise InputError(
                f"there are {len(ids)} problem ids, but {len(samples)} samples",
                "give one id for each sample, repeating it for samples of the same problem",
            )
        problems = [self._problem(given) for given in ids]
        codes = [
            self._code(*pair, f"sample {n}")
            for n, pair in enumerate(zip(problems, samples, strict=True))
        ]
        answered = [pair for pair in zip(problems, codes, strict=True) if pair[1] is not None]
        outcomes = iter(self._scorer.run(starmap(self._task.program, answered)))
        verdicts, counts = [], Counter[str]()
        for problem, code in zip(problems, codes, strict=True):
            outcome = _NO_ANSWER if code is None else next(outcomes)
            key = (self._task.name, problem.id, counts[problem.id])
            verdicts.append(Verdict(*key, **vars(outcome), code=code or ""))
            counts[problem.id] += 1
        return verdicts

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
            prompts: Each one's prompt. With `chat`, a text that ends by opening the reasoning
                shows that a reply which never closes it has no answer.
            **columns: Whatever else the trainer passes. It is not used.
        """
        if task_id is None:
            raise InputError(
                f"the reward got no task_id, only {', '.join(['completions', *columns])}",
                "give the data set a task_id column, and leave remove_unused_columns off",
            )
        samples = listed(completions, "completions")
        if self._chat and prompts is not None:
            for index, prompt in zip(range(len(samples)), prompts, strict=False):
                opened = opened_by(prompt) if isinstance(prompt, str) else None
                if opened and isinstance(reply := samples[index], str):
                    samples[index] = opened.start + reply
        return [
            self._credit(verdict) for verdict in self.score(listed(task_id, "task_id"), samples)
        ]

    def close(self) -> None:
        """End all its processes, with any programs that still run."""
        self._scorer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        own = f"partial_credit={self._partial_credit}, chat={self._chat}"
        return f"Judge({self._task.name!r}, {own}, {self._scorer.describe()})"

    def _problem(self, given: str | int) -> Problem:
        if problem := self._task.find(given):
            return problem
        raise InputError(
            f"{self._task.name} has no problem {given!r:.60}",
            f"its ids look like {self._task.problems()[0].id}",
        )

    def _code(self, problem: Problem, sample: Sample, place: str) -> str | None:
        """The code of the answer. None for a reply that holds only reasoning."""
        if isinstance(sample, str) and not self._chat:
            return code_of(self._task, problem, sample, "completion")
        reply, reasoned = (sample, False) if isinstance(sample, str) else _last_reply(sample, place)
        parts = split_reasoning(reply)
        if (reasoned or parts.reasoning is not None) and not parts.answer.strip():
            return None
        return code_of(self._task, problem, parts.answer, "reply")

    def _credit(self, verdict: Verdict) -> float:
        if verdict.status == "passed":
            return 1.0
        if not (self._partial_credit and verdict.tests_total):
            return 0.0
        # A sample that fails after its last test, as by running out of time, still gets below 1.
        return min(verdict.tests_passed or 0, verdict.tests_total - 1) / verdict.tests_total


def _last_reply(conversation: Any, place: str) -> tuple[str, bool]:
    """The text of the last assistant message, and whether that holds reasoning apart from it."""
    messages = [conversation] if isinstance(conversation, Mapping) else conversation
    if isinstance(messages, Sequence) and all(isinstance(m, Mapping) for m in messages):
        for reply in [m for m in messages if m.get("role") == "assistant"][-1:]:
            content = reply.get("content") or ""
            if isinstance(content, list) and all(isinstance(part, Mapping) for part in content):
                content = "".join(part["text"] for part in content if part.get("type") == "text")
            if isinstance(content, str):
                return content, any(map(reply.get, ("reasoning_content", "reasoning", "thinking")))
    raise InputError(
        f"{place} is {conversation!r:.60}, which is neither text nor a conversation with a reply",
        'pass a string, or [{"role": "assistant", "content": "..."}]',
    )
