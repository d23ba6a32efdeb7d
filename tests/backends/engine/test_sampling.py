"""Tokens are drawn with the probabilities that transformers' logits processors leave."""

import numpy as np
import pytest
import torch
import transformers as hf
from scipy.stats import chisquare, kstest

from overt.backends.engine.arrays import NO_TOKEN, Arrays
from overt.backends.engine.sampling import Sampler, uniforms
from overt.backends.torch.arrays import TorchArrays
from overt.config.generation_config import GenerationConfig

VOCABULARY = 3000
PROCESSORS = {
    "temperature": hf.TemperatureLogitsWarper,
    "top_h": hf.TopHLogitsWarper,
    "top_k": hf.TopKLogitsWarper,
    "top_p": hf.TopPLogitsWarper,
    "min_p": hf.MinPLogitsWarper,
    "typical_p": hf.TypicalLogitsWarper,
    "epsilon_cutoff": hf.EpsilonLogitsWarper,
    "eta_cutoff": hf.EtaLogitsWarper,
}
FILTERS = [
    {},
    {"top_k": 1},
    {"top_k": 50},
    {"top_k": 9999},
    {"top_p": 0.95},
    {"top_p": 0.01},
    {"min_p": 0.02},
    {"typical_p": 0.6},
    {"epsilon_cutoff": 0.002},
    {"eta_cutoff": 0.002},
    {"top_h": 0.6},
    {"top_k": 200, "top_p": 0.9, "min_p": 0.01},
    {"top_p": 0.98, "typical_p": 0.7, "eta_cutoff": 0.01},
    {"epsilon_cutoff": 0.0005, "eta_cutoff": 0.003},
    {"top_h": 0.9, "top_k": 150, "typical_p": 0.9},
]


class AsOnAGpu(TorchArrays):
    def samples_on_device(self, scores):
        return True


ARRAYS = {"numpy": Arrays(), "torch": TorchArrays(), "device": AsOnAGpu()}


@pytest.fixture(params=ARRAYS)
def choose(request):
    def chosen(logits, draws, **settings):
        """For each row of `logits`, a token for each of its `draws`."""
        sampler = Sampler(GenerationConfig(**settings), ARRAYS[request.param])
        scores = logits if request.param == "numpy" else torch.from_numpy(logits)
        counts = [len(row) for row in draws]
        tokens = sampler.choose(scores, np.arange(len(draws)).repeat(counts), np.concatenate(draws))
        return [row.tolist() for row in np.split(tokens, np.cumsum(counts)[:-1])]

    return chosen


def rows_from_flat_to_peaked():
    logits = np.random.default_rng(0).standard_normal((4, VOCABULARY), np.float32)
    logits *= np.array([[0.3], [1.5], [4], [9]], np.float32)
    logits[1, ::7] = -np.inf
    return logits


def probabilities(logits, settings):
    scores = torch.from_numpy(logits).double()
    for name in (name for name in PROCESSORS if name in settings):
        scores = PROCESSORS[name](settings[name])(None, scores)
    return scores.softmax(-1).numpy()


@pytest.mark.parametrize("temperature", [0.2, 1.3])
@pytest.mark.parametrize("filters", FILTERS, ids=str)
def test_each_token_gets_the_share_that_transformers_gives_it(choose, filters, temperature):
    """A draw in the middle of a token's share of [0, 1) gives that token, and so do the ends."""
    logits, settings = rows_from_flat_to_peaked(), {"temperature": temperature, **filters}
    draws, expected = [], []
    for shares in probabilities(logits, settings):
        order = np.argsort(-shares)[: np.count_nonzero(shares > 1e-5)]
        draws.append(shares[order].cumsum() - shares[order] / 2)
        expected.append(order.tolist())
    assert choose(logits, draws, **settings) == expected
    # Alone, a likely draw is settled among the first tokens, without a look at the rest.
    assert choose(logits, [row[:2] for row in draws], **settings) == [row[:2] for row in expected]
    [last] = zip(*choose(logits, [np.array([1 - 2.0**-53])] * 4, **settings), strict=True)
    assert probabilities(logits, settings)[range(4), last].all()


def test_tokens_that_tie_at_the_cut_are_all_kept(choose):
    logits = np.zeros((1, VOCABULARY), np.float32)
    logits[0, :100] = 1
    [drawn] = choose(logits, [np.arange(0.005, 1, 0.01)], temperature=1.0, top_k=5)
    assert sorted(drawn) == list(range(100))


def test_no_hidden_top_k(choose):
    logits = np.random.default_rng(0).standard_normal((1, 100), np.float32) / 100
    draws = uniforms(np.arange(2000, dtype=np.uint64), np.zeros(2000, np.uint64))
    [drawn] = choose(logits, [draws], temperature=1.0)
    wanted = 2000 * probabilities(logits, {})[0]
    assert len(set(drawn)) == 100
    assert chisquare(np.bincount(drawn), wanted).pvalue > 0.01


def test_greedy_takes_the_first_of_equals(choose):
    assert choose(np.array([[0, 3, 1, 3]], np.float32), [np.zeros(2)]) == [[1, 1]]


@pytest.mark.parametrize("settings", [{}, {"temperature": 0.1}, {"top_p": 0.5}], ids=str)
def test_a_broken_row_gives_no_token_and_spares_the_others(choose, settings):
    logits = np.zeros((3, 500), np.float32)
    logits[0, 77], logits[1], logits[2, 9] = np.nan, -np.inf, 99
    assert choose(logits, [np.array([0.5])] * 3, **settings) == [[NO_TOKEN], [NO_TOKEN], [9]]


def test_the_draws_are_splitmix64_and_never_change():
    """Stored runs are extended with these. The numbers are the generator's published ones."""
    outputs = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    draws = uniforms(np.full(3, 1234567, np.uint64), np.arange(3, dtype=np.uint64))
    assert draws.tolist() == [(output >> 11) / 2**53 for output in outputs]


def test_the_draws_of_one_sample_are_uniform():
    draws = uniforms(np.full(5000, 7, np.uint64), np.arange(5000, dtype=np.uint64))
    assert kstest(draws, "uniform").pvalue > 0.01


@pytest.mark.parametrize("filters", [{}, {"top_p": 0.95}, {"top_k": 40}], ids=str)
def test_on_a_device_only_tokens_come_back_and_no_row_changes_another(filters, monkeypatch):
    """The logits are in bfloat16, so many tie, and wide enough to be searched by blocks."""
    generator, fetched, cpu = torch.Generator().manual_seed(0), [], torch.Tensor.cpu
    scores = torch.randn(3, 128 * 300, generator=generator) * torch.tensor([[0.5], [3], [9]])
    scores, rows = scores.bfloat16(), np.arange(3).repeat(4)
    draws = uniforms(np.arange(12, dtype=np.uint64), np.zeros(12, np.uint64))
    config = GenerationConfig(temperature=0.8, **filters)
    on_host = Sampler(config, Arrays()).choose(scores.float().numpy(), rows, draws)
    monkeypatch.setattr(torch.Tensor, "cpu", lambda t: fetched.append(t.numel()) or cpu(t))
    sampler = Sampler(config, AsOnAGpu())
    together = sampler.choose(scores, rows, draws)
    assert len(fetched) <= 4 and max(fetched) == len(draws)
    alone = [sampler.choose(scores[[rows[at]]], rows[:1], draws[[at]])[0] for at in (0, 5, 11)]
    assert together[[0, 5, 11]].tolist() == alone
    assert together.tolist() == on_host.tolist()
