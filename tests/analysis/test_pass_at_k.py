from itertools import combinations

import pytest
from human_eval.evaluation import estimate_pass_at_k
from scipy.stats import binom, hypergeom

from overt.analysis.passk import Counts, pass_at_k, problem_pass_at_k, usual_ks, why_unavailable


@pytest.mark.parametrize(("n", "k"), [(1, 1), (10, 5), (200, 1), (200, 100), (2000, 1000)])
def test_equals_scipy_and_the_benchmarks_own_estimator(n, k):
    for passed in {0, 1, n // 3, n - 1, n}:
        ours = problem_pass_at_k(Counts(n, passed), k)
        assert ours == pytest.approx(hypergeom.sf(0, n, passed, k))
        assert ours == pytest.approx(estimate_pass_at_k(n, [passed], k)[0])


def test_is_the_share_of_subsets_that_hold_a_right_sample():
    subsets = list(combinations([True, True, False, False, False, False, False], 3))
    assert problem_pass_at_k(Counts(7, 2), 3) == sum(map(any, subsets)) / len(subsets)


def test_is_unbiased():
    expected = sum(binom.pmf(c, 20, 0.1) * problem_pass_at_k(Counts(20, c), 5) for c in range(21))
    assert expected == pytest.approx(1 - 0.9**5)


def test_each_problem_counts_once_and_a_larger_k_says_why_it_is_unavailable():
    problems = [Counts(5, 0), Counts(10, 5)]
    assert pass_at_k(problems, 1) == 0.25
    assert "needs 10 samples of each problem, and 1 of 2 has fewer" in why_unavailable(problems, 10)


def test_usual_ks_end_at_the_sample_count():
    assert [usual_ks(n) for n in (0, 1, 3, 20)] == [[], [1], [1, 3], [1, 5, 10, 20]]
