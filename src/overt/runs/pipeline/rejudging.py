"""Judges a run's earlier tries again, when it is scored under other limits or by other tests."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import replace
from itertools import tee

from overt.errors import InputError, some_of
from overt.records import EarlierTry, Outcome, Program
from overt.runs.pipeline.judging import QUEUED_PER_WORKER, Scorer, judged_as, moved_code
from overt.runs.pipeline.plan import TaskPlan
from overt.runs.store.writer import RunWriter


def run_all(scorer: Scorer, plan: TaskPlan, programs: Iterable[Program]) -> Iterator[Outcome]:
    """The outcomes of `programs` in their order, with a bounded number of them under way."""
    running: deque[Future[Outcome]] = deque()
    for program in programs:
        running.append(scorer.submit(program, plan.scoring))
        if len(running) >= QUEUED_PER_WORKER * scorer.workers:
            yield running.popleft().result()
    yield from (future.result() for future in running)


def judge_tries_again(
    writer: RunWriter,
    scorer: Scorer,
    plans: Mapping[str, TaskPlan],
    read: Callable[[], Iterable[EarlierTry]],
) -> None:
    """Store the tries that `read` gives, with the verdicts of `plans`."""
    if any(read()):
        writer.set_tries(plans, (t for p in plans.values() for t in _judged(scorer, p, read())))


def _judged(scorer: Scorer, plan: TaskPlan, tries: Iterable[EarlierTry]) -> Iterator[EarlierTry]:
    """`tries` with the verdicts that `plan` gives them. Their feedback stays as it was sent."""
    own = (each for each in tries if each.task == plan.task.name)
    judged = ((each, *judged_as(plan, each)) for each in own if each.problem_id in plan.problems)
    first, second = tee(judged)
    programs = (plan.task.program(plan.problems[t.problem_id], code) for t, code, h in first if h)
    outcomes = run_all(scorer, plan, programs)
    for each, code, sha256 in second:
        outcome = vars(next(outcomes)) if sha256 else {}
        moved = moved_code(plan.task.program(plan.problems[each.problem_id], code), code)
        yield replace(each, **outcome, code=code, program_sha256=sha256, program_code=moved)


def check_feedback_holds(
    writer: RunWriter, scorer: Scorer, plans: Mapping[str, TaskPlan], rescore: Mapping[str, str]
) -> None:
    """Refuse to score a model's run again if an earlier try would now end in another way.

    The later tries answer the feedback on the old verdict, so they would be no run's.
    """
    for name, plan in plans.items():
        stale = [
            each for each in writer.tries if each.task == name and _is_stale(each, plan, rescore)
        ]
        changed = [
            f"{old.problem_id} sample {old.sample} in turn {old.turn}"
            for old, new in zip(stale, _judged(scorer, plan, stale), strict=True)
            if (old.status, old.code) != (new.status, new.code)
        ]
        if changed:
            raise InputError(
                f"cannot score {name} again in {writer.path}: "
                f"{rescore.get(name, 'its programs have changed')}. That changes the verdict of "
                f"{some_of(changed, 3)}, whose feedback the next try has answered",
                "repeat the stored settings, or pass another --output",
            )


def _is_stale(earlier: EarlierTry, plan: TaskPlan, rescore: Collection[str]) -> bool:
    stored = earlier.code, earlier.program_sha256
    return earlier.task in rescore or judged_as(plan, earlier) != stored
