"""Completions in, stored verdicts out: the scoring half of the pipeline."""

import hashlib
from collections import OrderedDict
from collections.abc import Mapping
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Protocol

from overt.records import Completion, Outcome, Program, SampleId, Verdict
from overt.runs.pipeline.plan import Progress, TaskPlan
from overt.runs.store.writer import RunWriter
from overt.settings.groups import ScoreSettings

_REMEMBERED_PROGRAMS = 8192
_QUEUED_PER_WORKER = 8


class Scorer(Protocol):
    """Runs programs: a local sandbox, or a cluster of them."""

    @property
    def layers(self) -> tuple[str, ...]: ...

    @property
    def workers(self) -> int: ...

    def check(self, language: str) -> str: ...

    def submit(self, program: Program, limits: ScoreSettings) -> Future[Outcome]: ...


class Judging:
    """Keeps a scorer busy with a bounded number of programs. Only the calling thread writes."""

    def __init__(
        self, scorer: Scorer, plans: Mapping[str, TaskPlan], writer: RunWriter, progress: Progress
    ) -> None:
        self._scorer = scorer
        self._plans = {name: plan for name, plan in plans.items() if plan.scored}
        self._writer = writer
        self._progress = progress
        self._recent: OrderedDict[tuple[str, str, bytes], Future[Outcome]] = OrderedDict()
        self._waiting: dict[Future[Outcome], list[tuple[SampleId, str]]] = {}
        self._finished: SimpleQueue[Future[Outcome]] = SimpleQueue()
        self._done = self._total = 0

    def offer(self, completion: Completion) -> None:
        """Start on a new completion if that needs no wait; `finish` takes care of the others."""
        while not self._finished.empty():
            self._store_next()
        if completion.task in self._plans and not self._is_full():
            self._start(completion)

    def finish(self) -> None:
        """Judge every stored completion that has no verdict."""
        self._done = sum(sample.task in self._plans for sample in self._writer.judged)
        self._total = sum(sample.task in self._plans for sample in self._writer.completed)
        self._progress("scoring", self._done, self._total)
        self._drain()
        for completion in self._writer.unjudged():
            if completion.task in self._plans:
                while self._is_full():
                    self._store_next()
                self._start(completion)
        self._drain()

    def _is_full(self) -> bool:
        return len(self._waiting) >= _QUEUED_PER_WORKER * self._scorer.workers

    def _drain(self) -> None:
        while self._waiting:
            self._store_next()

    def _start(self, completion: Completion) -> None:
        if completion.finish_reason == "context" and completion.completion_tokens == 0:
            self._store(completion.id, "", Outcome("context", "the prompt left no room to write"))
            return
        plan = self._plans[completion.task]
        problem = plan.problems[completion.problem_id]
        code = plan.task.code(problem, completion.text, completion.form)
        digest = hashlib.sha256(code.encode(errors="surrogatepass")).digest()
        key = (completion.task, problem.id, digest)
        future = self._recent.get(key)
        if future is None:
            future = self._scorer.submit(plan.task.program(problem, code), plan.limits)
            if plan.limits.share_programs:
                self._remember(key, future)
            self._waiting[future] = []
            future.add_done_callback(self._finished.put)
        if future in self._waiting:
            self._waiting[future].append((completion.id, code))
        else:
            self._store(completion.id, code, future.result())

    def _remember(self, key: tuple[str, str, bytes], future: Future[Outcome]) -> None:
        self._recent[key] = future
        if len(self._recent) > _REMEMBERED_PROGRAMS:
            self._recent.popitem(last=False)

    def _store_next(self) -> None:
        future = self._finished.get()
        outcome = future.result()
        for sample, code in self._waiting.pop(future):
            self._store(sample, code, outcome)

    def _store(self, sample: SampleId, code: str, outcome: Outcome) -> None:
        self._writer.add_verdict(Verdict(*sample, **vars(outcome), code=code))
        self._done += 1
        if self._total:
            self._progress("scoring", self._done, self._total)
