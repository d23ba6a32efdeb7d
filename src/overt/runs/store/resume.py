"""Decides whether a command may resume a stored run, and joins their records."""

import logging
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from overt.checkpoints.memory_files import IN_MEMORY
from overt.errors import InputError, some_of
from overt.records import RenderedPrompt, SampleId
from overt.run_record import OF_SCORER, ModelRecord, RunRecord, TaskRecord
from overt.runs.store.sample_set import SampleSet
from overt.runs.store.samples import Samples
from overt.settings.batching import BATCH_INVARIANT, BATCHING_SETTINGS, GPU_FACTS, invariance_of
from overt.settings.declarations import Effect
from overt.settings.groups import (
    TURN_SETTINGS,
    RunSettings,
    ScoreSettings,
    TaskSettings,
    declared,
    effect_of,
)
from overt.settings.layers import Entry, show
from overt.settings.table import split_shared
from overt.settings.workspaces import WorkspaceSettings

log = logging.getLogger(__name__)

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_DATE = re.compile(
    rf"(?:[A-Z][a-z]+day,? )?(?:\d\d? {_MONTH} \d{{4}}|{_MONTH} \d\d?, \d{{4}}"
    r"|\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[/.]\d\d?[/.]\d{4})(?:[ T]\d\d:\d\d(?::\d\d)?)?"
)
_BUDGET = "max_new_tokens"
_ELSEWHERE = "pass another --output"
_KINDS = {
    "run": "a model's run",
    "score": "scored samples",
    "references": "scored references",
    "serve": "an endpoint's conversations",
}


class Held(NamedTuple):
    """What a folder holds of a run."""

    started: SampleSet
    """The samples that have had a reply."""
    completed: SampleSet
    """Those that need no other."""
    samples: Samples


@dataclass(frozen=True)
class ResumePlan:
    """The record to store, and the tasks that must be scored again, each with the reason."""

    record: RunRecord
    rescore: Mapping[str, str]
    cautions: Collection[str] = ()
    """Why the missing samples may not be those that one unbroken run would have written."""
    changed_prices: str = ""
    """What `prices` was and is, if they differ."""


def with_tasks(record: RunRecord, tasks: Iterable[TaskRecord]) -> RunRecord:
    """Put `tasks` into `record`. The settings that all of them share are stored once."""
    whole = {task.name: task for task in tasks}
    shared, own = split_shared({name: task.settings for name, task in whole.items()})
    trimmed = {name: whole[name].model_copy(update={"settings": own[name]}) for name in whole}
    return record.model_copy(update={"settings": shared, "tasks": trimmed})


def _whole_task(record: RunRecord, name: str) -> TaskRecord:
    """The task with all its settings, the shared ones too."""
    return record.tasks[name].model_copy(update={"settings": record.settings_of(name)})


def plan_resume(stored: RunRecord | None, wanted: RunRecord, held: Held) -> ResumePlan:
    """Join `wanted` to `stored`, or refuse to mix samples that do not belong together."""
    if stored is None or not held.started:
        return ResumePlan(wanted, {})
    check_origin(stored, wanted)
    started = {sample.task for sample in held.started}
    tasks = {name: _whole_task(stored, name) for name in stored.tasks if name in started}
    rescore, cautions, prices = {}, [], ""
    for name in wanted.tasks:
        new = _whole_task(wanted, name)
        if old := tasks.get(name):
            # A copy of a run's samples is identified by their hash, whatever settings wrote them.
            copied = wanted.kind == "score" and wanted.model is not None
            _check_task(old, new, held, same_texts=copied)
            if wanted.kind == "run":
                prices = prices or _changed(old.settings, new.settings, ["prices"])
            if _is_complete(new, held.completed):
                new = _as_it_was_made(old, new)
            else:
                cautions += _cautions(old.settings, new.settings) if wanted.kind == "run" else []
                new = _with_history_of(old, new)
            if new.settings["generation_only"].value:
                new = _with_scoring_of(old, new)
            changes = _changes(old.settings, new.settings, "score")
            if old.version != new.version:
                changes.append(f"the task's version was {old.version}, and is {new.version}")
            if old.toolchain and new.toolchain not in (None, old.toolchain):
                changes.append(f"the toolchain was {old.toolchain}, and is {new.toolchain}")
            if old.interpreter and new.interpreter:
                differences = old.interpreter.differences(new.interpreter)
                worded = [f"{what} was {was}, and is {now}" for what, was, now in differences]
                changes += [some_of(worded, 3)] if worded else []
            if changes and not new.harbor:  # Its trials' own limits are compared instead.
                rescore[name] = "; ".join(changes)
        tasks[name] = new
    kept = {
        "created": stored.created,
        "sandbox_layers": wanted.sandbox_layers or stored.sandbox_layers,
        "sandbox_gaps": (wanted if wanted.sandbox_layers else stored).sandbox_gaps,
        "libraries": _joined(stored.libraries, wanted.libraries),
    }
    record = with_tasks(wanted.model_copy(update=kept), tasks.values())
    return ResumePlan(record, rescore, tuple(dict.fromkeys(cautions)), prices)


def check_prompts(
    stored: Iterable[RenderedPrompt],
    wanted: Iterable[RenderedPrompt],
    done: Collection[SampleId],
    *,
    any_date: bool = False,
) -> list[RenderedPrompt]:
    """The prompts to store. Refuses if a problem with stored samples would now get another.

    With `any_date`, the date in a prompt may differ, as a server's template reads its own clock.
    """
    started = {(sample.task, sample.problem_id) for sample in done}
    prompts = {(p.task, p.problem_id): p for p in wanted}
    redated = False
    for old in stored:
        key = (old.task, old.problem_id)
        if key not in started or prompts.get(key, old) == old:
            continue
        if not any_date or _DATE.sub("", prompts[key].text) != _DATE.sub("", old.text):
            raise InputError(
                f"cannot resume: the prompt of {old.problem_id} in {old.task} has changed, "
                "through the chat template or a file that the task reads",
                _ELSEWHERE,
            )
        prompts[key], redated = old, True
    if redated:
        log.warning(
            "the server's chat template prints the date, which has changed since this run began. "
            "The run goes on; each problem keeps the prompt of its first sample in prompts.jsonl"
        )
    return list(prompts.values())


def _is_complete(task: TaskRecord, completed: Collection[SampleId]) -> bool:
    wanted = product([task.name], task.problem_ids, range(task.n_samples or 0))
    return all(sample in completed for sample in wanted)


def _as_it_was_made(old: TaskRecord, new: TaskRecord) -> TaskRecord:
    """Keep how the stored samples were made, as this command adds none."""
    afterwards = {*declared([RunSettings, ScoreSettings, TaskSettings, WorkspaceSettings])}
    if _BUDGET in new.settings and new.settings[_BUDGET].value != old.settings[_BUDGET].value:
        afterwards.add(_BUDGET)
    kept = {name: entry for name, entry in old.settings.items() if name not in afterwards}
    now = {k: v for k, v in new.settings.items() if k not in (BATCH_INVARIANT, *GPU_FACTS)}
    return new.model_copy(update={"settings": now | kept})


def _with_history_of(old: TaskRecord, new: TaskRecord) -> TaskRecord:
    """Keep in `new` how the stored samples were made, where this command would hide that."""
    settings, shared = dict(new.settings), new.settings.keys() & old.settings.keys()
    varying = _varying(old.settings, new.settings)
    noted = {"device", "base_url", "decoding_path", *(BATCHING_SETTINGS if varying else ())}
    facts = shared - declared().keys() - {BATCH_INVARIANT}
    for name in facts | (shared & noted):
        before, now = old.settings[name], settings[name]
        if before.value != now.value:
            how = "on" if name in ("device", "base_url") else "with"
            settings[name] = replace(now, note=f"earlier samples were made {how} {before.value}")
        elif before.note:
            settings[name] = before
    if varying and BATCH_INVARIANT in settings:
        settings[BATCH_INVARIANT] = varying
    return new.model_copy(update={"settings": settings})


def _varying(old: Mapping[str, Entry], new: Mapping[str, Entry]) -> Entry | None:
    """The fact `batch_invariant` of the new or the stored samples, if it is false for either."""
    return next((fact for fact in map(invariance_of, (new, old)) if not fact.value), None)


def _cautions(old: Mapping[str, Entry], new: Mapping[str, Entry]) -> list[str]:
    cautions = []
    if varying := _varying(old, new):
        changed = _changed(old, new, BATCHING_SETTINGS) or "a resume forms other batches"
        cautions.append(f"{changed}, and {varying.note}")
    if changed := _changed(old, new, GPU_FACTS):
        cautions.append(f"{changed}; another card or kernel set can change a text")
    return cautions


def _changed(old: Mapping[str, Entry], new: Mapping[str, Entry], names: Iterable[str]) -> str:
    pairs = ((name, old.get(name, Entry(None)), new.get(name, Entry(None))) for name in names)
    return "; ".join(
        f"{name} was {show(was.value)}, and is {show(now.value)}"
        for name, was, now in pairs
        if was.value != now.value and now.active
    )


def _joined(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    """Every version of a library that has worked on the run, oldest first."""
    versions = {name: known.split(", ") for name, known in old.items()}
    for name, known in new.items():
        versions[name] = versions.get(name, []) + known.split(", ")
    return {name: ", ".join(dict.fromkeys(known)) for name, known in versions.items()}


def _with_scoring_of(old: TaskRecord, new: TaskRecord) -> TaskRecord:
    """Keep what the stored verdicts depend on, as a command that only generates keeps them."""
    limits = {name: entry for name, entry in old.settings.items() if effect_of(name) == "score"}
    settings = {**new.settings, **limits}
    tools = {key: getattr(old, key) for key in (*OF_SCORER, "version")}
    return new.model_copy(update={"settings": settings, **tools})


def check_origin(stored: RunRecord, wanted: RunRecord) -> None:
    if stored.kind != wanted.kind:
        raise InputError(
            f"the output folder holds {_KINDS[stored.kind]}, not {_KINDS[wanted.kind]}", _ELSEWHERE
        )
    if stored.samples_sha256 != wanted.samples_sha256:
        raise InputError(
            f"the output folder holds the scores of other samples, read from {stored.samples_file}",
            _ELSEWHERE,
        )
    if stored.model and wanted.model:
        _check_model(stored.model, wanted.model)


def _check_model(old: ModelRecord, new: ModelRecord) -> None:
    if old.fingerprint and old.fingerprint == new.fingerprint:
        return
    if old.name != new.name:
        raise InputError(f"cannot resume: the model was {old.name}, and is {new.name}", _ELSEWHERE)
    if old.commit != new.commit:
        raise InputError(
            f"cannot resume: {old.name} was at commit {old.commit}, and is at {new.commit}",
            f"pass --revision {old.commit}, or another --output",
        )
    if old.fingerprint != new.fingerprint and old.name.endswith(IN_MEMORY):
        raise InputError(
            f"cannot resume: the weights of {old.name} have changed, or its config or tokenizer",
            "give each set of weights its own output folder, such as one for each training step",
        )
    if old.fingerprint != new.fingerprint:
        raise InputError(f"cannot resume: the files in {old.name} have changed", _ELSEWHERE)


def _check_task(old: TaskRecord, new: TaskRecord, held: Held, *, same_texts: bool) -> None:
    if old.version > new.version:
        raise InputError(
            f"cannot resume: {old.name} had version {old.version}, and has {new.version}",
            _ELSEWHERE,
        )
    if old.data_sha256 != new.data_sha256 and not new.harbor:  # Each of its tasks has a digest.
        raise InputError(f"cannot resume: the data of {old.spec} was not the same", _ELSEWHERE)
    refuse_unknown(old.settings)
    # These may change while the folder holds only first tries; see `check_held_turns`.
    free = [*TURN_SETTINGS, *([_BUDGET] if _may_change_budget(old, new, held) else [])]
    if not same_texts and (changes := _changes(old.settings, new.settings, "text", free)):
        raise InputError(
            f"cannot resume {old.name} with other settings\n  " + "\n  ".join(changes),
            "repeat the stored settings, or pass another --output",
        )
    if new.n_samples is None or old.n_samples is None or new.n_samples >= old.n_samples:
        return
    if new.settings["n_samples"].source == "default" and _is_complete(old, held.completed):
        raise InputError(
            f"n_samples is {new.n_samples} by default, but the output folder holds "
            f"{old.n_samples} samples for each problem of {old.name}",
            f"pass --n_samples {old.n_samples}, or --n_samples {new.n_samples} to count fewer",
        )


def _may_change_budget(old: TaskRecord, new: TaskRecord, held: Held) -> bool:
    """Whether the user has raised `max_new_tokens`, or takes that back before it had an effect."""
    was, now = (task.settings.get(_BUDGET, Entry(None)) for task in (old, new))
    if not (was.value and now.value) or was.value == now.value or new.workspaces:
        return False
    # Under these, the budget changes even a text that ends before it.
    if new.settings["num_beams"].value > 1 or new.settings["forced_eos_token_id"].value:
        return False
    if now.value > was.value:
        return now.source in ("argument", "file")
    if not any(sample.task == old.name for sample in held.samples.log.cut):
        return False
    replies = (step.reply for steps in held.samples.episodes() for step in steps)
    return all((r.completion_tokens or 0) <= now.value for r in replies if r.task == old.name)


def refuse_unknown(stored: Mapping[str, Entry]) -> None:
    """Refuse a run in which a later release applied a setting that this one does not have."""
    for name in sorted(stored.keys() - declared().keys()):
        if stored[name].active and stored[name].source not in ("default", "model", "server"):
            raise InputError(
                f"the stored run sets {name}, which this release of Overt cannot apply",
                "upgrade Overt",
            )


def _changes(
    old: Mapping[str, Entry], new: Mapping[str, Entry], effect: Effect, free: Collection[str] = ()
) -> list[str]:
    """Describe each value with that `effect` that differs. A fact on only one side differs too."""
    changes = []
    for name in {**old, **new}:
        was, now = old.get(name, Entry(None)), new.get(name, Entry(None))
        # The model's commit is compared in place of the revision, as several may name one commit.
        counts = effect_of(name) == effect and name not in ("revision", *free)
        if counts and (was.active or now.active) and was.value != now.value:
            changes.append(
                f"{name} was {show(was.value)}, and is {show(now.value)} from {now.where}"
            )
    return changes
