"""Loading a real model through Overt changes none of its tokens."""

import pytest

from overt import Model
from tests.support.decoding import Oracle

pytestmark = pytest.mark.slow

ARTICLE = (
    "The town's old bridge was closed on Monday after engineers found cracks in two of its piers. "
    "Repairs will take six months, and a ferry will carry people across the river until then."
)


def tokens(completions):
    return [list(completion.token_ids) for completion in completions]


def test_distilgpt2():
    name, prompts = "distilbert/distilgpt2", ["The bridge", ARTICLE]
    oracle = Oracle(name, inherit=True)
    with Model.from_pretrained(name, max_new_tokens=10) as model:
        for settings in [{}, {"repetition_penalty": 1.4}, {"num_beams": 2}]:
            expected = oracle.tokens(prompts, max_new_tokens=10, **settings)
            assert tokens(model.generate(prompts, **settings)) == expected


@pytest.mark.parametrize("entry", ["summarization", "translation_en_to_de"])
def test_t5_small_with_a_config_stored_under_a_name(entry):
    name, text = "google-t5/t5-small", ARTICLE if entry == "summarization" else "It is closed."
    oracle = Oracle(name, inherit=True)
    settings = dict(oracle.model.config.task_specific_params[entry])
    expected = oracle.tokens([settings.pop("prefix") + text], **settings)
    with Model.from_pretrained(name, generation_config=entry) as model:
        [made] = model.generate(text)
    assert tokens([made]) == expected
    whole = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
    assert made.text == oracle.tokenizer.decode(expected[0], **whole)


def test_smollm2_continues_code_and_answers_a_chat():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    prompts = ['def add(a, b):\n    """Add two numbers."""', "a = [1, 1, 1, 1, 1, 1, 1, 1,"]
    chat, oracle = [{"role": "user", "content": "Name a colour."}], Oracle(name, inherit=True)
    asked = oracle.tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    with Model.from_pretrained(name, max_new_tokens=16) as model:
        assert model.explain()["decoding_path"].value == "fast"
        made = model.generate([*prompts, chat])
    assert tokens(made) == oracle.tokens([*prompts, asked], max_new_tokens=16)
