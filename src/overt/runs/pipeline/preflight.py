"""Checks before a run starts that a task's tests can run, so that no answer is blamed for them."""

import ast
import re
import sys
from collections.abc import Iterable, Iterator

from overt.errors import InputError, MachineError
from overt.records import Problem, Program
from overt.runs.pipeline.driver import Scorer
from overt.sandbox.inside.python.modules import reading
from overt.sandbox.inside.python.outline import PYTEST_SETUP, called_name, is_main_guard, mark_tests
from overt.sandbox.program_files import check_files
from overt.settings.groups import ScoreSettings
from overt.tasks.builtin_task import BuiltinTask
from overt.tasks.extraction.python_source import parse, parse_prompt
from overt.tasks.own_file.row_files import is_for_pytest, is_test_file
from overt.tasks.task import Task

_IMPORT_SECONDS = 120.0
_IMPORTS_EACH = """
import importlib
for name in {names!r}:
    try:
        importlib.import_module(name)
    except Exception as error:
        report_answer(f"{{name}} {{type(error).__name__}}: {{error}}")
        break
"""
_NEEDS_PYTEST = re.compile(r"(?m)^class Test\w*(\(\))?:|^(async )?def test\w*\(\s*\w+\s*[,):]")


def check_tests(
    scorer: Scorer,
    task: Task,
    problems: Iterable[Problem],
    settings: ScoreSettings,
    importable: set[str] | None = None,
) -> None:
    """Raise if a problem has no test, or if the interpreter lacks a library that it needs.

    A caller that checks often passes `importable`, which keeps the libraries that were found.
    """
    if isinstance(task, BuiltinTask) or task.language != "python":
        return
    needed: dict[str, str] = {}
    for problem in problems:
        try:
            program = task.program(problem, task.context(problem))
        except Exception:  # A task may need a real answer to build its tests.
            continue
        try:
            check_files(program, settings.isolation)
        except InputError as error:
            raise InputError(f"{problem.id} of {task.name}: {error.message}", error.hint) from None
        if program.language == "python":
            of_tests = _libraries(program, f"{problem.id} of {task.name}") + _of_files(program)
            for module in _not_among_files(of_tests, program):
                needed.setdefault(module, f"the tests of {problem.id} in {task.name} need")
            for module in _not_among_files(_reference_libraries(task, problem), program):
                who = f"the reference solution of {problem.id} in {task.name}"
                needed.setdefault(module, f"{who}, like any right answer, may need")
    standard = sys.stdlib_module_names - {"tkinter", "turtle"} if settings.python is None else ()
    importable = set() if importable is None else importable
    unknown = (name for name in needed if name not in importable)
    if not (names := [name for name in unknown if name.partition(".")[0] not in standard]):
        return
    probe = Program("", _IMPORTS_EACH.format(names=names))
    limits = settings.model_copy(update={"timeout": _IMPORT_SECONDS, "isolation": "shared"})
    outcome = scorer.submit(probe, limits).result()
    if outcome.answer:
        name, _, reason = outcome.answer.partition(" ")
        raise MachineError(
            f"{needed[name]} {name}, which cannot be imported ({reason})",
            "install it, or pass --python with an interpreter that has it; "
            "tests import the answer itself as `solution`",
        )
    if outcome.status != "passed":
        raise MachineError(
            f"the tests of {task.name} need {', '.join(names)}, but importing them ended with "
            f"{outcome.status}: {outcome.output}",
            "raise --memory_mb, or pass --python with another interpreter",
        )
    importable.update(names)


def _of_files(program: Program) -> list[str]:
    """The modules that the program's files import, with pytest if they are for that."""
    files = dict(program.files)
    sources = (text for path, text in files.items() if path.endswith(".py"))
    modules = [name for text in sources for s in parse(text) or () for name in _imported(s.node)]
    return modules + ["pytest"] * any(map(is_for_pytest, files))


def _not_among_files(modules: list[str], program: Program) -> list[str]:
    return [name for name in modules if not reading.is_own_module(name, dict(program.files))]


def _reference_libraries(task: Task, problem: Problem) -> list[str]:
    try:
        code = task.reference(problem)
    except InputError:
        return []
    statements = parse(code) if "import" in code else None
    return [name for statement in statements or () for name in _imported(statement.node)]


def _libraries(program: Program, where: str) -> list[str]:
    """The modules that the tests, the setup and the prompt import. Refuse tests that cannot run."""
    tests = parse(program.tests)
    # Tests that hold the answer's text may parse only with a real answer.
    if tests is None:
        return []
    prompt = parse_prompt(program.code)
    statements = [*(s for s in prompt if s.is_import), *parse_prompt(program.setup), *tests]
    modules = [name for statement in statements for name in _imported(statement.node)]
    outline = mark_tests(ast.Module([s.node for s in tests], []), program.tests)
    has_tests = re.search(r"\btest\w*\s*[(=]|runTest", program.tests) or (
        outline.uncalled_check and program.entry_point
    )
    checks_itself = any(isinstance(node, ast.Assert) for s in prompt for node in ast.walk(s.node))
    in_files = any(is_test_file(path) for path in dict(program.files))
    left_to_pytest = program.files and reading.is_for_pytest(program.tests, in_files)
    if outline.idle and not (has_tests or checks_itself or in_files or left_to_pytest):
        raise InputError(
            f"the problem {where} has no test that would run",
            "write asserts, a unittest class, or functions whose names begin with test",
        )
    if outline.uncalled and not outline.statements and not outline.helpers:
        needs_pytest = _NEEDS_PYTEST.search(program.tests) or PYTEST_SETUP.search(program.tests)
        modules += ["pytest"] if needs_pytest and "TestCase" not in program.tests else []
    # A module that the tests name in a string is one that they write or fake.
    made = {
        "solution",
        "__main__",
        *re.findall(r"""["'/](\w+)(?:\.py["']|["']\s*[]:])""", program.tests),
    }
    return [name for name in modules if name.partition(".")[0] not in made]


def _imported(node: ast.AST) -> Iterator[str]:
    """What `node` is sure to import. An import under a condition or in a `try` is optional."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield node.module
    elif isinstance(node, ast.Call) and called_name(node) == "importorskip" and node.args:
        if isinstance(name := getattr(node.args[0], "value", None), str):
            yield name
    elif not isinstance(node, ast.Try | ast.If) or is_main_guard(node):
        for child in ast.iter_child_nodes(node):
            yield from _imported(child)
