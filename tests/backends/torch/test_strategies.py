"""Every setting changes the tokens as it does in transformers, and nothing else does."""

import json
import shutil

import pytest
import torch

from overt.backends.interface import sample_seed
from overt.errors import ConfigError, MachineError
from overt.records import SampleId
from overt.settings.generation_rules import SAMPLING_FILTERS
from tests.support.decoding import PROMPTS, Oracle, complete, open_torch, path_of, tokens_of
from tests.support.tiny_models import tiny_bart

BASE = {"max_new_tokens": 14}
BEAMS = {**BASE, "num_beams": 2}
SHORT_AND_LONG = [*PROMPTS[:3], "x"]
BART_LARGE_CNN = {
    "bos_token_id": 1,
    "decoder_start_token_id": 2,
    "early_stopping": True,
    "eos_token_id": 2,
    "forced_bos_token_id": 1,
    "forced_eos_token_id": 2,
    "length_penalty": 2.0,
    "max_length": 142,
    "min_length": 56,
    "no_repeat_ngram_size": 3,
    "num_beams": 4,
    "pad_token_id": 0,
}


def processors_that_bite(plain):
    """Each entry is the settings for a baseline, and a processor that changes that baseline."""
    first, second, third = plain[1][:3]
    ends = {"eos_token_id": [second, plain[2][1]]}
    return {
        "eos_token_id": ({}, ends),
        "repetition_penalty": ({}, {"repetition_penalty": 3.0}),
        "encoder_repetition_penalty": ({}, {"encoder_repetition_penalty": 3.0}),
        "no_repeat_ngram_size": ({"repetition_penalty": 0.2}, {"no_repeat_ngram_size": 2}),
        "encoder_no_repeat": ({"repetition_penalty": 0.2}, {"encoder_no_repeat_ngram_size": 1}),
        "bad_words_ids": ({}, {"bad_words_ids": [[plain[0][0]], [second, third]]}),
        "sequence_bias": ({}, {"sequence_bias": [[[first, 9], 50.0], [[plain[0][0]], -9.0]]}),
        "suppress_tokens": ({}, {"suppress_tokens": [second, 9999]}),
        "begin_suppress_tokens": ({}, {"begin_suppress_tokens": [first, third]}),
        "min_new_tokens": (ends, {"min_new_tokens": 6}),
        "min_length": (ends, {"min_length": 25}),
        "forced_bos_token_id": ({}, {"forced_bos_token_id": 7, "begin_suppress_tokens": [first]}),
        "forced_eos_token_id": ({}, {"forced_eos_token_id": [8, 7]}),
        "decay": ({"eos_token_id": [9]}, {"exponential_decay_length_penalty": (2, 1.9)}),
        "guidance_scale": ({}, {"guidance_scale": 3.0}),
    }


@pytest.fixture(scope="module")
def processors(oracle):
    return processors_that_bite(oracle.tokens(PROMPTS, **BASE))


@pytest.mark.filterwarnings("ignore:Unfeasible length")
@pytest.mark.parametrize("name", processors_that_bite([[0] * 3] * 3))
def test_greedy_processor_equals_transformers(name, processors, fast, general, oracle):
    prompts, (baseline, processor) = SHORT_AND_LONG, processors[name]
    expected = oracle.tokens(prompts, **BASE, **baseline, **processor)
    assert expected != tokens_of(fast, prompts, **BASE, **baseline)
    assert tokens_of(fast, prompts, **BASE, **baseline, **processor) == expected
    assert tokens_of(general, prompts, **BASE, **baseline, **processor) == expected


@pytest.fixture(scope="module")
def plain_beams(fast):
    return tokens_of(fast, SHORT_AND_LONG, **BEAMS)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Unfeasible length")
@pytest.mark.parametrize("name", processors_that_bite([[0] * 3] * 3))
def test_each_processor_reaches_a_beam_search(name, plain_beams, fast, oracle):
    prompts, (baseline, processor) = SHORT_AND_LONG, processors_that_bite(plain_beams)[name]
    made = tokens_of(fast, prompts, **BEAMS, **baseline, **processor)
    assert made != (tokens_of(fast, prompts, **BEAMS, **baseline) if baseline else plain_beams)
    assert made == oracle.tokens(prompts, **BEAMS, **baseline, **processor)


@pytest.mark.parametrize("name", SAMPLING_FILTERS)
def test_each_filter_reaches_beam_sampling(name, fast):
    beams = {**BEAMS, "temperature": 2.0}
    narrow = {name: 2 if name == "top_k" else 0.5}
    assert tokens_of(fast, ["x ="], **beams, **narrow) != tokens_of(fast, ["x ="], **beams)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"length_penalty": -1.0, "early_stopping": "never", "renormalize_logits": True},
        {"no_repeat_ngram_size": 1, "sequence_bias": [[[9], 4.0]], "min_new_tokens": 4},
    ],
)
def test_beam_search_equals_transformers(settings, fast, oracle):
    settings = {**BASE, "num_beams": 3, "eos_token_id": list(range(2, 40)), **settings}
    expected = oracle.tokens(PROMPTS[:2], num_return_sequences=3, **settings)
    assert tokens_of(fast, PROMPTS[:2], 3, **settings) == expected
    assert tokens_of(fast, PROMPTS[:2], [2], **settings) == expected[2::3]
    assert path_of(fast, **settings) == "beams"


def test_beam_sampling_equals_transformers_under_the_samples_seed(fast, oracle):
    settings = {**BASE, "num_beams": 2, "do_sample": True, "temperature": 2.0, "top_k": 0}
    expected = []
    for first in (0, 2):
        torch.manual_seed(sample_seed(5, SampleId("t", "0", first)))
        expected += oracle.tokens(PROMPTS[:1], num_return_sequences=2, **settings)
    state = torch.get_rng_state()
    assert tokens_of(fast, PROMPTS[:1], 4, seed=5, **settings) == expected
    assert torch.equal(torch.get_rng_state(), state)


def test_a_beam_ends_at_a_stop_string(fast, oracle):
    settings = {**BASE, "num_beams": 2, "suppress_tokens": [0, 1, 2, *range(97, 264)]}
    stop = complete(fast, ["x ="], **settings)[0].text[3]
    expected = oracle.tokens(["x ="], stop_strings=[stop], tokenizer=oracle.tokenizer, **settings)
    [stopped] = complete(fast, ["x ="], stop_strings=[stop], **settings)
    assert stopped.text == oracle.tokenizer.decode(expected[0]).partition(stop)[0]


def test_more_samples_than_beams_is_refused(fast):
    with pytest.raises(ConfigError, match="3 samples are wanted, but 2 beams"):
        complete(fast, ["x"], 3, num_beams=2)


@pytest.mark.parametrize("beams", [4, 1])
def test_bart_large_cnn_settings_equal_transformers(beams, tmp_path):
    folder = tiny_bart(tmp_path)
    (folder / "generation_config.json").write_text(json.dumps(BART_LARGE_CNN))
    expected = Oracle(folder, inherit=True).tokens(PROMPTS[1:2], num_beams=beams)
    assert len(expected[0]) >= 55
    settings = {**BART_LARGE_CNN, "num_beams": beams, "max_new_tokens": None}
    assert tokens_of(open_torch(folder), PROMPTS[1:2], **settings) == expected


@pytest.mark.parametrize("filename", ["generation_config.json", "config.json"])
@pytest.mark.parametrize("loader", [{}, {"attn_implementation": "eager"}])
def test_no_value_of_the_models_own_files_reaches_the_output(
    filename, loader, llama_folder, oracle, tmp_path
):
    plain = oracle.tokens(PROMPTS[:2], **BASE)
    odd = {
        "do_sample": False,
        "temperature": 5.0,
        "top_k": 2,
        "top_p": 0.1,
        "num_beams": 3,
        "max_length": 3,
        "min_length": 99,
        "repetition_penalty": 9.0,
        "no_repeat_ngram_size": 1,
        "eos_token_id": plain[0][1],
        "suppress_tokens": [plain[1][0]],
        "length_penalty": -5.0,
        "forced_eos_token_id": 5,
        "bad_words_ids": [[plain[1][1]]],
        "num_return_sequences": 5,
    }
    folder = shutil.copytree(llama_folder, tmp_path / "odd")
    (folder / filename).write_text(json.dumps(json.loads((folder / filename).read_text()) | odd))
    backend = open_torch(folder, automodel_kwargs=loader)
    assert tokens_of(backend, PROMPTS[:2], **BASE) == plain
    assert tokens_of(backend, PROMPTS[:2], **BEAMS) == oracle.tokens(PROMPTS[:2], **BEAMS)


def test_an_id_outside_the_vocabulary_is_named(fast):
    with pytest.raises(ConfigError, match="bad_words_ids holds token 999"):
        complete(fast, ["x"], bad_words_ids=[[999]])


@pytest.mark.parametrize("temperature", [0, 1])
def test_logits_that_are_not_numbers_are_a_fault_and_no_answer(temperature, llama_folder):
    backend = open_torch(llama_folder)
    backend.load()
    backend._model.get_input_embeddings().weight.fill_(torch.nan)
    with pytest.raises(MachineError, match="not numbers"):
        complete(backend, ["x"], temperature=temperature)
    assert len(tokens_of(backend, ["x"], remove_invalid_values=True, **BASE)[0]) == 14
