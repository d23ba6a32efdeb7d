import json

import pytest

from overt.checkpoints.model_files import open_model_files
from overt.errors import ConfigError
from overt.records import Problem
from overt.tasks.prompts import prompt_for
from tests.support.scoring_tasks import load, wrong_verdicts

NAME = "humaneval-infilling-single-line"
QWEN = ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>")
PROBLEM = Problem(
    "0",
    {
        "prompt": 'def add(a, b):\n    """Add."""\n',
        "suffix": "    return total\n",
        "canonical_solution": "    total = a + b\n",
        "entry_point": "add",
        "test": "def check(candidate):\n    assert candidate(2, 3) == 5\n",
    },
)


def model(tmp_path, filename, content):
    folder = tmp_path / "starcoder"
    folder.mkdir()
    (folder / "config.json").write_text('{"model_type": "gpt_bigcode"}')
    (folder / filename).write_text(json.dumps(content))
    return open_model_files(folder)


@pytest.mark.parametrize(
    ("filename", "content"),
    [
        ("tokenizer_config.json", {"additional_special_tokens": QWEN}),
        ("tokenizer_config.json", {"added_tokens_decoder": {t: {"content": t} for t in QWEN}}),
        ("added_tokens.json", dict.fromkeys(QWEN, 1)),
        ("tokenizer.json", {"added_tokens": [{"content": token} for token in QWEN]}),
    ],
)
def test_the_tokens_are_found_in_the_tokenizer_and_traced(tmp_path, filename, content):
    task = load(NAME, model(tmp_path, filename, content))
    entry = task.settings.explain()["fim_tokens"]
    assert (task.settings.fim_tokens, entry.source, entry.origin) == (QWEN, "model", filename)
    assert "<|file_sep|>" in task.stop_strings


def test_the_flag_wins_over_the_tokenizer(tmp_path):
    files = model(tmp_path, "added_tokens.json", dict.fromkeys(QWEN, 1))
    task = load(NAME, files, fim_tokens=",<gap>,<gap>")
    assert (
        prompt_for(task, PROBLEM, False)
        == 'def add(a, b):\n    """Add."""\n<gap>    return total\n<gap>'
    )
    assert task.stop_strings == ("<gap>",)


def test_neither_the_models_name_nor_two_of_three_tokens_count(tmp_path):
    task = load(NAME, model(tmp_path, "added_tokens.json", dict.fromkeys(QWEN[:2], 1)))
    with pytest.raises(ConfigError, match="--fim_tokens"):
        prompt_for(task, PROBLEM, chat=False)
    assert "<FILL_HERE>    return total" in prompt_for(task, PROBLEM, chat=True)[0].content


def test_a_middle_goes_between_the_prefix_and_the_suffix():
    expected = {"    total = a + b\n": True, "    total = a\n": False, "": False}
    assert wrong_verdicts(load(NAME, strip_prompt=True), PROBLEM, "continuation", expected) == []


def test_a_reply_may_give_the_function_or_only_the_middle():
    expected = {
        "```python\ndef add(a, b):\n    total = a + b\n    return total\n```": True,
        "The line is\n```python\n    total = a + b\n```": True,
        "I do not know.": False,
    }
    assert wrong_verdicts(load(NAME), PROBLEM, "reply", expected) == []
