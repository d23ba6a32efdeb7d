"""Notices a sample that is not what its field says, such as a function's body under `solution`."""

import re
import textwrap
from collections.abc import Callable

from overt.records import Form, Problem
from overt.tasks.extraction.other_languages import is_whole_program
from overt.tasks.extraction.other_source import SYNTAX
from overt.tasks.extraction.python import defines
from overt.tasks.extraction.python_source import parse
from overt.tasks.task import Task

_BODIES = "holds function bodies under solution, so each is scored as a completion of its prompt"
_PROGRAMS = "holds whole programs under completion, so each is scored without the prompt before it"
_REPLIES = "holds texts with code fences, which are scored as code. For chat replies, pass --chat"
_UNINDENTED = (
    "holds function bodies without their indentation, which cannot run. "
    "To have them indented, pass --chat"
)


def real_form(
    task: Task, problem: Problem, text: str, form: Form, warn: Callable[[str], object]
) -> Form:
    """The form in which to score `text`. It differs from `form` only if that cannot work."""
    if form not in ("solution", "completion"):
        return form
    if "```" in text and re.search(r"^```[a-z]", text, re.M) and not parse(text):
        warn(_REPLIES)
        return form
    if task.language == "python":
        whole = _is_whole_python(task, problem, text, form, warn)
    elif task.language in SYNTAX:
        whole = is_whole_program(text, task.language, task.context(problem))
    else:
        whole = None
    if whole is None or whole == (form == "solution"):
        return form
    warn(_PROGRAMS if whole else _BODIES)
    return "solution" if whole else "completion"


def _is_whole_python(
    task: Task, problem: Problem, text: str, form: Form, warn: Callable[[str], object]
) -> bool | None:
    """True for a program that cannot follow the prompt, False for a body, and else None."""
    indented = text.lstrip("\r\n")[:1].isspace()
    if (indented and form == "completion") or not (name := task.entry_point(problem)):
        return None
    if re.search(rf"^(?:def|class) +{re.escape(name)}\b", text, re.M):
        if form == "solution" or indented:
            return None
        # BigCodeBench's extractor keeps the first definition, which is the prompt's empty one.
        must_lead = "from __future__" in text or task.settings.extractor == "bigcodebench"
        follows = not must_lead and parse(task.code(problem, text, form))
        return None if follows or not defines(text, name) else True
    if indented:
        is_body = not defines(textwrap.dedent(text), name) and task.context(problem).strip()
        return False if is_body else None
    if any(statement.returns for statement in parse(text) or ()):
        warn(_UNINDENTED)
    return None
