"""Counts a run's samples in one pass. Memory grows with the problems, hardly with the samples."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Protocol, get_args

from overt.analysis.passk import Counts
from overt.analysis.patches import PatchTally
from overt.analysis.published import PublishedTally
from overt.analysis.trials import TrialTally
from overt.reasoning.completions import ran_out_reasoning
from overt.records import Completion, RenderedPrompt, SampleId, Status, Step, Verdict
from overt.run_record import RunRecord, TaskRecord

STATUSES: tuple[str, ...] = get_args(Status)
FIRST_TURN = "pass@1 after turn 1"
TOKEN_KINDS = ("prompt", "completion", "reasoning")


class RunData(Protocol):
    """A run's record and samples. Each method returns a new iterator from the start."""

    @property
    def path(self) -> Path: ...

    @property
    def record(self) -> RunRecord: ...

    def completions(self) -> Iterable[Completion]: ...

    def verdicts(self) -> Iterable[Verdict]: ...

    def prompts(self) -> Iterable[RenderedPrompt]: ...

    def _histories(self) -> Iterable[list[Step]]: ...

    def _redrawn(self) -> Iterable[SampleId]: ...

    def _faults(self) -> Mapping[SampleId, str]: ...

    def _task_prompts(self) -> Iterable[RenderedPrompt]: ...


@dataclass
class ProblemTally:
    """One problem's samples. Each `_bits` field has one bit for each sample number."""

    generated_bits: int = 0
    scored_bits: int = 0
    passed_bits: int = 0
    base_passed: int = 0
    statuses: Counter[str] = field(default_factory=Counter)
    answer_bits: Counter[str] = field(default_factory=Counter)
    """In a voting task, the samples that gave each answer."""
    last_turn: dict[int, int] = field(default_factory=dict)
    """By sample number, the turn of its completion, if that is not the first."""
    passed_earlier: Counter[int] = field(default_factory=Counter)
    """By turn, the earlier tries that pass. Only scoring them again can give any."""
    to_retry: int = 0
    """How many of the scored samples have failed and will get another try."""

    def score_after(self, turn: int) -> float:
        """Give the share of samples that would have passed, had the run ended after `turn`."""
        later = sum(self.passed_bits >> n & 1 for n, last in self.last_turn.items() if last > turn)
        return (self.passed - later + self.passed_earlier[turn]) / self.counts.samples

    @property
    def passed(self) -> int:
        return self.passed_bits.bit_count()

    @property
    def counts(self) -> Counts:
        return Counts(self.scored_bits.bit_count(), self.passed)

    @property
    def base_counts(self) -> Counts:
        return Counts(self.scored_bits.bit_count(), self.base_passed)

    @property
    def majority_is_right(self) -> bool:
        """Whether the most common answer is right. A tie goes to the lowest sample number."""
        voters = max(
            self.answer_bits.values(),
            key=lambda bits: (bits.bit_count(), -_lowest_bit(bits)),
            default=0,
        )
        return bool(self.passed_bits & _lowest_bit(voters))


def _lowest_bit(bits: int) -> int:
    return bits & -bits


@dataclass
class Spending:
    """What a server's cache saved and what its replies cost, over every step."""

    replies: int = 0
    cached_tokens: int | None = None
    priced_replies: int = 0
    dollars: Fraction = Fraction()
    """Exact, so that it does not depend on the order of the replies."""

    def add(self, reply: Completion) -> None:
        # A prompt that was blocked or did not fit has cost nothing, unless it says otherwise.
        is_refusal = reply.finish_reason in ("context", "content_filter") and not (
            reply.text or reply.reasoning or reply.completion_tokens
        )
        self.replies += reply.cost is not None or not is_refusal
        if reply.cached_tokens is not None:
            self.cached_tokens = (self.cached_tokens or 0) + reply.cached_tokens
        if reply.cost is not None:
            self.priced_replies += 1
            self.dollars += Fraction(reply.cost)


class TaskTally:
    """Counts one task's samples, skipping duplicates and those that its record does not list."""

    def __init__(self, run: RunRecord, task: str) -> None:
        self.record = run.tasks[task]
        turns = run.settings_of(task).get("turns")
        self.turns: int = turns.value if turns else 1
        self._retries = run.kind == "run"
        """Whether failed samples go on to `turns` tries, as they do not in a scored copy."""
        self.outgrown = 0
        """How many samples ended early, because their conversation did not fit the context."""
        self.problems = {problem_id: ProblemTally() for problem_id in self.record.problem_ids}
        self.finish_reasons: Counter[str] = Counter()
        self.tokens: Counter[str] = Counter()
        """Totals over the samples whose counts are known."""
        self.uncounted = 0
        """How many replies wrote something whose tokens are missing from those totals."""
        self.spending = Spending()
        self.ran_out_reasoning: Counter[str] = Counter()
        """By finish reason, the samples that ended before their answer began."""
        self.cut_off_earlier = 0
        """How many tries ran out of tokens, and were followed by another."""
        self.redrawn = 0
        """How many replies were drawn anew under a higher `max_new_tokens`, and begin otherwise."""
        self.has_base = False
        self.published = PublishedTally()
        self._are_references = run.kind == "references"
        self.reference_errors: dict[str, dict[str, str]] = {}
        """In a run of the references, the `status` and `output` of each that did not pass."""
        self.patches = PatchTally(self.published.differing) if self.record.workspaces else None
        self._has_totals = bool(self.record.harbor) and run.kind == "score"
        """An imported trial holds its tokens and its cost, as its trajectory may lack requests."""
        if self.record.harbor:
            self.patches = TrialTally(self.record.harbor, is_imported=self._has_totals)

    @property
    def statuses(self) -> Counter[str]:
        return sum((problem.statuses for problem in self.problems.values()), Counter())

    def wanted(self, problem: ProblemTally) -> int:
        """How many samples `problem` has once the run is finished."""
        return self.record.n_samples or max(problem.generated_bits.bit_count(), 1)

    def is_finished(self, problem_id: str) -> bool:
        problem = self.problems.get(problem_id)
        if problem is None or problem.to_retry:
            return False
        return problem.counts.samples == self.wanted(problem)

    def scored_problems(self) -> dict[str, ProblemTally]:
        return {name: problem for name, problem in self.problems.items() if problem.scored_bits}

    def scores_after(self, turn: int) -> dict[str, float]:
        """Give each scored problem's pass@1, had the run ended after `turn`."""
        return {name: problem.score_after(turn) for name, problem in self.scored_problems().items()}

    def add_completion(self, completion: Completion) -> bool:
        """Count `completion`, and say whether it counted."""
        problem = self.problems.get(completion.problem_id)
        if problem is None or not self._is_wanted(completion.sample):
            return False
        bit = 1 << completion.sample
        if problem.generated_bits & bit:
            return False
        problem.generated_bits |= bit
        self.published.add_completion(completion)
        if self.patches:  # A patch is no reply: its episode's steps hold the tokens and the cost.
            self.patches.add_patch(completion)
            if self._has_totals:
                self._count_tokens(completion)
            return True
        if completion.finish_reason:
            self.finish_reasons[completion.finish_reason] += 1
            self.ran_out_reasoning[completion.finish_reason] += ran_out_reasoning(completion)
        if completion.turn > 1:
            problem.last_turn[completion.sample] = completion.turn
        self._count_tokens(completion)
        return True

    def add_history(self, steps: Sequence[Step]) -> Sequence[Step]:
        """Count the steps whose reply is not the sample's completion, and give those."""
        if not self.patches:
            return [step for step in steps[:-1] if self._add_earlier_step(step)]
        if not self._holds(steps[0].id):
            return ()
        self.patches.add_episode(steps)
        for step in () if self._has_totals else steps:
            self._count_tokens(step.reply)
        return steps

    def add_fault(self, sample: SampleId, message: str) -> None:
        if self.patches and self._holds(sample):
            self.patches.faults[sample] = message

    def _add_earlier_step(self, step: Step) -> bool:
        """Count `step` if a counted completion came after it, and say whether it counted."""
        problem = self.problems.get(step.reply.problem_id)
        if problem is None or step.number >= problem.last_turn.get(step.reply.sample, 1):
            return False
        if step.verdict and step.verdict.status == "passed":
            problem.passed_earlier[step.number] += 1
        self.cut_off_earlier += step.reply.finish_reason == "length"
        self._count_tokens(step.reply)
        return True

    def _count_tokens(self, completion: Completion) -> None:
        self.spending.add(completion)
        counts = completion.prompt_tokens, completion.completion_tokens, completion.reasoning_tokens
        if completion.completion_tokens is None:
            self.uncounted += bool(completion.text or completion.reasoning or completion.tool_calls)
        elif completion.reasoning is None:
            self.tokens["reasoning"] += 0
        self.tokens.update(
            {k: n for k, n in zip(TOKEN_KINDS, counts, strict=True) if n is not None}
        )

    def add_verdict(self, verdict: Verdict) -> bool:
        """Count `verdict` if its completion has been counted, and say whether it counted."""
        problem = self.problems.get(verdict.problem_id)
        if problem is None or not self._is_wanted(verdict.sample):
            return False
        bit = 1 << verdict.sample
        if problem.scored_bits & bit or not problem.generated_bits & bit:
            return False
        passed = verdict.status == "passed"
        problem.scored_bits |= bit
        problem.passed_bits |= bit if passed else 0
        problem.base_passed += passed or bool(verdict.base_passed)
        self.has_base |= verdict.base_passed is not None
        problem.statuses[verdict.status] += 1
        self.published.add_verdict(verdict)
        if self._are_references and not passed:
            cause = {"status": verdict.status, "output": verdict.output}
            self.reference_errors[verdict.problem_id] = cause
        turn = problem.last_turn.get(verdict.sample, 1)
        if self._retries:
            problem.to_retry += gets_another_try(self.record, verdict, turn, self.turns)
        self.outgrown += turn > 1 and verdict.status == "context"
        if self.record.metric == "majority" and verdict.answer is not None:
            problem.answer_bits[verdict.answer] |= bit
        if self.patches:
            self.patches.add_verdict(verdict)
        return True

    def _holds(self, sample: SampleId) -> bool:
        return sample.problem_id in self.problems and self._is_wanted(sample.sample)

    def _is_wanted(self, sample: int) -> bool:
        return sample >= 0 and (self.record.n_samples is None or sample < self.record.n_samples)


def gets_another_try(task: TaskRecord, verdict: Verdict, turn: int, turns: int) -> bool:
    """Whether the try that got `verdict` in `turn` is followed by another, in a run of `turns`.

    Where the reference fails too, the fault is the machine's, and no feedback would be true.
    """
    is_over = verdict.status in ("passed", "context") or turn >= turns
    return not is_over and verdict.problem_id not in task.failed_references


def tally(
    record: RunRecord,
    completions: Iterable[Completion],
    verdicts: Iterable[Verdict],
    histories: Iterable[Sequence[Step]] = (),
    redrawn: Iterable[SampleId] = (),
) -> dict[str, TaskTally]:
    """Each task's tally, by name."""
    tasks = {name: TaskTally(record, name) for name in record.tasks}
    for completion in completions:
        if completion.task in tasks:
            tasks[completion.task].add_completion(completion)
    for verdict in verdicts:
        if verdict.task in tasks:
            tasks[verdict.task].add_verdict(verdict)
    for steps in histories:
        if steps[0].id.task in tasks:
            tasks[steps[0].id.task].add_history(steps)
    for sample in redrawn:
        if sample.task in tasks:
            tasks[sample.task].redrawn += 1
    return tasks


def tallies_of(run: RunData) -> dict[str, TaskTally]:
    tasks = tally(run.record, run.completions(), run.verdicts(), run._histories(), run._redrawn())
    for sample, message in run._faults().items():
        if sample.task in tasks:
            tasks[sample.task].add_fault(sample, message)
    return tasks
