"""Runs the tests in the examiner's process, and calls the code in the candidate's."""

import ast
import builtins
import io
import pickle
import re
import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from operator import getitem
from types import CodeType, FunctionType, ModuleType
from typing import Any, NoReturn, get_args

from overt.sandbox.inside.messages import SHARED_ADVICE, PythonJob
from overt.sandbox.inside.python.crossing import WATCHED_BUILTINS, CrossingWatch
from overt.sandbox.inside.python.failure_text import Source, Sources, brief
from overt.sandbox.inside.python.ledger import Ledger, Returned
from overt.sandbox.inside.python.outline import SUITE, Outline, mark_tests
from overt.sandbox.inside.python.precompile import precompiled
from overt.sandbox.inside.python.report import Report
from overt.sandbox.inside.python.script import main_module
from overt.sandbox.inside.python.suite import Suite
from overt.sandbox.inside.rpc.aliases import WatchedCopies
from overt.sandbox.inside.rpc.codec import CallCodec, load_plain
from overt.sandbox.inside.rpc.handles import CODE_FILE
from overt.sandbox.inside.rpc.link import Link
from overt.sandbox.inside.rpc.proxy import OPERATIONS, special_methods
from overt.sandbox.inside.rpc.remarks import Remark

_CLASS = re.compile(r"^class\s+(\w+)", re.MULTILINE)
_ASSIGNED = re.compile(r"^(\w+) *=", re.MULTILINE)
_MAY_NOT_CROSS = re.compile(r"\b__(?!init|name|main)[a-z]+__|\bnan\b")
_ATTRIBUTE_OPERATIONS = ("getattr", "setattr", "delattr")
_STATELESS = {
    *("__future__", "bisect", "collections", "functools", "heapq", "itertools", "math", "operator"),
    *("pytest", "re", "solution", "string", "sys", "typing", "unittest"),
}
_REMARKS = get_args(Remark)
_MANY_CALLS, _MANY_BYTES = 2000, 2**20


class _Names(dict[str, Any]):
    """The tests' builtins. A name that is missing here is looked up in the candidate's code."""

    look_up: Callable[[str], Any]

    def __missing__(self, name: str) -> Any:
        return self.look_up(name)


class SeparateRun(Link, Ledger):
    operations = OPERATIONS

    def __init__(self, job: PythonJob, report: Report, helpers: dict[str, Any]) -> None:
        self._module = main_module()
        self._namespace = vars(self._module)
        Link.__init__(self, self._namespace)
        texts = {CODE_FILE: job.code, "<setup>": job.setup, "<tests>": job.tests}
        code, setup, tests = (Source(text, file) for file, text in texts.items())
        Ledger.__init__(self, Sources(code, setup, tests), job.stop_at_failure)
        self.imported: set[str] = set()
        self._job = job
        self._stored = report
        self._stdout, self._stderr = sys.stdout, sys.stderr
        self._limits = _interpreter_limits()
        self._watched = WatchedCopies(self.handles, partial(Link.ask, self))
        self._calls = 0
        self._crossing = CrossingWatch()
        self._last_call: tuple[Any, ...] = ()
        self._unchecked: deque[bytes] = deque()
        self._names = _Names(vars(builtins), **helpers, **self.helpers())
        self._names.look_up = self._look_up
        for name in WATCHED_BUILTINS:
            del self._names[name]
        self._names.update(
            __import__=self._import, call_each=self._call_each, run_script=self._run_script
        )
        self._names["_run_batch"] = partial(self.ask, "run batch")
        self._namespace["__builtins__"] = self._names

    def run(self) -> None:
        job = self._job
        try:
            tests, outline = _compiled_tests(job.tests)
            suite = self._names[SUITE] = Suite(self, self._module, outline)
            code = precompiled(job.code, CODE_FILE) or job.code
            exec(_compiled_setup(job.setup), self._namespace)
            if (of_code := self._load(code)) is not None:
                suite.run(tests, of_code, job.entry_point)
        except BaseException as error:
            self.fail(error)
        self.conclude("passed")
        with suppress(Exception):
            self._stdout.flush()
        self._namespace.clear()

    def note(self, **facts: Any) -> None:
        self._stored.add(facts)

    def leave(self) -> NoReturn:
        self._stored.close(self._stdout)

    def can_go_on(self) -> bool:
        return not self._unchecked

    def before_fixture(self, name: str) -> None:
        self._crossing.fixture(name)

    def explain(self, status: str, detail: str) -> tuple[str, str]:
        if status in ("syntax", "no tests", "missing module"):
            return status, detail
        # These tests hand over inputs and compare outputs, so nothing else has to cross.
        by_cases = "cases" in self.expected
        if self._unchecked:
            detail += f"\nthe input was {brief(pickle.loads(self._unchecked[0]))}"
        elif status == "failed" and not by_cases:
            detail += self._describe_last_call()
        remarks = self.handles.remarks
        lost = remarks.get("lost") if by_cases else self._crossing.loss(remarks, self._job.tests)
        if lost:
            self.passed = 0
            self.count(0)
            return "error", f"{detail}\nThere is no verdict, because {lost}. {SHARED_ADVICE}."
        if status != "passed" and not by_cases and (why := self._suspicion(detail)):
            detail += f"\nThe cause may be that {why}. {SHARED_ADVICE}."
        return status, detail

    def _suspicion(self, detail: str) -> str:
        """What this run has shown that could make a failure differ from one in a single process."""
        if self.handles.remarks:
            return next(iter(self.handles.remarks.values()))
        if modules := sorted({name.partition(".")[0] for name in self.imported} - _STATELESS):
            return f"each process has its own {modules[0]}"
        if self._crossing.has_mocked:
            return "a patch does not reach the code"
        if special := _MAY_NOT_CROSS.search(detail):
            return f"{special[0]} may not work across processes"
        if self.status == "exited" and "SystemExit" in self._job.tests:
            return "the tests cannot catch an exit of the code's process"
        assigned = set(_ASSIGNED.findall(self._job.code)) & self._namespace.keys()
        hidden = "NameError" in detail or assigned - {self._job.entry_point}
        return "the code does not see the tests' names" if hidden else ""

    def ask(
        self, operation: str, *arguments: Any, on_item: Callable[..., None] | None = None
    ) -> Any:
        if operation == "call":
            self._last_call = ()
        if (limits := _interpreter_limits()) != self._limits:
            self._limits = limits
            super().ask("set limits", *limits)
        if watched := bool(self._watched.copies):
            self._watched.before_a_call()
        try:
            if operation != "call":
                return super().ask(operation, *arguments, on_item=on_item)
            return self._call(arguments)
        finally:
            if watched:
                self._watched.after_a_call()

    def take_remarks(self, remarks: Any, codec: CallCodec) -> None:
        kept, texts = remarks
        self._watched.watch(kept, codec.containers())
        for kind in _REMARKS:
            if kind in texts:
                self.handles.remark(kind, str(texts[kind])[:200])

    def perform(self, operation: str, arguments: tuple[Any, ...]) -> Any:
        """Serve the candidate's request. Most attributes are refused: they lead to the report."""
        if operation in _ATTRIBUTE_OPERATIONS:
            target, name = arguments[:2]
            is_open = type(target).__module__ == "__main__" or isinstance(target, io.IOBase)
            if not is_open or name.startswith("__"):
                if not (name.startswith("__") and callable(target)):
                    what = f"the attribute {name} of the tests' {type(target).__name__}"
                    self.handles.remark("lost", f"{what} cannot cross to the code")
                raise AttributeError(name)
        return super().perform(operation, arguments)

    def broken(self, error: Exception) -> NoReturn:
        self._last_call = ()
        if isinstance(error, EOFError):
            self.conclude("exited")
        status = "memory" if isinstance(error, MemoryError) else "error"
        self.handles.remark("lost", "a value could not be rebuilt in the tests' process")
        self.conclude(status, f"the code's answer could not be read: {brief(error)}")
        self.leave()

    def _load(self, code: str | bytes) -> dict[str, Any] | None:
        """Have the candidate run its code. Return its entry point, or None if the run is over."""
        job, name = self._job, self._job.required_name
        classes = [n for n in _CLASS.findall(f"{job.setup}\n{job.tests}") if n != job.entry_point]
        timing = (job.seconds_per_call, job.time_each_call)
        answer = self.ask("load", code, job.script, *timing, classes, name)
        if isinstance(answer, str):
            self.conclude("syntax", answer)
            return None
        shared, entry = answer
        self.handles.shared = set(classes).intersection(shared)
        if shared:
            self.handles.remark("object", f"each process has its own {min(self.handles.shared)}")
        if not name:
            return {}
        if type(entry) is int:
            entry = [self.handles.proxy_for([entry, "function", special_methods(FunctionType)])]
        if not (entry := entry or self.ask("look up", name)):
            self.conclude("error", f"NameError: the code does not define {name}")
            return None
        self._namespace[name] = entry[0]
        return {name: entry[0]}

    def _call(self, arguments: tuple[Any, ...]) -> Any:
        self._calls += 1
        if self._calls == _MANY_CALLS or (self._calls < _MANY_CALLS and self.traffic > _MANY_BYTES):
            self._calls = _MANY_CALLS
            self.note(heavy=True)
        if patched := self._crossing.patched():
            self.handles.remark("lost", f"the tests' change to {patched} does not reach the code")
        if sys.stdout is self._stdout and sys.stderr is self._stderr:
            result = super().ask("call", *arguments)
        else:
            result, printed, warned = super().ask("captured", *arguments)
            sys.stdout.write(printed)
            sys.stderr.write(warned)
        self._last_call = (*arguments[1:], result)
        return result

    def _import(self, name: str, *arguments: Any, **keywords: Any) -> ModuleType:
        self.imported.add(name)
        if name == "solution" and name not in sys.modules:
            solution = sys.modules[name] = ModuleType(name)
            vars(solution).update(__all__=[], __getattr__=self._solution_attribute)
        module = __import__(name, *arguments, **keywords)
        for imported in (name, name.partition(".")[0]):
            self._crossing.follow(imported)
        return module

    def _solution_attribute(self, name: str) -> Any:
        if name.startswith("__") or not (binding := self.ask("look up", name)):
            raise AttributeError(f"the code does not define {name}")
        return binding[0]

    def _look_up(self, name: str) -> Any:
        if name in WATCHED_BUILTINS:
            return self._names.setdefault(name, self._crossing.builtin(name))
        if not (binding := self.ask("look up", name)):
            raise KeyError(name)
        value, module = binding
        # Tests that rely on the code's imports get their own copy, which the code cannot alter.
        if name in sys.stdlib_module_names and f"{name}." in self._job.tests:
            # After `from datetime import datetime` the name is the module's member.
            standard = self._import(name)
            value = standard if module else getattr(standard, name, standard)
        elif module:
            with suppress(ImportError):
                self._import(module)
                value = sys.modules[module]
        if callable(value) or module:
            self._names[name] = value
        return value

    def _call_each(
        self,
        function: Any,
        inputs: list[bytes],
        seconds: Sequence[float],
        check: Callable[[int, Returned], None],
    ) -> None:
        """Call `function` on each pickled tuple of arguments, and `check(position, returned)`.

        A call may take the longer of its `seconds` and the time limit. The candidate runs ahead of
        the checks, which is what makes a thousand inputs cheap.
        """
        self._unchecked = deque(inputs)
        self.expect("cases", max(self.expected.get("cases", 0), self.passed + len(inputs)))

        def accept(returned: Returned) -> None:
            try:
                check(len(inputs) - len(self._unchecked), returned)
            except Exception as error:
                self.fail_case(error)
            else:
                self.count()
            self._unchecked.popleft()

        def accept_plain(item: tuple[bytes, float]) -> None:
            accept(Returned(lambda: load_plain(item[0]), item[1], item[0]))

        self.ask("queue", inputs, [max(self._job.seconds_per_call, s) for s in seconds])
        while self._unchecked:
            try:
                # The candidate streams its results, so it can be asked nothing else meanwhile.
                item = Link.ask(self, "drain", function, on_item=accept_plain)
            except Exception as error:
                accept(self.raised(error))
                continue
            if item:
                accept(Returned(partial(getitem, item, 0), item[1], None))

    def _run_script(self, stdin: str, piped: bool = False, before: str = "") -> str:
        status, output = self.ask("run script", stdin, piped, before)
        return self.script_output(status, output, self._job.seconds_per_call)

    def _describe_last_call(self) -> str:
        if not self._last_call:
            return ""
        arguments, keywords, result = self._last_call
        shown = [*map(brief, arguments), *(f"{k}={brief(v)}" for k, v in keywords.items())]
        return f"\nthe last call, with ({', '.join(shown)}), returned {brief(result)}"


def _interpreter_limits() -> tuple[int, int | None]:
    digits = getattr(sys, "get_int_max_str_digits", None)  # Missing before Python 3.10.7
    return sys.getrecursionlimit(), digits and digits()


@lru_cache(maxsize=512)
def _compiled_setup(source: str) -> CodeType:
    return compile(source, "<setup>", "exec", dont_inherit=True)


@lru_cache(maxsize=512)
def _compiled_tests(source: str) -> tuple[CodeType, Outline]:
    outline = mark_tests(tree := ast.parse(source, "<tests>"), source)
    return compile(tree, "<tests>", "exec", dont_inherit=True), outline
