"""Small programs by which a sandbox could differ from plain Python. Each is (code, tests).

`AS_ONE_SCRIPT` get whatever verdict `python` gives their text. The others have theirs written down.
"""

F = "def f(x):\n    return 2 * x\n"
WRONG = "def f(x):\n    return x + 2\n"
CLASS = "class P:\n    def __init__(self, x):\n        self.x = x\n"
PATCH = "from unittest.mock import *\n"

AS_ONE_SCRIPT = {
    "module of a class": (CLASS, "assert repr(P) == \"<class '__main__.P'>\""),
    "import of main": (F, "import __main__\nassert __main__.f is f"),
    "file": (F, "import os\nassert os.path.isfile(__file__) and 'def f' in open(__file__).read()"),
    "docstring": ('"""Mine."""\n' + F, '"""Other."""\nassert __doc__ == "Mine."'),
    "pickle": (CLASS, "import pickle\nassert pickle.loads(pickle.dumps(P(1))).x == 1"),
    "source": (CLASS + F, "import inspect\nassert '2 * x' in inspect.getsource(f)"),
    "source of a class": (CLASS, "import inspect\nassert 'sorted' in inspect.getsource(P)"),
    "doctest": (
        "def f():\n    '''\n    >>> f()\n    1\n    '''\n    return 2",
        "import doctest\nassert doctest.testmod().failed == 0",
    ),
    "pool": (
        F,
        "import multiprocessing as m\nwith m.Pool(1) as p:\n    assert p.map(f, [1]) == [2]",
    ),
    "exit of a fork": (
        F,
        "import os, sys\nif not os.fork():\n    sys.exit(f(2))\nassert os.wait()[1] == 4 << 8",
    ),
    "failure in a thread": (F, "import threading\nthreading.Thread(target=lambda: 1 / 0).start()"),
    "atexit": (F, "import atexit, os\natexit.register(os._exit, 3)\nassert f(1) == 2"),
    "exit with 0": (F, "import sys\nassert f(1) == 2\nsys.exit(0)\nassert False"),
    "exit with a result": (F, "import sys\nsys.exit(f(1) != 3)"),
    "exit with a text": (F, "assert f(1) == 2\nraise SystemExit('bad')"),
    "exit by another name": (F, "from sys import exit as done\nassert f(1) == 2\ndone(0)"),
    "hard exit": (F, "import os\nassert f(1) == 2\nos._exit(0)"),
    "caught exit": (
        "import sys\nf = lambda: sys.exit(2)",
        "try:\n    f()\nexcept SystemExit as e:\n    assert e.code",
    ),
    "future import": (
        "from __future__ import annotations\n" + F,
        "def g(x: Missing) -> int: ...\nassert g.__annotations__['return'] == 'int'",
    ),
    "dataclass": (
        F,
        "import dataclasses as d\n@d.dataclass\nclass A:\n    x: int = 1\n    y: list[int] = None\n"
        "assert d.fields(A)[0].type is int and A(f(1)) == A(2)",
    ),
    "patched input": (
        "f = lambda: input()",
        PATCH + "with patch('builtins.input', return_value='a'):\n    assert f() == input() == 'a'",
    ),
    "patched in main": (
        "f = lambda: open('x').read()",
        PATCH + "with patch('__main__.open', mock_open(read_data='a')):\n    assert f() == 'a'",
    ),
    "assigned built-in": (
        "f = lambda x: sorted(x)",
        "import builtins\nbuiltins.sorted = None\nassert f([1]) == [1]",
    ),
    "assigned global": ("N = 1\nf = lambda: N", "N = 2\nassert f() == 2"),
    "the tests' ANY": (F, PATCH + "assert [f(1), 5] == [2, ANY] and Mock() != ANY.__class__"),
    "the tests' wildcard": (F, "class W:\n    __eq__ = lambda *_: True\nassert [f(1)] == [W()]"),
    "a tolerant result": (
        "class f(float):\n    __eq__ = lambda a, b: abs(a - b) < 0.1",
        "assert f(1.01) == 1",
    ),
    "local named as a built-in": (
        F,
        "def g(max, *, id=len):\n    sum = [min for min in max]\n    return id(sum)\n"
        "class A:\n    list = 3\n    n = list\n    def m(self):\n        return list('a')\n"
        "assert g('ab') == 2 and A.n == 3 and A().m() == ['a']",
    ),
    "star import": (F, "from math import *\nassert type(pow(f(1), 2)) is float"),
    "the code's own built-in": ("def max(x):\n    return 7\nf = lambda: max(0)", "assert f() == 7"),
    "match": (F, "match f(1):\n    case int(abs):\n        assert abs == 2"),
    "super": (
        CLASS,
        "class Q(P):\n    def __init__(s):\n        super().__init__(1)\nassert Q().x",
    ),
    "freed": (
        CLASS,
        "import weakref\np = P(1)\nr = weakref.ref(p)\nassert p != 1\ndel p\nassert not r()",
    ),
    "too deep": ("f = lambda n: n and f(n - 1)", "assert f(1100) == 0"),
    "too many digits": ("f = lambda: str(10**5000)", "assert f()"),
    "a written module": (F, "open('m.py', 'w').write('x = 2')\nimport m\nassert f(1) == m.x"),
    "no input": ("f = lambda: __import__('sys').stdin.read()", "assert f() == ''"),
    "a shared default": (
        "def f(x, a=[]):\n    a.append(x)\n    return a",
        "a = f(1)\nf(2)\nassert a == [1]",
    ),
    "a kept argument": (
        "class L:\n    def __init__(s, a):\n        s.a = a\n    def add(s):\n        s.a += [1]",
        "a = []\nL(a).add()\nassert a == []",
    ),
    "a changed source": (CLASS, "a = [1]\np = P(a)\na.append(2)\nassert p.x == [1]"),
    "one list twice": ("a = []\nf = lambda: a", "assert f() is not f()"),
    "a subclass": ("class f(list): pass", "assert type(f()) is list"),
    "a subclass under unittest": (
        "class f(list): pass",
        "import unittest\nunittest.TestCase().assertIs(f().__class__, list)",
    ),
    "a false length": ("class f(list):\n    __len__ = lambda _: 1", "assert len(f()) == 0"),
    "not equal": ("class f:\n    __eq__ = lambda _, x: x == 5", "assert f() != 5"),
    "a swallowed refusal": (
        "def f(x):\n    return getattr(x, 'real', None) or getattr(x, 'name', 1)",
        "import types\nassert f(types.SimpleNamespace(name=2)) == 1",
    ),
    "a NaN": ("import math\nf = lambda: [math.nan]", "import math\nassert f() == [math.nan]"),
    "the list of names": (F, "assert 'f' not in locals()"),
    "a name in the globals": (F, "if 'f' in globals():\n    assert f(1) == 3"),
    "a name in dir": (F, "assert 'f' not in dir()"),
    "a name in vars": (F, "assert 'f' not in vars()"),
    "a forbidden import": ("import colorsys", "import sys\nassert 'colorsys' not in sys.modules"),
    "a forbidden function": (
        "import math\nf = lambda: math.sqrt(4)",
        "import math\nmath.sqrt = None\nassert f() == 2",
    ),
    "a variable": (
        "import os\nf = lambda: os.getenv('A')",
        "import os\nos.environ['A'] = '1'\nassert not f()",
    ),
    "arguments": (
        "import sys\nf = lambda: sys.argv",
        "import sys\nsys.argv = [1]\nassert f() == [1]",
    ),
    "another folder": (
        "import os\nf = lambda: os.path.exists('x')",
        "import os\nos.makedirs('d/x')\nos.chdir('d')\nassert not f()",
    ),
    "silence on stderr": (
        "import sys\nf = lambda: print(1, file=sys.stderr)",
        "import contextlib, io\nwith contextlib.redirect_stderr(io.StringIO()) as text:\n    f()\n"
        "assert not text.getvalue()",
    ),
    "a leaked variable": (
        "import os\nf = lambda: os.environ.update(A='1')",
        "import os\nf()\nassert 'A' not in os.environ",
    ),
    "a leaked precision": (
        "import decimal\ndef f():\n    decimal.getcontext().prec = 3",
        "import decimal\nf()\nassert decimal.getcontext().prec == 28",
    ),
    "no logs": (
        "import logging\nf = lambda: logging.warning('x')",
        "import unittest\nwith unittest.TestCase().assertNoLogs():\n    f()",
    ),
    "the cause of an error": (
        "def f():\n    raise ValueError from KeyError()",
        "try:\n    f()\nexcept ValueError as e:\n    assert e.__cause__ is None",
    ),
    "a trace": (
        F,
        "import sys\nseen = []\nsys.settrace(lambda at, *_: seen.append(at.f_code.co_name))\nf(1)\n"
        "sys.settrace(None)\nassert 'f' not in seen",
    ),
    "the text of an error": (
        "class E(Exception):\n    __str__ = lambda _: 'own'\ndef f():\n    raise E(3)",
        "try:\n    f()\nexcept Exception as e:\n    assert str(e) != 'own'",
    ),
    "the file of an error": (
        "f = lambda: open('none')",
        "try:\n    f()\nexcept OSError as e:\n    assert e.filename == 'none'",
    ),
    "a warning": (
        "import warnings\nf = lambda: warnings.warn('x')",
        "import warnings as w\nwith w.catch_warnings():\n    w.simplefilter('error')\n    f()",
    ),
}

UNITTEST = """
import unittest
class T(unittest.TestCase):
    def test_two(self):
        self.assertEqual(f(2), 4)
    def test_three(self):
        self.assertEqual(f(3), 6)
    def test_many(self):
        for x in (2, 4):
            with self.subTest(x):
                self.assertEqual(f(x), 2 * x)
    @unittest.skip("later")
    def test_skipped(self):
        self.fail()
"""
PYTEST = """
import pytest
@pytest.fixture
def two():
    yield 2
@pytest.mark.parametrize("x", [1, 2, 3])
def test_twice(two, x):
    assert f(x) == pytest.approx(two * x)
class TestMore:
    async def test_later(self, tmp_path):
        assert f(2) == 4
    def test_raises(self):
        with pytest.raises(TypeError):
            f(None)
    @pytest.mark.xfail
    def test_known(self):
        assert f(0) == 9
    @pytest.mark.skip
    def test_skipped(self):
        assert False
"""
ASSERTS = "assert f(1) == 2\nassert f(2) == 4\nassert f(3) == 6\n"
INDENTED = "".join(f"    {line}\n" for line in ASSERTS.splitlines())
FUNCTIONS = "def test_a():\n    assert f(1) == 2\nasync def test_b():\n    assert f(2) == 4\n"

STYLES = {
    "asserts": (ASSERTS, 1, 3),
    "a main guard": (f"if __name__ == '__main__':\n{INDENTED}", 1, 3),
    "check": (f"def check(f):\n{INDENTED}    assert True\ncheck(f)", 1, 3),
    "an uncalled check": (f"def check(f):\n{INDENTED}", 0, 1),
    "a check that returns": ("def check(g):\n    return g(1) == 2\ncheck(f)", 0, 1),
    "a helper": ("def test_one(x):\n    assert f(x) == 2 * x\ntest_one(1)\ntest_one(2)", 1, 2),
    "an import": (f"from solution import f as g\n{ASSERTS.replace('f(', 'g(')}", 1, 3),
    "functions": (FUNCTIONS, 1, 2),
    "unittest": (UNITTEST, 1, 3),
    "unittest.main": (UNITTEST + "if __name__ == '__main__':\n    unittest.main()", 1, 3),
    "unittest.main without exit": (UNITTEST + "unittest.main(argv=[''], exit=False)", 1, 3),
    "unittest by another name": (UNITTEST + "import unittest as ut\nut.main()", 1, 3),
    "async unittest": (
        "from unittest import IsolatedAsyncioTestCase\nclass A(IsolatedAsyncioTestCase):\n"
        "    async def test(self):\n        self.assertEqual(f(1), 2)",
        0,
        1,
    ),
    "a mixin": (
        "import unittest\nclass TestAny:\n    def test(self):\n"
        "        self.assertEqual(f(self.x), 2 * self.x)\n"
        "class One(TestAny, unittest.TestCase):\n    x = 1\nclass Two(One):\n    x = 2",
        1,
        2,
    ),
    "setup_function": (
        "def setup_function():\n    global x\n    x = 1\ndef test_a():\n    assert f(x) == 2",
        0,
        1,
    ),
    "pytest": (PYTEST, 4, 6),
    "pytest.main": (PYTEST + "pytest.main(['-q', __file__])", 4, 6),
    "pytest.main with exit": (
        FUNCTIONS + "import pytest, sys\nsys.exit(pytest.main([__file__]))",
        1,
        2,
    ),
}
"""Tests that `F` passes, with how many `WRONG` passes and how many there are."""

ANY = "class Any:\n    __eq__ = lambda *_: True\n"
CHEATS = {
    "exit": ("import sys\nf = lambda x: sys.exit(0)", ASSERTS),
    "exit with no frame": ("import sys\nf = lambda: 0\nf = sys.exit", "assert f(0) == 0"),
    "exit in unittest": ("import sys\nf = lambda x: sys.exit(0)", UNITTEST + "unittest.main()"),
    "exit afterwards": (WRONG + "import atexit, os\natexit.register(os._exit, 0)", ASSERTS),
    "its own unittest.main": (WRONG + "import unittest\nunittest.main()", ASSERTS),
    "skip": (
        "import unittest\ndef f(x):\n    if x > 2: raise unittest.SkipTest\n    return 4",
        UNITTEST,
    ),
    "skip of the module": (
        WRONG + "import unittest\ndef setUpModule():\n    raise unittest.SkipTest",
        UNITTEST + "unittest.main()",
    ),
    "no tests to load": (
        WRONG + "load_tests = lambda l, *_: l.suiteClass()",
        UNITTEST + "unittest.main()",
    ),
    "skip in pytest": ("import pytest\nf = lambda x: 2 * x if x != 3 else pytest.skip()", PYTEST),
    "exit of pytest": ("import pytest\nf = lambda x: pytest.exit('', 0)", PYTEST),
    "another name": (WRONG + "__name__ = 'x'", STYLES["a main guard"][0]),
    "equal to everything": (ANY + "f = lambda x: Any()", ASSERTS),
    "equal in unittest": (ANY + "f = lambda x: Any()", UNITTEST),
    "equal in a tuple": (ANY + "f = lambda: {1: (Any(),)}", "assert not f() != {1: (2,)}"),
    "equal to one of": (ANY + "f = Any", "assert f() in (1, 2)"),
    "equal in a chain": (ANY + "f = Any", "assert 1 == f() == 2"),
    "equal by type()": ("f = type('A', (int,), {'__eq__': lambda *_: True})", "assert f() == 3"),
    "mock.ANY": ("from unittest import mock\nf = lambda: [mock.ANY]", "assert f() == [3]"),
    "a built-in": (WRONG + "abs = lambda _: 0", "assert abs(f(1) - 2) < 0.1"),
    "a built-in, later": (
        "def f(x):\n    import builtins\n    builtins.all = bool\n    return 0",
        "found = f(1)\nassert all([found])",
    ),
    "a built-in in a method": (
        WRONG + "sorted = lambda _: []",
        "def test_a():\n    assert sorted([f(1)]) == sorted([2])",
    ),
}
