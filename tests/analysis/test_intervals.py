from functools import cache

import numpy as np
import pytest
from scipy import optimize, stats

from overt.analysis.intervals import estimate, estimate_difference, paired_score, sign_flip_test
from overt.analysis.passk import Counts, problem_pass_at_k


def flips(gained, lost, n):
    return [0] * gained + [1] * lost + [0] * (n - gained - lost), [1] * gained + [0] * (n - gained)


@pytest.mark.parametrize(("passed", "n"), [(12, 164), (0, 164), (164, 164), (5, 20), (158, 500)])
def test_one_sample_each_gives_wilsons_interval(passed, n):
    wilson = stats.binomtest(passed, n).proportion_ci(method="wilson")
    assert estimate([1] * passed + [0] * (n - passed)) == pytest.approx((passed / n, *wilson))


@pytest.mark.parametrize("passed", [1, 2, 3])
def test_a_few_passes_get_the_poisson_bound(passed):
    low = estimate([1] * passed + [0] * (164 - passed)).low
    assert low == pytest.approx(stats.chi2.ppf(0.05, 2 * passed) / 2 / 164)


def test_many_problems_give_the_usual_t_interval():
    scores = np.random.default_rng(0).beta(2, 3, 2000)
    usual = stats.ttest_1samp(scores, 0).confidence_interval()
    assert estimate(scores.tolist())[1:] == pytest.approx(usual, abs=3e-4)


@pytest.mark.parametrize(
    ("gained", "lost", "n"), [(0, 12, 164), (9, 4, 50), (1, 1, 164), (0, 0, 9)]
)
def test_paired_flips_give_tangos_interval(gained, lost, n):
    def z(delta):  # Tango 1998, with the constrained estimate of the chance of a loss.
        b = -gained - lost + (2 * n - gained + lost) * delta
        loss = (np.sqrt(b * b + 8 * n * lost * delta * (1 - delta)) - b) / (4 * n)
        return (gained - lost - n * delta) / np.sqrt(n * (2 * loss + delta * (1 - delta)))

    mean, critical = (gained - lost) / n, stats.norm.ppf(0.975)
    low = optimize.brentq(lambda d: z(d) - critical, -0.999, mean - 1e-9)
    high = optimize.brentq(lambda d: z(d) + critical, mean + 1e-9, 0.999)
    differences = [1] * gained + [-1] * lost + [0] * (n - gained - lost)
    assert estimate_difference(differences) == pytest.approx((mean, low, high))


@pytest.mark.parametrize(("gained", "lost"), [(0, 12), (4, 0), (6, 0), (30, 18), (700, 600)])
def test_the_verdict_is_that_of_mcnemars_exact_test(gained, lost):
    score = paired_score(*flips(gained, lost, 1319))
    exact = stats.binomtest(gained, gained + lost).pvalue
    assert score.p_value == pytest.approx(exact)
    assert score.significant == (exact < 0.05) == (not score.low <= 0 <= score.high)


@pytest.mark.parametrize(("n", "samples", "tolerance"), [(12, 3, 1e-9), (150, 199, 0.02)])
def test_sign_flips_equal_scipys_permutation_test(n, samples, tolerance):
    differences = np.random.default_rng(1).integers(-samples + 1, samples + 1, n) / samples
    theirs = stats.permutation_test(
        (differences,), np.sum, permutation_type="samples", n_resamples=5000, rng=0
    )
    assert sign_flip_test(differences.tolist()) == pytest.approx(theirs.pvalue, abs=tolerance)


@pytest.mark.parametrize("scores", [[0], [1], [0.5], [0.2] * 50, [1e-9, 0], [1, 1, 1 - 1e-9]])
def test_an_interval_holds_its_mean_and_never_collapses(scores):
    value, low, high = estimate(scores)
    assert 0 <= low <= value <= high <= 1
    assert high - low > 0.01
    same = paired_score(scores, scores)
    assert (same.difference, same.p_value, same.significant) == (0, 1, False)
    assert -1 <= same.low < 0 < same.high <= 1


@pytest.mark.parametrize("n", [20, 164, 500])
def test_exact_coverage_with_one_sample_each(n):
    bounds = np.array([estimate([1] * x + [0] * (n - x))[1:] for x in range(n + 1)])
    coverage = [
        stats.binom.pmf(range(n + 1), n, p) @ ((bounds[:, 0] <= p) & (p <= bounds[:, 1]))
        for p in [*np.geomspace(0.0001, 0.05, 200), *np.linspace(0.05, 0.5, 200)]
    ]
    assert min(coverage) > 0.92
    assert 0.945 < np.mean(coverage[200:]) < 0.96


SCORES = [0.002, 0.01, 0.07, 0.3, 0.9]


def difficulties(rng, mean, n):
    """As on real benchmarks, most problems are nearly always or nearly never solved."""
    return rng.beta(mean * 0.7, (1 - mean) * 0.7, n)


def simulated_coverage(mean, n, samples, k, trials):
    rng = np.random.default_rng(0)
    truth = 1 - np.prod([((1 - mean) * 0.7 + i) / (0.7 + i) for i in range(k)])
    score = cache(lambda passed: problem_pass_at_k(Counts(samples, passed), k))
    hits = 0
    for _ in range(trials):
        passes = rng.binomial(samples, difficulties(rng, mean, n)).tolist()
        _, low, high = estimate(list(map(score, passes)))
        hits += low <= truth <= high
    return hits / trials


def simulated_paired_coverage(mean, n, samples, kept, trials):
    """B has A's skill on the share `kept` of the problems, and fails the others."""
    rng = np.random.default_rng(0)
    hits = 0
    for _ in range(trials):
        chances = difficulties(rng, mean, n)
        a = rng.binomial(samples, chances) / samples
        b = rng.binomial(samples, chances * (rng.random(n) < kept)) / samples
        score = paired_score(a.tolist(), b.tolist())
        hits += score.low <= (kept - 1) * mean <= score.high
    return hits / trials


def exact_paired_coverage(mean, n, kept):
    """As `simulated_paired_coverage` with one sample each, summed over all likely outcomes."""
    both = mean * (mean * 0.7 + 1) / 1.7 * kept
    gain, loss = mean * kept - both, mean - both
    outcomes = np.array([(g, lo, n - g - lo) for g in range(n + 1) for lo in range(n + 1 - g)])
    chances = stats.multinomial.pmf(outcomes, n, [gain, loss, 1 - gain - loss])
    likely = chances > 1e-4
    scores = [
        paired_score(*flips(gained, lost, n)) for gained, lost, _ in outcomes[likely].tolist()
    ]
    holds = [score.low <= gain - loss <= score.high for score in scores]
    return np.average(holds, weights=chances[likely])


def assert_about_95(coverage, mean):
    # With hardly a problem solved, no interval can miss as often as 5% of the time.
    assert 0.92 <= coverage <= (1 if mean < 0.05 else 0.985)


@pytest.mark.parametrize("mean", SCORES)
@pytest.mark.parametrize(("samples", "k"), [(20, 1), (20, 10)])
def test_coverage_with_many_samples(mean, samples, k):
    assert_about_95(simulated_coverage(mean, 164, samples, k, trials=600), mean)


@pytest.mark.parametrize("mean", SCORES)
@pytest.mark.parametrize("kept", [1, 0.5])
def test_coverage_of_a_difference(mean, kept):
    assert_about_95(exact_paired_coverage(mean, 164, kept), mean)


@pytest.mark.slow
@pytest.mark.parametrize("mean", SCORES)
@pytest.mark.parametrize("kept", [1, 0.5])
def test_coverage_of_a_difference_with_many_samples(mean, kept):
    assert_about_95(simulated_paired_coverage(mean, 164, 5, kept, trials=400), mean)
