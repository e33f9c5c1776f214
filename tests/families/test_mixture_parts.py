"""The mixture's kernels against closed forms, and how it reads columns."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from probshap.families.mixture.assignment import assign_rows
from probshap.families.mixture.averaging import condense
from probshap.families.mixture.components import Mixtures, components_last
from probshap.families.mixture.conditional import GIVEN, UNUSED, WANTED, draw_batch
from probshap.families.mixture.encoding import encode
from probshap.families.mixture.margins import Margin, Rounding, read_margin
from probshap.families.mixture.one_hot_groups import one_hot_groups
from probshap.families.mixture.parameters import GibbsState, MixturePrior, update
from probshap.families.mixture.stationarity import diagnose
from probshap.tables import Column, Training

COMPONENTS = 16


def random_mixtures(rng, width, sizes, count=1):
    shape = (count, COMPONENTS)
    loadings = rng.normal(size=(*shape, width, width + 2)) / np.sqrt(width + 2)
    levels = [rng.dirichlet(np.ones(size), shape) for size in sizes]
    return Mixtures(
        rng.dirichlet(np.ones(COMPONENTS), count),
        rng.normal(size=(*shape, width)),
        loadings @ loadings.mT,
        np.concatenate(levels, axis=-1),
    )


def densities(mixtures, scores):
    """Each component's weight times its density at the scores that are not NaN."""
    seen = ~np.isnan(scores)
    if not seen.any():
        return mixtures.weight[0].copy()
    parts = zip(mixtures.mean[0][:, seen], mixtures.cov[0][:, seen][:, :, seen], strict=True)
    return mixtures.weight[0] * [stats.multivariate_normal.pdf(scores[seen], *p) for p in parts]


def draw(layout, columns, members, mixtures, values, roles, u, draws=None):
    """A sample of the first `members` columns for each row of `u`."""
    size = len(u)
    values, roles = (np.broadcast_to(a, (size, len(columns))) for a in (values, roles))
    out, draws = np.empty((size, members)), np.zeros(size, int) if draws is None else draws
    axis = np.ones(len(layout.noise) + layout.factors.level_start[-1])
    samples = draws, values, roles, stats.norm.ppf(u[:, :members]), u
    draw_batch(layout, np.array(columns), axis, out, components_last(mixtures), *samples)
    return out


@pytest.fixture(scope="module")
def layout():
    """Three numbers that are their own scores, the last sometimes missing, and a category."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(200, 3)), columns=list("abc"))
    table["c"] = table["c"].mask(rng.random(200) < 0.2)
    layout, _ = encode(Training.read(table.assign(d=rng.choice(list("xyz"), 200))))
    ends = np.array([-50.0, 50])
    margins = [Margin(margin.atoms, ends, ends, ends) for margin in layout.margins[:3]]
    return layout._replace(margins=[*margins, layout.margins[3]], size=1e12)


@pytest.mark.parametrize("c", [-0.4, np.nan])
def test_samples_follow_the_closed_form_conditional_for_every_mask(layout, c):
    rng, size, row = np.random.default_rng(1), 20_000, np.array([0.7, -1.1, c, 2])
    mixtures, u = random_mixtures(rng, 3, [2, 3]), rng.random((size, 6))
    masks = np.array(list(product([False, True], repeat=4)))
    out = [draw(layout, range(4), 4, mixtures, row, np.where(m, GIVEN, WANTED), u) for m in masks]

    mean, cov, levels = mixtures.mean[0], mixtures.cov[0], mixtures.levels[0]
    for mask, samples in zip(masks, out, strict=True):
        seen = mask[:3] & ~np.isnan(row[:3])
        chances = densities(mixtures, np.where(seen, row[:3], np.nan))
        chances *= levels[:, int(not np.isnan(c))] ** mask[2] * levels[:, 4] ** mask[3]
        gain = np.linalg.solve(cov[:, seen][:, :, seen], cov[:, seen]).mT
        centre = mean + np.matvec(gain, (row[:3] - mean)[:, seen])
        second = cov - gain @ cov[:, seen] + centre[:, :, None] * centre[:, None]
        claims = [
            ([0], samples[:, 0], centre[:, 0]),
            ([1], samples[:, 1] ** 2, second[:, 1, 1]),
            ([0, 1], samples[:, 0] * samples[:, 1], second[:, 0, 1]),
            ([2], np.isnan(samples[:, 2]), levels[:, 0]),
            ([2], np.nan_to_num(samples[:, 2]), levels[:, 1] * centre[:, 2]),
            ([0, 3], samples[:, 0] * (samples[:, 3] == 1), centre[:, 0] * levels[:, 3]),
        ]
        for columns, found, expected in claims:
            if not mask[columns].any():
                error = found.mean() - np.average(expected, weights=chances)
                assert abs(error) < 4.5 * found.std() / np.sqrt(size)


def test_a_sample_does_not_depend_on_its_neighbours(layout):
    rng, size = np.random.default_rng(2), 200
    mixtures, draws = random_mixtures(rng, 3, [2, 3], count=3), rng.integers(3, size=size)
    cells = [0.3, 1], [0, 2], [0, 1], [-1, 0.5, np.nan]
    values = np.stack([rng.choice(x, size) for x in cells], axis=1)
    roles = [[GIVEN], [WANTED], [GIVEN, UNUSED, WANTED], [GIVEN]]
    roles, u = np.stack([rng.choice(x, size) for x in roles], axis=1), rng.random((size, 4))

    def some(i):
        return draw(layout, [0, 1, 3, 2], 3, mixtures, values[i], roles[i], u[i], draws[i])

    np.testing.assert_array_equal(some(np.arange(size)), [some([i])[0] for i in range(size)])


def test_likelihood_of_a_wide_table_with_missing_cells_matches_scipy():
    rng, width = np.random.default_rng(3), 20
    cells = np.where(rng.random((100, width)) < 0.2, np.nan, rng.normal(size=(100, width)))
    layout, rows = encode(Training.read(cells))
    rows = rows.take(np.arange(10))
    mixtures = random_mixtures(rng, width, np.diff(layout.factors.level_start))
    mixture = Mixtures(*(part[0] for part in components_last(mixtures)))
    precision = np.linalg.inv(mixtures.cov[0])
    moments, counts, density = assign_rows(mixture, precision, rows, np.zeros((10, 0)), rng)

    expected = sum(
        np.log(densities(mixtures, scores) @ mixtures.levels[0][:, levels].prod(axis=1))
        + np.log(2 * np.pi) * np.isfinite(scores).sum() / 2
        for scores, levels in zip(rows.scores, rows.levels, strict=True)
    )
    assert 10 * density == pytest.approx(expected, abs=1e-8)
    assert counts.sum() == pytest.approx(rows.levels.size)
    assert moments[..., -1, -1].sum() == pytest.approx(10)


def test_updates_without_rows_sample_the_prior():
    rng, chains, width, cov = np.random.default_rng(4), 1500, 2, np.array([[1, 0.6], [0.6, 1]])
    prior, zeros = MixturePrior(cov, 1.0, np.array([0])), np.zeros((chains, 0))
    state = GibbsState(
        moments=np.zeros((chains, 2, width + 1, width + 1)),
        counts=np.zeros((chains, 2, 0)),
        mean=np.zeros((chains, 2, width)),
        precision=np.zeros(0),
        shape=stats.wishart(width + 1, cov / (width + 1)).rvs(chains, random_state=rng),
        df=(width + 2) * (1 + np.exp(2 * rng.normal(size=chains))),
        base=zeros,
        strength=zeros,
    )
    for _ in range(15):
        state, _ = update(prior, state, rng)
    excess = np.log(state.df / (width + 2) - 1)
    for found, expected in [
        (state.shape[:, 0, 1], 0.6),
        (state.mean[:, 0].prod(axis=1), 0.6),
        (np.trace(state.shape @ state.precision[:, 0], axis1=1, axis2=2), width),
        (excess, 0),
        (excess**2, 4),
    ]:
        assert abs(found.mean() - expected) < 4.5 * found.std() / np.sqrt(chains)


def test_condensing_keeps_the_moments_of_the_average():
    draws = random_mixtures(np.random.default_rng(5), 3, [4], count=10)

    def moments(m):
        second = m.cov + m.mean[..., None] * m.mean[..., None, :]
        return [np.tensordot(m.weight, x, 2) / len(m.weight) for x in (m.mean, second, m.levels)]

    for found, expected in zip(moments(condense(draws, 24)), moments(draws), strict=True):
        np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("seed", range(10))
def test_one_hot_codes_and_functions_are_grouped_and_nothing_else(seed):
    rng, size = np.random.default_rng(seed), 600
    city = rng.integers(12, size=size)
    parts = [
        np.eye(4, dtype=int)[rng.integers(4, size=size)],
        np.eye(3, dtype=int)[rng.integers(3, size=size)],
        np.eye(5, dtype=int)[rng.integers(5, size=size)][:, 1:],
        np.stack([city, city % 3], axis=1),
        rng.integers(2, size=(size, 1)),
        rng.integers(6, size=(size, 1)),
    ]
    order = rng.permutation(15)
    owner = np.repeat(np.arange(6), [part.shape[1] for part in parts])[order]
    states = np.hstack(parts)[:, order]
    found = {tuple(group) for group in one_hot_groups(states, states.max(axis=0) == 1)}
    assert found == {tuple(np.flatnonzero(owner == part)) for part in range(6)}


COLUMNS = {
    "normal": (lambda rng: rng.normal(size=1000), [], Rounding.NONE),
    "mostly zero": (lambda rng: rng.lognormal(size=1000) * (rng.random(1000) < 0.08), [0], 0),
    "capped": (lambda rng: rng.normal(size=1000).clip(max=1), [1], Rounding.NONE),
    "count": (lambda rng: rng.poisson(4, 1000), [], Rounding.TO_KNOT),
    "large count": (lambda rng: rng.integers(10**6, size=1000), [], Rounding.TO_INTEGER),
    "flag": (lambda rng: rng.choice([0, 1, np.nan], 1000), [0, 1, np.nan], Rounding.NONE),
}


@pytest.mark.parametrize(("cells", "atoms", "rounding"), COLUMNS.values(), ids=COLUMNS)
def test_a_float_column_is_read_by_what_it_holds(cells, atoms, rounding):
    margin = read_margin(Column("x"), cells(np.random.default_rng(0)).astype(float))
    np.testing.assert_array_equal(margin.atoms, atoms)
    assert margin.rounding == rounding


@pytest.mark.parametrize(
    "offsets", [[0] * 599 + [1e9], [0, 1e5] * 300], ids=["outlier", "clusters"]
)
def test_far_values_do_not_squeeze_the_rest_of_a_column(offsets):
    cells = np.random.default_rng(0).normal(size=600) + offsets
    scores = read_margin(Column("x"), cells).score(cells)
    assert scores[cells < 10].std() > 0.3


def test_a_skewed_column_is_transformed_to_normal_and_a_normal_one_left_straight():
    normal = np.random.default_rng(0).normal(size=2000)
    assert len(read_margin(Column("x"), normal).values) == 2
    for cells in np.exp(normal), -np.exp(2 * normal), np.sinh(2 * normal):
        assert abs(np.corrcoef(read_margin(Column("x"), cells).score(cells), normal)[0, 1]) > 0.99


def test_rare_values_that_share_a_row_do_not_group_their_columns():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(20, 50, size=(1000, 2)), columns=["age", "hours"])
    table.loc[0], table.loc[[1, 2]] = [97, 3], [90, 5]
    layout, _ = encode(Training.read(table.assign(rare=table.index == 0)))
    assert layout.factors.of_column.tolist() == [-1, -1, 0]
    assert (layout.coordinate[:2] >= 0).all()
    layout, _ = encode(Training.read(table.assign(older=table["age"] > 40)))
    assert layout.factors.of_column[0] == layout.factors.of_column[2] != layout.factors.of_column[1]


def test_a_scale_continues_beyond_its_ends_only_as_far_as_the_conditional_mean_asks():
    margin = Margin(
        np.array([0.0]), np.array([1.0, 2, 6]), np.array([-1.0, 0, 1]), limits=(0.5, 99)
    )
    np.testing.assert_allclose(margin.score(np.array([0, 0.5, 4, 10])), [np.nan, -1.5, 0.5, 2])
    scores, centres = np.array([0.5, 9, 9, -9]), np.array([0, 0, 2, -5])
    np.testing.assert_allclose(margin.value(scores, centres), [4, 6, 14, 0.5])


@pytest.mark.parametrize("spread", [0, 1, 100])
def test_disagreement_between_chains_does_not_hide_a_trend(spread):
    rng = np.random.default_rng(0)
    level = spread * rng.normal(size=(16, 1)) + 0.1 * rng.normal(size=(16, 40))
    steady, rising = diagnose(level, 1), diagnose(level + np.linspace(0, 0.5, 40), 1)
    assert steady["converged"]
    assert not rising["converged"]
    assert (steady["r_hat_between_chains"] > 2) == (spread > 0)
