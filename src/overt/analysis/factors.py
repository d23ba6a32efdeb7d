"""Splits the differences between two runs into changes that can each be made alone."""

from collections.abc import Sequence
from dataclasses import dataclass

from overt.analysis.differences import Difference, Setup, verdicts_shape_texts
from overt.analysis.formatting import shortened
from overt.records import Completion
from overt.settings.generation_rules import BEAM_SETTINGS, SAMPLING_SETTINGS
from overt.settings.groups import ADAPTER_FACTS, TURN_SETTINGS, declared, in_scope
from overt.settings.layers import show

_MODEL = ("model", "model commit", "model fingerprint")
_TASK = ("data version", "data sha256", "task digest", "task")
_ADAPTER = ("peft_model", *ADAPTER_FACTS)
_FOR_CHAT = ("chat_template_kwargs", "template_date", "reasoning_effort", "thinking_budget")
_OF_FORM = ("prompt_template", "examples", "prefill", "stop_strings")
"""What a protocol words for a base or a chat model, so that it is not tried on the other."""
_BUDGET = ("max_new_tokens", "max_length")

_GOES_WITH: tuple[tuple[tuple[str, ...], tuple[str, ...]], ...] = (
    (_MODEL, (*in_scope("model"), *_ADAPTER, "tokenizer", "context_size")),
    (("backend",), (*in_scope("backend"), "modeltype")),
    (_ADAPTER, ("tokenizer",)),
    (("do_sample",), (*SAMPLING_SETTINGS, "seed")),
    (("num_beams",), BEAM_SETTINGS),
    (_BUDGET, ()),
    (("min_new_tokens", "min_length"), ()),
    (("chat",), ("chat_template", "system_prompt", *_FOR_CHAT)),
    (("turns",), ("feedback",)),
    (("prompt",), ("instruction_tokens",)),
    (("prompt_template",), ("examples", "strip_prompt")),
)
"""Rows of leaders and followers. If a leader differs, its whole row is tried as one change,
because the followers mean nothing without it."""


@dataclass(frozen=True)
class Factor:
    """Differences that are tried together, under the name of the first."""

    differences: Sequence[Difference]
    changes_texts: bool

    @property
    def name(self) -> str:
        return self.differences[0].name

    @property
    def names(self) -> set[str]:
        return {difference.name for difference in self.differences}

    @property
    def change(self) -> str:
        text = "; ".join(
            f"{d.name} {shortened(show(d.a.value), 44)} -> {shortened(show(d.b.value), 44)}"
            for d in self.differences
        )
        if self.name == "strip_prompt":
            return f"{text}: the white space around the prompt, such as its last newline"
        return text

    def applied(self, a: Setup, b: Setup) -> Setup:
        """Give A's setup, with B's values for this factor."""
        names = self.names
        kept = {name: entry for name, entry in a.settings.items() if name not in names}
        return Setup(
            b.run if names & set(_MODEL) else a.run,
            b.task if names & set(_TASK) else a.task,
            kept | {name: entry for name, entry in b.settings.items() if name in names},
        )


def factors(differences: Sequence[Difference], a: Setup, b: Setup) -> list[Factor]:
    """Group all the `differences` between `a` and `b` into the changes that are worth trying."""
    # A protocol is tried by its parts, which are differences of their own.
    left = {d.name: d for d in differences if d.name != "protocol"}
    groups = []
    if "samples" in left:
        # Nothing can be generated again, so whatever shaped B's texts comes with them.
        shaping = [name for name, d in left.items() if d.effect == "text" and name in declared()]
        groups.append(_take(left, ["samples", "model", *shaping]))
    for leaders, followers in _GOES_WITH:
        if any(name in left and left[name].effect == "text" for name in leaders):
            groups.append(_take(left, [*leaders, *followers, *_implied(leaders[0], left)]))
    alone = [d for d in left.values() if d.name in declared() and d.effect in ("text", "score")]
    groups += [[difference] for difference in alone]
    of_settings = [Factor(group, group[0].effect == "text") for group in groups]
    needs_new_texts = verdicts_shape_texts(a, b) or bool(a.task.harbor)
    return of_settings + _task_factor(left, of_settings, needs_new_texts)


def outlasts_change(completion: Completion, factor: Factor, changed: Setup) -> bool:
    """Whether one of A's samples is sure to come out the same under `factor`.

    A token budget cannot touch a sample that ended by itself before reaching it. Nor can
    `turns` touch a first try.
    """
    if completion.turn > 1:
        return False
    if factor.names <= set(TURN_SETTINGS):
        return True
    looks_ahead = changed.value("num_beams") != 1 or changed.value("forced_eos_token_id")
    if looks_ahead or not factor.names <= set(_BUDGET):
        return False
    prompt, written = completion.prompt_tokens, completion.completion_tokens
    if completion.finish_reason not in ("stop", "eos") or prompt is None or written is None:
        return False
    room: int = changed.value("max_new_tokens") or changed.value("max_length") - prompt
    return written < room


def _take(left: dict[str, Difference], names: Sequence[str]) -> list[Difference]:
    return [left.pop(name) for name in names if name in left]


def _implied(leader: str, left: dict[str, Difference]) -> list[str]:
    """Name the settings that differ only because a task, protocol or server reacted to `leader`."""
    sources = {name: {d.a.source, d.b.source} for name, d in left.items()}
    if leader == "backend":
        return [name for name in left if "server" in sources[name]]
    if leader in ("chat", "prompt"):
        settled = [name for name in ("stop_strings", "max_new_tokens") if name in left]
        implied = [name for name in settled if sources[name] <= {"task", "default"}]
        of_form = [name for name in _OF_FORM if name in left and leader == "chat"]
        return implied + [n for n in of_form if sources[n] <= {"task", "default", "protocol"}]
    return []


def _task_factor(
    left: dict[str, Difference], others: Sequence[Factor], needs_new_texts: bool
) -> list[Factor]:
    """Make a factor of the task or its data, unless the task's own settings are factors already."""
    of_task = [left[name] for name in _TASK if name in left]
    is_covered = any(d.a.source == d.b.source == "task" for f in others for d in f.differences)
    if not of_task or (of_task[0].name == "task" and is_covered):
        return []
    named_first = of_task[::-1] if "task" in left else of_task
    return [Factor(named_first, changes_texts=needs_new_texts or "rendered prompt" in left)]
