"""From a prompt to its exact tokens, and from generated tokens to their exact text."""

import json

import numpy as np
import pytest

from overt.backends.engine.arrays import Arrays
from overt.backends.engine.decoder import Decoder
from overt.backends.engine.tokenizer import context_size
from overt.backends.stops import safe_length
from overt.errors import ConfigError, InputError
from overt.records import Message
from tests.support.decoding import make_job, open_tokenizer
from tests.support.tiny_models import END, START, START_ID, byte_tokenizer, piece_tokenizer

CHAT = (Message("user", "hi"),)


class Vocabulary:
    """A tokenizer whose own config asks for clean-up, before a context of 512 tokens."""

    def __init__(self, folder, make, **options):
        self.own = make(adds_start=True, clean_up_tokenization_spaces=True, **options)
        self.own.save_pretrained(folder)
        config = {"max_position_embeddings": 512, "vocab_size": len(self.own)}
        (folder / "config.json").write_text(json.dumps(config))
        self.tokenizer = open_tokenizer(folder)

    def encode(self, prompt, **settings):
        job = make_job([], **settings)
        return self.tokenizer.encode(prompt, job.config, job.decoding)

    def write(self, prompt, text, **settings):
        """The completion of a model that would continue `prompt` with `text`."""
        whole, start = self.own.encode(prompt + text), self.own.encode(prompt)
        assert whole[: len(start)] == start
        return self.emit(prompt, whole[len(start) :], **settings)

    def emit(self, prompt, tokens, **settings):
        pieces, settings = [], {"max_new_tokens": len(tokens), **settings}
        job = make_job([prompt], on_text=lambda _, piece: pieces.append(piece), **settings)
        decoder = Decoder(job, self.tokenizer, Arrays())
        rows, scores = decoder.start(job.requests[0]), np.eye(len(self.own), dtype=np.float32)
        assert any(decoder.step(scores[[token]], rows).ended for token in tokens)
        [completion] = decoder.take_finished()
        assert "".join(pieces) == completion.text
        return completion


@pytest.fixture(scope="module", params=[byte_tokenizer, piece_tokenizer])
def vocabulary(request, tmp_path_factory):
    return Vocabulary(tmp_path_factory.mktemp("tokenizer"), request.param)


@pytest.mark.parametrize(
    "text",
    [
        "    return x",
        " a",
        "from . import x",
        "s = ' '.join(a) , b",
        "é = '日本😀'\r\n\t",
        "\ufffd",
    ],
)
@pytest.mark.parametrize("prompt", ["def f():\n", "日"])
def test_a_continuation_comes_back_byte_for_byte(vocabulary, prompt, text):
    assert vocabulary.write(prompt, text).text == text


def test_clean_up_is_applied_when_asked_for_whatever_the_kind_of_tokenizer(vocabulary):
    made = vocabulary.write("x\n", "from . import x , do n't", clean_up_tokenization_spaces=True)
    assert made.text == "from. import x, don't"


@pytest.mark.parametrize(
    ("stops", "text", "kept"),
    [
        (["(.*"], "a(b) + (.*c", "a(b) + "),
        (["\nprint"], "x\nprin\nprint(x)", "x\nprin"),
        (["\nde"], "x\ndef f", "x"),
        (["ef"], "xdef f", "xd"),
        (["f", "de"], "xdef", "x"),
        (["本"], "日本語", "日"),
        (["a"], "abc", ""),
        ([END], f"ab{END}c", "ab"),
    ],
)
def test_a_stop_string_is_literal_and_cut_at_its_first_character(vocabulary, stops, text, kept):
    made = vocabulary.write("y\n", text, stop_strings=stops)
    assert (made.text, made.finish_reason) == (kept, "stop")


def test_a_stop_string_in_the_prompt_stops_nothing(vocabulary):
    assert vocabulary.write("a\nif\n", "if b", stop_strings=["\nif"]).text == "if b"


def test_any_of_several_end_tokens_ends_the_text(vocabulary):
    made = vocabulary.emit("x", [70, 7, 9], eos_token_id=[2, 7])
    assert (made.token_ids, made.finish_reason) == ((70,), "eos")


def test_special_tokens_are_left_out_unless_asked_for(vocabulary):
    tokens = [START_ID, vocabulary.own.convert_tokens_to_ids("a")]
    assert vocabulary.emit("x", tokens).text == "a"
    assert vocabulary.emit("x", tokens, skip_special_tokens=False).text == f"{START}a"


@pytest.mark.parametrize(("text", "safe"), [("a\nd", 1), ("a\nb", 3), ("a\ndef f", 1), ("", 0)])
def test_text_that_may_begin_a_stop_string_is_held_back(text, safe):
    assert safe_length(text, ["\ndef"]) == safe


@pytest.mark.parametrize("prompt", [CHAT, "hi", f"{START}hi"])
def test_the_model_gets_exactly_one_start_token(vocabulary, prompt):
    ids = vocabulary.encode(prompt).ids
    assert (ids[0], ids.count(START_ID)) == (START_ID, 1)


@pytest.mark.parametrize("prompt", ["x =\n", "x =", "  x \n\n"])
def test_the_model_gets_exactly_the_stated_text(vocabulary, prompt):
    encoded = vocabulary.encode(prompt)
    assert (encoded.text, list(encoded.ids)) == (prompt, vocabulary.own.encode(prompt))


@pytest.mark.parametrize(
    ("tokens", "settings", "room", "limit"),
    [
        (10, {"max_length": 40}, 30, "length"),
        (500, {"max_new_tokens": 12}, 12, "length"),
        (500, {"max_new_tokens": 13}, 12, "context"),
        (600, {"max_new_tokens": 5}, -88, "context"),
        (300, {"max_length": 256}, -44, "length"),
    ],
)
def test_a_prompt_is_never_cut_and_its_room_is_known(vocabulary, tokens, settings, room, limit):
    added = len(vocabulary.encode("z").ids) - 1
    encoded = vocabulary.encode("z" * (tokens - added), **settings)
    assert (len(encoded.ids), encoded.room, encoded.limit) == (tokens, room, limit)


@pytest.mark.parametrize(
    ("config", "size"),
    [
        ({"n_positions": 1024}, 1024),
        ({"text_config": {"max_position_embeddings": 99}}, 99),
        ({"max_position_embeddings": 100, "rope_scaling": {"type": "linear", "factor": 4}}, 400),
        ({"n_positions": 512, "is_encoder_decoder": True}, None),
        ({}, None),
    ],
)
def test_context_size(config, size):
    assert context_size(config) == size


@pytest.mark.parametrize(
    ("prompt", "template", "error", "message"),
    [
        ("a\ud800", None, InputError, "not valid Unicode at character 1"),
        (CHAT, "{{ raise_exception('no users') }}", InputError, "fails on this.*no users"),
        (CHAT, "template.jinja", ConfigError, "pass the Jinja text itself"),
    ],
    ids=["surrogate", "template raises", "a path for a template"],
)
def test_a_bad_prompt_or_template_is_named(vocabulary, prompt, template, error, message):
    with pytest.raises(error, match=message):
        vocabulary.encode(prompt, chat_template=template)


def test_chat_needs_a_template(tmp_path):
    with pytest.raises(InputError, match="has no chat template"):
        Vocabulary(tmp_path, byte_tokenizer, chat_template=None).encode(CHAT)
