"""The episodes in which a model replies with a program: once, or again after feedback."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from overt.episodes.actions import Episode, Generate, Store, run_program
from overt.episodes.scoring import Scoring
from overt.records import Completion, Message, Prompt, Step, Verdict
from overt.sandbox.languages import LANGUAGES
from overt.tasks.builtin.livecodebench.repair import repair_feedback, repair_messages
from overt.tasks.builtin.livecodebench.task import LiveCodeBench
from overt.tasks.feedback.messages import FailedTry, conversation, with_prefill


@dataclass(frozen=True)
class Retries:
    """When a failed try is followed by another, and what that one is told."""

    is_due: Callable[[Verdict, int], bool]
    """Takes a try's verdict and its number."""
    feedback: str
    finish: Callable[[Prompt], Prompt] | None
    """Applies the prefix, the system prompt and `keep_reasoning`. None if there is no model."""


def single_turn(start: Generate | Completion, scoring: Scoring | None) -> Episode[None]:
    """One reply, which may exist already, and its verdict."""
    reply = start if isinstance(start, Completion) else (yield start).reply
    yield Store(reply)
    if scoring:
        yield Store((yield from scoring.verdict(reply)))


def with_retries(
    start: Generate | Sequence[Step], scoring: Scoring, retries: Retries
) -> Episode[None]:
    """Try until the answer passes or the tries are used up. It can go on from stored steps."""
    steps = [(yield from _ask(start))] if isinstance(start, Generate) else list(start)
    while True:
        last = steps[-1]
        verdict = last.verdict or (yield from scoring.verdict(last.reply))
        if not last.verdict:
            yield Store(replace(last, verdict=verdict))
        if not retries.is_due(verdict, last.number):
            break
        if retries.finish is None:
            return
        task, problem = scoring.task, scoring.problem(last.reply.problem_id)
        if retries.feedback == "livecodebench":
            assert isinstance(task, LiveCodeBench), "`check_runnable` has refused any other"
            feedback = repair_feedback(task.failure(problem, verdict))
            kept, new = [], repair_messages(problem, verdict.code, feedback)
        else:
            feedback = yield from _feedback(scoring, last.reply, verdict, retries.feedback)
            kept, new = conversation(task, problem, steps), (Message("user", feedback),)
        prompt = retries.finish(with_prefill(task, problem, [*kept, *new]))
        steps.append((yield from _ask(Generate(last.id, prompt, last.number + 1), new)))
    yield Store(last.reply)
    yield Store(verdict)


def _ask(action: Generate, messages: tuple[Message, ...] = ()) -> Episode[Step]:
    step: Step = replace((yield action), messages=messages)
    yield Store(step)
    return step


def _feedback(scoring: Scoring, reply: Completion, verdict: Verdict, kind: str) -> Episode[str]:
    task, language = scoring.task, LANGUAGES.get(scoring.task.language)
    compiled_file = language.file if language and language.build else None
    failed = FailedTry(task, scoring.problem(reply.problem_id), reply, verdict, compiled_file)
    if kind == "full":
        return failed.full_feedback()
    outcomes = []
    for program in (failed.shown_program(), failed.reference_program()):
        outcomes.append((yield from run_program(program, scoring.limits)) if program else None)
    return failed.feedback(*outcomes)
