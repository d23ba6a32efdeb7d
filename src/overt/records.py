"""The plain, frozen data that moves through a run.

Problem -> Request -> Completion -> Program -> Verdict
"""

import json
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias


class SampleId(NamedTuple):
    """The key of a sample. Samples are never identified by their position in a file or batch."""

    task: str
    problem_id: str
    sample: int


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is no JSON value")


_STRICT_JSON = json.JSONDecoder(parse_constant=_refuse_constant)


@dataclass(frozen=True)
class ToolCall:
    """A model's call of a tool.

    Args:
        id: What the tool's result refers to, as `tool_call_id`.
        name: The tool's name.
        arguments_text: The arguments as JSON, unchanged from the model or the server.
    """

    id: str
    name: str
    arguments_text: str

    @property
    def arguments(self) -> dict[str, Any]:
        """Empty if the call has an `error`."""
        return self._parsed()[0]

    @property
    def error(self) -> str | None:
        """Why the arguments cannot be read, if they are malformed."""
        return self._parsed()[1]

    def wrapped(self) -> "ToolCall":
        """The call with its text as one argument, as templates and APIs take no malformed one."""
        arguments = json.dumps({"invalid_json": self.arguments_text}, ensure_ascii=False)
        return ToolCall(self.id, self.name, arguments)

    def _parsed(self) -> tuple[dict[str, Any], str | None]:
        try:
            # Some servers send nothing for a tool without parameters.
            value = _STRICT_JSON.decode(self.arguments_text or "{}")
        except (ValueError, RecursionError) as error:
            return {}, f"the arguments are not JSON: {error}"
        return (value, None) if isinstance(value, dict) else ({}, "the arguments are no object")

    def to_openai(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": self.arguments_text}
        return {"id": self.id, "type": "function", "function": function}


@dataclass(frozen=True)
class Tools:
    """The tools that a model may call in a reply."""

    text: str
    """Their definitions in OpenAI's form, as a JSON list."""
    choice: Literal["auto", "none", "required"] = "auto"
    forced: str | None = None
    """With `required`, the one tool that must be called."""
    parallel: bool = True
    """Whether a reply may hold several calls."""

    @property
    def definitions(self) -> list[dict[str, Any]]:
        return list(json.loads(self.text))


@dataclass(frozen=True, repr=False)
class Message:
    """One turn of a conversation. `role` is "system", "user", "assistant" or "tool"."""

    role: str
    content: str
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    name: str | None = None
    reasoning: str | None = None
    signed_reasoning: str | None = None
    """As in `Completion`."""

    def to_openai(self, *, with_reasoning: bool = True) -> dict[str, Any]:
        """The message in OpenAI's form. Its reasoning goes in the fields that other servers add."""
        message: dict[str, Any] = {"role": self.role, "content": self.content}
        if self.tool_calls:
            message["tool_calls"] = [call.to_openai() for call in self.tool_calls]
        if self.tool_call_id:
            message["tool_call_id"] = self.tool_call_id
        if self.name:
            message["name"] = self.name
        if with_reasoning and self.reasoning:
            message["reasoning_content"] = self.reasoning
        if with_reasoning and self.signed_reasoning:
            message["reasoning_details"] = json.loads(self.signed_reasoning)
        return message

    def __repr__(self) -> str:
        """Leaves out empty fields. Seeds follow from it, so a new field must not change it."""
        shown = (f"{k}={v!r}" for k, v in vars(self).items() if v or k in ("role", "content"))
        return f"Message({', '.join(shown)})"


Prompt: TypeAlias = str | tuple[Message, ...]
"""Text to continue, or a conversation for the model's chat template."""


@dataclass(frozen=True)
class Problem:
    """One problem of a benchmark.

    Args:
        id: The problem's id, unique within its task.
        data: The problem's row of the benchmark's data, in whatever shape the task needs.
    """

    id: str
    data: Mapping[str, Any]


@dataclass(frozen=True)
class Request:
    """A prompt, and the numbers of the samples that are still to be generated for it."""

    task: str
    problem_id: str
    prompt: Prompt
    samples: tuple[int, ...]
    turn: int = 1
    tools: Tools | None = None
    seed: int | None = None
    """The seed of its only sample, in place of the one that follows from the sample's id."""
    abandoned: Future[None] | None = field(default=None, compare=False)
    """Done once nobody waits for the answer. Its samples then end soon, in any way."""


FinishReason: TypeAlias = Literal["stop", "eos", "length", "context", "content_filter"]

Form: TypeAlias = Literal["continuation", "completion", "solution", "reply", "patch", "trial"]
"""What a sample's text is: a continuation of the prompt as it was sent; a completion of the
unstripped prompt, as in human-eval's files; a whole solution; a chat reply; a patch; or the name
of a trial's folder in Harbor's job."""
AGENT_FORMS = ("patch", "trial")
"""These are no reply. The steps of their episode hold its replies, tokens and cost."""

Ending: TypeAlias = Literal[
    "submitted", "max_steps", "max_cost", "max_malformed", "context", "content_filter", "output",
    "missing", "time", "time_waiting", "agent_error",
]  # fmt: skip
"""Why an agent's episode ended. Only `submitted` leaves a patch. `output` is a submission that was
too large to keep, and `missing` an instance that a file of predictions leaves out. A trial is
graded however it ends: also on `time`, perhaps while it waited for the model, or with an error."""


@dataclass(frozen=True)
class Completion:
    """One sample's text. A sample made by another tool has no finish reason and no counts.

    Args:
        task, problem_id, sample: The task's name, the problem's id and the sample's number.
        text: What the model wrote after any reasoning, cut before any stop string.
        finish_reason: "stop" string, "eos" token, "length" of the budget, a full "context", or a
            provider's "content_filter".
        prompt_tokens, completion_tokens: How many tokens went in and came out.
        form: Whether `text` is a "continuation", "completion", "solution", "reply", "patch" or
            "trial".
        token_ids: The generated ids without a final end token, if known. They are not stored.
        logprobs: If asked for, the log-probability of each of `token_ids`, from the raw logits.
            They are not stored.
        reasoning: What the model wrote before its answer, without the marks around it. None if it
            did not reason. If the reasoning never ended, `text` is empty.
        reasoning_tokens: How many of `completion_tokens` were reasoning, if known.
        served_by: What a server's reply said of its "model", "provider" and "fingerprint".
        turn: Which try of the sample this is, counted from 1. Only `turns` gives more than one.
        block_reason: What the provider said of a prompt or a reply that it blocked.
        tool_calls: The calls that the reply makes. They are no part of `text`.
        signed_reasoning: Reasoning that a provider has signed or encrypted, and wants back intact,
            as a JSON list.
        cached_tokens: How many of `prompt_tokens` a server read from its cache, if it says.
        cost: In dollars, as the server says or as `prices` give it.
        ending: For a patch or a trial, why its episode ended. Its `turn` is the number of steps,
            and the tokens and the cost are in those. An imported trial has its totals here.
        agent_seconds, waited_seconds: For a trial, its agent's time on the clock, and how much of
            that went to waiting for the model.
        published: Whether the sample passed, if the file that it came from says.
    """

    task: str
    problem_id: str
    sample: int
    text: str
    finish_reason: FinishReason | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    form: Form = "continuation"
    token_ids: tuple[int, ...] | None = field(default=None, compare=False, repr=False)
    logprobs: tuple[float, ...] | None = field(default=None, compare=False, repr=False)
    reasoning: str | None = None
    reasoning_tokens: int | None = None
    served_by: Mapping[str, str] | None = field(default=None, compare=False)
    turn: int = 1
    block_reason: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    signed_reasoning: str | None = field(default=None, repr=False)
    cached_tokens: int | None = field(default=None, compare=False)
    cost: float | None = field(default=None, compare=False)
    ending: Ending | None = None
    published: bool | None = None
    agent_seconds: float | None = field(default=None, compare=False, repr=False)
    waited_seconds: float | None = field(default=None, compare=False, repr=False)

    @property
    def id(self) -> SampleId:
        return SampleId(self.task, self.problem_id, self.sample)

    @property
    def message(self) -> dict[str, Any]:
        """The reply in OpenAI's form and with its reasoning, to append to the conversation."""
        return message_of(self).to_openai()


def message_of(reply: Completion) -> Message:
    reasoning, signed = reply.reasoning or None, reply.signed_reasoning
    return Message("assistant", reply.text, reply.tool_calls, None, None, reasoning, signed)


def total_of(replies: Iterable[Completion], count: str) -> Any:
    """The sum of a field such as `cost`. None unless there are replies, and each has it."""
    values = [getattr(reply, count) for reply in replies]
    return None if None in values or not values else sum(values)


class PythonNeeds(NamedTuple):
    """What a Python program needs besides an interpreter. Each set gets fork servers of its own.

    In `variables` and `readable`, `{prefix}` stands for the interpreter's folder.
    """

    preload: tuple[str, ...] = ()
    """Modules that a fork server imports once, so that no program pays for them."""
    variables: tuple[tuple[str, str], ...] = ()
    """Environment variables, as names and values."""
    readable: tuple[str, ...] = ()
    """Folders that the program may read."""
    writable: tuple[str, ...] = ()
    """Folders at which the program also sees its own. That needs namespaces."""


@dataclass(frozen=True)
class Program:
    """A candidate's code, and the trusted tests that judge it.

    In Python, `isolation` says whether `code` and `tests` share a process. The tests see the code's
    top-level names, except built-in names and those that `setup` defines. They can also call
    `report_answer(value)` and `report_base(passed)`, which fill in the `Outcome`, and `call_each`,
    which runs a function on many inputs. In other languages the two are joined into one file.

    Args:
        code: The untrusted code of the answer.
        tests: Trusted code that runs to its end only if the answer is right.
        language: The language of both.
        entry_point: A name that the tests always take from `code`, even if it is a built-in.
        setup: Trusted code that runs before the tests, such as a prompt's helper functions.
        script: Whether `code` reads standard input. It then runs only when the tests call
            `run_script(stdin)`, which returns what it printed.
        time_factor: Each call of the code gets the time limit, and all calls together get this
            multiple of it.
        oracle: A trusted program whose tests call `record(value)` for each expected value. It runs
            once and the values are cached. `tests` read them in order with `recorded()`.
        cases: For `Sandbox`, a list of `{"input": ..., "output": ...}` in place of `tests`: the
            standard input and output, or with an `entry_point` its arguments and its result.
            For built-in tasks, cases too large for `tests`, which get their number and then each
            from `recorded()`. Together they get the time limit of one for each. The object is
            hashable, can be iterated again, and has a `repr` that changes with its content.
        needs: For built-in tasks whose references are checked first. That check names any missing
            library, so here it is an error like any other.
        files: Relative paths with their texts, written to the program's folder beside
            `solution.py`, which holds `code`. They need Python and `shared` isolation.
    """

    code: str
    tests: str = ""
    language: str = "python"
    entry_point: str | None = None
    setup: str = ""
    script: bool = False
    time_factor: float = 1.0
    oracle: "Program | None" = None
    cases: Iterable[object] | None = field(default=None, kw_only=True)
    needs: PythonNeeds | None = field(default=None, kw_only=True)
    files: Mapping[str, str] | tuple[tuple[str, str], ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        """Keep a mapping of files as sorted pairs, so that equal programs hash alike."""
        if isinstance(self.files, Mapping):
            pairs = sorted(self.files.items(), key=lambda pair: str(pair[0]))
            object.__setattr__(self, "files", tuple(pairs))


Status: TypeAlias = Literal[
    "passed", "failed", "error", "syntax", "timeout", "memory", "output", "exited", "context"
]
"""How a sample ended. `context` means that the prompt did not fit, so no program ran."""


@dataclass(frozen=True)
class Outcome:
    """The result of running a program in the sandbox. `Verdict` describes the fields."""

    status: Status
    output: str = ""
    cpu_seconds: float = 0.0
    base_passed: bool | None = None
    answer: str | None = None
    tests_passed: int | None = None
    tests_total: int | None = None
    failed_tests: tuple[str, ...] = field(default=(), repr=False)
    touched_tests: tuple[str, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Verdict:
    """A sample's outcome, with the code that was run.

    Args:
        task, problem_id, sample: As in `Completion`.
        status: "passed", or how the program failed.
        output: The failing assertion or error, and the end of what the program printed.
        cpu_seconds: The CPU time that the program used.
        base_passed: For tests in two parts, whether the base part passed.
        answer: What the tests gave to `report_answer`, for a majority vote.
        code: The whole code of the answer.
        tests_passed, tests_total: How many of the tests passed, and how many there are, if known.
        program_sha256: Identifies the code and the tests that ran. Empty if nothing ran.
        program_code: What the line numbers in `output` refer to, if the task moved those of `code`.
        failed_tests: For a patch, the required tests that did not pass.
        touched_tests: The test files and `conftest.py` files that a patch changes.
        rewards: For a trial, the numbers that its verifier wrote, by name.
    """

    task: str
    problem_id: str
    sample: int
    status: Status
    output: str = ""
    cpu_seconds: float = 0.0
    base_passed: bool | None = None
    answer: str | None = None
    code: str = ""
    tests_passed: int | None = None
    tests_total: int | None = None
    program_sha256: str = field(default="", compare=False, repr=False)
    program_code: str = field(default="", compare=False, repr=False)
    failed_tests: tuple[str, ...] = field(default=(), repr=False)
    touched_tests: tuple[str, ...] = field(default=(), repr=False)
    rewards: Mapping[str, float] | None = field(default=None, hash=False, repr=False)

    @property
    def id(self) -> SampleId:
        return SampleId(self.task, self.problem_id, self.sample)

    @property
    def reward(self) -> float | None:
        """For a trial, the reward that decides its status."""
        return main_reward(self.rewards) if self.rewards else None


def main_reward(rewards: Mapping[str, float]) -> float:
    """The reward of that name, or else the lowest. A trial passes if it is at least 1."""
    return rewards.get("reward", min(rewards.values()))


@dataclass(frozen=True)
class CommandResult:
    """What a command in a workspace gave.

    Args:
        command: The command.
        exit_code: Its exit code, or -1 if it timed out.
        output: Its standard output and error, in the order in which it wrote them.
        timed_out: Whether it was ended at its time limit.
        seconds: How long it ran, on the clock.
        omitted: How many characters are left out at the middle of `output`, which was too long.
    """

    command: str
    exit_code: int
    output: str
    timed_out: bool = False
    seconds: float = field(default=0.0, compare=False)
    omitted: int = 0


@dataclass(frozen=True)
class Start:
    """The first `messages` of an earlier step's prompt and reply."""

    problem_id: str
    step: int
    messages: int


@dataclass(frozen=True)
class Step:
    """One step of a sample's episode. It holds only what is new since the step before.

    Args:
        reply: What the model wrote.
        verdict: How its program ended, once that has run.
        messages: What the model was newly told before it replied, such as feedback. A problem's
            first step has none, as its prompt is the problem's.
        seconds: How long the episode waited for the reply, if that is known.
        prompt_text: The whole prompt after the chat template. Only folders of format 1 hold it.
        start: What `messages` follow, if that is not all of the step before.
        tools: The tools on offer, if they differ from those of the step that this one follows.
        settings: For a request to `overt serve`, the values in force, each with its source.
        draw: For such a request, which sample of its prompt the reply is.
        commands: For an agent, what each command of the reply gave. A malformed reply has none.
    """

    reply: Completion
    verdict: Verdict | None = None
    messages: tuple[Message, ...] = ()
    seconds: float | None = field(default=None, compare=False)
    prompt_text: str | None = None
    start: Start | None = None
    tools: Tools | None = None
    settings: Mapping[str, Mapping[str, Any]] | None = None
    draw: int | None = None
    commands: tuple[CommandResult, ...] = ()

    @property
    def id(self) -> SampleId:
        return self.reply.id

    @property
    def number(self) -> int:
        """Counted from 1."""
        return self.reply.turn


class Unanswered(NamedTuple):
    """A step that a server or a workspace failed, with the cause. The sample stays pending."""

    sample: SampleId
    step: int
    message: str


@dataclass(frozen=True)
class RenderedPrompt:
    """The exact text that the model was given for a problem."""

    task: str
    problem_id: str
    text: str
