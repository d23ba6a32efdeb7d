"""Log-probabilities come from the raw logits, and equal transformers'."""

from dataclasses import replace

import pytest
import torch

from overt.errors import ConfigError
from tests.support.decoding import PROMPTS, make_job
from tests.support.jobs import run_job

PROCESSED = {"repetition_penalty": 1.5, "suppress_tokens": list(range(9, 264)), "eos_token_id": 2}


def generate(backend, samples, **settings):
    job = make_job(PROMPTS[:2], samples, max_new_tokens=10, **settings)
    return list(run_job(backend, replace(job, logprobs=True)))


@pytest.mark.parametrize("settings", [{}, {"temperature": 0.4, "top_p": 0.9, **PROCESSED}])
def test_logprobs_equal_transformers(backend, oracle, settings):
    completions = generate(backend, 4, **settings)
    assert len(completions) == 8
    for made in completions:
        ids = oracle.encode(PROMPTS[int(made.problem_id)])[0].tolist()
        with torch.no_grad():
            logits = oracle.model(torch.tensor([[*ids, *made.token_ids]])).logits[0, len(ids) - 1 :]
        expected = [
            row[t].item() for row, t in zip(logits.log_softmax(-1), made.token_ids, strict=False)
        ]
        assert list(made.logprobs) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("settings", [{"num_beams": 2}, {"guidance_scale": 2.0}], ids=str)
def test_logprobs_are_refused_where_the_raw_logits_are_out_of_reach(fast, settings):
    with pytest.raises(ConfigError, match="logprobs"):
        generate(fast, 1, **settings)
