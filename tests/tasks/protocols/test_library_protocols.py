"""The protocols `bigcodebench` and `ds1000`, byte for byte against their authors' strings."""

import pytest

from overt.errors import ConfigError
from overt.models.spec import specify
from overt.records import Message
from overt.runs.pipeline.resolve import resolve_tasks
from overt.settings.layers import Layer
from overt.tasks.answers import code_of
from overt.tasks.prompts import prompt_for
from tests.support.scripted import write_model

INSTRUCTION = (
    "Please provide a self-contained Python script that solves the following problem in a markdown "
    "code block:"
)
PREFILL = (
    "Below is a Python script with a self-contained function that solves the problem and passes "
    "corresponding tests:\n```python\n"
)
STOPS = ("<|endoftext|>", "<|endofmask|>", "</s>", "\nif __name__", "\ndef main(", "\nprint(")
DS1000_SYSTEM = (
    "Write a short code following the given format and indentation. Place the executable code "
    "between <code> and </code> tags, without any other non-executable things."
)


@pytest.fixture
def resolved(data_dir, tmp_path):
    def resolve(name, **settings):
        layers = [Layer("argument", "", settings)]
        [found] = resolve_tasks(specify(write_model(tmp_path / "m"), None, layers), [name], layers)
        return found

    return resolve


def sent(found):
    """Each problem's row, with the prompt that the backend gets for it."""
    for problem in found.task.problems():
        yield problem.data, found.generation.finish(prompt_for(found.task, problem, found.chat))


def decoding(found):
    config = found.generation.config
    return config.stop_strings, config.max_new_tokens, config.do_sample


@pytest.mark.parametrize("protocol", [None, "bigcodebench"])
def test_bigcodebench_for_a_base_model(resolved, protocol):
    found = resolved("bigcodebench-hard-complete", protocol=protocol)
    assert [prompt == row["complete_prompt"] for row, prompt in sent(found)] == [True] * 148
    more = ("\ndef ", "\nclass ", "\nimport ", "\nfrom ", "\nassert ")
    assert decoding(found) == ((*STOPS, *more), 1280, False)
    with pytest.raises(ConfigError, match="no prompt for a base model"):
        resolved("bigcodebench-hard-instruct", protocol=protocol)


@pytest.mark.parametrize(("split", "frame"), [("complete", "```\n{}\n```\n"), ("instruct", "{}\n")])
def test_bigcodebench_for_a_chat_model(resolved, split, frame):
    found = resolved(f"bigcodebench-{split}", chat=True)
    for row, prompt in sent(found):
        user = f"{INSTRUCTION}\n" + frame.format(row[f"{split}_prompt"].strip())
        assert prompt == (Message("user", user), Message("assistant", PREFILL))
    assert decoding(found) == ((*STOPS, "\n```\n"), 1280, False)
    assert len(found.task.problems()) == 1140


@pytest.mark.parametrize("protocol", [None, "ds1000"])
@pytest.mark.parametrize("chat", [False, True])
def test_ds1000(resolved, protocol, chat):
    found = resolved("ds1000", chat=chat, protocol=protocol)
    for row, prompt in sent(found):
        turns = (Message("system", DS1000_SYSTEM), Message("user", row["prompt"]))
        assert prompt == (turns if chat else row["prompt"])
    assert decoding(found) == (("</code>", "# SOLUTION END"), 1024, False)
    text, form = "<code>\n    x = 1\n</code>\nIt sets x.", "reply" if chat else "continuation"
    assert code_of(found.task, found.task.problems()[0], text, form) == "\n    x = 1\n"
