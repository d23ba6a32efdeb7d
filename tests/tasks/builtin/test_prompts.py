"""The prompts, written out as their authors published them."""

import pytest

from overt.records import Problem
from overt.tasks.configuring import task_layer
from overt.tasks.prompts import prompt_for
from tests.support.scoring_tasks import load

FUNCTION = 'import os\n\n\ndef f(x: int):\n    """ One.\n\n    Two.\n    """\n'
ROW = {
    "prompt": FUNCTION,
    "entry_point": "f",
    "suffix": "    return x\n",
    "text": "Add.",
    "test_list": ["assert f(1)", "assert f(2)"],
    "question": "How many?",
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
    assert prompt_for(load(name, **settings), PROBLEM, chat=False) == prompt


def test_stop_strings_do_not_apply_to_chat():
    task = load("humaneval")
    assert task_layer(task, chat=False).values["stop_strings"] == HUMANEVAL_STOPS
    assert "stop_strings" not in task_layer(task, chat=True).values


@pytest.mark.parametrize("strip", [True, False])
def test_a_continuation_follows_what_was_sent_and_a_completion_the_whole_prompt(strip):
    task = load("humaneval", strip_prompt=strip)
    text = "\n    return x\ndef uncut(): ..."
    assert task.code(PROBLEM, text, "continuation") == prompt_for(task, PROBLEM, False) + text
    assert task.code(PROBLEM, text, "completion") == FUNCTION + text
    assert task.code(PROBLEM, text, "solution") == text
