"""`turns`: gives each failed sample its feedback and another try, one turn at a time."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, fields, replace
from itertools import chain

from overt.analysis.formatting import counted
from overt.analysis.tally import gets_another_try
from overt.backends.interface import SamplesLeft
from overt.errors import InputError
from overt.records import (
    Completion,
    EarlierTry,
    Outcome,
    Program,
    Prompt,
    Request,
    SampleId,
    Verdict,
)
from overt.run_record import RunRecord
from overt.runs.pipeline.generating import TaskGenerator
from overt.runs.pipeline.judging import Judging, Scorer
from overt.runs.pipeline.plan import Progress, TaskPlan
from overt.runs.pipeline.rejudging import run_all
from overt.runs.store.writer import RunWriter
from overt.sandbox.languages import LANGUAGES
from overt.tasks.builtin.livecodebench.repair import repair_feedback, repair_messages
from overt.tasks.builtin.livecodebench.task import LiveCodeBench
from overt.tasks.feedback.messages import FailedTry, conversation, with_prefill

log = logging.getLogger(__name__)


def check_held_turns(writer: RunWriter, plans: Mapping[str, TaskPlan]) -> None:
    """Refuse a `turns` or `feedback` under which the folder's later tries would not exist."""
    held: dict[str, int] = {}
    for each in writer.tries:
        held[each.task] = max(held.get(each.task, 0), each.turn + 1)
    for name in held.keys() & plans.keys():
        assert writer.earlier, "a folder with tries has a record"
        stored, wanted = writer.earlier.record.settings_of(name), plans[name].run
        if wanted.turns < held[name]:
            raise InputError(
                f"turns is {wanted.turns}, but the output folder holds up to {held[name]} tries "
                f"for a sample of {name}",
                f"pass --turns {stored['turns'].value}, or another --output",
            )
        if (was := stored["feedback"].value) != wanted.feedback:
            raise InputError(
                f"cannot resume {name}: feedback was {was}, and is {wanted.feedback}",
                f"pass --feedback {was}, or another --output",
            )


@dataclass(frozen=True)
class Episodes:
    """Takes a judged run through its further turns.

    A next prompt follows from the stored tries alone, so a resumed run sends the same ones.
    """

    record: RunRecord
    plans: Mapping[str, TaskPlan]
    generators: Mapping[str, TaskGenerator]
    writer: RunWriter
    scorer: Scorer
    judging: Judging
    progress: Progress
    load: Callable[[], None]
    """Loads the model. It is called before each turn that has work."""
    learn: Callable[[], None]
    """Stores what the backend has found out. It is called before a completion is stored."""

    def run(self) -> SamplesLeft | None:
        """A server's refusal of some prompts is returned, so that the other samples go on."""
        left = None
        for turn in range(1, max(plan.run.turns for plan in self.plans.values())):
            if not (failed := self._failed_in(turn)):
                continue
            log.info("Turn %d: another try for %s.", turn + 1, counted(len(failed), "sample"))
            self.load()
            left = self._retry(failed) or left
            self.writer.end_turn()
            self.judging.finish()
        return left

    def _failed_in(self, turn: int) -> list[EarlierTry]:
        """The samples whose last try was in `turn`, and that get another."""
        verdicts = {
            v.id: v
            for v in self.writer.verdicts
            if (plan := self.plans.get(v.task))
            and gets_another_try(self.record.tasks[v.task], v, turn, plan.run.turns)
        }
        names = [field.name for field in fields(EarlierTry)]
        failed = []
        for completion in self.writer.completions:
            if completion.turn == turn and completion.id in verdicts:
                both = vars(completion) | vars(verdicts[completion.id])
                failed.append(EarlierTry(**{name: both[name] for name in names if name in both}))
        return sorted(failed, key=lambda each: each.id)

    def _retry(self, failed: Sequence[EarlierTry]) -> SamplesLeft | None:
        done = sum(c.turn for c in self.writer.completions if c.task in self.plans)
        left, total = None, done + len(failed)
        self.progress("generating", done, total)
        for name in dict.fromkeys(each.task for each in failed):
            requests, tries = self._requests([each for each in failed if each.task == name])
            try:
                with closing(self.generators[name].run(requests)) as completions:
                    for completion in completions:
                        self.learn()
                        self._store(tries[completion.id], completion)
                        done += 1
                        self.progress("generating", done, total)
            except SamplesLeft as error:
                left = error
            self.learn()
        return left

    def _store(self, earlier: EarlierTry, completion: Completion) -> None:
        self.writer.add_retry(earlier, replace(completion, turn=earlier.turn + 1))

    def _requests(
        self, failed: Sequence[EarlierTry]
    ) -> tuple[list[Request], dict[SampleId, EarlierTry]]:
        """One task's requests, and its `failed` tries with their feedback and next prompt."""
        name, turn = failed[0].task, failed[0].turn + 1
        plan, generator = self.plans[name], self.generators[name]
        history: dict[SampleId, list[EarlierTry]] = {each.id: [] for each in failed}
        for each in self.writer.tries:
            history.get(each.id, []).append(each)
        alike: dict[tuple[str, Prompt], list[EarlierTry]] = {}
        for each in self._with_feedback(plan, failed):
            task, problem = plan.task, plan.problems[each.problem_id]
            if plan.run.feedback == "livecodebench":
                messages = repair_messages(problem, each.code, each.feedback)
                prompt = with_prefill(task, problem, messages)
            else:
                prompt = conversation(task, problem, [*history[each.id], each])
            alike.setdefault((problem.id, generator.finish(prompt)), []).append(each)
        requests = []
        tries: dict[SampleId, EarlierTry] = {}
        for (problem_id, prompt), group in alike.items():
            samples = tuple(each.sample for each in group)
            requests.append(Request(name, problem_id, prompt, samples, turn))
            text = generator.render(prompt)
            tries |= {each.id: replace(each, next_prompt=text) for each in group}
        return requests, tries

    def _with_feedback(self, plan: TaskPlan, failed: Sequence[EarlierTry]) -> Iterable[EarlierTry]:
        task, language = plan.task, LANGUAGES.get(plan.task.language)
        file = language.file if language and language.build else None
        tries = [FailedTry(task, plan.problems[each.problem_id], each, file) for each in failed]
        if plan.run.feedback == "livecodebench":
            assert isinstance(task, LiveCodeBench), "`check_runnable` has refused any other"
            failures = (task._failure(each.problem, _verdict(each.earlier)) for each in tries)
            told = list(map(repair_feedback, failures))
        elif plan.run.feedback == "full":
            told = [each.full_feedback() for each in tries]
        else:
            pairs = [(each.shown_program(), each.reference_program()) for each in tries]
            distinct = list(dict.fromkeys(filter(None, chain.from_iterable(pairs))))
            outcomes: dict[Program | None, Outcome] = dict(
                zip(distinct, run_all(self.scorer, plan, distinct), strict=True)
            )
            told = [t.feedback(*map(outcomes.get, p)) for t, p in zip(tries, pairs, strict=True)]
        return (replace(each, feedback=text) for each, text in zip(failed, told, strict=True))


def _verdict(earlier: EarlierTry) -> Verdict:
    return Verdict(**{field.name: getattr(earlier, field.name) for field in fields(Verdict)})
