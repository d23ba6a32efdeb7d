"""The scoring half of the pipeline: turns completions into programs, and stores their verdicts."""

import hashlib
import logging
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from dataclasses import fields
from functools import lru_cache
from queue import SimpleQueue
from typing import NamedTuple, Protocol

from overt.errors import some_of
from overt.records import Completion, Outcome, Program, SampleId, StoredVerdict
from overt.runs.pipeline.plan import Progress, TaskPlan
from overt.runs.store.sample_set import SampleSet
from overt.runs.store.writer import RunWriter
from overt.settings.groups import ScoreSettings
from overt.tasks.answers import code_of

log = logging.getLogger(__name__)

_REMEMBERED_PROGRAMS = 8192
QUEUED_PER_WORKER = 8


class Scorer(Protocol):
    """Runs programs: a local sandbox, or a cluster of them."""

    @property
    def layers(self) -> tuple[str, ...]: ...

    @property
    def workers(self) -> int: ...

    def check(self, language: str) -> str: ...

    def submit(self, program: Program, limits: ScoreSettings) -> Future[Outcome]: ...


class _Submitted(NamedTuple):
    """What a verdict records of its program."""

    code: str = ""
    sha256: str = ""
    program_code: str = ""


class Judging:
    """Keeps a scorer busy with a bounded number of programs. Only the calling thread writes.

    `revise` may change stored completions. It is called while no program is running.
    """

    def __init__(
        self,
        scorer: Scorer,
        plans: Mapping[str, TaskPlan],
        writer: RunWriter,
        progress: Progress,
        revise: Callable[[], None] = lambda: None,
    ) -> None:
        self._revise = revise
        self._scorer = scorer
        self._plans = {name: plan for name, plan in plans.items() if plan.scored}
        self._writer = writer
        self._progress = progress
        shared = all(plan.scoring.share_programs for plan in plans.values())
        self._submit_once = lru_cache(_REMEMBERED_PROGRAMS if shared else 0)(self._submit)
        self._waiting: dict[Future[Outcome], list[tuple[SampleId, _Submitted]]] = {}
        self._finished: SimpleQueue[Future[Outcome]] = SimpleQueue()
        self._done = self._total = 0

    def offer(self, completion: Completion) -> None:
        """Submit a new completion if the scorer has room. If not, `finish` submits it later."""
        while not self._finished.empty():
            self._store_next()
        if completion.task in self._plans and not self._is_full():
            self._start(completion)

    def finish(self) -> None:
        """Judge every stored completion that has no verdict."""
        self._drain()
        self._revise()
        self._done = sum(sample.task in self._plans for sample in self._writer.judged)
        self._total = sum(sample.task in self._plans for sample in self._writer.completed)
        self._progress("scoring", self._done, self._total)
        if self._done == self._total:
            return
        for completion in self._writer.completions:
            if completion.task in self._plans and completion.id not in self._writer.judged:
                while self._is_full():
                    self._store_next()
                self._start(completion)
        self._drain()

    def _is_full(self) -> bool:
        return len(self._waiting) >= QUEUED_PER_WORKER * self._scorer.workers

    def _drain(self) -> None:
        while self._waiting:
            self._store_next()

    def _start(self, completion: Completion) -> None:
        if outcome := outcome_without_program(completion):
            self._store(completion.id, _Submitted(), outcome)
            return
        plan = self._plans[completion.task]
        problem = plan.problems[completion.problem_id]
        code = code_of(plan.task, problem, completion.text, completion.form)
        future, submitted = self._submit_once(completion.task, problem.id, code)
        if future in self._waiting:
            self._waiting[future].append((completion.id, submitted))
        else:
            self._store(completion.id, submitted, future.result())

    def _submit(self, task: str, problem_id: str, code: str) -> tuple[Future[Outcome], _Submitted]:
        """Start a program. Returns its outcome to come, and what to store with it."""
        plan = self._plans[task]
        program = plan.task.program(plan.problems[problem_id], code)
        future = self._scorer.submit(program, plan.scoring)
        self._waiting[future] = []
        future.add_done_callback(self._finished.put)
        return future, _Submitted(code, _sha256(program), moved_code(program, code))

    def _store_next(self) -> None:
        future = self._finished.get()
        outcome = future.result()
        for waiting in self._waiting.pop(future):
            self._store(*waiting, outcome)

    def _store(self, sample: SampleId, submitted: _Submitted, outcome: Outcome) -> None:
        verdict = StoredVerdict(
            *sample,
            **vars(outcome),
            code=submitted.code,
            program_sha256=submitted.sha256,
            program_code="" if outcome.status == "passed" else submitted.program_code,
        )
        self._writer.add_verdict(verdict)
        self._done += 1
        if self._total:
            self._progress("scoring", self._done, self._total)


def still_valid(
    writer: RunWriter, plans: Mapping[str, TaskPlan], rescore: Collection[str]
) -> SampleSet:
    """The samples whose stored verdict judged the very program that their text makes now.

    The tasks in `rescore` keep no verdict. Those that are not in `plans` keep all of theirs.
    """
    # Hashes are kept in place of the programs, so that a large run needs little memory.
    judged = {hash((v.id, v.code, v.program_sha256)) for v in writer.verdicts}
    valid, changed = SampleSet(), []
    for completion in writer.completions:
        sample = completion.id
        if sample not in writer.judged or sample.task in rescore:
            continue
        plan = plans.get(sample.task)
        if plan and sample.problem_id in plan.problems:
            code, sha256 = judged_as(plan, completion)
            # A verdict with no hash is compared by its code. The task's version covers its tests.
            if not judged & {hash((sample, code, sha256)), hash((sample, code, ""))}:
                changed.append(f"{sample.problem_id} sample {sample.sample}")
                continue
        valid.add(sample)
    if changed:
        log.info("The program has changed, which voids the verdict of %s.", some_of(changed))
    return valid


def judged_as(plan: TaskPlan, completion: Completion) -> tuple[str, str]:
    """The code that `completion` makes, and the hash of its program."""
    if outcome_without_program(completion):
        return "", ""
    problem = plan.problems[completion.problem_id]
    code = code_of(plan.task, problem, completion.text, completion.form)
    return code, _sha256(plan.task.program(problem, code))


def moved_code(program: Program, code: str) -> str:
    """What a verdict stores as `program_code`."""
    return "" if program.code.startswith(code) else program.code


def outcome_without_program(completion: Completion) -> Outcome | None:
    """The outcome of a sample that has no answer. The prompt alone might pass weak tests."""
    unwritten = completion.completion_tokens == 0 and not completion.text
    if completion.finish_reason == "context" and unwritten:
        return Outcome("context", "the prompt left no room to write")
    if completion.finish_reason == "content_filter":
        why = completion.block_reason or completion.finish_reason
        return Outcome("failed", f"the provider blocked the reply: {why}")
    reasoned = completion.reasoning is not None or completion.reasoning_tokens
    if reasoned and not completion.text.strip():
        return Outcome("failed", "the reply has reasoning, but no answer")
    return None


def _sha256(program: Program) -> str:
    """Hash the fields that are set, so that adding a field to `Program` outdates no verdict."""
    digest = hashlib.sha256()
    for field in fields(program):
        if (value := getattr(program, field.name)) != field.default:
            text = _sha256(value) if isinstance(value, Program) else str(value)
            digest.update(f"{field.name} {len(text)} {text}".encode(errors="surrogatepass"))
    return digest.hexdigest()
