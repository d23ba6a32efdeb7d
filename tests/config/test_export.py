"""`to_vllm`, and the refusals of both exports. tests/models runs `to_transformers` on a model."""

import pytest

from overt import GenerationConfig
from overt.errors import ConfigError


def test_a_config_for_vllm_states_all_that_vllm_would_read_from_a_model():
    config = GenerationConfig(temperature=0.8, stop_strings="\ndef", eos_token_id=[2, 5])
    assert config.override(presence_penalty=1.5, sequence_bias=[[[7], -2]]).to_vllm() == {
        "n": 1,
        "max_tokens": 256,
        "min_tokens": 0,
        "stop": ["\ndef"],
        "temperature": 0.8,
        "top_k": -1,
        "top_p": 1.0,
        "min_p": 0.0,
        "logit_bias": {7: -2.0},
        "repetition_penalty": 1.0,
        "presence_penalty": 1.5,
        "frequency_penalty": 0.0,
        "stop_token_ids": [2, 5],
        "ignore_eos": True,
    }


def test_greedy_decoding_drops_the_filters_and_keeps_the_models_end_token():
    sent = GenerationConfig(top_k=5, typical_p=0.5).override(do_sample=False).to_vllm()
    assert (sent["temperature"], sent["top_k"], sent["ignore_eos"]) == (0, -1, False)


@pytest.mark.parametrize(
    ("export", "name", "value"),
    [
        ("to_vllm", "typical_p", 0.5),
        ("to_vllm", "num_beams", 2),
        ("to_vllm", "max_length", 512),
        ("to_vllm", "no_repeat_ngram_size", 2),
        ("to_vllm", "sequence_bias", [[[5, 6], 1.0]]),
        ("to_vllm", "prefix", "x"),
        ("to_transformers", "prefix", "x"),
        ("to_transformers", "presence_penalty", 1.0),
    ],
)
def test_what_the_target_cannot_express_is_refused_by_name(export, name, value):
    with pytest.raises(ConfigError, match=rf"{name} is .* cannot express"):
        getattr(GenerationConfig(**{name: value}), export)()
