"""The verdicts on both kinds of problem."""

import shutil

import pytest

from tests.support.livecodebench import DOUBLES, row, write_rows

GUARD = "if __name__ == '__main__':\n    "
SUM = "print(sum(map(int, {})))"
SCRIPTS = {
    # Each must add the numbers on its input's lines.
    "read": (SUM.format("sys.stdin.read().split()"), "passed"),
    "iterate": (SUM.format("sys.stdin"), "passed"),
    "bytes": (SUM.format("iter(sys.stdin.buffer.readline, b'')"), "passed"),
    "descriptor": (SUM.format("open(0)"), "passed"),
    "pipe": (
        "import os, stat\nassert stat.S_ISFIFO(os.stat(0)[0])\n" + SUM.format("stdin"),
        "passed",
    ),
    "measured": ("import os\n" + SUM.format("os.read(0, os.fstat(0)[6]).split()"), "passed"),
    "rest": ("print(int(input()) + sum(map(int, stdin.read().split())))", "passed"),
    "only-with-the-mock": ("input()\n" + SUM.format("stdin.read().split()"), "passed"),
    "global": (
        "t = 0\ndef add(n):\n    global t\n    t += int(n)\n[*map(add, stdin)]\nprint(t)",
        "passed",
    ),
    "rebinds-a-builtin": ("sum = sum(map(int, stdin))\nprint(sum)", "passed"),
    "preamble": (
        "print(reduce(add, map(int, deque(stdin)), pow(2, 1, 2) + floor(mean([0]))))",
        "passed",
    ),
    "future": ("from __future__ import annotations\n" + SUM.format("stdin"), "passed"),
    "guard": (GUARD + SUM.format("stdin"), "passed"),
    "exit": (SUM.format("stdin") + "\nsys.exit(3)\nprint(0)", "passed"),
    "thread": (
        "import threading\nthreading.Thread(target=lambda: " + SUM.format("stdin") + ").start()",
        "passed",
    ),
    "deep": ("def f(n):\n    return n and f(n - 1)\nf(40000)\n" + SUM.format("stdin"), "passed"),
    "leaves-state": ("sys.t = sum(map(int, stdin), getattr(sys, 't', 0))\nprint(sys.t)", "passed"),
    "closes-output": ("open(1, 'w').write(str(sum(map(int, stdin))))", "passed"),
    "hard-exit": ("import os\nprint(sum(map(int, stdin)), flush=True)\nos._exit(0)", "passed"),
    "nonlocal": (
        "e = 0\ndef f(n):\n    nonlocal e\n    e += int(n)\n[*map(f, stdin)]\nprint(e)",
        "passed",
    ),
    "decimal": ("print(f' {sum(map(int, stdin)):.2f} \\n')", "passed"),
    "no-tolerance": ("print(sum(map(int, stdin)) + 1e-9)", "failed"),
    "extra-line": (SUM.format("stdin") + "\nprint(0)", "failed"),
    "public-only": ("print(3)", "failed"),
    "fails-after-printing": (SUM.format("stdin") + "\n1 / 0", "error"),
    "loop": ("while True: pass", "timeout"),
    "syntax": ("print(", "syntax"),
    "empty": ("", "failed"),
}
METHOD = "class Solution:\n    seen = 0\n    def f(self, a: List[int], b):\n        "
FUNCTIONS = {
    # Each must append its second argument to its first.
    "method": (METHOD + "return a + [b]", "passed"),
    "function": ("def f(a, b):\n    return a + [b]", "passed"),
    "tuple": (METHOD + "return (*a, b)", "passed"),
    "prints": (METHOD + "print(a)\n        return a + [b]", "passed"),
    "one-instance": (
        METHOD + "self.seen += 1\n        return a + [b] * (self.seen == len(a))",
        "passed",
    ),
    "shadows": ("list = map = loads = None\n" + METHOD + "return (*a, b)", "passed"),
    "guard": (METHOD + "return a + [b]\n" + GUARD + "input()", "passed"),
    "public-only": (METHOD + "return [1, 'x']", "failed"),
    "inner-tuple": (METHOD + "return a + [b if b == 'x' else tuple(b)]", "failed"),
    "misnamed": ("class Solution:\n    pass", "error"),
    "loop": (METHOD + "while True: pass", "timeout"),
}


@pytest.mark.parametrize("isolation", ["separate", pytest.param("shared", marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["scripts", "functions"])
def test_verdicts(score, tmp_path, kind, isolation):
    programs, cases = {
        "scripts": (SCRIPTS, ([("1\n2\n", "3\n")], [("10\n20\n30", "60"), ("4", "4")])),
        "functions": (
            FUNCTIONS,
            ([('[1]\n"x"', '[1, "x"]')], [("[1, 2]\n[3]", "[1, 2, [3]]")], "f"),
        ),
    }[kind]
    write_rows(tmp_path, [row(id, *cases) for id in programs])
    codes = {id: code for id, (code, _) in programs.items()}
    result = score(codes, "--timeout", 0.2, "--isolation", isolation)
    assert result.statuses == {id: status for id, (_, status) in programs.items()}


def test_the_public_task_runs_no_private_test_and_says_so(score, tmp_path):
    write_rows(tmp_path, [row("a"), row("b", public=[])])
    result = score({"a": "print(2)", "b": DOUBLES}, task="livecodebench-public@v1")
    assert result.statuses == {"a": "passed", "b": "error"}
    assert "no leaderboard score" in result.out
    assert "No answer can pass b, for lack of a public test" in result.out
    result = score({"a": "print(2)", "b": DOUBLES}, output="all")
    assert result.statuses == {"a": "failed", "b": "passed"}
    assert "no leaderboard score" not in result.out


@pytest.mark.slow
def test_cases_of_many_megabytes_and_long_numbers_pass(score, tmp_path):
    lines, numbers, digits = "123456789\n" * 2_000_000, str([10**9] * 1_000_000), "7" * 40_000
    rows = [
        row("script", private=[(lines, lines)], public=[]),
        row("function", [], [(numbers, numbers), (digits, digits)], "f"),
    ]
    write_rows(tmp_path, rows)
    result = score({"script": "print(stdin.read())", "function": "def f(a):\n    return a"})
    assert set(result.statuses.values()) == {"passed"}


def test_the_time_limit_is_for_each_case(score, tmp_path):
    write_rows(tmp_path, [row("a", private=[("5\n", "10\n")] * 11)])
    busy = "import time\nwhile time.process_time() < 0.02: pass\n"
    assert score({"a": busy + DOUBLES}, "--timeout", 0.15).statuses == {"a": "passed"}


def test_the_real_private_tests_of_one_problem_are_run(score, data_dir, tmp_path):
    shutil.copy(data_dir / "livecodebench/private-sample/test.jsonl", tmp_path)
    right = "for s in stdin.read().split()[1:]:\n    print('NO' if s in ('bca', 'cab') else 'YES')"
    memorised = "print('YES\\nYES\\nYES\\nNO\\nNO\\nYES')"
    assert score({"1873_A": right}).statuses == {"1873_A": "passed"}
    assert score({"1873_A": memorised}, output="b").statuses == {"1873_A": "failed"}
