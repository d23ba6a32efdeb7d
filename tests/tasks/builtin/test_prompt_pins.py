"""What each task sends, by its version. A change here needs a higher version of that task."""

import hashlib
import json

import pytest

from overt.records import Problem
from tests.support.scoring_tasks import load

FUNCTION = 'import os\n\n\ndef f(x: int):\n    """ One.\n\n    Two.\n    """\n'
ROW = {
    "prompt": FUNCTION,
    "entry_point": "f",
    "suffix": "    return x\n",
    "text": "Add.",
    "test_list": ["assert f(1)", "assert f(2)"],
    "question": "How many?",
    "input": "1, 2",
    "output": "3",
    "code": "def f(a, b): ...",
    "name": "f",
    "buggy_program": "def f(): bug",
    "starter_code": "",
    "function": None,
}
PROBLEM = Problem("f", ROW)
ASKED = "Write a function f(x: int) to solve the following problem:\nOne.\nTwo."
FIM = {"fim_tokens": ["<p>", "<s>", "<m>"]}
HUMANEVAL_STOPS = ("\nclass", "\ndef", "\n#", "\n@", "\nprint", "\nif", "\n```", "<file_sep>")


@pytest.mark.parametrize(
    ("name", "settings", "prompt"),
    [
        ("humaneval", {}, FUNCTION[:-1]),
        ("humaneval", {"strip_prompt": False}, FUNCTION),
        ("humaneval-unstripped", {}, FUNCTION),
        ("mbpp", {}, '"""\nAdd.\nassert f(1)\n"""\n'),
        ("instruct-humaneval", {}, f"{ASKED}\nimport os\n\n\ndef f(x: int):"),
        ("instruct-humaneval-nocontext", {"instruction_tokens": "U,E,A"}, f"U{ASKED}EA"),
        ("humaneval-infilling-multi-line", FIM, f"<p>{FUNCTION}<s>    return x\n<m>"),
        ("quixbugs", {}, "# Buggy function\ndef f(): bug\n# Fixed function\ndef"),
        (
            "quixbugs",
            {"prompt": "edit"},
            "<commit_before>def f(): bug<commit_msg>Fix bug in f<commit_after>",
        ),
        ("apps-interview", {}, "\nQUESTION:\nHow many?\nUse Standard Input format\nANSWER:\n"),
    ],
)
def test_the_prompt_is_the_published_one(name, settings, prompt):
    assert load(name, **settings).render(PROBLEM, chat=False) == prompt


def test_stop_strings_do_not_apply_to_chat():
    task = load("humaneval")
    assert task.layer(chat=False).values["stop_strings"] == HUMANEVAL_STOPS
    assert "stop_strings" not in task.layer(chat=True).values


@pytest.mark.parametrize("strip", [True, False])
def test_a_continuation_follows_what_was_sent_and_a_completion_the_whole_prompt(strip):
    task = load("humaneval", strip_prompt=strip)
    text = "\n    return x\ndef uncut(): ..."
    assert task.code(PROBLEM, text, "continuation") == task.render(PROBLEM, False) + text
    assert task.code(PROBLEM, text, "completion") == FUNCTION + text
    assert task.code(PROBLEM, text, "solution") == text


PINS = {
    "starter": {1: "22097b18888b"},
    "humaneval": {1: "bc7c1de8ca7d"},
    "humaneval-unstripped": {1: "bc65e826c73a"},
    "mbpp": {1: "c29d62a785d5"},
    "instruct-humaneval": {1: "84ed32655220"},
    "instruct-humaneval-nocontext": {1: "c0b78b86e14e"},
    "instruct_wizard_humaneval": {1: "671861cc6fae"},
    "humaneval-infilling-single-line": {1: "cd53d8e92330"},
    "humaneval-infilling-multi-line": {1: "cd53d8e92330"},
    "humaneval-infilling-random-span": {1: "cd53d8e92330"},
    "humaneval-infilling-random-span-light": {1: "cd53d8e92330"},
    "pal-gsm8k-greedy": {1: "1fe5db74d86f"},
    "pal-gsm8k-majority_voting": {1: "1fe5db74d86f"},
    "pal-gsmhard-greedy": {1: "2eb8cc1a9105"},
    "pal-gsmhard-majority_voting": {1: "2eb8cc1a9105"},
    "cruxeval-input": {1: "758138f92c97"},
    "cruxeval-output": {1: "f25f3c30f4e1"},
    "quixbugs": {1: "a9f6a20fab39"},
    "apps-introductory": {1: "8c79c75ea68e"},
    "apps-interview": {1: "8c79c75ea68e"},
    "apps-competition": {1: "8c79c75ea68e"},
}


def fingerprint(name):
    """Covers the stop strings, prompts, chat messages and tests, in every prompt format."""
    parts = []
    for prompt_format in load(name).prompt_formats or [None]:
        task = load(name, prompt=prompt_format, **(FIM if "infilling" in name else {}))
        parts.append(task.stops())
        for problem in task.problems() if name == "starter" else [PROBLEM]:
            parts += [task.render(problem, False), task.render(problem, True)[0].content]
            parts.append(problem.data.get("test"))
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]


@pytest.mark.parametrize("name", PINS)
def test_a_changed_prompt_needs_a_new_version(name):
    assert PINS[name].get(load(name).version) == fingerprint(name)
