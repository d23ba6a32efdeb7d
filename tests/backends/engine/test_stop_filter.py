"""Rows that sleep between possible stops end as if all their text were decoded at every token."""

import json
import random
from unittest.mock import patch

import numpy as np
import pytest
from tokenizers import decoders

from overt.backends.engine.arrays import Arrays
from overt.backends.engine.decoder import Decoder
from overt.backends.engine.detokenizer import Detokenizer
from tests.support.decoding import make_job, open_tokenizer
from tests.support.tiny_models import END, byte_tokenizer, piece_tokenizer

PARTS = ["a", "b", " ", "\n", "def", " .", " n't", "é", "日本", END, "x y"]
STOPS = ["\ndef", "ab", "a a", " b", "本", "\ufffd\ufffd", END, f"a{END}", "\n\n", "y "]


def with_decoder(make, decoder):
    tokenizer = make()
    tokenizer.backend_tokenizer.decoder = decoder
    return tokenizer


KINDS = {
    "byte-level": (byte_tokenizer, True),
    "sentencepiece": (piece_tokenizer, True),
    "metaspace": (lambda: with_decoder(piece_tokenizer, decoders.Metaspace()), True),
    "wordpiece": (lambda: with_decoder(byte_tokenizer, decoders.WordPiece()), False),
}


def opened(folder, own):
    """Some of these change code, as the tokenizer of an encoder-decoder model may."""
    own.save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps({"vocab_size": len(own)}))
    with patch("overt.backends.engine.tokenizer.returns_code", return_value=True):
        return open_tokenizer(folder)


def by_whole_decodes(own, prompt, tokens, stops, skips, cleans):
    """The text and the token count, from transformers' decoding of everything at each token."""
    before, kept = own.encode(prompt), []
    start = len(own.decode(before, clean_up_tokenization_spaces=False))
    for count, token in enumerate(tokens, 1):  # noqa: B007
        skipped = skips and token in own.all_special_ids
        kept += [] if skipped else [token]
        text = own.decode(before + kept, clean_up_tokenization_spaces=False)[start:]
        searched = text + (own.decode([token]) if skipped else "")
        if found := [searched.find(stop) for stop in stops if stop in searched]:
            text = text[: min(found)]
            break
    return own.clean_up_tokenization(text) if cleans else text, count


@pytest.mark.parametrize("kind", KINDS)
def test_texts_and_counts_equal_those_of_decoding_everything(kind, tmp_path):
    make, concatenates = KINDS[kind]
    own, chance = make(), random.Random(0)
    tokenizer, reasons = opened(tmp_path, own), set()
    assert tokenizer.concatenates == concatenates
    for _ in range(80):
        tokens = own.encode("".join(chance.choices(PARTS, k=9)), add_special_tokens=False)
        tokens.insert(chance.randrange(len(tokens)), chance.randrange(len(own)))
        stops, pieces = chance.sample(STOPS, chance.randrange(3)), []
        skips, cleans, streams = (chance.random() < 0.5 for _ in range(3))
        job = make_job(
            ["a"],
            on_text=(lambda _, piece, to=pieces: to.append(piece)) if streams else None,
            max_new_tokens=len(tokens),
            stop_strings=stops,
            skip_special_tokens=skips,
            clean_up_tokenization_spaces=cleans,
        )
        [made] = Decoder(job, tokenizer, Arrays()).replay(job.requests[0], tokens)
        expected = by_whole_decodes(own, "a", tokens, stops, skips, cleans)
        assert (made.text, made.completion_tokens) == expected
        assert not streams or "".join(pieces) == made.text
        reasons.add(made.finish_reason)
    assert reasons == {"stop", "length"}


def test_a_row_is_read_only_where_a_stop_string_may_end(tmp_path, monkeypatch):
    own, reads, read = byte_tokenizer(), [], Detokenizer.read
    monkeypatch.setattr(Detokenizer, "read", lambda *args: reads.append(1) or read(*args))
    job = make_job(["a"], max_new_tokens=999, stop_strings=["\ndef", "\nclass"])
    tokens = np.array(own.encode("x = 1\ndel x\n" * 20 + "\ndef"))
    [made] = Decoder(job, opened(tmp_path, own), Arrays()).replay(job.requests[0], tokens)
    assert (made.text, len(reads)) == ("x = 1\ndel x\n" * 20, 2)
