from itertools import product

import numpy as np
import pandas as pd
import pytest

import probshap as ps
from probshap.families import CategoricalFamily
from tests.families.probing import conditional, each_draw
from tests.truth import assert_within_error, brute_force

SIZES = (2, 3, 2, 3)
ORDERING = [[0, 1], [2, 3]]


def enumerated(joint, payoff, confounding, row, present):
    """Heskes' formula, summed over every cell of the joint table."""

    def chance(cell, columns):
        return joint[tuple(cell[j] if j in columns else slice(None) for j in range(4))].sum()

    total = 0
    for cell in product(*([row[j]] if j in present else range(SIZES[j]) for j in range(4))):
        weight, earlier = 1, set()
        for members, confounded in zip(map(set, ORDERING), confounding, strict=True):
            given = earlier | (set() if confounded else members & present)
            weight *= chance(cell, given | (members - present)) / chance(cell, given)
            earlier |= members
        total += weight * payoff[cell]
    return total


@pytest.mark.parametrize("confounding", [[True, False], [False, True]])
def test_causal_values_match_exact_enumeration(confounding):
    rng = np.random.default_rng(0)
    cells = np.array(list(np.ndindex(SIZES)))
    table = cells[rng.choice(len(cells), 300, p=rng.dirichlet(np.ones(len(cells))))]
    counts = np.zeros(SIZES)
    np.add.at(counts, tuple(table.T), 1)
    joint = counts + 5 * np.einsum("a,b,c,d->abcd", *(np.bincount(x) / 300 for x in table.T))
    payoff, rows = rng.normal(size=SIZES), cells[[3, 20, 34]]
    truth = [
        brute_force(lambda s, row=row: enumerated(joint, payoff, confounding, row, s), 4)
        for row in rows
    ]
    features = ps.fit(table, CategoricalFamily(prior=5))
    graph = ps.ChainGraph(ORDERING, confounding)
    explainer = ps.Explainer(lambda X: payoff[tuple(X.T)], features, graph)
    assert_within_error(explainer(rows, posterior=False, samples=16384), truth, 0.003)


@pytest.fixture(scope="module")
def small():
    pairs = [("x", "p")] * 6 + [("x", "q")] * 2 + [("y", "p"), ("y", None), (None, "q")] * 4
    return ps.fit(pd.DataFrame(pairs, columns=["a", "b"]), "categorical")


def test_a_conditional_probability_has_its_beta_posterior(small):
    sample = conditional(small, 1024)
    shares = np.array([(sample({"a": "x"}, p)["b"] == "p").mean() for p in each_draw(small, 400)])
    a, total = 6 + 0.4 * 0.5, 8 + 0.4
    sd = np.sqrt(a * (total - a) / (total**2 * (total + 1)))
    assert abs(shares.mean() - a / total) < 4 * sd / np.sqrt(400)
    assert abs(shares.std() / sd - 1) < 4 / np.sqrt(2 * 400)


def test_a_missing_cell_is_a_value(small):
    sample = conditional(small)
    assert (sample({"a": np.nan})["b"] == "q").mean() == pytest.approx(4.06 / 4.2, abs=1e-3)
    assert sample({"a": "y"})["b"].isna().mean() == pytest.approx(4.08 / 8.4, abs=1e-3)


def test_a_combination_never_seen_falls_back_on_the_margin_and_is_uncertain():
    table = pd.DataFrame([(0, 0, 0), (0, 1, 1), (1, 0, 1), (1, 0, 0)] * 5, columns=list("abc"))
    features = ps.fit(table, "categorical")
    sample, given = conditional(features, 256), {"a": 1, "b": 1}
    assert sample(given)["c"].mean() == pytest.approx(0.5, abs=0.01)
    assert np.std([sample(given, p)["c"].mean() for p in each_draw(features, 50)]) > 0.4


def test_smoothing_keeps_one_hot_columns_one_hot():
    table = pd.get_dummies(pd.Series(list("abc") * 20))
    assert (ps.fit(table, CategoricalFamily(prior=30)).sample(2000).sum(axis=1) == 1).all()


def test_a_number_that_training_never_held_is_unseen():
    features = ps.fit(np.array([[1, 0], [2, 1], [4, 1]]), "categorical")
    unseen = features.unseen(np.array([[3, 1], [4, np.nan]]))
    assert unseen.tolist() == [[True, False], [False, True]]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame({"x": np.linspace(0, 1, 50)}), "'x'.*50 different numbers.*default family"),
        (np.random.default_rng(0).integers(10, size=(200, 6)), "1,000,000 cells.*default family"),
    ],
)
def test_what_fits_no_table_is_refused(table, message):
    with pytest.raises(ValueError, match=message):
        ps.fit(table, "categorical")
