"""Following a reply token by token gives what splitting its whole text gives."""

import copy
import random
import re

import pytest

from overt.backends.engine.reasoning import ReplyReader
from overt.reasoning.formats import reply_format
from overt.reasoning.marks import FAMILIES
from overt.reasoning.splitting import split_reasoning
from overt.records import Message
from tests.support.chat_models import TURNS
from tests.support.decoding import make_job, open_tokenizer
from tests.support.tiny_models import byte_tokenizer, piece_tokenizer

SPECIAL = ["[THINK]", "[/THINK]", "<|channel|>", "<|message|>", "<|end|>", "<|start|>"]
THOUGHT, ANSWER = 'I cut at "</think>", so:\ndef 世界', "x = '[é]' + a  # 世界\n"


@pytest.fixture(scope="module", params=[byte_tokenizer, piece_tokenizer])
def tokenizer(request, tmp_path_factory):
    path, made = tmp_path_factory.mktemp("tokenizer"), request.param()
    made.add_tokens(SPECIAL, special_tokens=True)
    made.save_pretrained(path)
    (path / "config.json").write_text("{}")
    return open_tokenizer(path)


def reader_for(tokenizer, opening="", **settings):
    job = make_job(
        [], chat_template=TURNS + "{{ '' }}" + opening, max_new_tokens=99_000, **settings
    )
    prompt = tokenizer.encode((Message("user", "Hi"),), job.config, job.decoding)
    return ReplyReader(tokenizer, prompt, job)


def ids_of(tokenizer, *texts):
    """The tokens of each text, with no space put before any."""
    parts = (part for text in texts for part in re.split(r"(<\|\w+\|>)", text))
    return [token for part in parts for token in tokenizer.fragment(part)]


@pytest.mark.parametrize("marks", FAMILIES, ids=lambda marks: marks.start)
@pytest.mark.parametrize("opened", [False, True])
def test_stop_strings_and_streaming_apply_to_the_answer(tokenizer, marks, opened):
    start = () if opened else (marks.start,)
    tokens = ids_of(tokenizer, *start, THOUGHT, marks.end, ANSWER, "\ndef")
    asked = f"End with {marks.sign} " * marks.is_sentence
    eager = reader_for(tokenizer, asked + marks.start * opened, stop_strings=["\ndef"])
    lazy = copy.copy(eager)
    stopped, answer, reasoning = [], "", ""
    for count in range(1, len(tokens) + 1):
        stopped.append(eager.read(tokens[:count]))
        piece, thought = eager.stream(final=False)
        answer, reasoning = answer + piece, reasoning + thought
    assert stopped == [False] * (len(tokens) - 1) + [True]
    assert lazy.read(tokens)
    assert lazy.parts() == eager.parts()
    assert eager.parts()[:2] == (ANSWER, THOUGHT)
    assert (answer + eager.stream(final=True)[0], reasoning.strip()) == (ANSWER, THOUGHT)


@pytest.mark.parametrize("marks", FAMILIES, ids=lambda marks: marks.start)
@pytest.mark.parametrize("budget", [0, 5])
def test_the_budget_closes_the_reasoning(tokenizer, marks, budget):
    reader = reader_for(tokenizer, marks.start, thinking_budget=budget)
    [wish], tokens = ids_of(tokenizer, "z"), []
    for _ in range(80):
        tokens.append(reader.forced[0] if reader.forced else wish)
        if len(tokens) >= reader.due:
            reader.read(tokens)
    reader.read(tokens)
    answer, reasoning, count = reader.parts()
    assert (set(answer), reasoning, count) == ({"z"}, "z" * budget, budget)
    assert tokens[budget : -len(answer)] == list(tokenizer.fragment(marks.end))


def test_the_budget_completes_a_mark_that_the_model_began(tokenizer):
    reader, tokens = reader_for(tokenizer, "<think>", thinking_budget=5), ids_of(tokenizer, "z</th")
    while not reader.read(tokens) and reader.forced:
        tokens.append(reader.forced[0])
    assert tokenizer.decode(tuple(tokens)) == "z</think>\n\n"


@pytest.mark.parametrize(
    "text", ["\n\n <div> é", "<thin", " ", "analysis of", "s.split('</think>')"]
)
def test_a_reply_without_reasoning_is_kept_as_it_is(tokenizer, text):
    reader = reader_for(tokenizer)
    reader.read(ids_of(tokenizer, text))
    assert reader.parts() == (text, None, None)


def test_a_special_mark_that_nothing_opened(tokenizer):
    reader = reader_for(tokenizer)
    reader.read(ids_of(tokenizer, "zz", "[/THINK]", "y", "<|end|>"))
    assert reader.parts() == ("y", "zz", 2)


def test_a_long_reply_that_never_ends(tokenizer):
    reader, tokens = reader_for(tokenizer, "<think>"), ids_of(tokenizer, "z") * 32_000
    assert not reader.read(tokens)
    assert reader.parts() == ("", "z" * 32_000, 32_000)


def test_an_opening_sentence_that_nothing_asked_for_starts_the_answer(tokenizer):
    reader, text = reader_for(tokenizer), f"Here is my thought process:\n{ANSWER}"
    reader.read(ids_of(tokenizer, text))
    assert reader.parts() == (text, None, None)


@pytest.mark.parametrize("opening", ["", "<think>"])
def test_any_reply_streams_the_parts_that_its_whole_text_has(tokenizer, opening):
    """A closing mark with no opening is left out, as no stream can take its text back."""
    chance, form = random.Random(0), reply_format(opening, opening)
    blocks = ["Sure. ", "x = 1\n", "\n", "```python\ny = '<think>'\n```\n", "z" * 130 + "\n"]
    blocks += ["\n<think>a</think>", "Now. <THINK>\nb\n</THINK>\n\n", "\n<think> tags go.\n"]
    for _ in range(150):
        text = "c</think>" * bool(opening) + "".join(chance.choices(blocks, k=chance.randint(1, 5)))
        text += chance.choice(["", "\n<think>cut"])
        reader, tokens, streamed = reader_for(tokenizer, opening), ids_of(tokenizer, text), ""
        for count in range(1, len(tokens) + 1):
            reader.read(tokens[:count])
            streamed += reader.stream(final=False)[0]
        assert reader.parts()[:2] == split_reasoning(text, form)[:2], text
        assert streamed + reader.stream(final=True)[0] == reader.parts()[0], text
