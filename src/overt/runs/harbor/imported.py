"""`ImportedJob`: what a job folder of Harbor's says of its trials. Reading it needs no Harbor."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from overt.errors import InputError, some_of
from overt.files import file_error
from overt.run_record import HarborRecord, TaskRecord, TrialSetup, WorkspaceRecord
from overt.runs.harbor.job_folder import RESULT, harbors_means
from overt.runs.harbor.options import AGENT_OPTIONS
from overt.runs.harbor.results import HarborPart, TrialResult
from overt.settings.layers import Entry
from overt.settings.secrets import without_secrets
from overt.tasks.harbor.task import (
    PREFIX,
    TERMINAL_BENCHES,
    HarborTask,
    name_of_dataset,
    sha256_of_tasks,
)

P = TypeVar("P", bound=HarborPart)

_DECODING = ("temperature", "top_p", "max_new_tokens", "reasoning_effort", "thinking_budget")
_NO_SOURCE = "adhoc"


class _LockedTask(HarborPart):
    name: str
    digest: str
    source: str | None = None


class _TrialLock(HarborPart):
    task: _LockedTask | None = None


class _Version(HarborPart):
    version: str | None = None


class _JobLock(HarborPart):
    harbor: _Version = _Version()
    trials: tuple[_TrialLock, ...] = ()


class _JobConfig(HarborPart):
    n_attempts: int = 1
    datasets: tuple[dict[str, Any], ...] = ()


class _JobResult(HarborPart):
    stats: dict[str, Any] | None = None


@dataclass(frozen=True)
class ImportedTrial:
    folder: Path
    result: TrialResult
    task: _LockedTask | None


def is_job(path: Path) -> bool:
    """Whether `path` holds trials, which Harbor names `TASK__ID`."""
    return any(path.glob(f"*__*/{RESULT}")) or any(path.glob("*/trial.log"))


class ImportedJob:
    """Each data set of the job is a task. `trials` has each problem's, with the faulty last."""

    def __init__(self, path: Path) -> None:
        self._path, self._digest = path, hashlib.sha256()
        self._config = self._read(path / "config.json", _JobConfig)
        self._lock = self._read(path / "lock.json", _JobLock)
        self._means = harbors_means(vars(self._read(path / RESULT, _JobResult)))
        trials = [
            ImportedTrial(
                file.parent,
                self._read(file, TrialResult),
                self._read(file.with_name("lock.json"), _TrialLock).task,
            )
            for file in sorted(path.glob(f"*/{RESULT}"))
        ]
        if not trials:
            raise InputError(f"no trial in {path} has ended", "let Harbor finish the job first")
        self._refuse_several_agents(trials)
        self._first = trials[0].result
        self.trials = defaultdict[str, dict[str, list[ImportedTrial]]](dict)
        self._sources: dict[str, str | None] = {}
        self._digests: dict[tuple[str, str], str] = {}
        for trial in sorted(trials, key=lambda trial: bool(trial.result.fault)):
            self._of(trial.result.source, trial.result.task_name, trial.task).append(trial)
        begun = {trial.task.digest for trial in trials if trial.task}
        for task in filter(None, (trial.task for trial in self._lock.trials)):
            if task.digest not in begun:
                self._of(task.source, task.name, task)

    @property
    def sha256(self) -> str:
        return self._digest.hexdigest()

    def record(self, name: str, settings: Mapping[str, Entry]) -> TaskRecord:
        """The task `name`, with `settings` where the job records none."""
        problems, source = self.trials[name], self._sources[name]
        setups = {id: self._setup(self._digests.get((name, id))) for id in sorted(problems)}
        dataset = next((d for d in self._config.datasets if _is_named(d, source)), {})
        version, recorded = dataset.get("version") or dataset.get("ref"), self._settings()
        spec = dataset.get("path") or f"{PREFIX}{source}@{version}" if dataset else name
        for release, reference in TERMINAL_BENCHES.items():
            if reference in (source, f"{source}@{version}"):
                version, spec = release, f"{name}@{release}"
        results = [trial.result for trials in problems.values() for trial in trials]
        means = [mean for key, mean in self._means.items() if key.endswith(source or _NO_SOURCE)]
        harbor = HarborRecord(
            version=self._lock.harbor.version,
            agent=self._first.agent_info.name,
            agent_versions=tuple(sorted({r.agent_info.version or "unknown" for r in results})),
            agent_options=recorded["agent_kwargs"].value,
            model=model.name if (model := self._first.agent_info.model_info) else None,
            problems=setups,
            mean=means[0] if len(means) == 1 else {},
        )
        return TaskRecord(
            name=name,
            spec=spec,
            benchmark=name,
            version=HarborTask.version,
            data_version=version,
            data_sha256=sha256_of_tasks(setups.values()),
            language=HarborTask.language,
            total_problems=len(setups),
            problem_ids=tuple(setups),
            n_samples=max(self._config.n_attempts, *map(len, problems.values())),
            notes=tuple(self._notes(harbor, recorded, dataset)),
            workspaces=WorkspaceRecord(),
            harbor=harbor,
            settings={**settings, **recorded},
        )

    def _of(self, source: str | None, id: str, task: _LockedTask | None) -> list[ImportedTrial]:
        """The trials of one problem, which starts with none."""
        name = name_of_dataset(source or _NO_SOURCE)
        known = self._sources.setdefault(name, source)
        digest = task and self._digests.setdefault((name, id), task.digest)
        if known != source or digest != (task and task.digest):
            raise InputError(
                f"{self._path} holds trials of two versions of {name if known != source else id}",
                "copy the trials of each to a folder of its own, and score that",
            )
        return self.trials[name].setdefault(id, [])

    def _settings(self) -> dict[str, Entry]:
        config, options = self._first.config, self._first.config.agent.kwargs
        multiplier = config.agent_timeout_multiplier or config.timeout_multiplier
        values = {
            "agent": self._first.agent_info.name,
            "agent_kwargs": without_secrets(options),
            "agent_timeout_multiplier": multiplier,
            "runtime": config.environment.type or config.environment.import_path,
        }
        nested = (options.get(name) or {} for name in ("llm_kwargs", "llm_call_kwargs"))
        for option, value in (pair for group in (options, *nested) for pair in group.items()):
            if AGENT_OPTIONS.get(option) in _DECODING and value is not None:
                values[AGENT_OPTIONS[option]] = value
        return {name: Entry(value, "file", "the job") for name, value in values.items()}

    def _setup(self, digest: str | None) -> TrialSetup:
        config = self._first.config
        return TrialSetup(
            digest=digest,
            cpus=config.environment.override_cpus,
            memory_mb=config.environment.override_memory_mb,
            agent_seconds=config.agent.override_timeout_sec,
            verifier_seconds=config.verifier.override_timeout_sec,
            runtime=config.environment.type or config.environment.import_path,
        )

    def _notes(
        self, harbor: HarborRecord, recorded: Mapping[str, Entry], dataset: Mapping[str, Any]
    ) -> Iterator[str]:
        lacking = [name for name in _DECODING if name not in recorded]
        lacking += ["the context size"] * ("model_info" not in harbor.agent_options)
        lacking += ["Harbor's version"] * (not harbor.version)
        lacking += ["the tasks' digests"] * any(not s.digest for s in harbor.problems.values())
        yield (
            f"The job does not record {', '.join([*lacking, ''])}the agent's defaults, the images, "
            "or whether limits on CPUs and memory were enforced."
        )
        if sent := [name for name in _DECODING if name in recorded]:
            yield f"It names {', '.join(sent)}, but not whether the server got that."
        if any(dataset.get(key) for key in ("task_names", "exclude_task_names", "n_tasks")):
            yield "It chose among the tasks of its data set, so the score may be partial."
        config = self._first.config
        if (multiplier := config.verifier_timeout_multiplier or config.timeout_multiplier) != 1:
            yield f"Its verifiers had {multiplier:g} times their time."

    def _refuse_several_agents(self, trials: list[ImportedTrial]) -> None:
        setups = Counter(
            (result.agent_info.name, result.config.agent.model_name, repr(result.config))
            for result in (trial.result for trial in trials)
        )
        if len(setups) > 1:
            named = [f"{n} of {agent} with {model}" for (agent, model, _), n in setups.items()]
            raise InputError(
                f"the trials in {self._path} differ in their agent, model, options or limits: "
                f"{some_of(named, 4)}",
                "copy the trials of each to a folder of its own, and score that",
            )

    def _read(self, file: Path, kind: type[P]) -> P:
        """A file that is not there has no keys, as older versions of Harbor wrote no locks."""
        try:
            content = file.read_bytes() if file.is_file() else b"{}"
            self._digest.update(content)
            return kind.model_validate_json(content)
        except OSError as error:
            raise file_error("read", str(file), error) from None
        except ValidationError as error:
            first = error.errors()[0]
            place = f" at {'.'.join(map(str, first['loc']))}" if first["loc"] else ""
            raise InputError(
                f"{file} is not as Harbor writes it{place}: {first['msg']}",
                "restore the file, or remove it",
            ) from None


def _is_named(dataset: Mapping[str, Any], source: str | None) -> bool:
    return source == (dataset.get("name") or Path(dataset.get("path") or "").name)
