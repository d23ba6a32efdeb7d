"""`RunWriter`: the only code that changes a run's record, samples and verdicts."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from overt.errors import InputError, OvertError, some_of
from overt.files import write_atomic
from overt.records import Completion, EarlierTry, RenderedPrompt, StoredVerdict
from overt.run_record import RunRecord
from overt.runs.store.journal import Journal, writing
from overt.runs.store.report import write_report
from overt.runs.store.resume import ResumePlan, plan_resume
from overt.runs.store.run import (
    COMPLETIONS,
    PROBLEMS,
    PROMPTS,
    RECORD,
    REPORT,
    RETRIES,
    SUMMARY,
    TURNS,
    VERDICTS,
    Run,
    before,
)
from overt.runs.store.sample_set import SampleSet

log = logging.getLogger(__name__)

_LOCK = ".lock"
_DRAFTS = "." + "[0-9a-f]" * 16 + ".tmp"
"""What an atomic write leaves behind when its process is killed."""


R = TypeVar("R", Completion, StoredVerdict)


class RunWriter:
    """Writes to a locked run folder. Get one from `open_run`. It loses nothing until `begin`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.earlier = Run(path) if (path / RECORD).exists() else None
        """The run that the folder held when it was opened."""
        self._prompts = Journal(path / PROMPTS, RenderedPrompt)
        self.completions = (
            self.earlier._completions() if self.earlier else Journal(path / COMPLETIONS, Completion)
        )
        self.verdicts = Journal(path / VERDICTS, StoredVerdict)
        self.tries = Journal(path / TURNS, EarlierTry)
        self._retries = Journal(path / RETRIES, Completion)
        self.completed = SampleSet(completion.id for completion in self.completions)
        self.judged = SampleSet(verdict.id for verdict in self.verdicts)
        self.begun = False

    def plan_resume(self, wanted: RunRecord, *, generating: bool = False) -> ResumePlan:
        """Check `wanted` against the run that the folder holds, and join the two."""
        stored = self.earlier.record if self.earlier else None
        return plan_resume(stored, wanted, self.completed, generating=generating)

    def holds_concluded(self, record: RunRecord) -> bool:
        """Whether the folder holds `record`, with a summary and a report that nothing outdated."""
        concluded = all((self.path / name).is_file() for name in (SUMMARY, REPORT))
        stored = self.earlier and self.earlier.record.model_dump(mode="json")
        return concluded and stored == record.model_dump(mode="json")

    def begin(self, record: RunRecord, judged: SampleSet) -> None:
        """Store `record`, and keep the verdicts of the samples in `judged` alone."""
        with writing(self.path):
            for outdated in (SUMMARY, REPORT, _DRAFTS):
                for path in self.path.glob(outdated):
                    path.unlink()
        # Verdicts are dropped first, so that a crash never leaves one under the new limits.
        self.judged = judged
        _keep_once(self.verdicts, self.judged)
        _keep_once(self.completions, self.completed)
        self.set_record(record)
        self.begun = True
        with writing(self.path):
            self.completions.path.touch()
            self.verdicts.path.touch()

    def set_record(self, record: RunRecord) -> None:
        _write_json(self.path / RECORD, record.model_dump(mode="json"))

    def set_prompts(self, tasks: Collection[str], prompts: Iterable[RenderedPrompt]) -> None:
        """Store the prompts of `tasks`, beside those of the run's other tasks."""
        self._prompts.replace(chain((p for p in self._prompts if p.task not in tasks), prompts))

    def set_task_prompts(self, tasks: Collection[str], prompts: Iterable[RenderedPrompt]) -> None:
        """Store how `tasks` word their problems, for samples whose real prompts are unknown."""
        journal = Journal(self.path / PROBLEMS, RenderedPrompt)
        journal.replace(chain((p for p in journal if p.task not in tasks), prompts))

    def import_completions(self, completions: Iterable[Completion]) -> None:
        """Store the completions that the folder lacks, in one atomic write."""
        new = (completion for completion in completions if completion.id not in self.completed)
        if first := next(new, None):
            self.completions.replace(chain(self.completions, [first], new))
            self.completed = SampleSet(completion.id for completion in self.completions)

    def add_completion(self, completion: Completion) -> None:
        self.completions.append(completion)
        self.completed.add(completion.id)

    def revise_completions(self, revised: Callable[[Completion], Completion]) -> None:
        """Replace each completion with its `revised` form. One that changes loses its verdict."""
        if changed := SampleSet(c.id for c in self.completions if revised(c) != c):
            self.judged -= changed
            _keep_once(self.verdicts, self.judged)
            self.completions.replace(map(revised, self.completions))

    def add_verdict(self, verdict: StoredVerdict) -> None:
        self.verdicts.append(verdict)
        self.judged.add(verdict.id)

    def add_retry(self, earlier: EarlierTry, completion: Completion) -> None:
        """Store a sample's next try. Until `end_turn`, readers see the `earlier` one."""
        self.tries.append(earlier)
        self._retries.append(completion)

    def set_tries(self, tasks: Collection[str], tries: Iterable[EarlierTry]) -> None:
        """Store the earlier tries of `tasks`, beside those of the run's other tasks."""
        self.tries.replace(chain((t for t in self.tries if t.task not in tasks), tries))

    def end_turn(self) -> None:
        """Replace each retried sample's completion. It can be repeated after any crash."""
        if retries := {completion.id: completion for completion in self._retries}:
            self.judged -= SampleSet(retries)
            _keep_once(self.verdicts, self.judged)
            self.completions.replace(retries.get(old.id, old) for old in self.completions)
        if self.tries.path.exists():
            self.tries.mend()
            kept = sum(1 for _ in before(self.completions, self.tries))
            if kept < self.tries.count_lines():
                self.tries.replace(before(self.completions, self.tries))
        with writing(self.path):
            self._retries.path.unlink(missing_ok=True)

    def forget_broken_conversations(self, tasks: Collection[str]) -> None:
        """Drop the samples of `tasks` that lack an earlier try, so that they are made again."""
        held = Counter(each.id for each in self.tries)
        broken = [c.id for c in self.completions if c.task in tasks and held[c.id] < c.turn - 1]
        if broken:
            names = [f"{sample.problem_id} sample {sample.sample}" for sample in broken]
            log.warning("%s lacks a try of %s, which starts again", TURNS, some_of(names))
            self.completed -= SampleSet(broken)
            self.judged -= SampleSet(broken)
            _keep_once(self.verdicts, self.judged)
            _keep_once(self.completions, self.completed)
            self.end_turn()

    def conclude(self) -> None:
        """Write the summary and the report of what is stored."""
        run = Run(self.path)
        _write_json(self.path / SUMMARY, run.summary)
        write_report(run)


@contextmanager
def open_run(path: Path) -> Iterator[RunWriter]:
    """Lock a new, empty or resumable folder. Whatever ends the run, its summary is written."""
    _check_output(path)
    created = not path.exists()
    lock = FileLock(path / _LOCK, blocking=False)
    try:
        with writing(path):
            path.mkdir(parents=True, exist_ok=True)
            _acquire(lock, path)
        writer = RunWriter(path)
        writer.end_turn()
        try:
            yield writer
        except (OvertError, KeyboardInterrupt):
            if writer.begun:
                with suppress(OvertError):  # The first fault is the one to report.
                    writer.end_turn()
                    writer.conclude()
                log.info("All that was finished is stored in %s; the same command goes on.", path)
            raise
        writer.conclude()
    finally:
        if lock.is_locked and created and not (path / RECORD).exists():
            (path / _LOCK).unlink(missing_ok=True)
            path.rmdir()
        lock.release()


def _check_output(path: Path) -> None:
    """Refuse a place that holds anything but a run."""
    fix = "pass a new or empty folder as --output"
    if path.exists() and not path.is_dir():
        raise InputError(f"the output {path} is a file", fix)
    if (path / RECORD).exists():
        Run(path)
    elif path.is_dir():
        names = sorted(p.name for p in path.iterdir() if p.name != _LOCK and not p.match(_DRAFTS))
        if names:
            raise InputError(f"the output {path} holds something else: {some_of(names)}", fix)


def _acquire(lock: FileLock, path: Path) -> None:
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"another process is writing to {path}", "wait for it to end, or pass another --output"
        ) from None


def _keep_once(journal: Journal[R], wanted: SampleSet) -> None:
    """Leave exactly one whole line for each of `wanted`, rewriting the file only if need be."""
    if journal.count_lines() == len(wanted):
        journal.mend()
        return
    left = SampleSet(wanted)

    def first_of_each() -> Iterator[R]:
        for record in journal:
            if record.id in left:
                left.remove(record.id)
                yield record

    journal.replace(first_of_each())


def _write_json(path: Path, content: Any) -> None:
    write_atomic(path, json.dumps(content, indent=2) + "\n")
