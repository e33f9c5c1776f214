import numpy as np
import pandas as pd
import pytest

import probshap as ps
from probshap.families import TreeFamily
from tests.families.probing import conditional


def test_independent_columns_are_seldom_split():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 6)), columns=list("abcdef"))
    sample = conditional(ps.fit(table, TreeFamily(trees=1, shift=False)))
    pairs = [(given, "f" if given != "f" else "a") for given in table]
    whole = [sample({given: 0.0})[other].nunique() == 500 for given, other in pairs]
    assert sum(whole) >= 4


def test_a_change_of_spread_alone_is_found():
    x, noise = np.random.default_rng(0).normal(size=(2, 4000))
    table = pd.DataFrame({"x": x, "y": noise * np.where(x > 0, 3, 1)})
    sample = conditional(ps.fit(table, "tree"))
    for x, spread in [(-1, 1), (1, 3)]:
        assert sample({"x": x})["y"].std() == pytest.approx(spread, rel=4 / np.sqrt(2 * 1000))


@pytest.mark.parametrize("rows", [100, 20_000])
def test_the_trees_use_every_row_equally_often(rows):
    table = pd.DataFrame({"x": np.arange(rows) % 2, "y": np.arange(rows) // 2 * 1.0})
    features = ps.fit(table, "tree")
    assert len(set(features.subsamples.sum(axis=0))) == 1
    assert features.subsamples.any(axis=0).all()


def test_leaves_hold_at_least_the_stated_rows():
    x = np.linspace(0, 1, 200)
    family = TreeFamily(trees=1, leaf=7, shift=False)
    sample = conditional(ps.fit(pd.DataFrame({"x": x, "y": x}), family))
    for given in np.linspace(-0.1, 1.1, 13):
        drawn = sample({"x": given})["y"]
        assert 7 <= drawn.nunique() < 14
        assert drawn.min() - 0.005 < np.clip(given, 0, 1) < drawn.max() + 0.005
