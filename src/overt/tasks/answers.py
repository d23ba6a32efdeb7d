"""The code of a sample under the settings `prefill` and `extractor`."""

import re

from overt.errors import ConfigError
from overt.records import Form, Problem
from overt.tasks.benchmark import as_sent
from overt.tasks.builtin.gsm import Gsm8k
from overt.tasks.extraction import published
from overt.tasks.extraction.python_source import parse
from overt.tasks.prompts import prefill_for, prefilled_answer, prompt_for
from overt.tasks.protocols.protocol import default_protocol
from overt.tasks.task import Task

_FENCE = re.compile(r"^[ \t]*+```++[ \t]*+(?P<language>[\w+#-]*+)[ \t\r]*+(?:\n|\Z)", re.M)
_FOR_PYTHON = {"evalplus": published.evalplus, "bigcodebench": published.bigcodebench}


def code_of(task: Task, problem: Problem, text: str, form: Form, extractor: str = "") -> str:
    """The whole code of a sample's answer, as `Task.code` gives it if no protocol applies.

    `extractor` replaces the task's setting. A whole solution is taken as it is under the task's
    own extractor, so that references and other tools' extracted code stay unchanged.
    """
    extractor = extractor or task.settings.extractor
    if form == "reply":
        return _from_reply(task, problem, text, extractor)
    if form == "continuation":
        code = _continued(task, problem, text)
    else:
        code = task.code(problem, text, form)
    if extractor == "default" or (form == "solution" and extractor == _own_extractor(task)):
        return code
    return code.strip() if extractor == "livecodebench" else _cut(task, problem, code, extractor)


def to_bigcode(task: Task, problem: Problem, text: str, form: Form) -> str:
    """Convert a sample to a string of bigcode-evaluation-harness's `generations.json`."""
    return code_of(task, problem, text, form) + _bigcode_ending(task)


def from_bigcode(task: Task, generation: str) -> str:
    """Convert a string of that harness's `generations.json` to a whole solution."""
    return generation.removesuffix(_bigcode_ending(task))


def _bigcode_ending(task: Task) -> str:
    return "\nprint(solution())" if isinstance(task, Gsm8k) else ""


def check_extractor(task: Task) -> None:
    """Refuse an extractor that cannot read the task's answers."""
    name, where = task.settings.extractor, task.settings.explain()["extractor"].where
    if name != "default" and task.metric == "none":
        why = f"{task.name} writes text and no code"
    elif name in _FOR_PYTHON and task.language != "python":
        why = f"it reads only Python, and {task.name} is in {task.language}"
    else:
        return
    raise ConfigError(f"extractor is {name} from {where}, but {why}", "pass --extractor default")


def _own_extractor(task: Task) -> str:
    protocol = default_protocol(task)
    values = protocol.layer(task, False).values if protocol else {}
    return str(values.get("extractor", "default"))


def _cut(task: Task, problem: Problem, text: str, extractor: str) -> str:
    if extractor == "ds1000":
        return published.ds1000(text)
    return _FOR_PYTHON[extractor](text, task.entry_point(problem))


def _continued(task: Task, problem: Problem, text: str) -> str:
    """The problem's code, the prefill and `text`, joined as the model saw them."""
    written = prefill_for(task, problem) + text
    code = task.code(problem, written, "continuation")
    if not task.settings.prompt_template:
        return code
    context, prompt = task.context(problem), str(prompt_for(task, problem, chat=False))
    start = context.strip()
    if not start or start not in prompt or code != as_sent(task, context) + written:
        return code
    after = prompt.rpartition(start)[2]
    as_seen = start + after + text
    # What a template adds after the problem's code may be prose, or the start of the answer.
    needed = task.language == "python" and parse(code) is None and parse(as_seen) is not None
    return (
        as_seen if needed or after.removesuffix(prefill_for(task, problem)).strip() == "" else code
    )


def _from_reply(task: Task, problem: Problem, reply: str, extractor: str) -> str:
    start = prefilled_answer(task, problem)
    fences, first = list(_FENCE.finditer(start)), _FENCE.search(reply)
    in_block = len(fences) % 2 == 1
    # A reply from elsewhere may be whole, so that it holds its start or opens its own block.
    if (start.strip() and reply.startswith(start)) or (in_block and first and first["language"]):
        start, in_block = "", False
    if extractor not in ("default", "livecodebench"):
        # These authors give their rule the model's text alone, which then starts inside the block.
        code_so_far = start[fences[-1].end() :] if in_block else start
        return _cut(task, problem, code_so_far + reply, extractor)
    whole = start + reply
    if in_block and "```" not in reply:  # A stop string has taken the closing fence.
        whole = whole.removesuffix("\n") + "\n```"
    if extractor == "livecodebench":
        return published.livecodebench(whole)
    return task.code(problem, whole, "reply")
