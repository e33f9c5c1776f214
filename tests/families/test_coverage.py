"""A short coverage study of the default call, on random worlds whose true values are known.

The seeds took no part in development. `python -m benchmarks.worlds` runs the full study.
"""

from functools import cache

import numpy as np
import pytest

import probshap as ps
from models.worlds import TYPES, make_world, score

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore::probshap.ReliabilityWarning")]

WORLDS = {5: 20, 12: 12, 30: 4}
"""The number of worlds of each width. They go through the types of column in turn."""

FIT_SD = {0.95: 0.08, 0.5: 0.16}
"""For each level, a bound on the sd of one fit's coverage, whose cells err together.

These worlds give 0.064 and 0.13. The sd is not estimated afresh, because a fault would raise it.
"""


@cache
def coverage(width, number):
    """The share of true values that a world's intervals hold, at each level."""
    graph = "ordering" if number // len(TYPES) % 2 else "sparse"
    world = make_world(1000 + number, width, TYPES[number % len(TYPES)], graph)
    table, rows = world.sample(1000, seed=2 * number), world.sample(3, seed=2 * number + 1)
    result = ps.Explainer(world.predict, table, world.graph, seed=number)(rows, progress=False)
    truth, found = world.truth(rows, walks=2**13), {}
    for prob in FIT_SD:
        summary = result.summary(prob)
        estimates = (summary[name].unstack() for name in ("mean", "lower", "upper"))
        found[prob] = score(*estimates, *truth, prob).coverage
    return found


def assert_covers(widths, prob):
    """The mean coverage is within three standard errors of the level, on either side."""
    found = [coverage(width, k)[prob] for width in widths for k in range(WORLDS[width])]
    assert np.mean(found) == pytest.approx(prob, abs=3 * FIT_SD[prob] / np.sqrt(len(found)))


@pytest.mark.parametrize("width", WORLDS)
def test_intervals_cover_the_truth_at_each_width(width):
    assert_covers([width], 0.95)


@pytest.mark.parametrize("prob", FIT_SD)
def test_intervals_are_neither_too_narrow_nor_too_wide_over_all_worlds(prob):
    """Excess width hardly shows in the coverage of 95% intervals, but does in that of 50% ones."""
    assert_covers(WORLDS, prob)
