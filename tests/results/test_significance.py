"""The sign-flip test, against enumeration and SciPy."""

from itertools import product

import numpy as np
import pytest
from scipy.stats import binomtest

from pytest_vlmcomp.results.bounds import Pairs
from pytest_vlmcomp.results.measurements import weights_of
from pytest_vlmcomp.results.significance import SMALLEST_P, holm, p_values


def drop_p_value(*arrays):
    return p_values(Pairs(*arrays))[0]


def independent(broken, fixed, same=100):
    old = np.repeat([True, False, True], (broken, fixed, same))
    new = np.repeat([False, True, True], (broken, fixed, same))
    return old, new, np.full(len(old), 1 / len(old)), np.arange(len(old))


def enumerated(old, new, weights, clusters):
    losses = np.bincount(clusters, weights * (old.astype(float) - new))
    signs = np.array(list(product((1, -1), repeat=len(losses))))
    return np.mean(signs @ losses >= losses.sum() - 1e-12)


def drawn(seed, groups):
    rng = np.random.default_rng(seed)
    rows = rng.integers(1, 60)
    labels = np.unique(rng.integers(groups, size=rows), return_inverse=True)[1]
    old, new = rng.random(rows) < 0.8, rng.random(rows) < 0.6
    return old, new, weights_of(labels), rng.integers(11, size=rows)


@pytest.mark.parametrize(("broken", "fixed"), [(1, 0), (5, 0), (0, 5), (31, 25), (1300, 1200)])
def test_independent_rows_get_the_exact_sign_test(broken, fixed):
    exact = binomtest(broken, broken + fixed, alternative="greater").pvalue
    assert drop_p_value(*independent(broken, fixed)) == pytest.approx(exact)


def test_the_extremes():
    assert drop_p_value(*independent(0, 0)) == 1
    assert drop_p_value(*independent(0, 20_000)) == pytest.approx(1)
    assert drop_p_value(*independent(20_000, 0)) == SMALLEST_P


def test_the_rows_of_one_image_are_one_toss():
    old, new, weights, clusters = independent(30, 0)
    assert drop_p_value(old, new, weights, clusters // 15) == pytest.approx(0.25)


@pytest.mark.parametrize("seed", range(40))
def test_clustered_rows_match_enumeration(seed):
    pairs = drawn(seed, groups=1)
    assert drop_p_value(*pairs) == pytest.approx(enumerated(*pairs))


@pytest.mark.parametrize("seed", range(40))
def test_a_macro_mean_is_never_more_significant_than_by_enumeration(seed):
    pairs = drawn(seed, groups=5)
    exact = enumerated(*pairs)
    assert exact - 1e-12 <= drop_p_value(*pairs) <= exact + 0.005


@pytest.mark.parametrize("seed", range(10))
def test_a_gain_is_a_drop_turned_round(seed):
    pairs = Pairs(*drawn(seed, groups=1 + seed % 2))
    assert p_values(pairs) == pytest.approx(p_values(pairs.swapped())[::-1])


def test_holm_steps_down():
    assert holm({"a": 0.016, "b": 0.025, "c": 0.05}) == {"a", "b", "c"}
    assert holm({"a": 0.016, "b": 0.026, "c": 0.04}) == {"a"}
    assert holm({"a": 0.017, "b": 0.02, "c": 0.03}) == set()
