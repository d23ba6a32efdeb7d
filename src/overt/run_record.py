"""What `run.json` holds: everything needed to explain a run, or to repeat it."""

from textwrap import wrap
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, PlainSerializer

from overt.records import SampleId
from overt.settings.groups import SCORING_NAMES, WORKSPACE_NAMES, declared
from overt.settings.layers import LEGACY, Entry, as_json, show
from overt.settings.table import format_settings

FORMAT = 2

RunKind: TypeAlias = Literal["run", "score", "references", "serve"]

StoredEntry = Annotated[Entry, PlainSerializer(Entry.to_json)]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class ModelRecord(_Record):
    """Which model wrote the samples."""

    name: str
    """A Hub id, the absolute path of a folder, or a name on a server."""
    commit: str | None = None
    """The commit on the Hub."""
    fingerprint: str | None = None
    """A hash that tells whether a local folder's model has changed."""


class InterpreterRecord(_Record):
    """The Python that ran a task's programs."""

    executable: str
    build: str
    """Its `sys.version`."""
    packages: dict[str, str]
    """The version of each installed package."""

    def differences(self, other: "InterpreterRecord") -> list[tuple[str, str, str]]:
        """Each thing that differs and can change a verdict, with both of its values."""
        ours, theirs = ({"Python's build": r.build, **r.packages} for r in (self, other))
        return [
            (name, ours.get(name, "not installed"), theirs.get(name, "not installed"))
            for name in ours | theirs
            if ours.get(name) != theirs.get(name)
        ]


class FailedReference(_Record):
    """Why a problem's own solution failed on the machine that scored the run."""

    reason: str
    expected: bool
    """False if it passes in a sound environment."""
    cannot_fail: bool = False
    """True if the solution passes, but so does an empty patch."""


class WorkspaceRecord(_Record):
    """What the workspaces of a task were made of."""

    images: dict[str, str] = {}
    """The digest of each image, by its reference."""
    runtime: str = ""
    """The programs that ran them, with their versions."""
    limits: dict[str, str] = {}
    """For memory, processes and file size: the limit and what enforced it, or that nothing did."""


class TrialSetup(_Record):
    """What the trials of one of Harbor's tasks ran with. None is no limit, or is not recorded."""

    digest: str | None = None
    image: str | None = None
    cpus: float | None = None
    memory_mb: int | None = None
    network: str | None = None
    agent_seconds: float | None = None
    verifier_seconds: float | None = None
    start_seconds: float | None = None
    """The limit on starting the environment."""
    runtime: str | None = None
    enforced: dict[str, str] = {}
    """What really limited its `cpus` and its `memory`, or that nothing did."""


class HarborRecord(_Record):
    """What a task in Harbor's format ran with."""

    version: str | None = None
    agent: str | None = None
    agent_versions: tuple[str, ...] = ()
    agent_options: dict[str, Any] = {}
    """All of the agent's options, with their defaults. An imported job has only those it set."""
    model: str | None = None
    """The model that an imported job names."""
    problems: dict[str, TrialSetup] = {}
    mean: dict[str, float] = {}
    """Harbor's own result for the job."""


class TaskRecord(_Record):
    """One task of a run."""

    name: str
    spec: str
    """What `--tasks` takes to load it again: `humanevalplus@v0.1.9`, or a file's path."""
    benchmark: str
    """Tasks of one benchmark hold the same problems, so a comparison pairs them."""
    version: int
    """Raised whenever a prompt or a test changes."""
    data_version: str | None = None
    data_sha256: str
    edition: str | None = None
    """Which set of problems this is, such as `release v6, dates from 2025-02-01`."""
    language: str = "python"
    metric: Literal["pass", "majority", "none"] = "pass"
    """`pass` is pass@k. `majority` adds a vote among the samples. `none` is not scored."""
    total_problems: int
    """The size of the whole benchmark. A score over fewer problems is partial."""
    problem_ids: tuple[str, ...] = ()
    """The problems of this run, in the benchmark's order."""
    n_samples: int | None = None
    """Samples for each problem; None for imported samples, whose counts may be uneven."""
    broken_references: dict[str, str] = {}
    """The problems whose own solution fails, with the reason."""
    failed_references: dict[str, FailedReference] = {}
    """By problem, the failures of the check that some tasks make before they score."""
    groups: dict[str, dict[str, tuple[str, ...]]] = {}
    """For each way to split the score, such as by library, the problems of each group."""
    notes: tuple[str, ...] = ()
    """What must be said with the score."""
    toolchain: str | None = None
    interpreter: InterpreterRecord | None = None
    workspaces: WorkspaceRecord | None = None
    """Set if an agent works on the task's problems in workspaces, or in Harbor's containers."""
    harbor: HarborRecord | None = None
    settings: dict[str, StoredEntry] = {}
    """The settings that differ between this run's tasks."""


OF_SCORER = ("toolchain", "interpreter", "failed_references")
"""The fields of a `TaskRecord` that are found out when the scorer starts."""


class RunRecord(_Record):
    """A run, without its samples."""

    format: int = FORMAT
    kind: RunKind
    created: str
    model: ModelRecord | None = None
    samples_file: str | None = None
    samples_sha256: str | None = None
    tasks: dict[str, TaskRecord]
    settings: dict[str, StoredEntry]
    """The settings that all tasks share."""
    sandbox_layers: tuple[str, ...] = ()
    sandbox_gaps: tuple[str, ...] = ()
    """What the sandbox let programs do, that a whole one stops."""
    libraries: dict[str, str] = {}

    def settings_of(self, task: str) -> dict[str, Entry]:
        """Every setting that held for `task`.

        A setting that is newer than the run has the value that the run's release behaved as.
        """
        stored = {**self.settings, **self.tasks[task].settings}
        if "turns" in stored and stored["turns"].value > 1:  # Only then is any reasoning earlier.
            stored.setdefault("keep_reasoning", Entry(False, origin=LEGACY))
        return stored | {
            name: Entry(as_json(declaration.facts.legacy_value), origin=LEGACY)
            for name, declaration in declared().items()
            if name not in stored and name not in WORKSPACE_NAMES
            if self.model or name in SCORING_NAMES
        }

    def counts(self, sample: SampleId) -> bool:
        """False for a sample that a lower `n_samples` has set aside."""
        task = self.tasks.get(sample.task)
        return task is None or task.n_samples is None or sample.sample < task.n_samples

    def budget_of(self, task: str) -> int | None:
        """The `max_new_tokens` that the samples of `task` were written under, if it is known."""
        entry = self.tasks[task].settings.get("max_new_tokens", self.settings.get("max_new_tokens"))
        return entry.value if entry else None


def format_model(name: str, commit: str | None) -> str:
    return f"Model {name}" + (f" at commit {commit}" if commit else "")


def format_record(record: RunRecord) -> str:
    """What a run is about to do, with all its settings."""
    parts = [format_model(record.model.name, record.model.commit)] if record.model else []
    for task in record.tasks.values():
        data = f", data {task.data_version}" if task.data_version else ""
        data = f", {task.edition}" if task.edition else data
        parts.append(
            f"Task {task.name}, version {task.version}{data}: "
            f"{len(task.problem_ids)} of {task.total_problems} problems"
        )
        if task.harbor:
            parts.append(_format_harbor(task.harbor))
        if task.settings:
            parts.append(format_settings(task.settings, brief=True))
    parts += ["Settings", format_settings(record.settings, brief=True)]
    return "\n".join(parts)


def _format_harbor(harbor: HarborRecord) -> str:
    heading = f"  Harbor {harbor.version or 'of an unknown version'}, agent {harbor.agent}"
    options = " ".join(f"{name}={show(value)}" for name, value in harbor.agent_options.items())
    return "\n    ".join([heading, *wrap(options, 96, break_long_words=False)])
