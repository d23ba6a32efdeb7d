"""Runs tests that are already in memory with pytest, which is imported only when it is used.

pytest reads no file here: the code can write in the folder, so a conftest.py there may be its own.
"""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack
from importlib import import_module
from types import ModuleType
from typing import Any

from overt.sandbox.inside.python.failure_text import Sources
from overt.sandbox.inside.python.ledger import Ledger

_UNUSED_PLUGINS = "cacheprovider faulthandler terminal threadexception unraisableexception"
_OPTIONS = [
    *("-c", os.devnull, "--rootdir=.", "--noconftest", "--assert=plain", "--capture=no"),
    *(f"-pno:{name}" for name in _UNUSED_PLUGINS.split()),
]
_OWN_FIXTURES = """
    capfd capfdbinary caplog capsys capsysbinary monkeypatch pytestconfig recwarn request self
    subtests tmp_path tmp_path_factory tmpdir tmpdir_factory
"""
SKIPS = ("Skipped", "XFailed", "SkipTest")
_OTHER_MARK = re.compile(r"\bmark\.(?!parametrize|skip|xfail|usefixtures|filterwarnings)|pytest_")


def replace_main(run_own: Callable[[list[str]], int]) -> None:
    """Send `pytest.main` on the script itself to `run_own`, with the options that choose tests."""
    pytest: Any = import_module("pytest")
    original = pytest.main

    def main(args: Any = None, plugins: Any = None) -> Any:
        words = list(map(str, args or ()))
        files = {os.path.basename(word) for word in words if word.endswith(".py")}  # noqa: PTH119
        if files - {sys.argv[0]}:
            return original(args, plugins)
        chosen = [words[at : at + 2] for at, word in enumerate(words) if word in ("-k", "-m")]
        return pytest.ExitCode(run_own([word for pair in chosen for word in pair]))

    pytest.main = main


def run(
    ledger: Ledger,
    names: Mapping[str, Any],
    tests: Mapping[str, Any],
    options: list[str],
    uncharged: AbstractContextManager[Any],
) -> None:
    """Run `tests`, with the fixtures among `names`, and count them in `ledger`."""
    module = ModuleType(names["__name__"])
    vars(module).update(names)
    if not _needs_plugins(ledger.sources.tests.text, names):
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    with ExitStack() as starting:
        starting.enter_context(uncharged)
        plugin = _plugin(ledger, module, tests, starting.close)
        import_module("_pytest.config").main(
            [*_OPTIONS, *options], [plugin, counting_plugin(ledger)]
        )
    if plugin.names is None:
        ledger.conclude("no tests", "pytest could not start")
    else:
        require_results(ledger, plugin.names)


def _needs_plugins(text: str, names: Mapping[str, Any]) -> bool:
    """Whether the tests may use a mark or fixture of an installed plugin. Loading those is slow."""
    parameters = re.findall(r"def test\w*\(([^)]*)", text)
    wanted = {word for listed in parameters for word in re.findall(r"(?:^|,)\s*(\w+)", listed)}
    varied = re.findall(r"\w+", " ".join(re.findall(r"parametrize\(\s*([^\n]*)", text)))
    return bool(_OTHER_MARK.search(text) or wanted.difference(names, varied, _OWN_FIXTURES.split()))


def _has_parameters_from_code(sources: Sources) -> bool:
    """Whether a name of the code gives parameters, so that a wrong answer can break collection."""
    defined = re.findall(r"(?m)^(?:def +|class +)?(\w+) *[(=:]", sources.code.text)
    parameters = re.findall(r"(?s)(?:parametrize\(|params=)(.*?)\bdef\b", sources.tests.text)
    return not set(defined).isdisjoint(re.findall(r"\w+", " ".join(parameters)))


def _plugin(
    ledger: Ledger, module: ModuleType, tests: Mapping[str, Any], started: Callable[[], None]
) -> Any:
    pytest: Any = import_module("pytest")

    class LoadedModule(pytest.Module):  # type: ignore[misc]
        def _getobj(self) -> ModuleType:
            return module

    class Plugin:
        names: list[str] | None = None

        @pytest.hookimpl(tryfirst=True)  # type: ignore[untyped-decorator]
        def pytest_collection(self, session: Any) -> bool:
            path, config = session.config.rootpath / sys.argv[0], session.config
            collected = session.genitems(LoadedModule.from_parent(session, path=path))
            items = [i for i in collected if re.split(r"::|\[", name_of(i))[0] in tests]
            config.hook.pytest_collection_modifyitems(session=session, config=config, items=items)
            session.items, session.testscollected = items, len(items)
            self.names = list(map(name_of, items))
            ledger.expect("named", len(ledger.results) + len(items))
            started()
            return True

        def pytest_collectreport(self, report: Any) -> None:
            if report.failed:
                status = "error" if _has_parameters_from_code(ledger.sources) else "no tests"
                ledger.conclude(status, f"pytest cannot collect the tests: {report.longrepr}")

    return Plugin()


def counting_plugin(ledger: Ledger) -> Any:
    """A plugin that counts each test's result in `ledger`."""
    pytest: Any = import_module("pytest")

    class Counter:
        error: BaseException | None = None
        """What was raised in the step that is reported next."""

        @pytest.hookimpl(tryfirst=True)  # type: ignore[untyped-decorator]
        def pytest_fixture_setup(self, fixturedef: Any) -> None:
            ledger.before_fixture(fixturedef.argname)

        def pytest_pyfunc_call(self, pyfuncitem: Any) -> bool | None:
            """Run an async test that no plugin has taken."""
            if not import_module("inspect").iscoroutinefunction(pyfuncitem.obj):
                return None
            arguments = {n: pyfuncitem.funcargs[n] for n in pyfuncitem._fixtureinfo.argnames}
            import_module("asyncio").run(pyfuncitem.obj(**arguments))
            return True

        @pytest.hookimpl(hookwrapper=True, tryfirst=True)  # type: ignore[untyped-decorator]
        def pytest_runtest_makereport(self, item: Any, call: Any) -> Iterator[None]:
            # pytest's own account of a failure is slow to make, and is not shown.
            item.repr_failure = item._repr_failure_py = lambda *_, **__: ""
            # Later hooks replace unittest's SkipTest, and so lose who raised it.
            raised = call.excinfo and call.excinfo.value
            yield
            self.error = raised or (call.excinfo and call.excinfo.value)

        def pytest_runtest_logreport(self, report: Any) -> None:
            """Count the report only here, since a conftest.py may have changed its outcome."""
            _count(ledger, name_of(report), report, self.error)

    return Counter()


def require_results(ledger: Ledger, names: list[str]) -> None:
    """Report a session that ended before each of the collected tests had a result."""
    if missing := [name for name in names if name not in ledger.results]:
        ledger.conclude("exit", f"pytest was stopped in {missing[0]}")


def name_of(node: Any) -> str:
    """The id of a test or of its report, without the file if that is the script itself."""
    return str(node.nodeid.removeprefix(f"{sys.argv[0]}::"))


def _count(ledger: Ledger, name: str, report: Any, error: Any) -> None:
    if type(error).__name__ == "FixtureLookupError" and not ledger.sources.from_code(error):
        ledger.conclude(
            "no tests", f"{name} needs the fixture {error.argname}, which is not defined"
        )
    if report.failed:
        ledger.fail(error or AssertionError(str(report.longrepr)), name)
        ledger.record(name, False)
    elif report.skipped and error is not None and type(error).__name__ in SKIPS:
        ledger.record_skip(name, error.__context__ if _is_converted(error) else error, None)
    elif report.when == "call":
        ledger.record(name, True)


def _is_converted(error: BaseException) -> bool:
    """Whether pytest raised this skip in place of unittest's, whose traceback tells the cause."""
    return type(error.__context__).__name__ == "SkipTest"
