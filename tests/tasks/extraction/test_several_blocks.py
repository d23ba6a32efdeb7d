"""Replies with drafts, examples and helpers. Plain Python runs the code that is extracted."""

import io
import json
from contextlib import redirect_stdout

import pytest

from overt.tasks.extraction.blocks import pick_block
from overt.tasks.extraction.other_languages import whole_program
from overt.tasks.extraction.python import python_answer


def blocks(*codes, tag="python"):
    return "Next:\n".join(f"```{tag}\n{code}\n```\n" for code in codes)


FIB = "def fib(n):\n    return n if n < 2 else fib(n - 1) + fib(n - 2)"
WRONG = "def fib(n):\n    return -1"
MEMO = (
    "def fib(n):\n    if n not in memo:\n        memo[n] = fib(n-1) + fib(n-2)\n    return memo[n]"
)
TABLE = "def fib(n):\n    return T[n]"
FILL = "for i in range(20):\n    T.append(T[-1] + T[-2])"
STEP = "def step(a, b):\n    return b, a + b"
BAD_STEP = "def step(a, b):\n    return a, b"
STEPS = (
    "def fib(n):\n    a, b = 0, 1\n    for _ in range(n):\n        a, b = step(a, b)\n    return a"
)
FIB_REPLIES = {
    "set-up before": blocks("memo = {}\nmemo[0] = 0\nmemo[1] = 1", MEMO),
    "set-up loop": blocks(f"T = [0, 1]\n{FILL}", TABLE),
    "set-up that prints": blocks(f"T = [0, 1]\n{FILL}\n    print(i)\n{TABLE}"),
    "set-up by a library": blocks("import heapq\nT = [0] * 10\nheapq.heappush(T, 55)", TABLE),
    "attribute": blocks(MEMO.replace("memo", "fib.memo") + "\nfib.memo = {0: 0, 1: 1}"),
    "a draft's set-up": blocks(
        f"memo = {{}}\nmemo[1] = 9\n{MEMO}", f"memo = {{0: 0, 1: 1}}\n{MEMO}"
    ),
    "an example's set-up": blocks("memo = {0: 0, 1: 1}", MEMO, "memo.clear()\nprint(fib(3))"),
    "a quoted line": blocks(f"memo = {{0: 0, 1: 1}}\n{MEMO}", "memo[n] = memo[n - 1]"),
    "helper drafts": blocks(BAD_STEP, STEP, STEPS),
    "helper after": blocks(STEPS, STEP),
    "helper of a draft": blocks(f"{STEP}\n{WRONG}", STEPS),
    "untagged final": blocks(WRONG) + blocks(FIB, tag=""),
    "lambda final": blocks(WRONG, "fib = lambda n: n if n < 2 else fib(n-1) + fib(n-2)"),
    "tilde final": f"{blocks(WRONG)}~~~python\n{FIB}\n~~~",
    "excerpt with a gap": blocks(FIB, "def fib(n):\n    ...\n    return a"),
    "signature": blocks(FIB, "def fib(n):"),
    "tests after": blocks(FIB, "def test_fib():\n    assert fib(1) == 9\ntest_fib()"),
    "draft with an open string": blocks('def fib(n):\n    """Open', f'{FIB}\n"""Done."""'),
    "fences in a string": blocks(f"DOC = '''\n```python\nfib(1)\n```\n'''\n{FIB}"),
    "one fence in a string": blocks(f'END = """\n```\n"""\n{FIB}', "print(fib(2))"),
    "fences in an unclosed block": f'```python\nDOC = """\n```\nx\n```\n"""\n{FIB}',
    "quotes in a comment": blocks(f'{WRONG}  # """', f'{FIB}  # """'),
    "list item": "10. ```python\n    " + FIB.replace("\n", "\n    ") + "\n    ```\n" + blocks("1"),
    "indented closing fence": f"```python\n{WRONG}\n    ```\nNo:\n{blocks(FIB)}",
    "HTML": f"<pre><code>{FIB}</code></pre>",
    "body with a helper": blocks(STEP, STEPS.partition("\n")[2]),
}


@pytest.mark.parametrize("name", FIB_REPLIES)
def test_a_function(name):
    names = {}
    exec(python_answer(FIB_REPLIES[name], 'def fib(n):\n    """Doc."""\n', "fib"), names)
    assert names["fib"](10) == 55


@pytest.mark.parametrize("body", ["xs.sort()", "xs[:] = sorted(xs)", "ys = xs\n    ys.sort()"])
def test_a_final_answer_that_returns_nothing(body):
    final = f"def srt(xs):\n    {body}"
    reply = blocks("def srt(xs):\n    xs.sort()\n    return xs", final)
    assert python_answer(reply, "", "srt") == final + "\n"


def test_a_draft_does_not_stand_in_for_a_broken_final_answer():
    broken = "def fib(n):\n    return (n +"
    assert python_answer(blocks(FIB, broken), "", "fib") == broken + "\n"


SUM = "n = int(input())\nprint(sum(int(input()) for _ in range(n)))"
SCRIPT_REPLIES = {
    "self-test": blocks(SUM, "values = [1, 2, 3]\nassert sum(values) == 6\nprint('ok')"),
    "long draft": blocks("# Multiply.\n" * 20 + "print(int(input()) * 9)", SUM),
    "sample run": blocks(SUM) + blocks("3\n1\n2\n3", "6", tag="") + blocks("python a.py", tag="sh"),
    "line taken out": blocks(f"{SUM}\nprint(0)", SUM),
    "pseudocode": blocks(SUM) + blocks("read the input, then print the sum", tag=""),
    "cut-off rewrite": f"{blocks(SUM)}Or:\n```python\nn = int(input())\nprint(n",
    "no fences": SUM,
}


@pytest.mark.parametrize("name", SCRIPT_REPLIES)
def test_a_script(name, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("3\n1\n2\n3\n"))
    with redirect_stdout(io.StringIO()) as printed:
        exec(python_answer(SCRIPT_REPLIES[name], "", None), {"__name__": "__main__"})
    assert printed.getvalue() == "6\n"


def test_functions_without_an_entry_point():
    names = {}
    reply = blocks(WRONG + "\n# Long.\n" * 30, FIB, "def test_it():\n    assert fib(1) == 9")
    exec(python_answer(reply, "", None), names)
    assert names["fib"](10) == 55


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("javascript", "/*\n{}\n*/"),
        ("cpp", 'auto s = R"(\n{}\n)";'),
        ("java", 'String s = """\n{}\n""";'),
        ("csharp", 'var s = @"\n{}\n";'),
        ("ruby", "=begin\n{}\n=end"),
        ("bash", "cat <<'EOF'\n{}\nEOF"),
        ("lua", "--[[\n{}\n]]"),
        ("julia", "#=\n{}\n=#"),
        ("haskell", "{{-\n{}\n-}}"),
    ],
)
def test_fences_in_other_languages_strings_and_comments(language, text):
    code = text.format("```text\nadd(1, 2)\n```") + "\nrest"
    assert pick_block(blocks(code, tag=language) + "Done.", language) == code + "\n"


ADD = "function add(x, y) {\n  return x + y;\n}"


def test_another_language_takes_the_final_answer_without_drafts_and_excerpts():
    draft, excerpt = "function add(x, y) {\n  return 0;\n}", "function add(x, y) {\n  // ...\n}"
    reply = blocks(draft, ADD, excerpt, "const x = 1;\nconsole.log(add(x, 2));", tag="js")
    code = whole_program(reply, "javascript", "function add(x, y){\n", "")
    assert code == ADD + "\n"


def test_a_short_correction_wins_in_a_task_of_another_language():
    draft = "function add(x, y) {\n" + "  x += 0;\n" * 30 + "}"
    assert pick_block(blocks(draft, ADD, "add(1, 2);", tag="js"), "javascript", "add") == ADD + "\n"


@pytest.mark.parametrize("folder", ["extraction", "fence-inside-code"])
def test_the_cases_through_the_command_line(overt_cli, cases, tmp_path, folder):
    samples, task = cases / folder / "samples.jsonl", cases / folder / "task.jsonl"
    overt_cli("score", samples, "--tasks", task, "--chat", "--timeout", "300", "--output", tmp_path)
    verdicts = map(json.loads, (tmp_path / "verdicts.jsonl").read_text().splitlines())
    assert [v["status"] for v in verdicts] == ["passed"] * len(samples.read_text().splitlines())
