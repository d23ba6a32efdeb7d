"""Finds everything in which one task's run differs from another's."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Literal, Self, TypeAlias

from overt.analysis.formatting import subject
from overt.analysis.tally import RunData
from overt.errors import some_of
from overt.run_record import HarborRecord, ModelRecord, RunRecord, TaskRecord, WorkspaceRecord
from overt.settings.batching import BATCH_INVARIANT, BATCHING_SETTINGS, GPU_FACTS, invariance_of
from overt.settings.declarations import Effect
from overt.settings.groups import ScoreSettings, declared, effect_of
from overt.settings.layers import Entry, show

DifferenceEffect: TypeAlias = Effect | Literal["environment"]
"""A difference has a setting's effect, or comes from the machine or the installation."""

EFFECTS: dict[DifferenceEffect, str] = {
    "text": "can change the texts",
    "score": "can change the verdicts",
    "environment": "comes from the machine or the installation",
    "extent": "changes only how much was run",
    "none": "cannot change a result",
}

_BEFORE, _AFTER = 24, 40
_OTHER_GPU = "another card or kernel set can change a text"


@dataclass(frozen=True)
class Setup:
    """How one task of a run was run."""

    run: RunRecord
    task: TaskRecord
    settings: Mapping[str, Entry]

    @classmethod
    def of(cls, run: RunRecord, task: str) -> Self:
        return cls(run, run.tasks[task], run.settings_of(task))

    def value(self, name: str) -> Any:
        return self.settings[name].value if name in self.settings else None

    def knows(self, name: str) -> bool:
        """Whether the run's value is known. For imported texts, only the user can state one."""
        if name not in self.settings:
            return False
        is_stated = self.settings[name].source in ("argument", "file")
        return bool(self.run.model) or is_stated or effect_of(name) != "text"

    @property
    def turns(self) -> int:
        return int(self.value("turns") or 1)

    @property
    def scored(self) -> bool:
        """False for a run that has only generated its samples."""
        return bool(self.run.sandbox_layers) or not self.value("generation_only")


@dataclass(frozen=True)
class Side:
    """One run's value. A setting has a source; a fact such as a version has none."""

    value: Any
    source: str = ""
    origin: str = ""
    active: bool = True

    def __str__(self) -> str:
        if not self.source and self.value is None:
            return "not recorded"
        remarks = [f"{self.source} {self.origin}".strip(), "" if self.active else "inactive"]
        remark = ", ".join(filter(None, remarks))
        return f"{show(self.value)} ({remark})" if remark else show(self.value)


@dataclass(frozen=True)
class Difference:
    """A setting, or a fact such as the model's commit, that two runs do not share."""

    name: str
    a: Side
    b: Side
    effect: DifferenceEffect
    note: str = ""


def differences(a: Setup, b: Setup) -> list[Difference]:
    """List what differs between the records, with what can change the texts first."""
    return in_order([*_origins(a.run, b.run), *_settings(a, b), *_tasks(a, b), *_machines(a, b)])


def batch_invariance(a: Setup, b: Setup) -> Entry | None:
    """Give `batch_invariant`, false if it is for either run. None unless a model wrote both."""
    if not (a.run.model and b.run.model):
        return None
    return min(invariance_of(a.settings), invariance_of(b.settings), key=lambda f: bool(f.value))


def in_order(unsorted: list[Difference]) -> list[Difference]:
    return sorted(unsorted, key=lambda difference: list(EFFECTS).index(difference.effect))


def prompt_difference(a: RunData, task_a: str, b: RunData, task_b: str) -> Difference | None:
    """Count the rendered prompts that differ, with an excerpt around the first change in one."""
    first = {p.problem_id: p.text for p in a.prompts() if p.task == task_a}
    second = {p.problem_id: p.text for p in b.prompts() if p.task == task_b}
    shared = [problem for problem in first if problem in second]
    changed = [problem for problem in shared if first[problem] != second[problem]]
    if not changed:
        return None
    example = min(changed, key=lambda p: abs(len(first[p]) - len(second[p])))
    old, new = first[example], second[example]
    at = next(i for i, (x, y) in enumerate(zip_longest(old, new)) if x != y)
    note = f"{len(changed):,} of {len(shared):,} differ; shown: {example}"
    if new == old + "\n" or old == new + "\n":
        note += f", where only {'A' if old > new else 'B'} has the last newline"
    return Difference("rendered prompt", _excerpt(old, at), _excerpt(new, at), "text", note)


def _excerpt(text: str, at: int) -> Side:
    start, end = max(at - _BEFORE, 0), at + _AFTER
    return Side(("..." if start else "") + text[start:end] + ("..." if end < len(text) else ""))


def _fact(
    name: str, a: Any, b: Any, effect: DifferenceEffect, note: str = ""
) -> Iterator[Difference]:
    if a != b:
        yield Difference(name, Side(a), Side(b), effect, note)


def _origins(a: RunRecord, b: RunRecord) -> Iterator[Difference]:
    if a.model and b.model:
        yield from _models(a.model, b.model)
    elif (a.kind, a.samples_sha256) != (b.kind, b.samples_sha256):
        old, new = (Side(run.samples_file or subject(run)) for run in (a, b))
        note = "other texts; how samples made elsewhere were generated is not recorded"
        yield Difference("samples", old, new, "text", note)


def _models(a: ModelRecord, b: ModelRecord) -> Iterator[Difference]:
    if a.fingerprint and a.fingerprint == b.fingerprint:
        yield from _fact("model", a.name, b.name, "none", "the same files in another folder")
        return
    yield from _fact("model", a.name, b.name, "text")
    yield from _fact("model commit", a.commit, b.commit, "text")
    yield from _fact("model fingerprint", a.fingerprint, b.fingerprint, "text")


def _settings(a: Setup, b: Setup) -> Iterator[Difference]:
    both_generated = a.run.model and b.run.model
    for name in {**a.settings, **b.settings}:
        old, new = a.settings.get(name), b.settings.get(name)
        if name == BATCH_INVARIANT:  # It follows from the others, and decides their effect.
            continue
        if name == "turns" and not (old and new) and a.turns != b.turns:
            before, after = (_side(entry) if entry else Side(1, "one text") for entry in (old, new))
            yield Difference(name, before, after, "text")
        elif old and new and old.value != new.value and a.knows(name) and b.knows(name):
            yield Difference(name, _side(old), _side(new), *_effect(name, a, b))
        elif both_generated and not (old and new):
            note = _OTHER_GPU if name in GPU_FACTS else ""
            yield Difference(name, _side(old), _side(new), "environment", note)


def _side(entry: Entry | None) -> Side:
    return Side(entry.value, entry.source, entry.origin, entry.active) if entry else Side(None)


def _effect(name: str, a: Setup, b: Setup) -> tuple[DifferenceEffect, str]:
    if not (a.settings[name].active or b.settings[name].active):
        return "none", "inactive in both"
    if name in declared([ScoreSettings]) and not (a.scored and b.scored):
        return "none", "a run was not scored"
    if name == "protocol":
        return _protocol_effect(a, b)
    if name == "seed" and not (a.value("do_sample") or b.value("do_sample")):
        return "none", "neither run samples"
    if name == "revision" and a.run.model == b.run.model:
        return "none", "both name the same commit"
    if name == "modeltype" and a.settings[name].source == b.settings[name].source == "default":
        return "none", "it follows from the model"
    if name in BATCHING_SETTINGS and (fact := batch_invariance(a, b)):
        return "none" if fact.value else "text", fact.note
    if name in GPU_FACTS:
        return "environment", _OTHER_GPU
    if name == "decoding_path" and {a.value("precision"), b.value("precision")} != {"float32"}:
        return "environment", "each path rounds in its own way, which can change a text"
    # What a backend reports, such as its context size, is no setting, but can change a text.
    reported = name not in declared() and effect_of(name) == "none"
    if reported or name in ("device", "base_url", "sandbox", "runtime", "trust_remote_code"):
        return "environment", ""
    of_agents = f"agent_{name}"
    are_agents = of_agents in a.settings.keys() & b.settings.keys()
    if are_agents and a.value(of_agents) != b.value(of_agents):
        return "text", "it held for the agents' commands too"
    if effect_of(name) == "score" and a.task.harbor:
        return "text", "a trial cannot be graded again"
    if effect_of(name) == "score" and verdicts_shape_texts(a, b):
        return "text", "with turns, a verdict decides what follows"
    return effect_of(name), ""


def verdicts_shape_texts(a: Setup, b: Setup) -> bool:
    """Whether both runs generated their samples, and either gave feedback on its verdicts."""
    generated = a.run.kind == b.run.kind == "run"
    return generated and max(a.turns, b.turns) > 1


def _protocol_effect(a: Setup, b: Setup) -> tuple[DifferenceEffect, str]:
    """Give another protocol the strongest effect among the settings that it changes."""
    effects = {
        name: _effect(name, a, b)[0]
        for name, old in a.settings.items()
        if name != "protocol" and (new := b.settings.get(name)) and old.value != new.value
        if "protocol" in (old.source, new.source) and a.knows(name) and b.knows(name)
    }
    parts = [name for name, effect in effects.items() if effect != "none"]
    if not parts:
        return "none", "it changes no value that counts"
    return min(effects.values(), key=list(EFFECTS).index), f"through {', '.join(parts)}"


def _tasks(a: Setup, b: Setup) -> Iterator[Difference]:
    yield from _fact("task", a.task.name, b.task.name, "text")
    if a.task.name == b.task.name:
        yield from _fact("task version", a.task.version, b.task.version, "environment")
    yield from _fact("data version", a.task.data_version, b.task.data_version, "score")
    if a.task.harbor and b.task.harbor:
        yield from _trials(a, a.task.harbor, b, b.task.harbor)
    else:
        yield from _fact("data sha256", a.task.data_sha256, b.task.data_sha256, "score")


def _trials(a: Setup, old: HarborRecord, b: Setup, new: HarborRecord) -> Iterator[Difference]:
    """Compare what no setting shows. An imported job has no setting for its model or its limits."""
    setups = [{id: s.model_dump() for id, s in record.problems.items()} for record in (old, new)]
    names = {"digest": "task digest", "enforced": "enforced limits"}
    if not (a.run.model and b.run.model):
        names |= {name: name for name in ("cpus", "memory_mb", "agent_seconds", "verifier_seconds")}
        yield from _fact("model", subject(a.run), subject(b.run), "text")
    elif all(a.value(name) == b.value(name) for name in ("agent", "agent_kwargs")):
        for name in sorted((old.agent_options.keys() & new.agent_options.keys()) - {"model_info"}):
            values = old.agent_options[name], new.agent_options[name]
            yield from _fact(f"default of {name}", *values, "environment")
    for key, name in names.items():
        known = ({id: s[key] for id, s in setup.items() if s[key]} for setup in setups)
        yield from _by_key(name, *known, effect="text" if key == "digest" else "environment")
    yield from _fact("Harbor's version", old.version, new.version, "environment")
    if old.agent == new.agent:
        yield from _fact("agent's version", old.agent_versions, new.agent_versions, "environment")


def _by_key(
    name: str, a: Mapping[str, Any], b: Mapping[str, Any], *, effect: DifferenceEffect
) -> Iterator[Difference]:
    """Count the shared keys whose values differ, and show the first."""
    shared = sorted(a.keys() & b.keys())
    if changed := [key for key in shared if a[key] != b[key]]:
        note = f"{len(changed):,} of {len(shared):,} differ; shown: {changed[0]}"
        yield Difference(name, Side(a[changed[0]]), Side(b[changed[0]]), effect, note)


def _machines(a: Setup, b: Setup) -> Iterator[Difference]:
    if a.scored and b.scored:
        yield from _scorers(a, b)
    if a.task.workspaces and b.task.workspaces:
        yield from _workspaces(a.task.workspaces, b.task.workspaces)
    for name, version in a.run.libraries.items():
        other = b.run.libraries.get(name, version)
        yield from _fact(f"{name} version", version, other, "environment")


def _workspaces(a: WorkspaceRecord, b: WorkspaceRecord) -> Iterator[Difference]:
    """Compare what both runs know. A run learns these facts only when it starts a workspace."""
    yield from _by_key("image digest", a.images, b.images, effect="environment")
    if a.runtime and b.runtime:
        yield from _fact("runtime version", a.runtime, b.runtime, "environment")
    for name, limit in a.limits.items():
        yield from _fact(f"limit on {name}", limit, b.limits.get(name, limit), "environment")


def _scorers(a: Setup, b: Setup) -> Iterator[Difference]:
    tool = "grader" if a.task.workspaces else "toolchain"
    yield from _fact(tool, a.task.toolchain, b.task.toolchain, "environment")
    if a.task.interpreter and b.task.interpreter:
        packages = a.task.interpreter.differences(b.task.interpreter)
        old = some_of([f"{name} {version}" for name, version, _ in packages], 5)
        new = some_of([f"{name} {version}" for name, _, version in packages], 5)
        yield from _fact("programs' packages", old, new, "environment")
    yield from _fact("sandbox layers", a.run.sandbox_layers, b.run.sandbox_layers, "environment")
