"""A built-in task needs a new version when its prompts, tests, data, limits or extraction change.

`version_pins.json` holds a hash for each version of each task. A data file is pinned by its sha256,
so a few made-up rows stand in for it here, and show what Overt's own code makes of a row.

Replace a stored hash only if no score can change: for a new prompt format, or new rows here.
"""

import hashlib
import json
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from benchmarks.extraction import PROMPTS
from overt.errors import ConfigError
from overt.records import Problem
from overt.tasks.builtin.apps.task import _IMPORTS
from overt.tasks.builtin.evalplus.rules import RULES, SHAPES
from overt.tasks.builtin.humanevalpack.languages import _GO_PACKAGES
from overt.tasks.builtin.livecodebench import task as livecodebench
from overt.tasks.builtin.livecodebench.index import index_of
from overt.tasks.builtin.livecodebench.releases import SHARDS
from overt.tasks.builtin.swebench import grading
from overt.tasks.configuring import honours, task_layer
from overt.tasks.data import DataFile, PinnedTask
from overt.tasks.fim_tokens import FIM_TOKENS
from overt.tasks.harbor.task import HarborDataset
from overt.tasks.prompts import prompt_for
from overt.tasks.registry import builtin_tasks
from overt.tasks.workspace_task import WorkspaceTask
from tests.support import swebench
from tests.support.language_replies import ADD, as_reply
from tests.support.livecodebench import as_json, row, write_rows
from tests.support.scoring_tasks import load
from tests.support.syntax_trees import syntax_tree

PINS = json.loads(Path(__file__).with_name("version_pins.json").read_text())
DEFAULT_DATA = {task.name: task.data_version for task in builtin_tasks()}
SPECS = [
    spec
    for task in builtin_tasks()
    for spec in [f"{task.name}@{version}" for version in task.versions] or [task.name]
]

PYTHON_ROW = {
    "task_id": "Toy/0",
    "prompt": "import os\nN = 1\n\ndef helper(): return os.sep\n\ndef scaled(): return N\n\n"
    'def f(x: int):\n    """ One.\n\n    Two.\n    """\n',
    "suffix": "    return x\n",
    "entry_point": "f",
    "canonical_solution": "    x += len('a line of over 20 characters')\n",
    "test": "def check(candidate):\n    assert candidate(helper()) == scaled()\n",
}
PACK_FIELDS = {
    "declaration": "the declaration\n",
    "docstring": "A docstring of some length. " * 3,
    "instruction": " Write f.\n",
    "description": "It adds.",
    "buggy_solution": "    the bug\n",
}
RANDOM_TESTS = (
    "rand.New(rand.NewSource(time.Now().UnixNano())); rand.Int31n(2); Math.random(); "
    "rand::thread_rng(); rand::random()"
)
PYTHON_ANSWERS = (
    PYTHON_ROW["canonical_solution"],
    "\n    return x\n\nprint(f(1))\nQ: Next?",
    "from __future__ import annotations\nimport numpy",
    f"class Solution:\n    uses = {', '.join(_IMPORTS)}",
    "f(1)",
    "assert f('==') == 3\n[/ANSWER]",
)
OTHER_ANSWERS = (
    PYTHON_ROW["canonical_solution"],
    "\n  return 1;",
    "\n  if (x) { return 1; }\n  }\n}\nint main() {}",
    "class A {\n  int f() { return 1; }\n}\npublic class Main {\n    }",
    "  }\n  public static void main(",
    'package p\nimport "fmt"\n' + "".join(f"{name}.F()\n" for name in _GO_PACKAGES.split()),
)
CASES = Path(__file__).parents[2] / "cases"
PYTHON_REPLIES = [
    row.get("completion", row.get("response"))
    for name in ("chat-replies", "reply-shapes", "extraction/samples", "fence-inside-code/samples")
    for row in map(json.loads, (CASES / f"{name}.jsonl").read_text().splitlines())
] + [
    "```python\nprint(input())\n```\n```python\nprint(int(input()))\n```\n```\nx = 1\n```",
    "So:\n```python\nassert f(1) == 2\n```",
]


def made_up_rows(task):
    """Rows in the shape of the task's data file, which together reach each of its special cases."""
    in_python = task.language == "python"
    match task.file.path.partition("/")[0]:
        case "humaneval" | "humaneval-infilling":
            return [PYTHON_ROW]
        case "humanevalplus" | "mbppplus":
            family = "Mbpp/" if task.name == "mbppplus" else "HumanEval/"
            ids = ["Toy/0", *sorted(id for id in RULES | SHAPES if id.startswith(family))]
            inputs = {"base_input": [[1]], "plus_input": [[2]], "atol": 0.5}
            return [PYTHON_ROW | inputs | {"task_id": id} for id in ids]
        case "mbpp":
            own = {"text": "Add.", "code": "def g(): ...\ndef f(): ...", "test_setup_code": "a = 1"}
            tests = {"test_list": ["assert set(f(a))", "assert f(2)"]}
            return [own | tests | {"task_id": id} for id in (10, 11, 510, 511)]
        case "gsm8k":
            return [{"question": "How many?", "answer": "Add.\n#### 1,000"}]
        case "gsm-hard":
            return [{"input": "How many?", "target": 2.5}]
        case "cruxeval":
            return [{"id": "0", "code": "def f(a, b): ...", "input": "1, 2", "output": "3"}]
        case "quixbugs":
            return [{"name": "f", "buggy_program": "def f(): bug", "tests": "\nassert f()\n"}]
        case "apps":
            script = {"inputs": ["1"] * 1000, "outputs": ["2"] * 1000}
            calls = {"fn_name": "f", "inputs": [[1], [2]], "outputs": [2, 3]}
            return [
                {"id": f"{level}{n}", "difficulty": level, "question": " Add.\n"}
                | {"starter_code": start, "input_output": json.dumps(cases)}
                for level in ("introductory", "interview", "competition")
                for n, (start, cases) in enumerate([("", script), ("def f(x):\n", calls), ("", {})])
            ]
        case "bigcodebench":
            row = {"complete_prompt": "def f():\n", "instruct_prompt": "Write f.", "test": "a = 1"}
            starts = {12: "", 13: "import seaborn, sklearn.svm\n", 15: "from scipy import stats\n"}
            return [
                row | {"task_id": f"BigCodeBench/{n}", "code_prompt": f"{start}def f():\n"}
                for n, start in starts.items()
            ]
        case "ds1000":
            return [
                {"metadata": {"problem_id": n}, "prompt": "<code>\n", "code_context": context}
                for n, context in enumerate(["import torch\n", "def test_string(solution): ..."])
            ]
        case "multipl-e" if in_python:
            tests = PYTHON_ROW["test"] + "def test_check():\n    check(f)\n"
            return [{"name": "0", "prompt": PYTHON_ROW["prompt"], "tests": tests}]
        case "multipl-e":
            return [
                {"name": "0", "prompt": "\nf(x)\n", "tests": "check(f)"},
                {"name": "1", "prompt": "int f() {\n", "tests": "}\ncheck(f)"},
                {
                    "name": "2",
                    "prompt": "class A {\n//     public static f() {\n",
                    "tests": " }\n}",
                },
            ]
        case "humanevalpack":
            return [PYTHON_ROW | PACK_FIELDS | ({} if in_python else {"test": RANDOM_TESTS})]
    pytest.fail(f"add rows for {task.name} to made_up_rows")


def made_up_release(release, folder):
    """Two problems, under the hash that the real release has."""
    private = {"private_test_cases": as_json([("3", "4")])}
    index = index_of(write_rows(folder, [row("a", **private), row("1", function="f", **private)]))
    shard = SHARDS[release]
    return {shard: replace(index, sha256=digest([shard.name, shard.sha256, shard.public_sha256]))}


def prompt_settings(task):
    """The default settings, then each other way to build the task's prompt."""
    if honours(task, "fim_tokens"):
        return [{"fim_tokens": tokens} for tokens in FIM_TOKENS]
    marked = [{"instruction_tokens": "U,E,A"}] if honours(task, "instruction_tokens") else []
    return [{}, *marked, *({"prompt": name} for name in sorted(task.prompt_formats))]


def chat_messages(task, problem):
    try:
        return [(message.role, message.content) for message in prompt_for(task, problem, chat=True)]
    except ConfigError:
        return "refused"


def program_facts(program):
    """Every field that is set. Trusted Python counts by its syntax tree, not by its comments."""
    facts = {name: value for name, value in vars(program).items() if value}
    if program.language == "python":
        facts |= {name: source_digest(facts.get(name, "")) for name in ("tests", "setup")}
    if "cases" in facts:
        facts["cases"] = list(program.cases)
    return facts | ({"oracle": program_facts(program.oracle)} if program.oracle else {})


def answer_facts(task, problem):
    """What becomes of some answers."""
    texts = PYTHON_ANSWERS if task.language == "python" else OTHER_ANSWERS
    forms = ("continuation", "completion", "solution")
    codes = [task.code(problem, text, form) for text in texts for form in forms]
    if task.metric == "none":
        return codes
    return [program_facts(task.program(problem, code)) for code in codes]


def extracted(task, problem):
    """The code of the committed chat replies, once they name the problem's function."""
    language = task.language.removesuffix("-humanevalpack")
    if language == "python":
        name = task.entry_point(problem) or "f"
        replies = [re.sub(r"\b(add|fib|srt)\b", name, reply) for reply in PYTHON_REPLIES]
    else:
        start = dict.fromkeys(("prompt", "declaration"), PROMPTS[language])
        problem = Problem(problem.id, {**problem.data, **start})
        replies = [as_reply(code.replace("Add(", "add(")) for code in ADD.values()]
    return [task.code(problem, reply, "reply") for reply in replies]


def digest(facts):
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:12]


@cache
def source_digest(source):
    return digest(syntax_tree(source))


def grading_facts():
    """How a patch is applied and tested. The run stores the version of what reads the log."""
    return [grading._APPLY_COMMANDS, grading.FOLDER, grading.MAX_LOG]


def fingerprint(spec):
    task = load(spec)
    if isinstance(task, HarborDataset):  # The run stores Harbor's version and each task's digest.
        return digest([task.registered_as, task.max_new_tokens])
    if isinstance(task, WorkspaceTask):
        [problem] = task.problems()
        return digest([task.prompt(problem), task.protocol, task.timeout, *grading_facts()])
    data = task.data_sha256(), task.data_version == DEFAULT_DATA[task.name]
    facts = [data, task.language, task.metric]
    facts += [extracted(task, problem) for problem in task.problems()[:2]]
    for settings in prompt_settings(task):
        variant = load(spec, **settings)
        facts += [dict(task_layer(variant, chat).values) for chat in (False, True)]
        for problem in variant.problems():
            prompts = [prompt_for(variant, problem, False), chat_messages(variant, problem)]
            facts += [problem.id, *prompts]
            facts += answer_facts(variant, problem)
    return digest(facts)


@pytest.mark.parametrize("spec", SPECS)
def test_a_changed_task_needs_a_new_version(spec, monkeypatch, tmp_path):
    monkeypatch.delenv("OVERT_DATA_DIR", raising=False)
    task = load(spec)
    if isinstance(task, PinnedTask):
        monkeypatch.setattr(DataFile, "stream", lambda *_: iter(made_up_rows(task)))
    if isinstance(task, livecodebench.LiveCodeBench):
        files = made_up_release(task.data_version, tmp_path)
        monkeypatch.setattr(livecodebench, "release_files", lambda *_: files)
    if isinstance(task, WorkspaceTask):
        monkeypatch.setattr(type(task), "problems", lambda _: [Problem("0", swebench.ROW)])
    found = fingerprint(spec)
    assert PINS.get(spec, {}).get(str(task.version)) == found, (
        f"{spec} is new or has changed. If version {task.version} has a pin, increase the task's "
        f'version. Then add "{found}" under that version in version_pins.json'
    )


def test_every_pin_has_a_task():
    assert set(PINS) - set(SPECS) == set()


def test_only_comments_docstrings_and_layout_may_change_in_a_grader():
    tree = syntax_tree('def f(x):\n    """Old."""\n    return x < 0  # old')
    assert tree == syntax_tree('"""New."""\ndef f( x ):\n  return (x < 0)')
    for changed in ("x <= 0", "x < 0.0", "x < False", "x < None", "x < ''"):
        assert tree != syntax_tree(f"def f(x):\n    return {changed}")
