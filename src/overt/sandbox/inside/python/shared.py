"""Runs the code and its tests as one script, in the candidate's process."""
# Importing pathlib would make every fork slower.
# ruff: noqa: PTH108

import __future__

import ast
import builtins
import pickle
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from os import _exit, getpid, unlink
from time import process_time
from types import CodeType
from typing import Any, NoReturn

from overt.sandbox.inside.messages import PythonJob
from overt.sandbox.inside.python import guards, script
from overt.sandbox.inside.python.equality import Equality
from overt.sandbox.inside.python.failure_text import Source, Sources, brief, describe_refusal
from overt.sandbox.inside.python.ledger import Ledger, Returned
from overt.sandbox.inside.python.outline import SUITE, mark_tests
from overt.sandbox.inside.python.script_batch import run_batch
from overt.sandbox.inside.python.suite import Suite
from overt.sandbox.inside.python.timer import Budget
from overt.sandbox.inside.rpc.link import Link

_BUILTINS = vars(builtins)
_ABSENT = object()


class _Trusted(dict[str, Any]):
    """The built-ins, helpers and setup names as the tests see them, whatever the code rebinds."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace

    def __missing__(self, name: str) -> Any:
        """While the setup runs, its names are read where it puts them."""
        for names in (self._namespace, _BUILTINS):
            if name in names:
                return names[name]
        raise NameError(f"name {name!r} is not defined")


class SharedRun(Ledger):
    """One program. Its report goes to the examiner, which stores it."""

    def __init__(self, link: Link, job: PythonJob, has_values: bool) -> None:
        self._link, self._job, self._pid = link, job, getpid()
        self._module = script.main_module()
        self._names = vars(self._module)
        self._path = self._names["__file__"]
        parts, offset = [], 0
        for text in (job.code, job.setup, job.tests):
            parts.append(Source(text.replace("\r\n", "\n").replace("\r", "\n"), self._path, offset))
            offset += parts[-1].text.count("\n") + 1
        super().__init__(Sources(*parts), job.stop_at_failure)
        self._equality = Equality(self.sources)
        self._budget = Budget(job.seconds_per_call, lambda seconds: self.note(uncharged=seconds))
        self._input = b""
        self._trusted = _Trusted(self._names)
        self._trusted.update(self.helpers(), call_each=self._call_each, run_script=self._run_script)
        self._trusted["_run_batch"] = lambda texts: run_batch(
            self._code, job.seconds_per_call, texts
        )
        if has_values:
            self._trusted.update(recorded=self._recorded)
        self._builtins = dict(_BUILTINS)

    def note(self, **facts: Any) -> None:
        if getpid() == self._pid:
            self._link.send("item", facts)

    def leave(self) -> NoReturn:
        script.flush(sys.__stdout__, sys.__stderr__)
        _exit(0)

    def can_go_on(self) -> bool:
        return getpid() == self._pid and not self._input

    def explain(self, status: str, detail: str) -> tuple[str, str]:
        if status == "failed" and (sides := self._equality.unequal):
            detail += f"\n{brief(sides[0])} is not equal to {brief(sides[1])}"
        if self._input:
            detail += f"\nthe input was {brief(pickle.loads(self._input))}"
        return status, detail

    def run(self) -> None:
        ending = 0
        try:
            self._run()
        except BaseException as error:
            _BUILTINS.update(self._builtins)
            ending = script.exit_status(error) if isinstance(error, SystemExit) else 1
            self.fail(error)
        if getpid() != self._pid:  # A process that the program forked has reached the end.
            script.shut_down()
            _exit(ending or bool(self.status))
        if not self.status:
            self.note(ended=True)
            script.shut_down()
        _BUILTINS.update(self._builtins)
        with suppress(OSError):  # An empty folder lets the fork server keep its processes.
            unlink(self._path)
        self.conclude("passed")

    def timed(self, function: Any) -> Any:
        self._budget.restart()
        return function

    def trust_module(self, name: str) -> None:
        """Follow a `from name import *` of the tests, which may replace built-ins."""
        if (module := sys.modules[name]) is not self._module:
            public = getattr(module, "__all__", None) or [n for n in vars(module) if n[0] != "_"]
            self._trusted.update({n: self._names[n] for n in public if n in self._trusted})

    def exit_now(self, function: Any, *arguments: Any) -> Any:
        """Turn the tests' own `os._exit` into an exit that can be reported."""
        if function is _exit and getpid() == self._pid:
            raise SystemExit(*arguments)
        return function(*arguments)

    def _run(self) -> None:
        job, names, (code, setup, tests) = self._job, self._names, self.sources
        with self._budget:
            setup_tree, tests_tree = _parse(setup), _parse(tests)
            suite = Suite(self, self._module, mark_tests(tests_tree, tests.text), self._budget)
            # Names that the tests themselves rebind or patch cannot be read from a table.
            binding = (node for node in tests_tree.body if not _is_annotation(node))
            loose = {job.entry_point or "", "super", *guards.bound_in(binding)}
            loose.update(guards.changed_by(tests_tree), guards.changed_by(setup_tree))
            known = {*self._trusted, *(name for name in _BUILTINS if name[0] != "_")}
            setup_code = self._guarded(
                setup_tree, (known | guards.bound_in(setup_tree.body)) - loose
            )
            self._become_a_script(suite)
        try:
            self._code = self._compile_code(code, _parse(setup))
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            self.conclude("syntax", describe_refusal(error))
            return
        exec(setup_code, names)
        sys.modules[names["__name__"]] = self._module
        of_setup = dict(names)
        self._trusted.update(
            {n: v for n, v in _BUILTINS.items() if n not in self._trusted}, **of_setup
        )
        with self._budget:
            trusted = known | {n for n in of_setup if not n.startswith("__")} | {"__name__"}
            tests_code = self._guarded(tests_tree, trusted - loose, self._code.co_flags)
        if not job.script:
            self._load_code({n: of_setup[n] for n in (loose | {"__name__"}) & of_setup.keys()})
        of_code = {n: value for n, value in names.items() if of_setup.get(n, _ABSENT) is not value}
        if (name := job.required_name) and name not in names:
            self.conclude("error", f"NameError: the code does not define {name}")
        else:
            suite.run(tests_code, of_code, job.entry_point)

    def _become_a_script(self, suite: Suite) -> None:
        """Give the program what `python program.py` would: a file, and a folder to import from."""
        with open(self._path, "w", errors="replace") as file:  # noqa: PTH123
            file.write("\n".join(source.text for source in self.sources))
        sys.path.insert(0, self._path.rpartition("/")[0])
        sys.modules["solution"] = self._module
        self._names["__builtins__"] = builtins
        _BUILTINS[SUITE], _BUILTINS[guards.RUN] = suite, self
        _BUILTINS[guards.TRUSTED], _BUILTINS[guards.BUDGET] = self._trusted, self._budget
        _BUILTINS[guards.EQUALITY] = self._equality

    def _compile_code(self, code: Source, setup: ast.Module) -> CodeType:
        source: str | ast.Module = code.text
        if not self._job.script and (setup.body or "__name__" in code.text):
            guards.prepare_code(source := _parse(code), setup)
        return compile(source, self._path, "exec", dont_inherit=True)

    def _guarded(self, tree: ast.Module, trusted: set[Any], flags: int = 0) -> CodeType:
        guards.Guard(trusted, self._job.time_each_call).visit(tree)
        flags &= __future__.annotations.compiler_flag
        code: CodeType = compile(tree, self._path, "exec", flags, dont_inherit=True)
        return code

    def _load_code(self, kept: dict[str, Any]) -> None:
        """Run the code's top level. Then restore the built-ins, and the setup's names in `kept`."""
        before = dict(_BUILTINS)
        kept.pop(self._job.entry_point or "", None)
        exec(self._code, self._names)
        for name, value in before.items():
            if (now := _BUILTINS.get(name, value)) is not value:
                self._names.setdefault(name, now)  # The code goes on seeing its own.
        _BUILTINS.update(before)
        self._names.update(kept)

    def _run_script(self, stdin: str, piped: bool = False, before: str = "") -> str:
        seconds = self._job.seconds_per_call
        ending = script.run_script(self._code, seconds, stdin, piped, before)
        return self.script_output(*ending, seconds)

    def _recorded(self, again: bool = False) -> Any:
        return pickle.loads(self._link.ask("recorded", again))

    def _call_each(
        self,
        function: Any,
        inputs: list[bytes],
        seconds: Sequence[float],
        check: Callable[[int, Returned], None],
    ) -> None:
        """Call `function` on each pickled tuple of arguments, and `check(position, returned)`."""
        self.expected["cases"] = max(self.expected.get("cases", 0), self.passed + len(inputs))
        for position, (self._input, allowed) in enumerate(zip(inputs, seconds, strict=True)):
            arguments = pickle.loads(self._input)
            self._budget.restart(allowed)
            began = process_time()
            try:
                value = partial(self._equality.screen, function(*arguments))
                returned = Returned(value, process_time() - began, None)
            except Exception as error:
                returned = self.raised(error)
            try:
                with self._budget:
                    check(position, returned)
            except Exception as error:
                self.fail_case(error)
            else:
                self.count()
        self._input = b""


def _is_annotation(node: ast.stmt) -> bool:
    """Whether it only declares a name, as tests do for the helpers that they use."""
    return isinstance(node, ast.AnnAssign) and node.value is None


def _parse(source: Source) -> ast.Module:
    return ast.parse("\n" * source.offset + source.text, source.file)
