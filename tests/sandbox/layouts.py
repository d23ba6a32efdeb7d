"""Folders of tests for `double`, in the shapes that pytest users write. Each is (tests, files)."""

IMPORT = "import pytest\nfrom solution import double\n"
ONE_TEST = IMPORT + "def test_two():\n    assert double(2) == 4\n"
DECIDING = IMPORT + "def test_three():\n    assert double(3) == 6\n"
FIXTURE = "import pytest\n@pytest.fixture\ndef three():\n    return 3\n"
USES_FIXTURE = IMPORT + "def test_three(three):\n    assert double(three) == 6\n"

LAYOUTS = {
    "a fixture": (USES_FIXTURE + "def test_zero():\n    assert double(0) == 0", {
        "conftest.py": FIXTURE,
    }),
    "a fixture that imports the answer": ("def test_it(f):\n    assert f(3) == 6", {
        "conftest.py": IMPORT + "@pytest.fixture(scope='session')\ndef f():\n    return double",
    }),
    "a check in a teardown": (IMPORT + "def test_it(seen):\n    seen.append(double(3))", {
        "conftest.py": "import pytest\n@pytest.fixture\ndef seen():\n    yield (s := [])\n"
        "    assert s == [6]",
    }),
    "parameters from a hook and a data file": (
        IMPORT + "def test_it(x, y):\n    assert double(x) == y", {
        "data/cases.json": "[[0, 0], [2, 4], [5, 10]]",
        "conftest.py": "import json, pathlib\ndef pytest_generate_tests(metafunc):\n"
        "    path = pathlib.Path(__file__).parent / 'data/cases.json'\n"
        "    metafunc.parametrize('x,y', json.loads(path.read_text()))",
    }),
    "a hook that deselects": (DECIDING + "def test_never():\n    assert False", {
        "conftest.py": "def pytest_collection_modifyitems(items):\n    del items[1:]",
    }),
    "a hook that skips by mark": (
        DECIDING + "@pytest.mark.gpu\ndef test_never():\n    assert False", {
        "pytest.ini": "[pytest]\nmarkers = gpu\naddopts = -q -ra --strict-markers --tb=short",
        "conftest.py": "import pytest\ndef pytest_collection_modifyitems(items):\n"
        "    for item in items:\n        if 'gpu' in item.keywords:\n"
        "            item.add_marker(pytest.mark.skip)",
    }),
    "a hook that fails a report": (
        IMPORT + "def test_it(record_property):\n    record_property('got', double(3))", {
        "conftest.py": "import pytest\n@pytest.hookimpl(wrapper=True, tryfirst=True)\n"
        "def pytest_runtest_makereport(item, call):\n    report = yield\n"
        "    if call.when == 'call' and item.user_properties != [('got', 6)]:\n"
        "        report.outcome, report.longrepr = 'failed', 'not 6'\n    return report",
    }),
    "an option": (IMPORT + "def test_it(request):\n    x = request.config.getoption('x')\n"
        "    assert double(x) == 14", {
        "conftest.py": "def pytest_addoption(parser):\n    parser.addoption('--x', type=int)",
        "pyproject.toml": "[tool.pytest.ini_options]\naddopts = '--x=7'",
    }),
    "a plugin of its own": (USES_FIXTURE, {
        "conftest.py": "pytest_plugins = ['support.fixtures']",
        "support/__init__.py": "",
        "support/fixtures.py": FIXTURE,
    }),
    "packages with relative imports": (
        IMPORT + "from pkg.sub import want\ndef test_it():\n    assert double(3) == want(3)", {
        "pkg/__init__.py": "",
        "pkg/base.py": "from math import *\nFACTOR = int(pow(4, 0.5))",
        "pkg/sub/__init__.py": "from ..base import *\ndef want(x):\n    return FACTOR * x",
    }),
    "only files of tests": ("", {
        "test_a.py": ONE_TEST,
        "b_test.py": IMPORT + "class TestB:\n    def test_it(self):\n        assert double(3) == 6",
    }),
    "a conftest in a subfolder": (ONE_TEST, {
        "conftest.py": FIXTURE.replace("3\n", "100\n"),
        "tests/__init__.py": "",
        "tests/unit/__init__.py": "",
        "tests/unit/conftest.py": FIXTURE,
        "tests/unit/test_it.py": USES_FIXTURE,
    }),
    "ignored files": (DECIDING, {
        "conftest.py": "collect_ignore = ['test_old.py']",
        "test_old.py": "print 'Python 2'",
    }),
    "a source folder and importlib mode": ("", {
        "setup.cfg": "[tool:pytest]\npythonpath = . src\naddopts = --import-mode=importlib",
        "src/lib.py": "SIX = 6",
        "a/test_it.py": IMPORT + "import lib\ndef test_it():\n    assert double(3) == lib.SIX",
        "b/test_it.py": ONE_TEST,
    }),
    "other names for tests": (IMPORT + "def check_three():\n    assert double(3) == 6", {
        "tox.ini": "[pytest]\npython_functions = check_*",
    }),
    "tests inherited from a helper": ("from base import TestDouble", {
        "base.py": IMPORT + "class TestDouble:\n    def test_it(self):\n"
        "        assert double(3) == 6",
    }),
    "unittest with a main block": (
        "import unittest, solution\nclass T(unittest.TestCase):\n    def test_it(self):\n"
        "        self.assertEqual(solution.double(self.x), 6)\n"
        "if __name__ == '__main__':\n    unittest.main()", {
        "conftest.py": "import pytest\n@pytest.fixture(autouse=True)\ndef x(request):\n"
        "    request.cls.x = 3",
    }),
    "expected failures and a skipped file": (
        USES_FIXTURE + "@pytest.mark.xfail(strict=True)\ndef test_x():\n"
        "    assert double(1) == 1", {
        "conftest.py": FIXTURE,
        "test_extra.py": "import pytest\npytest.importorskip('no_such_library')",
    }),
    "pytest's own fixtures": (
        "import solution\ndef test_it(tmp_path, capsys, monkeypatch, cache):\n"
        "    monkeypatch.chdir(tmp_path)\n    print(solution.double(3))\n"
        "    assert capsys.readouterr().out == '6\\n'", {"notes.txt": ""}),
    "an import after the tests' own preparation": (
        "import importlib, os, sys\ndef test_it():\n    assert 'solution' not in sys.modules\n"
        "    first = importlib.import_module('solution').double\n"
        "    assert importlib.reload(sys.modules['solution']).double is not first\n"
        "    assert first(3) == 6", {"conftest.py": ""}),
    "a built-in patched for a helper": (
        IMPORT + "import ask\ndef test_it(monkeypatch):\n"
        "    monkeypatch.setattr('builtins.input', lambda: '3')\n"
        "    assert double(ask.number()) == 6", {
        "ask.py": "def number():\n    return int(input())",
    }),
    "the answer in a subprocess": (
        "import subprocess, sys\ndef test_it():\n"
        "    out = subprocess.check_output([sys.executable, 'cli.py'], text=True)\n"
        "    assert out == '6\\n'", {"cli.py": "import solution\nprint(solution.double(3))"}),
    "doctests": ("", {
        "pytest.ini": "[pytest]\naddopts = --doctest-modules",
        "test_none.py": "",
        "usage.py": '"""\n>>> double(3)\n6\n"""\nfrom solution import double',
    }),
    "files as Windows saves them": (
        IMPORT + "import candidate\ndef test_it():\n    assert double(candidate.X) == 6\n"
        "    assert open('é.txt', 'rb').read() == 'ü\\r\\n'.encode()", {
        "candidate.py": "\ufeffX = 1 + \\\r\n    2\r\n",
        "é.txt": "ü\r\n",
    }),
}  # fmt: skip
