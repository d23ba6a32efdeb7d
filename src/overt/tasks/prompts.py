"""A problem's prompt under the settings `prompt_template`, `examples` and `prefill`."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from overt.errors import ConfigError
from overt.reasoning.splitting import split_reasoning
from overt.records import Message, Problem, Prompt
from overt.settings.layers import as_json
from overt.tasks.benchmark import Benchmark, as_sent
from overt.tasks.builtin.livecodebench.task import LiveCodeBench
from overt.tasks.own_file.row_files import is_hidden
from overt.tasks.own_file.task import OwnFile
from overt.tasks.protocols.templates import Template

log = logging.getLogger(__name__)

_FROM_TASK: dict[str, Callable[[Benchmark, Problem], Any]] = {
    "task_id": lambda task, problem: problem.id,
    "language": lambda task, problem: task.language,
    "prompt": lambda task, problem: task.prompt(problem),
    "instruction": lambda task, problem: task.instruction(problem),
    "entry_point": lambda task, problem: task.entry_point(problem),
    "examples": lambda task, p: task.examples(p) if isinstance(task, LiveCodeBench) else (),
}
"""The fields that every problem has. One of the same name in its row of data wins."""

_ANSWER_OR_TESTS = re.compile(
    r"(?!example_|public_)(\w+_)?(solution|reference|answer|target|test|case|output)s?"
    r"(_list|_code)?|code|(test_)?patch|hints_text|eval_script|[A-Z]+_TO_PASS|input|base_input|plus_input|assertion|code_context"
)
"""The names under which benchmarks keep a reference solution, an answer or tests."""


def prompt_for(task: Benchmark, problem: Problem, chat: bool) -> Prompt:
    """The prompt that the backend gets, before any prefix and system prompt."""
    text, prefill = question_for(task, problem, chat), prefill_for(task, problem)
    if not chat:
        return text + prefill
    question = Message("user", text)
    return (question, Message("assistant", prefill)) if prefill else (question,)


def question_for(task: Benchmark, problem: Problem, chat: bool) -> str:
    """Return the text of the prompt, without its prefill."""
    if task.settings.prompt_template:
        return as_sent(task, _rendered(task, "prompt_template", problem))
    return own_prompt(task, problem, chat)


def own_prompt(task: Benchmark, problem: Problem, chat: bool) -> str:
    """Return the task's own instruction or prompt, without any template or prefill."""
    return as_sent(task, task.instruction(problem) if chat else task.prompt(problem))


def prefill_for(task: Benchmark, problem: Problem) -> str:
    """The start of the answer, which a completion's text does not repeat."""
    return _rendered(task, "prefill", problem) if task.settings.prefill else ""


def prefilled_answer(task: Benchmark, problem: Problem) -> str:
    """The part of a chat's prefill that belongs to the answer, and not to the reasoning."""
    return split_reasoning(prefill_for(task, problem)).answer if task.settings.prefill else ""


def fields_of(task: Benchmark) -> list[str]:
    """The names that a template can use on `task`."""
    own = (str(name) for problem in task.problems() for name in problem.data)
    return list(dict.fromkeys([*own, *_FROM_TASK]))


def check_templates(task: Benchmark) -> None:
    """Refuse what is wrong with the task's templates, as far as that shows without its data."""
    for setting in ("prompt_template", "prefill"):
        source = getattr(task.settings, setting) or ""
        Template(source, setting)
        if "\n" not in source and "\\n" in re.sub(r"\{[{%].*?[}%]\}", "", source[:2000]):
            log.warning(
                "%s holds a backslash and an n, which are sent as they are. "
                "For a newline in a shell, write $'...\\n...'",
                setting,
            )
    source = task.settings.prompt_template
    if not source or Template(source, "prompt_template").has_markup:
        return
    if os.path.isfile(source):  # noqa: PTH113
        raise ConfigError(
            f"prompt_template is the path {source}, but it must be the template itself",
            f'pass --prompt_template "$(cat {source})", or write it into a --protocol file',
        )
    if field := re.search(r"\{(\w+)\}", source):
        raise ConfigError(
            f"prompt_template holds {field[0]}, which is no field in Jinja",
            f"write {{{{ {field[1]} }}}}",
        )
    if not Template(task.settings.prefill or "", "prefill").names:
        log.warning("prompt_template uses no field, so every problem gets the same prompt")


def _rendered(task: Benchmark, setting: str, problem: Problem) -> str:
    """Return the template's text. All problems are rendered at once, as that starts a process."""
    if setting not in task._renderings:
        template, problems = Template(getattr(task.settings, setting), setting), task.problems()
        rows = [_values(task, p, template.names) for p in problems]
        texts = template.render_all(rows, fields_of(task))
        unset = "examples" in template.names and task.settings.examples is None
        if unset and not any(row["examples"] for row in rows):
            log.warning("%s uses examples, but %s has none; pass --examples", setting, task.name)
        task._renderings[setting] = dict(zip((p.id for p in problems), texts, strict=True))
        if leaked := [name for name in sorted(template.names) if _leaks(task, setting, name)]:
            log.warning(
                "%s shows the model %s: a reference solution or tests that the prompt of %s "
                "leaves out. The score will not compare with those from that prompt",
                setting,
                ", ".join(leaked),
                task.name,
            )
    text = task._renderings[setting][problem.id]
    if isinstance(text, ConfigError):
        raise ConfigError(f"{task.name}, problem {problem.id}: {text.message}", text.hint)
    return text


def _leaks(task: Benchmark, setting: str, field: str) -> bool:
    """Whether the template shows lines of a solution or tests that the task's prompts hide."""
    for problem in task.problems() if _ANSWER_OR_TESTS.fullmatch(field) or field == "files" else ():
        text = task._renderings[setting][problem.id]
        if isinstance(text, str) and field in problem.data:
            own, secret = task.prompt(problem) + task.instruction(problem), problem.data[field]
            if field == "files":
                files = task.table.row(problem).files if isinstance(task, OwnFile) else ()
                own += "".join(content for path, content in files if not is_hidden(path))
                secret = [content for path, content in files if is_hidden(path)]
            if any(line in text and line not in own for line in _lines(secret)):
                return True
    return False


def _lines(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _lines(item)
    else:
        yield from map(str.strip, str(value).splitlines())


def _values(task: Benchmark, problem: Problem, names: set[str]) -> dict[str, Any]:
    """Give the values of the fields `names`. The setting `examples` wins over any other."""
    fields = dict(problem.data)
    if task.settings.examples is not None:
        fields["examples"] = as_json(task.settings.examples)
    for name in names.intersection(_FROM_TASK).difference(fields):
        fields[name] = _FROM_TASK[name](task, problem)
    return {name: fields[name] for name in names & fields.keys()}
