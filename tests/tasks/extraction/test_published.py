"""The authors' extraction rules, against their own code and their published results."""

import gzip
import json
import os
import random

import pytest

from overt.tasks.extraction import longest_python, published
from overt.tasks.registry import load_tasks
from tests.support.evalplus_package import evalplus_module

pytestmark = pytest.mark.filterwarnings("ignore:invalid")

STEP = 1 if os.environ.get("OVERT_TEST_HEAVY") else 12
LINES = [
    *("def f(x):", "def g():", "async def f():", "class g:", "@dec", "def f(): return x  # c"),
    *("def f(x):\n    if x:\n        return g", "def f(x):\n    return x", "def g():\n    pass"),
    *("    return g()", "    return 1  # c", "    return x;", "\treturn x", "    return 2\r"),
    *("    # c", "# top", "  # half", "        # deep", "", "", "    ", "\r", "    pass"),
    *("x = 1", "x: int", "a, b = g", "g = [", "]", "x = {1: 2,", "3}", "x = \\", "s = 'é\\", "b'"),
    *('"""', '    """', "try:", "except E:", "else:", "if x:", "match x:", "    case 1: pass"),
    *("import os; import re", "from __future__ import annotations", "x = 1\rimport os"),
    *("```python", "```", "It's prose (really", "Hello", 'print "a"'),
]


def rows(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as lines:
        return [json.loads(line) for line in lines]


def test_evalplus_agrees_with_its_package_on_shuffled_lines():
    theirs, draw = evalplus_module("sanitize"), random.Random(0)
    for _ in range(3600 // STEP):
        text = "\n".join(draw.choices(LINES, k=draw.randint(1, 12)))
        assert longest_python.longest_python(text) == theirs.code_extract(text), text
        assert published.evalplus(text, "f") == theirs.sanitize(text, "f"), text


@pytest.mark.slow
def test_evalplus_agrees_with_its_package_on_real_replies(data_dir):
    theirs, folder = evalplus_module("sanitize"), data_dir / "generations"
    replies = [
        (row["responses"][0], row["entry_point"])
        for path in sorted(folder.glob("qwencoder480b-chat/*.jsonl"))
        for row in rows(path)
    ]
    for name in ("humaneval", "mbpp"):
        [task] = load_tasks([f"{name}plus"], [])
        for row in rows(folder / f"starcoder2-15b-instruct/{name}.jsonl"):
            if problem := task.find(row["task_id"]):
                text = f"{problem.data['prompt']}\n{row['completion']}"
                replies.append((text, problem.data["entry_point"]))
    harness = folder / "bigcode-harness-maxtext"
    for name in ("humaneval", "mbpp"):
        [task] = load_tasks([name], [])
        samples = json.loads((harness / f"{name}/generations_{name}.json").read_text())
        for problem, texts in zip(task.problems(), samples, strict=True):
            replies += [(text, task.entry_point(problem)) for text in texts]
    assert len(replies) == 1767
    for reply, name in replies[:: STEP * 2 - 1]:
        assert published.evalplus(reply, name) == theirs.sanitize(reply, name), reply


@pytest.mark.slow
def test_bigcodebench_gives_the_published_sanitized_solutions(data_dir):
    paths = sorted(data_dir.glob("bigcodebench/generations/*/*.jsonl.gz"))
    pairs = [row for path in paths for row in rows(path) if "raw_solution" in row]
    assert len(pairs) == 2576
    for row in pairs:
        assert published.bigcodebench(row["raw_solution"], "task_func") == row["solution"]


@pytest.mark.slow
def test_livecodebench_gives_the_published_code(data_dir):
    published_rows = rows(data_dir / "livecodebench/generations/qwen2.5-7b-instruct.jsonl.gz")
    assert published_rows
    for row in published_rows:
        assert list(map(published.livecodebench, row["output_list"])) == row["code_list"]


def test_evalplus_keeps_the_first_definition_and_drops_what_is_not_reached():
    reply = (
        "\x1b[1mTry:\n```python\ndef f():\n    return N\x1b[0m\nN = 1\nM = 2\nimport os\n"
        "def f():\n    return 2\nprint(f())\n```\nDone."
    )
    assert published.evalplus(reply, "f") == "import os\ndef f():\n    return N\nN = 1"


def test_only_bigcodebench_keeps_a_function_without_return():
    code = "import os\ndef f():\n    print(out)\nout = f\n"
    assert published.evalplus(code, "f") == "import os"
    assert published.bigcodebench(code, "f") == "import os\ndef f():\n    print(out)"


@pytest.mark.parametrize("junk", ["\0", "\ud800", "(" * 500, "x = " + "-" * 5000 + "1"])
def test_text_that_python_cannot_read_ends_a_run(junk):
    code = "def f():\n    return 1"
    assert published.evalplus(f"{junk}\n{code}\n{junk}\n", "f") == code


def test_the_parser_reads_a_long_reply_only_a_few_times(monkeypatch):
    sizes, parse = [], longest_python.syntax_tree
    monkeypatch.setattr(longest_python, "syntax_tree", lambda s: sizes.append(len(s)) or parse(s))
    code = "".join(f"def f{n}():\n    return {n}\n" for n in range(300))
    reply = "Let me think about it.\n\n- one more point\n" * 300 + f"```python\n{code}```"
    assert published.evalplus(reply, "f7") == "def f7():\n    return 7"
    assert sum(sizes) < 20 * len(reply)


@pytest.mark.parametrize(
    ("reply", "code"),
    [("```\na\n```\n```text\nb\nc\n``` done", "b\nc"), ("```python\na", ""), ("a", "")],
)
def test_livecodebench_takes_the_last_two_fences(reply, code):
    assert published.livecodebench(reply) == code


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ("<code>\n    a\n</code>\nb", "\n    a\n"),
        ("So:\n```python\na\n```\nb", "So:\n\na\n"),
        ("a\nEND SOLUTION\nb", "a"),
    ],
)
def test_ds1000_cuts_and_strips_nothing(reply, code):
    assert published.ds1000(reply) == code
