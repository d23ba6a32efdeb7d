"""The four small groups of settings, and the list of all nine."""

import re
from collections.abc import Collection, Iterable, Mapping
from datetime import date
from typing import Any, Literal

from overt.settings.agent import AgentSettings, HarborSettings
from overt.settings.base import Settings, declarations
from overt.settings.declarations import Declaration, Effect, Range, Scope, setting
from overt.settings.generation import GenerationSettings
from overt.settings.layers import Layer, as_public_object, show
from overt.settings.loading import LoadSettings
from overt.settings.resolution import Fault, Resolution, raise_faults, unknown_keys
from overt.settings.secrets import HIDDEN
from overt.settings.workspaces import WorkspaceSettings

DIFFICULTIES = ("easy", "medium", "hard")
PROBLEM_FIELDS = (
    "task_id", "prompt", "test", "entry_point", "canonical_solution", "files", "test_imports",
    "test_setup_code", "fn_name",
)  # fmt: skip
"""The fields of a user's own problem, which `column_map` may take from other columns."""


class DecodeSettings(Settings, topic="decoding"):
    """How prompts go in and text comes out. Each call of `generate` may change these."""

    seed: int = setting(0, "With the task, the problem and the sample's number, fixes each draw")
    chat: bool = setting(False, "Send prompts through the chat template, and read replies as chat")
    chat_template: str | None = setting(None, "A Jinja chat template to use instead of the model's")
    chat_template_kwargs: dict[str, Any] = setting(
        {},
        "Variables for the chat template",
        example={"enable_thinking": False},
        shape="a JSON object",
    )
    template_date: str | None = setting(
        None,
        "The date that a chat template sees; unset, the day on which the run began",
        example="2025-03-04",
    )
    reasoning_effort: str | None = setting(
        None, "Goes to the chat template or the server, whichever reads it", example="low"
    )
    thinking_budget: int | None = setting(
        None,
        "After this many tokens of reasoning, the reasoning is closed and the model answers",
        Range(at_least=0),
        example=1024,
    )
    keep_reasoning: bool | None = setting(
        None,
        "Send earlier steps' reasoning back to the model; unset, as its template or its API asks",
    )
    system_prompt: str | None = setting(None, "The system message put before a chat prompt")
    clean_up_tokenization_spaces: bool = setting(
        False, "Remove spaces before punctuation in the generated text, which can break code"
    )
    skip_special_tokens: bool = setting(True, "Leave special tokens out of the generated text")
    extra_body: dict[str, Any] = setting(
        {},
        "Fields added to each request to a server",
        example={"provider": {"order": ["together"]}},
        shape="a JSON object",
        scopes=("backend",),
        shown_as=as_public_object,
    )
    batch_size: int | None = setting(
        None,
        "Most rows computed at once; unset, it follows the free memory",
        Range(at_least=1),
        effect="none",
        example=16,
        scopes=("machine",),
    )
    share_rows: bool = setting(True, "Compute samples once while they agree", effect="none")

    @classmethod
    def _reconcile(cls, resolution: Resolution) -> None:
        _reconcile_date(resolution, "template_date")


def _reconcile_date(settings: Resolution, name: str) -> bool:
    """Give a date one spelling, or refuse it. Returns whether the setting now holds a date."""
    if (day := settings[name]) is None:
        return False
    try:
        settings.respell(name, date.fromisoformat(day).isoformat())
    except ValueError:
        settings.refuse(
            f"{name} is {show(day)}, which is not a date",
            [name],
            "write the year, the month and the day, as in 2025-03-04",
        )
        return False
    return True


class TaskSettings(Settings, topic="prompts"):
    """How a task finds its data and writes its prompts."""

    data_dir: str | None = setting(
        None,
        "Where benchmark files are looked for first; unset, OVERT_DATA_DIR",
        effect="none",
        scopes=("machine",),
    )
    protocol: str | None = setting(
        None,
        "A published protocol's name, or a YAML, TOML or JSON file of settings",
        effect="none",  # The values that it gives are settings of their own.
        example="evalplus",
    )
    prompt_template: str | None = setting(
        None,
        "Jinja over the problem's fields, in place of the task's prompt",
        example="Complete this function: {{ prompt }}",
    )
    prefill: str | None = setting(
        None, "The start of the model's reply, in Jinja too", example="Here is the code:"
    )
    examples: tuple[dict[str, Any], ...] | None = setting(
        None,
        "Worked examples for prompt_template; unset, the task's own, if it has any",
        example=[{"question": "1 + 1", "answer": "2"}],
        shape="a list of JSON objects",
    )
    extractor: Literal["default", "evalplus", "bigcodebench", "livecodebench", "ds1000"] = setting(
        "default", "The rule that finds the code in a reply", effect="score"
    )
    grader: Literal["default", "authors"] = setting(
        "default",
        "default passes every right program; authors judges as the benchmark's own grader",
        effect="score",
    )
    strip_prompt: bool = setting(False, "Remove the white space around a prompt")
    prompt: str | None = setting(None, "The instruction format of a task that has several")
    instruction_tokens: tuple[str, ...] = setting(
        (),
        "The user, end and assistant markers of an instruction prompt",
        example=["<user>", "<end>", "<assistant>"],
        shape="a list of three texts",
    )
    fim_tokens: tuple[str, ...] = setting(
        (),
        "The prefix, suffix and middle tokens for infilling; unset, the tokenizer's",
        example=["<fim_prefix>", "<fim_suffix>", "<fim_middle>"],
        scopes=("model",),
        shape="a list of three texts",
    )
    load_data_path: str | None = setting(
        None, "The descriptions that humanevalexplainsynthesize starts from"
    )
    start_date: str | None = setting(
        None, "Take only problems from this day on", effect="extent", example="2024-08-01"
    )
    end_date: str | None = setting(
        None, "Take only problems up to the end of this day", effect="extent", example="2025-05-01"
    )
    difficulty: tuple[str, ...] = setting(
        (),
        "Take only problems of these levels: easy, medium, hard",
        effect="extent",
        example=["medium", "hard"],
        shape="a list of levels",
    )
    column_map: dict[str, str] = setting(
        {},
        "For each field of your own problems that has another name, the column that holds it",
        example={"prompt": "question", "test": "unit_tests"},
        shape="a JSON object of fields and columns",
    )
    group_by: tuple[str, ...] = setting(
        (),
        "Fields of the problems whose values get scores of their own",
        effect="none",
        example=["topic"],
        shape="a list of fields",
    )

    @classmethod
    def _reconcile(cls, resolution: Resolution) -> None:
        _reconcile_template(resolution)
        _reconcile_selection(resolution)
        if unknown := [field for field in resolution["column_map"] if field not in PROBLEM_FIELDS]:
            resolution.refuse(
                f"column_map has the key {show(unknown[0])}, which is no field of a problem",
                ["column_map"],
                f'write {{"FIELD": "your column"}}, with fields among {", ".join(PROBLEM_FIELDS)}',
            )
        for name in ("instruction_tokens", "fim_tokens"):
            # One text with commas is how bigcode-evaluation-harness spells the three.
            if len(resolution[name]) == 1 and resolution[name][0].count(",") == 2:
                resolution.respell(name, tuple(resolution[name][0].split(",")))
            if len(resolution[name]) not in (0, 3):
                resolution.refuse(
                    f"{name} is {show(resolution[name])}, but it must be three texts",
                    [name],
                    "separate them with commas, or give a JSON list; a text may be empty",
                )


def _reconcile_selection(settings: Resolution) -> None:
    has_start, has_end = (_reconcile_date(settings, name) for name in ("start_date", "end_date"))
    if has_start and has_end and settings["start_date"] > settings["end_date"]:
        settings.refuse(
            f"start_date is {settings['start_date']}, which is after end_date, "
            f"{settings['end_date']}",
            ["start_date", "end_date"],
            "swap them",
        )
    levels = set(",".join(settings["difficulty"]).lower().replace(",", " ").split())
    if unknown := sorted(levels.difference(DIFFICULTIES)):
        settings.refuse(
            f"difficulty has {show(unknown[0])}, which is no level",
            ["difficulty"],
            f"choose among {', '.join(DIFFICULTIES)}",
        )
    elif settings["difficulty"]:
        settings.respell("difficulty", tuple(filter(levels.__contains__, DIFFICULTIES)))


def _reconcile_template(settings: Resolution) -> None:
    template, rank = settings["prompt_template"] or "", settings.rank("prompt_template")
    if template and settings["strip_prompt"] and settings.rank("strip_prompt") < rank:
        note = "a template is sent as it is written"
        settings.derive("strip_prompt", False, cause="prompt_template", note=note)
    if template and settings["prompt"] and settings.by_user("prompt"):
        settings.refuse(
            "prompt and prompt_template each say how to frame a problem",
            ["prompt", "prompt_template"],
            "leave out one of them",
        )
    if not settings["examples"]:
        return
    if HIDDEN in show(settings["examples"]):
        settings.refuse(
            "examples has a key that is named like a secret, such as token, and is never stored",
            ["examples"],
            "give that key another name",
        )
    if not re.search(r"\bexamples\b", f"{template} {settings['prefill']}"):
        settings.annotate("examples", "no template uses them", active=False)
        if settings.by_user("examples") and settings.rank("examples") >= rank:
            settings.refuse(
                "examples is set, but no template uses it",
                ["examples"],
                "write {% for example in examples %}...{% endfor %} in prompt_template",
            )


class RunSettings(Settings, topic="running"):
    """How much of a benchmark is run, and where. None of these changes a sample's first try."""

    n_samples: int = setting(1, "Samples for each problem", Range(at_least=1), effect="extent")
    turns: int = setting(
        1,
        "Tries for each sample; a failed try gets the test's feedback",
        Range(at_least=1, at_most=100),
    )
    feedback: Literal["default", "full", "livecodebench"] = setting(
        "default", "What a failed try is told; only default never shows a hidden test"
    )
    problems: tuple[str | int, ...] = setting(
        (),
        "Take only the problems with these ids",
        effect="extent",
        example=["HumanEval/0", "HumanEval/7"],
        shape="a list of problem ids",
    )
    limit: int | None = setting(
        None, "Take only this many problems", Range(at_least=1), effect="extent", example=10
    )
    limit_start: int = setting(0, "Skip this many problems", Range(at_least=0), effect="extent")
    generation_only: bool = setting(False, "Generate, and run no program", effect="none")
    scheduler: str | None = setting(
        None,
        "The address of a Dask scheduler that does the work",
        effect="none",
        scopes=("permission",),
    )
    devices: tuple[str, ...] = setting(
        (),
        "Devices that each get a Dask worker, or the cards of a started server; all is every GPU",
        effect="none",
        example=["cuda:0", "cuda:1"],
        shape="a list of devices",
        scopes=("permission",),
    )
    tracker: Literal["wandb", "mlflow", "tensorboard"] | None = setting(
        None,
        "Where the scores, their intervals and the settings are also logged",
        effect="none",
        scopes=("permission",),
    )

    @classmethod
    def _reconcile(cls, resolution: Resolution) -> None:
        if resolution["turns"] == 1 and not resolution.is_neutral("feedback"):
            resolution.annotate("feedback", "turns is 1", active=False)


class ScoreSettings(Settings, topic="scoring"):
    """How programs are run, and within which limits."""

    timeout: float = setting(
        3.0,
        "Seconds of CPU time for a program; in a workspace, of the clock",
        Range(above=0),
        effect="score",
    )
    memory_mb: int = setting(
        4096, "Megabytes of memory for a program or a workspace", Range(at_least=64), effect="score"
    )
    isolation: Literal["separate", "shared"] = setting(
        "separate",
        "shared runs Python code and its tests in one process; separate in two, against forgery",
        effect="score",
        legacy_value="separate",
    )
    stop_at_failure: bool = setting(
        False,
        "End a Python program at its first failed test; its later tests then count as failed",
        effect="score",
    )
    python: str | None = setting(
        None,
        "The interpreter that runs programs; unset, the task's environment, else Overt's own",
        effect="score",
        example=".venv/bin/python",
        scopes=("permission",),
    )
    sandbox: Literal["confined", "partial", "none"] = setting(
        "confined",
        "partial is for kernels without Landlock; none runs generated code with all your rights",
        effect="score",
        scopes=("permission",),
    )
    workers: int | None = setting(
        None,
        "Programs run at once; unset, one for each core",
        Range(at_least=1),
        effect="none",
        example=2,
        scopes=("permission",),
    )
    share_programs: bool = setting(True, "Run identical programs once", effect="none")


GROUPS: dict[type[Settings], str] = {
    GenerationSettings: "generation",
    DecodeSettings: "decoding",
    LoadSettings: "loading",
    TaskSettings: "prompts",
    RunSettings: "run",
    ScoreSettings: "scoring",
    WorkspaceSettings: "workspaces",
    AgentSettings: "agent",
    HarborSettings: "Harbor",
}


def declared(groups: Iterable[type[Settings]] = GROUPS) -> dict[str, Declaration]:
    """The settings of `groups`, by name."""
    return {name: d for group in groups for name, d in declarations(group).items()}


def in_scope(*scopes: Scope) -> tuple[str, ...]:
    """The names of the settings that belong to any of `scopes`."""
    return tuple(name for name, d in declared().items() if set(scopes) & set(d.facts.scopes))


SCORING_NAMES = (
    *declared([TaskSettings, ScoreSettings, WorkspaceSettings]),
    *("chat", "problems", "limit", "limit_start", "scheduler", "tracker"),
)
"""The settings of `overt score`, which runs no model."""

WORKSPACE_NAMES = frozenset(declared([WorkspaceSettings, AgentSettings, HarborSettings]))
"""The settings that only a task in workspaces has."""

TURN_SETTINGS = ("turns", "feedback")
"""The settings that change only the tries after a sample's first."""

ADAPTER_FACTS = ("peft_commit", "peft_fingerprint")
"""The reported facts that tell two adapters of the same name apart."""

AGENT_FACTS = ("agent_network", "agent_memory_mb")
"""What an agent's workspace was like. Its patches may be graded again under other values."""


def effect_of(name: str) -> Effect:
    """What a change of `name` means to a run, be it a setting or a fact that a backend reports."""
    for group in GROUPS:
        if declaration := declarations(group).get(name):
            return declaration.facts.effect
    return "text" if name in (*ADAPTER_FACTS, *AGENT_FACTS) else "none"


def arguments(values: Mapping[str, Any], taken: Collection[str], caller: str) -> Layer:
    """Make a layer of the keyword arguments to `caller`. Refuse those that are not in `taken`."""
    layer = Layer("argument", "", dict(values))
    everything = declared()
    misplaced = [
        Fault(f"{caller} does not take {name}", "an argument", "remove it from this call")
        for name in values
        if name in everything and name not in taken
    ]
    strange = layer.only(name for name in values if name not in everything)
    raise_faults(unknown_keys(strange, taken) + misplaced)
    return layer
