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
from types import CodeType, ModuleType
from typing import Any, NoReturn

from overt.sandbox.inside.messages import PythonJob
from overt.sandbox.inside.python import guards, script, spawning
from overt.sandbox.inside.python.equality import Equality
from overt.sandbox.inside.python.failure_text import Source, Sources, brief, describe_refusal
from overt.sandbox.inside.python.ledger import Ledger, Returned
from overt.sandbox.inside.python.outline import SUITE, mark_tests, without_own_run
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
        sources, self._answer = self._lay_out()
        super().__init__(sources, job.stop_at_failure)
        self._of_setup: dict[str, Any] = {}
        self._of_code: dict[str, Any] = {}
        self._equality = Equality(self.sources)
        self._budget = Budget(job.seconds_per_call, lambda seconds: self.note(uncharged=seconds))
        self._input = b""
        self._trusted = _Trusted(vars(self._answer))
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
        spawning.modules["__main__"] = lambda: (
            [self._code] if self._job.script else self._main_of_children()
        )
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
        if (module := sys.modules[name]) is not self._answer:
            public = getattr(module, "__all__", None) or [n for n in vars(module) if n[0] != "_"]
            self._trusted.update({n: self._names[n] for n in public if n in self._trusted})

    def exit_now(self, function: Any, *arguments: Any) -> Any:
        """Turn the tests' own `os._exit` into an exit that can be reported."""
        if function is _exit and getpid() == self._pid:
            raise SystemExit(*arguments)
        return function(*arguments)

    def _lay_out(self) -> tuple[Sources, ModuleType]:
        """Say where the code, the setup and the tests are compiled, and where the code runs."""
        parts, offset = [], 0
        for text in (self._job.code, self._job.setup, self._job.tests):
            parts.append(source_of(text, self._path, offset))
            offset += parts[-1].text.count("\n") + 1
        return Sources(parts[0], parts[1], parts[2]), self._module

    def _main_of_children(self) -> list[CodeType]:
        """The script for a process started by `spawn`, which must not run the tests again."""
        setup, tests = parse(self.sources.setup), without_own_run(parse(self.sources.tests))
        before, after = (compile(t, self._path, "exec", dont_inherit=True) for t in (setup, tests))
        return [before, self._code, after]

    def _run(self) -> None:
        job, names, sources = self._job, self._names, self.sources
        with self._budget:
            tests_tree = parse(sources.tests)
            suite = self._prepare(tests_tree)
            # A first string must not replace the script's docstring, which is the code's.
            for tree in (self._setup_tree, tests_tree):
                if ast.get_docstring(tree) is not None:
                    del tree.body[0]
            setup_code = self._setup_code()
            self._write(f"{sources.code.text}\n{sources.setup.text}\n{sources.tests.text}")
            sys.modules["solution"] = self._module
        if not self._compile_code():
            return
        self._run_setup(setup_code)
        sys.modules[names["__name__"]] = self._module
        tests_code = self._tests_code(tests_tree, {"__name__"})
        if not job.script:
            self._load_code(names)
        if self._has_entry_point(names):
            suite.run(tests_code, self._of_code, job.entry_point)

    def _prepare(self, tests_tree: ast.Module) -> Suite:
        """Mark the tests, and install the helpers that they will call once they are rewritten."""
        outline = mark_tests(tests_tree, self.sources.tests.text)
        suite = Suite(self, self._module, outline, self._budget)
        self._setup_tree = parse(self.sources.setup)
        # Names that the tests themselves rebind or patch cannot be read from a table.
        binding = (node for node in tests_tree.body if not _is_annotation(node))
        self._loose = {self._job.entry_point or "", "super", *guards.bound_in(binding)}
        self._loose.update(guards.changed_by(tests_tree), guards.changed_by(self._setup_tree))
        self._known = {*self._trusted, *(name for name in _BUILTINS if name[0] != "_")}
        self._names["__builtins__"] = builtins
        _BUILTINS[SUITE], _BUILTINS[guards.RUN] = suite, self
        _BUILTINS[guards.TRUSTED], _BUILTINS[guards.BUDGET] = self._trusted, self._budget
        _BUILTINS[guards.EQUALITY] = self._equality
        return suite

    def _write(self, text: str) -> None:
        """Give the program what `python program.py` would: a file, and a folder to import from."""
        with open(self._path, "w", errors="replace") as file:  # noqa: PTH123
            file.write(text)
        sys.path.insert(0, self._path.rpartition("/")[0])

    def _compile_code(self) -> bool:
        """Compile the code, or else report why that fails."""
        code, setup = self.sources.code, parse(self.sources.setup)
        source: str | ast.Module = code.text
        try:
            if not self._job.script and (setup.body or "__name__" in code.text):
                guards.prepare_code(source := parse(code), setup)
            self._code = compile(source, code.file, "exec", dont_inherit=True)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            self.conclude("syntax", describe_refusal(error))
        return not self.status

    def _setup_code(self) -> CodeType:
        trusted = self._known | guards.bound_in(self._setup_tree.body)
        return self._guarded(self._setup_tree, self.sources.setup.file, trusted - self._loose)

    def _run_setup(self, setup_code: CodeType) -> None:
        exec(setup_code, vars(self._answer))
        self._of_setup = dict(vars(self._answer))
        self._trusted.update(
            {n: v for n, v in _BUILTINS.items() if n not in self._trusted}, **self._of_setup
        )

    def _tests_code(self, tree: ast.Module, also_trusted: set[str]) -> CodeType:
        trusted = self._known | {n for n in self._of_setup if not n.startswith("__")} | also_trusted
        flags = self._code.co_flags & __future__.annotations.compiler_flag
        with self._budget:
            return self._guarded(tree, self._path, trusted - self._loose, flags)

    def _guarded(
        self,
        tree: ast.Module,
        file: str,
        trusted: set[str],
        flags: int = 0,
        table: str = guards.TRUSTED,
    ) -> CodeType:
        guards.Guard(trusted, self._job.time_each_call, table).visit(tree)
        code: CodeType = compile(tree, file, "exec", flags, dont_inherit=True)
        return code

    def _load_code(self, names: dict[str, Any]) -> None:
        """Run the code's top level. Then restore the built-ins, and what tests use of the setup."""
        before, of_setup = dict(_BUILTINS), self._of_setup
        exec(self._code, names)
        for name, value in before.items():
            if (now := _BUILTINS.get(name, value)) is not value:
                names.setdefault(name, now)  # The code goes on seeing its own.
        _BUILTINS.update(before)
        kept = (self._loose | {"__name__"}) - {self._job.entry_point}
        names.update({name: of_setup[name] for name in kept & of_setup.keys()})
        self._of_code.update({n: v for n, v in names.items() if of_setup.get(n, _ABSENT) is not v})

    def _has_entry_point(self, names: dict[str, Any]) -> bool:
        """Report an entry point that the code does not define."""
        if (name := self._job.required_name) and name not in names:
            self.conclude("error", f"NameError: the code does not define {name}")
            return False
        return True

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


def source_of(text: str, file: str, offset: int = 0) -> Source:
    return Source(text.replace("\r\n", "\n").replace("\r", "\n"), file, offset)


def parse(source: Source) -> ast.Module:
    return ast.parse("\n" * source.offset + source.text, source.file)
