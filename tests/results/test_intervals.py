"""The intervals cover the truth 95% of the time, also for clustered rows and macro means."""

import numpy as np
import pytest
from scipy.stats import binomtest, norm

from pytest_vlmcomp.results.intervals import accuracy_interval, change_interval
from pytest_vlmcomp.results.measurements import weights_of

ROWS = np.arange(400)
EQUAL = weights_of(np.zeros(400, dtype=int))
LAYOUTS = {
    "independent": (EQUAL, ROWS),
    "eight rows an image": (EQUAL, ROWS // 8),
    "macro": (weights_of(np.repeat(range(4), (300, 50, 30, 20))), ROWS),
}


def draws(rng, clusters):
    """Uniform, and in seven rows of ten the same for the whole image."""
    return np.where(rng.random(400) < 0.7, rng.random(400)[clusters], rng.random(400))


@pytest.mark.parametrize("right", [0, 1, 140, 399, 400])
def test_independent_rows_get_wilsons_interval(right):
    wilson = binomtest(right, 400).proportion_ci(method="wilson")
    found = accuracy_interval(right > ROWS, EQUAL, ROWS)
    assert found == pytest.approx((100 * wilson.low, 100 * wilson.high))


@pytest.mark.parametrize("right", [280, 400])
def test_copies_of_a_row_do_not_narrow_the_interval(right):
    copied = accuracy_interval(right > ROWS, EQUAL, ROWS // 8)
    assert copied == pytest.approx(accuracy_interval(right > ROWS[::8], EQUAL[::8] * 8, ROWS[:50]))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_coverage(layout):
    weights, clusters = LAYOUTS[layout]
    rng = np.random.default_rng(0)
    accuracy = change = 0
    for _ in range(1000):
        low, high = accuracy_interval(draws(rng, clusters) < 0.7, weights, clusters)
        accuracy += low <= 70 <= high
        drawn = draws(rng, clusters)
        low, high = change_interval(drawn < 0.95, drawn >= 0.1, weights, clusters)
        change += low <= -5 <= high
    assert 925 <= accuracy <= 980
    assert 925 <= change <= 980


def test_no_flips_is_not_certainty():
    low, high = change_interval(ROWS < 300, ROWS < 300, EQUAL, ROWS)
    assert -1 < low == -high < 0


def simulated(rng, draws, spread=0.0, images=100):
    """How easy each row is, and the luck that each draw adds to all rows and to each."""
    shared = rng.normal(0, 0.5, images).repeat(4) + rng.normal(0, 0.7, 4 * images)
    luck = rng.normal(0, spread, (draws, 1)) + rng.normal(0, 0.5, (draws, 4 * images))
    return shared, luck


@pytest.mark.parametrize("draws", [2, 3, 10])
@pytest.mark.parametrize("spread", [0, 0.1, 0.4])
def test_coverage_with_draws(draws, spread):
    rng, clusters = np.random.default_rng(0), ROWS // 4
    variance = 0.5**2 + 0.7**2 + 0.5**2
    old_truth, truth = (100 * norm.cdf(0.8 / np.sqrt(variance + s**2)) for s in (0, spread))
    accuracy = change = 0
    for _ in range(500):
        shared, luck = simulated(rng, draws, spread)
        old, new = shared + rng.normal(0, 0.5, 400) > -0.8, shared + luck > -0.8
        low, high = accuracy_interval(new, EQUAL, clusters)
        accuracy += low <= truth <= high
        low, high = change_interval(old, new, EQUAL, clusters)
        change += low <= truth - old_truth <= high
    print(f"{draws} draws, spread {spread}: {accuracy / 5}% and {change / 5}% covered")
    assert min(accuracy, change) >= 465


@pytest.mark.parametrize("images", [3, 10, 30, 100])
def test_of_ten_equal_models_one_is_seldom_worse_than_the_best(images):
    rng, false_alarms = np.random.default_rng(0), 0
    spread = np.full(4 * images, 1 / (4 * images)), ROWS[: 4 * images] // 4
    for _ in range(500):
        shared, luck = simulated(rng, 10, images=images)
        right = shared + luck + rng.normal(0, 1, (10, images)).repeat(4, axis=1) > -0.8
        best = right[right.sum(axis=1).argmax()]
        false_alarms += any(change_interval(best, r, *spread, 45)[1] < 0 for r in right)
    print(f"{images} images: {false_alarms / 5}% false alarms")
    assert false_alarms <= 25
