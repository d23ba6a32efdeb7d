"""Right programs pass, however they are written and whatever layers the machine offers."""

import pytest

from tests.support.sandboxes import assert_passed, run, run_body

USES_THE_SYSTEM = {
    "files": """
        import mmap, os, pathlib, shutil, tempfile
        with tempfile.TemporaryDirectory() as folder:
            first = pathlib.Path(folder, "a")
            first.write_text(f"{a + b}  ")
            first.chmod(0o600)
            first.touch()
            shutil.copytree(folder, "copy")
            shutil.move("copy/a", "b")
            shutil.rmtree("copy")
        with open("b", "r+b") as file, mmap.mmap(file.fileno(), 0) as view:
            return int(view[:])
    """,
    "a database": """
        import sqlite3
        with sqlite3.connect(f"{a}.db") as base:
            base.execute("create table t (n)")
            base.executemany("insert into t values (?)", [(a,), (b,)])
            return base.execute("select sum(n) from t").fetchone()[0]
    """,
    "a pool of processes": """
        import multiprocessing
        with multiprocessing.Pool(2) as pool:
            return pool.apply(sum, [(a, b)])
    """,
    "an executor of processes": """
        from concurrent.futures import ProcessPoolExecutor
        global twice
        def twice(n):
            return 2 * n
        with ProcessPoolExecutor(2) as pool:
            return sum(pool.map(twice, (a, b))) // 2
    """,
    "shared values": """
        from multiprocessing import Process, Queue, Value
        total, queue = Value("i", a), Queue()
        def work():
            with total.get_lock():
                total.value += queue.get()
        child = Process(target=work)
        child.start()
        queue.put(b)
        child.join()
        return total.value
    """,
    "a child that it ends": """
        import subprocess
        with subprocess.Popen(["sleep", "600"]) as child:
            child.kill()
        return a + b + child.returncode + 9
    """,
    "another Python": """
        import subprocess, sys
        return int(subprocess.check_output([sys.executable, "-S", "-c", f"print({a} + {b})"]))
    """,
    "asyncio": """
        import asyncio
        return asyncio.run(asyncio.to_thread(sum, (a, b)))
    """,
    "an alarm": """
        import os, signal
        found = []
        signal.signal(signal.SIGALRM, lambda *_: found.append(a))
        signal.alarm(0)
        signal.raise_signal(signal.SIGALRM)
        os.kill(os.getpid(), 0)
        return found[0] + b
    """,
}
IN_ONE_PROCESS = {
    "the standard library": """
        import decimal, getpass, hashlib, locale, logging, mimetypes, platform, secrets, uuid
        locale.setlocale(locale.LC_ALL, "")
        logging.warning((uuid.uuid4(), secrets.token_hex(), hashlib.md5(), platform.system()))
        print(mimetypes.guess_type("a.txt"), getpass.getuser(), "\u00e9\u4e16")
        return decimal.Decimal(a) + b
    """,
    "NumPy": "import numpy\nreturn numpy.array([a, b]).sum()",
    "a thread that never ends": """
        import threading, time
        threading.Thread(target=time.sleep, args=[600]).start()
        return a + b
    """,
    "as deep as plain Python": "down = lambda n: n and down(n - 1)\nreturn a + b + down(997)",
    "deep recursion": """
        import resource, sys, threading
        most = resource.getrlimit(resource.RLIMIT_STACK)[1]
        resource.setrlimit(resource.RLIMIT_STACK, (most, most))
        sys.setrecursionlimit(10**6)
        threading.stack_size(2**28)
        down, found = lambda n: n and down(n - 1), []
        thread = threading.Thread(target=lambda: found.append(down(100_000)))
        thread.start()
        thread.join()
        return a + b + found[0]
    """,
    "100 MB of output": "for _ in range(50): print('x' * 2**20)\nreturn a + b",
    "closed output": "import os, sys\nsys.stdout.close()\nsys.stderr = None\nreturn a + b",
    "no input to read": "try:\n    input()\nexcept EOFError:\n    return a + b",
    "changed built-ins": "import builtins\nbuiltins.abs = builtins.sum = None\nreturn a + b",
    "a fraction": "from fractions import Fraction\nreturn Fraction(a + b)",
    "an enum": "import enum\nreturn enum.IntEnum('Sum', {'IT': a + b}).IT",
}
CALLS = {
    "a main guard": ("f = lambda: 1\nif __name__ == '__main__':\n    input()", "assert f() == 1"),
    "big integers": ("f = lambda n: n**2", "assert f(10**9000) == 10**18000"),
    "exact types": (
        "f = lambda x: x",
        """
        import collections, datetime
        for x in ((1, [2.0, {3}]), {(): b""}, True, None, -0.0, 1j, range(3), "\\ud800",
                  collections.Counter("aa"), collections.deque([1]), datetime.date(2020, 1, 2)):
            assert repr(f(x)) == repr(x)
        """,
    ),
    "the order of a set": (
        "f, g = tuple, lambda: {12, 13, 14, 15, 16}",
        """
        for x in ({12, 13, 14, 15, 16}, set(range(12, 17)), {8, 0, 16}, set("abcdefg")):
            assert f(x) == tuple(x)
        assert list(g()) == list({12, 13, 14, 15, 16})
        """,
    ),
    "a changed argument": (
        "def f(rows, extra):\n    rows[0].append(rows.pop())\n    extra['k'] = rows",
        """
        first, extra = [1], {}
        rows = [first, [2]]
        assert f(rows, extra=extra) is None
        assert rows == [[1, [2]]] and rows[0] is first and extra["k"] is rows
        """,
    ),
    "a change before an error": (
        "def f(xs):\n    xs.clear()\n    raise KeyError(1)",
        "xs = [1]\ntry:\n    f(xs)\nexcept KeyError:\n    xs.append(2)\nassert xs == [2]",
    ),
    "the argument as the result": (
        "same, inner, copy = lambda x: x, lambda x: [x[1]], list",
        "x = ['a', [2]]\nassert same(x) is x and inner(x)[0] is x[1] and copy(x) is not x",
    ),
    "a deep list": (
        "def f(n):\n    x = []\n    for _ in range(n):\n        x = [x]\n    return x",
        "x, n = f(5000), 0\nwhile x:\n    x, n = x[0], n + 1\nassert n == 5000",
    ),
    "a generator": ("def f():\n    yield from 'ab'", "assert list(f()) == ['a', 'b']"),
    "a callback": ("f = lambda g: g(2) + 1", "assert f(lambda n: n * 2) == 5"),
    "a match": ("import re\nf = lambda: re.match('a', 'ab')", "assert f() and f().end() == 1"),
    "its own classes": (
        """
        from dataclasses import dataclass
        @dataclass
        class Node:
            value: int
            next: object = None
        push = lambda node: Node(0, node)
        """,
        """
        head = Node(1)
        head.next = Node(2)
        assert push(head) == Node(0, Node(1, Node(2))) != head
        assert isinstance(push(head), Node) and push(head).next.next.value == 2
        """,
    ),
    "its own errors": (
        "class Odd(ValueError): pass\ndef f():\n    raise Odd('no')",
        "try:\n    f()\nexcept Odd as e:\n    seen = e\n    report_answer(e)\nassert seen.args",
    ),
    "captured output": (
        "f = lambda: print('hi')",
        """
        import contextlib, io
        with contextlib.redirect_stdout(io.StringIO()) as out:
            f()
        assert out.getvalue() == "hi\\n"
        """,
    ),
}


@pytest.mark.parametrize("case", USES_THE_SYSTEM)
def test_a_program_that_uses_the_system(each_sandbox, case):
    assert_passed(run_body(each_sandbox, USES_THE_SYSTEM[case]))


@pytest.mark.parametrize("case", IN_ONE_PROCESS)
def test_an_unusual_program(one_sandbox, case):
    assert_passed(run_body(one_sandbox, IN_ONE_PROCESS[case]))


@pytest.mark.parametrize("case", CALLS)
def test_values_cross_as_in_one_process(one_sandbox, case):
    assert_passed(run(one_sandbox, *CALLS[case]))
