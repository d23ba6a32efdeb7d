"""Finds what a folder holds that new settings, new tests or an edit have outdated."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from overt.episodes.actions import Episode, Store
from overt.episodes.scoring import Scoring
from overt.errors import InputError, some_of
from overt.records import SampleId, Step
from overt.runs.pipeline.driver import Scorer, results_of
from overt.runs.pipeline.episodes import retries_of, scoring_of
from overt.runs.pipeline.instances import grading_of
from overt.runs.pipeline.plan import TaskPlan
from overt.runs.store.files import STEPS
from overt.runs.store.resume import ResumePlan
from overt.runs.store.sample_set import SampleSet
from overt.runs.store.writer import RunWriter

log = logging.getLogger(__name__)


def void_verdicts(
    writer: RunWriter, plans: Mapping[str, TaskPlan], rescore: Collection[str]
) -> SampleSet:
    """The samples whose stored verdict is not on the very program that their text makes now.

    The tasks in `rescore` keep no verdict. Those that are not in `plans` keep all of theirs.
    """
    plans = {name: plan for name, plan in plans.items() if not plan.harbor}
    samples, void, changed = writer.samples(), writer.judged.copy(), []
    scorings = {n: grading_of(p) if p.workspace else scoring_of(p) for n, p in plans.items()}
    # Hashes are kept in place of the programs, so that a large run needs little memory.
    judged = {hash((v.id, v.code, v.program_sha256)) for v in samples.verdicts}
    for reply in samples.completions if judged else ():
        if reply.id not in writer.judged or reply.task in rescore:
            continue
        is_checked = reply.task in plans and reply.problem_id in plans[reply.task].problems
        programs = scorings[reply.task].judged_as(reply) if is_checked else ()
        if is_checked and judged.isdisjoint(hash((reply.id, *program)) for program in programs):
            changed.append(reply.id)
        else:
            void.discard(reply.id)
    if changed:
        log.info("The program has changed, which voids the verdict of %s.", _named(changed))
    return void


def reopen_episodes(
    writer: RunWriter, plans: Mapping[str, TaskPlan], resume: ResumePlan, *, has_model: bool
) -> SampleSet:
    """Bring `steps.jsonl` up to date, and return the samples whose episode has to go on."""
    # A crash may have come between a trial's two lines, and a trial cannot be graded alone.
    trials = {name for name, plan in plans.items() if plan.harbor}
    reopened = SampleSet(s for s in writer.completed if s.task in trials and s not in writer.judged)
    if not (plans := _with_tries(plans)):
        return reopened
    record, samples = resume.record, writer.samples()
    retries = {name: retries_of(record, name) for name in plans}
    scorings = {name: scoring_of(plan) for name, plan in plans.items()}
    budgets = _raised_budgets(writer, resume) if has_model else {}
    logged = SampleSet(samples.log.samples())
    cut, broken = 0, []
    for steps in samples.episodes() if logged or budgets or any(retries.values()) else ():
        sample, name = steps[0].id, steps[0].id.task
        first_cut = next((step for step in steps if step.reply.finish_reason == "length"), None)
        first_cut = first_cut if name in budgets else None
        if name not in plans or not (retries[name] or first_cut or sample in logged):
            continue
        if steps[-1].number != len(steps):
            if has_model:
                broken.append(sample)
                reopened.add(sample)
            continue
        # In a model's run, `check_feedback_holds` has confirmed the verdicts of the earlier steps.
        for index in range(len(steps) - 1 if record.kind == "run" else 0, len(steps)):
            if _is_stale(steps[index], scorings[name], resume.rescore):
                steps[index] = replace(steps[index], verdict=None)
        writer.change_steps(samples.log.steps(sample), steps)
        last, tries = steps[-1], retries[name]
        if first_cut:
            writer.mark_cut_off(first_cut, budgets[name])
            cut += 1
        if first_cut or (tries and (not last.verdict or tries.is_due(last.verdict, last.number))):
            reopened.add(sample)
    if broken:
        log.warning("%s lacks a step of %s, which goes on from there", STEPS, _named(broken))
    if budgets:
        log.info("max_new_tokens is higher. Only the samples that were cut off go on: %d.", cut)
    return reopened


def check_held_turns(writer: RunWriter, plans: Mapping[str, TaskPlan]) -> None:
    """Refuse a `turns` or `feedback` under which the folder's later tries would not exist."""
    steps = writer.samples().log
    for name, plan in _with_tries(plans).items():
        held = max((steps.count(s) for s in steps.samples() if s.task == name), default=0)
        if held < 2 or not writer.earlier:
            continue
        stored = writer.earlier.record.settings_of(name)
        if plan.run.turns < held:
            raise InputError(
                f"turns is {plan.run.turns}, but the output folder holds up to {held} tries "
                f"for a sample of {name}",
                f"pass --turns {stored['turns'].value}, or another --output",
            )
        if (was := stored["feedback"].value) != plan.run.feedback:
            raise InputError(
                f"cannot resume {name}: feedback was {was}, and is {plan.run.feedback}",
                f"pass --feedback {was}, or another --output",
            )


def check_feedback_holds(
    writer: RunWriter, scorer: Scorer, plans: Mapping[str, TaskPlan], rescore: Mapping[str, str]
) -> None:
    """Refuse to score a model's run again if an earlier try would now end in another way.

    Later tries depend on the old feedback. With a new verdict, no real run could have made them.
    """

    def changed(scoring: Scoring, step: Step) -> Episode[str]:
        old, new = step.verdict, (yield from scoring.verdict(step.reply))
        if old is None or (old.status, old.code) == (new.status, new.code):
            return ""
        return f"{_named([step.id])} in turn {step.number}"

    for name, plan in _with_tries(plans).items():
        scoring = scoring_of(plan)
        stale = (step for step in _earlier_steps(writer, name) if _is_stale(step, scoring, rescore))
        if tries := list(filter(None, results_of(scorer, (changed(scoring, s) for s in stale)))):
            raise InputError(
                f"cannot score {name} again in {writer.path}: "
                f"{rescore.get(name, 'its programs have changed')}. That changes the verdict of "
                f"{some_of(tries, 3)}, whose feedback the next try has answered",
                "repeat the stored settings, or pass another --output",
            )


def unjudged_tries(writer: RunWriter, plan: TaskPlan) -> Iterator[list[Episode[None]]]:
    """Episodes that give a verdict to each earlier try that lacks one, as in a copy of a run."""
    scoring = scoring_of(plan)

    def judged(step: Step) -> Episode[None]:
        yield Store(replace(step, verdict=(yield from scoring.verdict(step.reply))))

    return ([judged(step)] for step in _earlier_steps(writer, plan.task.name) if not step.verdict)


def _with_tries(plans: Mapping[str, TaskPlan]) -> dict[str, TaskPlan]:
    """The plans whose steps are tries with verdicts of their own, as an agent's are not."""
    return {name: plan for name, plan in plans.items() if not plan.workspace}


def _earlier_steps(writer: RunWriter, task: str) -> Iterator[Step]:
    episodes = writer.samples().logged_episodes()
    return (step for steps in episodes for step in steps[:-1] if step.id.task == task)


def _is_stale(step: Step, scoring: Scoring, rescore: Collection[str]) -> bool:
    if step.verdict is None or step.id.task in rescore:
        return True
    return (step.verdict.code, step.verdict.program_sha256) not in scoring.judged_as(step.reply)


def _raised_budgets(writer: RunWriter, resume: ResumePlan) -> dict[str, int]:
    """The stored `max_new_tokens` of each task whose budget is now higher."""
    if writer.earlier is None:
        return {}
    started = {sample.task for sample in writer.started}
    stored = {name: writer.earlier.record.budget_of(name) for name in started}
    return {n: was for n, was in stored.items() if was and (resume.record.budget_of(n) or 0) > was}


def _named(samples: Sequence[SampleId]) -> str:
    return some_of([f"{sample.problem_id} sample {sample.sample}" for sample in samples])
