import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from overt.tasks.extraction.blocks import pick_block
from overt.tasks.extraction.python import python_answer
from tests.support.scoring_tasks import load, wrong_verdicts

RIGHT = "def add(a, b):\n    return a + b\n"
WRONG = "def add(a, b):\n    return a - b\n"


def fenced(code, tag="python"):
    return f"```{tag}\n{code}```\n"


RIGHT_REPLIES = [
    # Fences
    f"~~~python\n{RIGHT}~~~",
    f"````python\n{RIGHT}````",
    f'```python title="add.py"\n{RIGHT}```',
    f"Here it is: ```python\n{RIGHT}```",
    f"```python\n{RIGHT.strip()}```\nDone.",
    f"{RIGHT.strip()}```\nDone.",
    "Use ```def add(a, b): return a + b``` for it.",
    "1. Write:\n   ```python\n   def add(a, b):\n       return a + b\n   ```\n2. Run it.",
    f"Thinking.\n```\nAnd the answer:\n{fenced(RIGHT)}",
    fenced(RIGHT, "plaintext"),
    fenced('def add(a, b):\n    """\n    ```\n    add(1, 2)\n    ```\n    """\n    return a + b\n'),
    'def add(a, b):\n    """\n    ```\n    add(1, 2)\n    ```\n    """\n    return a + b\n',
    f"[PYTHON]\n{RIGHT}[/PYTHON]",
    f"<code>{RIGHT}</code>",
    # No fences
    f"Here's the function:\n\n{RIGHT}\nIt's simple.\n\nExample: add(1, 2)\nOutput:\n3",
    f" {RIGHT}",
    f"{RIGHT.strip()}<|im_end|>",
    "def add(a, b):\n    answer = a + b\n    [code] = [answer]\n    return code",
    "So:\nimport functools\n@functools.cache\ndef add(\n    a, b\n):\n    return a + b\nDone now.",
    # Bodies
    "return a + b",
    fenced("total = a\nfor _ in range(1):\n    total += b\nreturn total\n"),
    "total = a + b\n    return total",
    "    add = a + b\n    return add\n\nprint(add(1))",
    "```python\n\treturn a + b\n```",
    # Several blocks
    f"{fenced(WRONG)}That subtracts. Corrected:\n{fenced(RIGHT)}",
    fenced(RIGHT) + "The signature is\n" + fenced("def add(a, b):\n    ...\n"),
    fenced(RIGHT) + "Or:\n```python\ndef add(a, b):\n    return a",
    fenced(RIGHT) + fenced("from solution import add\nassert add(1, 1) == 2\n"),
    fenced(RIGHT) + fenced("add = add(1, 2)\n"),
    fenced("import operator\nZERO = 0\n")
    + fenced("def plus(a, b):\n    return operator.add(a, b) + ZERO\n")
    + fenced("def add(a, b):\n    return plus(a, b)\n"),
    fenced("def add(a, b):\n    return plus(a, b)\n") + fenced("plus = lambda a, b: a + b\n"),
    # What surrounds the answer
    fenced(f"{RIGHT}assert add(1, 1) == 3\n"),
    fenced(f"{RIGHT}x = int(input())\ny = x + 1\nfor i in range(y):\n    print(add(i, y))\n"),
    fenced(f"{RIGHT}def main():\n    add(input(), 1)\nmain()\n"),
    fenced(f"{RIGHT}import unittest\nunittest.main()\n"),
    fenced(f"{RIGHT}\n>>> add(1, 2)\n3\n"),
    f"```python\n{RIGHT}\nprint(add(1,",
    fenced(f"from __future__ import annotations\n{RIGHT}"),
    fenced("T = []\nfor i in range(9):\n    T.append(i)\ndef add(a, b):\n    return T[a + b]\n"),
    fenced(f"import functools\n{WRONG}add = functools.cache(lambda a, b: a + b)\n"),
    # Reasoning
    f"{fenced(WRONG)}No.</think>Here:\n{fenced(RIGHT)}",
    f"<think>\n{fenced(WRONG)}</think>```python\n{RIGHT}```",
    f"[THINK]{fenced(WRONG)}[/THINK]{RIGHT}",
    fenced('def add(a, b):\n    tag = "</think>"\n    return a + b\n'),
]
WRONG_REPLIES = [
    f"{fenced(RIGHT)}On second thoughts:\n{fenced(WRONG)}",
    f"{fenced(RIGHT)}Hm.</think>\nI cannot do it.",
    f"Sure.\n<think>\n{fenced(RIGHT)}",
    fenced(RIGHT.replace("add", "plus")),
    fenced("def add(a, b):\n    return a +\n"),
    "```python\ndef add(a, b):\n    total = a + b\n    return (total",
    fenced("if __name__ == '__main__':\n    add = 3\n"),
    "(" * 5000,
    "\0",
]


@pytest.fixture
def add_task(cases):
    return load(str(cases / "add-task.jsonl"))


def test_the_shared_cases(add_task, cases):
    rows = map(json.loads, (cases / "chat-replies.jsonl").read_text().splitlines())
    expected = {row["completion"]: row["passes"] for row in rows}
    assert wrong_verdicts(add_task, add_task.find(0), "reply", expected) == []


def test_other_shapes_of_reply(add_task):
    expected = dict.fromkeys(RIGHT_REPLIES, True) | dict.fromkeys(WRONG_REPLIES, False)
    assert wrong_verdicts(add_task, add_task.find(0), "reply", expected) == []


def test_a_reply_may_rely_on_the_imports_and_helpers_of_the_prompt():
    context = (
        "from typing import List\n\ndef one():\n    return 1\n\ndef f(xs: List):\n    'Doc.'\n"
    )
    code = python_answer(fenced("def f(xs: List):\n    return one()\nf([])\n"), context, "f")
    assert code == (
        "from typing import List\n\ndef one():\n    return 1\n\n\n"
        "def f(xs: List):\n    return one()\n"
    )


def test_a_script_is_taken_whole_and_not_an_excerpt_of_it():
    script = "def main():\n    print(int(input()) * 2)\n\nif __name__ == '__main__':\n    main()\n"
    reply = fenced(script) + "It reads with\n" + fenced("int(input())\n") + fenced("4\n", "")
    assert python_answer(reply, "", None) == script


def test_another_language_goes_by_the_tag_and_the_name():
    code = "function add(a, b) {\n  return a + b;\n}\n"
    reply = fenced("npm install left-pad right-pad\n", "sh") + fenced(code, "js")
    assert pick_block(reply + fenced("add(1, 2);\n", "js"), "javascript", "add") == code


PIECES = [
    *("```", "```python", "~~~", "<think>", "</think>", "\n", "\r", "\f", "    ", "\t", '"""', "é"),
    *(
        "def add(a, b):",
        "return a",
        "add = 1",
        "add(1)",
        "@add",
        "if __name__:",
        "(",
        ";",
        "\ud800",
    ),
    *("import add", "class add: pass", "del add", "\\"),
]


@settings(max_examples=300, deadline=None, database=None, derandomize=True)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_the_prompts_imports_survive_any_reply(reply):
    assert "import math" in python_answer(reply, "import math\ndef add(a, b):\n", "add")
