"""`compare --attribute`: runs A again with each difference changed alone."""

import hashlib
import json
import logging
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from overt.analysis.comparison import (
    Attribution,
    Cause,
    Comparison,
    TaskComparison,
    paired_scores,
    shared_problems,
)
from overt.analysis.differences import Setup, differences
from overt.analysis.factors import Factor, factors, outlasts_change
from overt.analysis.formatting import counted
from overt.analysis.tally import TaskTally, tallies_of
from overt.errors import InputError
from overt.runs.experiments.recorded_settings import inherited, specify_again
from overt.runs.pipeline.announcing import without_repeats
from overt.runs.pipeline.model_run import run_model
from overt.runs.pipeline.plan import Progress, RunRequest
from overt.runs.pipeline.resources import Resources
from overt.runs.pipeline.score_run import score_samples
from overt.runs.store.journal import writing
from overt.runs.store.run import Run
from overt.settings.groups import (
    ADAPTER_FACTS,
    SCORING_NAMES,
    TURN_SETTINGS,
    RunSettings,
    ScoreSettings,
    TaskSettings,
    declared,
    in_scope,
)
from overt.settings.layers import Layer
from overt.settings.loading import LoadSettings
from overt.settings.server_args import hide_server_args

log = logging.getLogger(__name__)

TRIAL_SETTINGS = (*in_scope("machine", "permission"), "server_args")
"""What the user may set for the trials: where they run, and with which rights."""

_SCORING = (*declared([ScoreSettings]), "extractor", "grader")


@dataclass(frozen=True)
class _Stored:
    """One task of one of the two runs."""

    run: Run
    tally: TaskTally

    @property
    def setup(self) -> Setup:
        return Setup.of(self.run.record, self.tally.record.name)


@dataclass(frozen=True)
class _Trial:
    """A with one factor changed."""

    factor: Factor
    setup: Setup
    request: RunRequest | None
    """None if nothing has to run, because B is A with this one change."""
    texts_from: _Stored | None
    """The run that holds the texts already; None if a model has to write them."""
    to_generate: int
    to_score: int

    @property
    def weights(self) -> str:
        """Equal for the trials that can share a loaded model."""
        return repr([self.setup.run.model, *map(self.setup.value, declared([LoadSettings]))])

    @property
    def work(self) -> str:
        if self.texts_from is None:
            return f"generate {counted(self.to_generate, 'sample')} and score {self.to_score:,}"
        if self.request is None:
            return f"nothing to run, as it is the only difference from {self.texts_from.run.path}"
        return f"score {counted(self.to_score, 'sample')} of {self.texts_from.run.path} again"


class Study:
    """The trials that explain a comparison. Making one plans them, and runs nothing."""

    def __init__(
        self, a: Run, b: Run, comparison: Comparison, typed: Layer, output: Path | None
    ) -> None:
        self._comparison = comparison
        # A path such as `.` has no name to put the trials beside.
        first, second = (p.resolve() if p.name in ("", "..") else p for p in (a.path, b.path))
        self.output = output or first.with_name(f"{first.name}-vs-{second.name}")
        self.typed, self.digest, self.resources = typed, _digest(a, b), Resources()
        old, new = tallies_of(a), tallies_of(b)
        self._tasks = [
            _TaskStudy(_Stored(a, old[t.task_a]), _Stored(b, new[t.task_b]), t, self)
            for t in comparison.tasks
        ]

    def announce(self) -> None:
        """Log how much work it is."""
        trials = [trial for task in self._tasks for trial in task.trials]
        log.info(
            "Attribution takes %s: %s to generate and %s to score. Trials are kept in %s.",
            counted(len(trials), "trial"),
            counted(sum(trial.to_generate for trial in trials), "sample"),
            f"{sum(trial.to_score for trial in trials):,}",
            self.output,
        )
        for trial in trials:
            log.info("  %s, %s: %s", trial.setup.task.name, trial.factor.name, trial.work)

    def run(self, progress: Progress = lambda *_: None) -> Comparison:
        """The comparison with its attribution. Finished trials are not run again."""
        if any(trial.request for task in self._tasks for trial in task.trials):
            with writing(self.output):
                self.output.mkdir(parents=True, exist_ok=True)
        # Trials that load a model alike run in a row, so that it is loaded once.
        by_weights: dict[str, list[tuple[_TaskStudy, _Trial]]] = {}
        for task in self._tasks:
            for trial in task.trials:
                by_weights.setdefault(trial.weights, []).append((task, trial))
        with closing(self.resources), without_repeats():
            for task, trial in chain(*by_weights.values()):
                task.run(trial, progress)
        return replace(self._comparison, tasks=[task.conclude() for task in self._tasks])


class _TaskStudy:
    def __init__(self, a: _Stored, b: _Stored, comparison: TaskComparison, study: Study) -> None:
        self._a, self._b, self._comparison, self._study = a, b, comparison, study
        self._problems = shared_problems(a.tally, b.tally)
        self._factors = factors(comparison.differences, a.setup, b.setup)
        self.trials = [self._plan(factor) for factor in self._factors]
        self._causes: dict[str, Cause] = {}

    def run(self, trial: _Trial, progress: Progress) -> None:
        self._causes[trial.factor.name] = self._try(trial, progress)

    def conclude(self) -> TaskComparison:
        causes = [self._causes[factor.name] for factor in self._factors]
        causes.sort(key=lambda c: -abs(c.scores["pass@1"].difference) if c.scores else 1)
        left_over = {
            name: total.difference - sum(c.scores[name].difference for c in causes if c.scores)
            for name, total in self._comparison.scores.items()
            if all(name in cause.scores for cause in causes if cause.scores)
        }
        return replace(self._comparison, attribution=Attribution(causes, left_over))

    def _plan(self, factor: Factor) -> _Trial:
        setup = factor.applied(self._a.setup, self._b.setup)
        if not factor.changes_texts:
            donor = self._a
        elif self._b_has_the_texts(factor):
            donor = self._b
        else:
            return self._generating(factor, setup)
        if len(self._factors) == 1 and not self._machines_differ(factor):
            return _Trial(factor, setup, None, self._b, 0, 0)
        return self._scoring(factor, setup, donor)

    def _b_has_the_texts(self, factor: Factor) -> bool:
        if not (self._a.run.record.model and self._b.run.record.model):
            return True
        only = all(other is factor or not other.changes_texts for other in self._factors)
        return only and not self._machines_differ(factor)

    def _machines_differ(self, factor: Factor) -> bool:
        """Whether the runs differ in hardware or libraries.

        If so, reusing B's samples would blame `factor` for that difference.
        """
        return any(
            d.effect == "environment" and d.name not in factor.names
            for d in self._comparison.differences
        )

    def _scoring(self, factor: Factor, setup: Setup, donor: _Stored) -> _Trial:
        # The texts continue the donor's prompts, so they are read under its prompt settings.
        kept = {k: v for k, v in donor.setup.settings.items() if k in declared([TaskSettings])}
        limits = {k: v for k, v in setup.settings.items() if k in _SCORING}
        task = setup.task
        if task.data_sha256 == donor.setup.task.data_sha256 and factor.changes_texts:
            task = donor.setup.task
        setup = Setup(donor.run.record, task, kept | limits)
        request = self._request(factor, setup, self._study.typed.only(SCORING_NAMES))
        samples = sum(donor.tally.problems[name].counts.samples for name in self._problems)
        return _Trial(factor, setup, request, donor, 0, samples)

    def _generating(self, factor: Factor, setup: Setup) -> _Trial:
        tally, problems = self._a.tally, set(self._problems)
        n_samples = max(tally.problems[name].counts.samples for name in problems)
        unused = {"trust_remote_code", "base_url", "api_key_env"}
        if setup.value("base_url"):
            unused = {"trust_remote_code", "device"}
        typed = self._study.typed.values
        needed = [k for k in typed if k not in unused or setup.value(k)]
        # Typing a run's own arguments allows them. They must not replace the other run's.
        if hide_server_args(typed.get("server_args")) != setup.value("server_args"):
            needed = [k for k in needed if k != "server_args"]
        request = self._request(factor, setup, self._study.typed.only(needed), n_samples=n_samples)
        reused = [
            c
            for c in self._a.run.completions()
            if c.task == setup.task.name
            and c.problem_id in problems
            and not setup.task.workspaces
            and outlasts_change(c, factor, setup)
        ]
        samples = n_samples * len(problems)
        return _Trial(
            factor, setup, replace(request, reuse=reused), None, samples - len(reused), samples
        )

    def _request(self, factor: Factor, setup: Setup, typed: Layer, **extent: int) -> RunRequest:
        dropped = declared([RunSettings]).keys() - TURN_SETTINGS
        entries = inherited(setup, typed.values, dropped)
        # The values of a task are pinned too, because the trial may run another task.
        values = {name: entry.value for name, entry in entries.items()} | extent
        # Unset, these would be those of the texts' run.
        values |= {name: setup.value(name) for name in ("extractor", "grader")}
        name = f"{self._comparison.task_a}-{factor.name}-{self._study.digest}"
        layer = Layer("file", f"trial of {factor.name}", values, shipped=True)
        # Trials share a loaded model, which reports one origin for its settings.
        loading = replace(layer.only(declared([LoadSettings])), origin="the compared runs")
        return RunRequest(
            [setup.task.spec],
            self._study.output / "".join(c if c.isalnum() or c in "-_" else "_" for c in name),
            [layer, loading, typed],
            problem_ids={setup.task.name: self._problems},
        )

    def _try(self, trial: _Trial, progress: Progress) -> Cause:
        factor = trial.factor
        if trial.request and factor.name in in_scope("permission") and not self._is_granted(trial):
            note = "a record cannot say where a trial runs, so this is not tried alone"
            return Cause(factor.name, factor.change, {}, note=note)
        try:
            done = self._carry_out(trial, progress)
        except InputError as error:
            log.warning("%s cannot be changed alone: %s", factor.name, error)
            return Cause(factor.name, factor.change, {}, note=error.message.splitlines()[0])
        scores = paired_scores(self._a.tally, done.tally, self._problems)
        note = _also_changed(self._a.setup, done.setup, factor)
        return Cause(factor.name, factor.change, scores, str(done.run.path), note)

    def _is_granted(self, trial: _Trial) -> bool:
        """Whether scoring again would use the trial's value of a permission, as typed or unset."""
        name = trial.factor.name
        in_force = self._study.typed.values.get(name, declared()[name].default)
        return not trial.factor.changes_texts and bool(in_force == trial.setup.value(name))

    def _carry_out(self, trial: _Trial, progress: Progress) -> _Stored:
        if trial.request is None:
            return self._b
        log.info("Trying %s", trial.factor.change)
        request, model = replace(trial.request, progress=progress), trial.setup.run.model
        if trial.texts_from:
            run = score_samples(trial.texts_from.run.path, False, request)
        else:
            assert model, "only runs of a model are generated again"
            spec = specify_again(model, None, request.layers)
            run = run_model(spec, request.resolve(spec), request, resources=self._study.resources)
            _check_adapter(trial.setup, Setup.of(run.record, trial.setup.task.name))
        done = _Stored(run, tallies_of(run)[trial.setup.task.name])
        if not all(map(done.tally.is_finished, self._problems)):
            raise InputError(f"{trial.setup.task.spec} no longer has all the compared problems")
        return done


def _digest(*runs: Run) -> str:
    """Names the trials' folders, so that a trial is reused only while both runs are unchanged."""
    digest = hashlib.sha256()
    for run in runs:
        digest.update(json.dumps(run.record.model_dump(mode="json"), sort_keys=True).encode())
        for completion in run.completions():
            digest.update(ascii(completion).encode())
    return digest.hexdigest()[:8]


def _check_adapter(wanted: Setup, used: Setup) -> None:
    """Refuse a trial whose adapter has changed since the run. No setting pins an adapter."""
    if any(wanted.value(name) != used.value(name) for name in ADAPTER_FACTS):
        raise InputError(f"the adapter {wanted.value('peft_model')} has changed since the run")


def _also_changed(a: Setup, trial: Setup, factor: Factor) -> str:
    """A note that names the other ways in which the trial differs from A, such as a library."""
    names = [
        d.name
        for d in differences(a, trial)
        if d.name not in factor.names and (d.effect == "environment" or d.name == "data sha256")
    ]
    return f"the trial also differs from A in {', '.join(names)}" if names else ""
