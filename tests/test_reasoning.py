"""Telling reasoning from the answer, in the formats that model families write."""

import pytest

from overt.reasoning.completions import ran_out_reasoning, set_apart
from overt.reasoning.formats import opened_by, reply_format
from overt.reasoning.splitting import split_reasoning
from overt.records import Completion

DRAFT = "Let's try \"this\":\n```python\ndef add(a, b):\n    return a - b\n```\nThat's wrong."
CODE = "def add(a, b):\n    return a + b\n"
FORMATS = [
    ("<think>\n", "\n</think>\n\n", ""),
    ("\ufeff\n<think>", "</think>", ""),
    ("<seed:think>", "</seed:think>", ""),
    ("<Thought>", "</Thought>", ""),
    ("[THINK]", "[/THINK]", ""),
    ("◁think▷", "◁/think▷", ""),
    ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>", "<|END_RESPONSE|>"),
    (
        "<|begin_of_thought|>",
        "<|end_of_thought|>\n\n<|begin_of_solution|>\n",
        "<|end_of_solution|>",
    ),
    ("<|channel>thought\n", "<channel|>", ""),
    (
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>final<|message|>",
        "<|return|>",
    ),
    ("analysis", "assistantfinal", ""),
    (" to=self<|message|>", "<|eom|><|start|>assistant to=user<|message|>", ""),
    (" to=self", "assistant to=user", ""),
    ("<|content_thinking|>", "<|end_message|><|message_model|><|content_text|>", "<|end_message|>"),
]
ANSWERS_WITH_MARKS = [
    "```python\ndef strip(s):\n    return s.split('</think>')[-1]\n```",
    'def strip(s):\n    return s.replace("a </think> b", "")\n',
    "def strip(s):\n    return re.sub(r'<think>.*?</think>\\s*', '', s)\n",
    "def strip(s):\n    # cut at </think>, if any\n    return s\n",
    'EXAMPLE = """\n<think>\nhm\n</think>\n"""\n',
    "const example = `\n<think>\nhm\n</think>\n`;\n",
    "```xml\n<reasoning>\nhm\n</reasoning>\n```\nDone.",
    "```python\nx = 1\n```\nThis removes `</think>` and the [/THINK] tag.",
    "<think> tags are removed by:\n```python\nx = 1\n```",
    "analysis = run()\n",
    "analysis of the problem: add them.",
    "analysis_result = 1\n",
    "analysisResult = 1;\n",
]


@pytest.mark.parametrize(("start", "end", "after"), FORMATS)
def test_each_format(start, end, after):
    assert split_reasoning(start + DRAFT + end + CODE + after) == (CODE, DRAFT, None)
    assert split_reasoning(DRAFT + end + CODE + after) == (CODE, DRAFT, None)
    assert split_reasoning(start + DRAFT)[:2] == ("", DRAFT)


@pytest.mark.parametrize("answer", ANSWERS_WITH_MARKS)
def test_a_mark_in_code_or_quotes_is_text(answer):
    assert split_reasoning(answer) == (answer, None, None)
    if not answer.startswith("analysis"):
        assert split_reasoning(f"<think>hm</think>\n{answer}") == (answer, "hm", None)


@pytest.mark.parametrize(
    "thought",
    [
        'I split at "</think>" and at `</think>`.',
        "```python\ndef add(a, b):\n",
        'It\'s 5" long, and a docstring starts with """',
        "Use `a + b`",
        "```python\n# cut at </think> first\n```\nGood.",
    ],
)
def test_untidy_reasoning_still_ends_at_its_mark(thought):
    answer = f'Here\'s the "sum":\n```python\n{CODE}    """Doc."""\n```'
    for start in ("<think>", ""):
        assert split_reasoning(f"{start}{thought}</think>{answer}")[:2] == (answer, thought.strip())


def test_a_final_channel_alone_is_the_answer():
    assert split_reasoning(f"<|channel|>final<|message|>{CODE}<|return|>").answer == CODE
    assert split_reasoning(f"<|START_RESPONSE|>{CODE}<|END_RESPONSE|>") == (CODE, None, None)


def test_a_body_keeps_its_indentation():
    assert split_reasoning("<think>a</think>\n\n    return 1").answer == "    return 1"


def test_reasoning_that_opens_again():
    assert split_reasoning("<think>a</think>b\n<think>c</think>d") == ("b\nd", "a\n\nc", None)
    assert split_reasoning("<think>a</think>b\n<think>c")[:2] == ("b\n", "a\n\nc")


def test_the_prompt_may_open_the_reasoning():
    cut_off = Completion("t", "p", 0, DRAFT, "length")
    apart = set_apart(cut_off, reply_format("assistant:<think>\n"))
    assert (apart.text, apart.reasoning) == ("", DRAFT)
    assert ran_out_reasoning(apart)
    assert not ran_out_reasoning(cut_off)
    assert opened_by("assistant\n<think>\n\n</think>\n\n") is None


@pytest.mark.parametrize("reply", [f"{DRAFT}</think>{CODE}", f"</think>{CODE}", DRAFT])
def test_setting_apart_can_be_repeated_and_undone(reply):
    apart = set_apart(Completion("t", "p", 0, reply), reply_format("<think>"))
    assert set_apart(apart, reply_format("<think>")) == apart
    closing = f"\n</think>\n\n{apart.text}" if apart.text else ""
    whole = f"<think>\n{apart.reasoning}{closing}"
    assert split_reasoning(whole)[:2] == (apart.text, apart.reasoning)


@pytest.mark.parametrize(
    ("opening", "closing", "end"),
    [
        ("Here is my thought process:", "Here is my response:", ""),
        ("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]", "[END FINAL RESPONSE]"),
    ],
)
def test_a_sentence_opens_reasoning_only_with_further_evidence(opening, closing, end):
    def answer(text, prompt="", finish="eos"):
        return set_apart(Completion("t", "p", 0, text, finish), reply_format(prompt)).text

    plain = f"{opening}\n1. Add them.\n```python\n{CODE}```"
    assert answer(plain) == plain
    assert answer(f"{CODE}\n{opening} add.") == f"{CODE}\n{opening} add."
    assert answer(plain, finish="length") == ""
    assert answer(plain, prompt=f"Answer after '{closing}'.") == ""
    assert answer(f"{opening}\n{DRAFT}\n{closing}\n{CODE}{end}") == CODE
