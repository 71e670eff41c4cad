"""The sign-flip test, against enumeration and SciPy."""

from itertools import product

import numpy as np
import pytest
from scipy.stats import binomtest

from pytest_vlmcomp.gate.significance import SMALLEST_P, drop_p_value, levels, significant_drop
from pytest_vlmcomp.results.measurements import weights_of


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


@pytest.mark.parametrize("fixed", [0, 3, 40])
@pytest.mark.parametrize("level", [0.05, 0.025 / 7])
def test_the_smallest_significant_drop_is_the_edge_of_the_test(fixed, level):
    def with_net_loss(rows):
        return independent(fixed + rows, fixed, same=1000 - 2 * fixed - rows)

    rows = round(significant_drop(*with_net_loss(0), level) * 10)
    assert drop_p_value(*with_net_loss(rows)) <= level < drop_p_value(*with_net_loss(rows - 1))


def test_four_right_rows_can_show_no_drop():
    assert significant_drop(*independent(0, 0, same=4), 0.05) is None
    assert significant_drop(*independent(0, 0, same=5), 0.05) == pytest.approx(100)


def test_totals_get_half_of_the_false_alarm_rate():
    shares = levels({"a/1": False, "a/2": False, "a/all": True, "b/1": False, "b/2": False})
    assert shares == dict.fromkeys(shares, 0.025 / 4) | {"a/all": 0.025}
    assert levels({"a/1": False, "a/2": False}) == {"a/1": 0.025, "a/2": 0.025}
    assert levels({"a/all": True}) == {"a/all": 0.05}
