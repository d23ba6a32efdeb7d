"""A conversation's ids, put together from its turns, are those of its whole text."""

import random

import pytest
from tokenizers import AddedToken, normalizers, pre_tokenizers

from overt.backends.engine import turn_ids
from overt.backends.engine.turn_ids import TurnIds
from tests.support.tiny_models import byte_tokenizer, piece_tokenizer

TEMPLATE = "<turn> </turn>"
WORDS = ["<turn>", "</turn>", "<turn>x", "<", "<t", ">", " ", "  ", "\n", "def", "a", "x", "é"]


def first_space_tokenizer():
    """Puts a space before the text's first word alone, as Llama 2's does."""
    tokenizer = piece_tokenizer()
    tokenizer.backend_tokenizer.normalizer = normalizers.Sequence([])
    tokenizer.backend_tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    return tokenizer


def token(text, **options):
    return AddedToken(text, **{"special": True, "normalized": False, **options})


@pytest.mark.parametrize("make", [byte_tokenizer, piece_tokenizer, first_space_tokenizer])
@pytest.mark.parametrize(
    "tokens",
    [
        [token("<turn>")],
        [token("<turn>", rstrip=True)],
        [token("<turn>", lstrip=True)],
        [token("<turn>", single_word=True)],
        [token("<turn>", normalized=True)],
        [token("<turn>"), token("a<t")],
        [token("<turn>"), token("<turn>x", lstrip=True)],
    ],
    ids=["plain", "rstrip", "lstrip", "single word", "normalized", "overlap", "longer"],
)
def test_the_ids_are_those_of_the_whole_text(make, tokens):
    tokenizer = make()
    tokenizer.add_tokens([token("</turn>"), *tokens])
    text = "".join(random.Random(0).choices(WORDS, k=4000))
    whole = tokenizer.encode(text, add_special_tokens=False)
    assert TurnIds(tokenizer).encode(text, TEMPLATE) == whole


def test_only_new_turns_are_tokenized_and_old_ones_give_way(monkeypatch):
    tokenizer, seen = byte_tokenizer(), []
    tokenizer.add_tokens([token("<turn>")])
    encode = tokenizer.encode
    tokenizer.encode = lambda text, **options: seen.append(text) or encode(text, **options)
    a, b, c = (f"<turn>{letter * 9000}" for letter in "abc")
    monkeypatch.setattr(turn_ids, "_MOST_CHARACTERS", len(a + b))
    ids = TurnIds(tokenizer)
    for text in (a, a + b, a + c, a + b):
        ids.encode(text, TEMPLATE)
    assert list(filter(None, seen)) == [a, b, c, b]
