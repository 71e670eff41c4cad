"""Bounds that stay valid however often they are looked at, for a run that stops early.

Images are drawn with replacement, in proportion to their rows. A bettor stakes part of their wealth
on each draw losing less than some line. If the benchmark as a whole loses that much, the wealth
passes 1 / rate with a chance of at most `rate` (Ville's inequality). Margins play no part.
"""

import math

import numpy as np

from pytest_vlmcomp.examples.sampling import drawn_as
from pytest_vlmcomp.results.bounds import bisect
from pytest_vlmcomp.results.measurements import Floats, Labels, Measurement, labels_of

EARLY_ERROR_RATE = 0.01
_STAKES = np.array([[0.95], [0.7], [0.45], [0.25], [0.12], [0.05]])
"""The wealth is the mean over these constant stakes. High ones suit changes that flip few rows."""


def mean_at_most(measured: Measurement, values: Floats) -> float:
    """A bound, in points, on the whole benchmark's mean of a value from -1 to 1 for each case."""
    if measured.is_macro or not len(values):
        return 100.0  # The draws follow the rows, so they say too little about a mean over groups.
    images = labels_of(drawn_as(row.example) for row in measured.outcomes)
    first_cases = np.unique(images, return_index=True)[1]
    times, rows = np.array([measured.outcomes[case].draws for case in first_cases]).T
    sums, cases = np.bincount(images, values) / rows, np.bincount(images) / rows
    return 100 * bisect(lambda line: is_ruled_out(line, sums, cases, times), -1, 1)


def is_ruled_out(line: float, sums: Floats, cases: Floats, times: Labels) -> bool:
    """Takes each image's sum and number of cases, both divided by its rows, and its draws."""
    log_wealth = np.log1p(_STAKES * (line * cases - sums) / (1 - line)) @ times
    return bool(np.logaddexp.reduce(log_wealth) >= math.log(len(_STAKES) / EARLY_ERROR_RATE))
