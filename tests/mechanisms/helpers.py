"""Short ways to fit along a graph and to read the posterior of a conditional mean."""

import numpy as np
import pandas as pd
from scipy.stats import qmc

import probshap as ps
from probshap.families.mechanisms import predictive
from probshap.graphs import Players
from probshap.programs import steps_of


def along(table, graph=None, kind="causal", **options):
    """The default model along a graph, without a predictor."""
    features = ps.fit(table, **options)
    steps = steps_of(kind, graph, Players.of(features.schema, None))
    return features.along([step.without(features.constants) for step in steps])


def last(table, child, **options):
    """The default model in which all other columns are the parents of `child`."""
    others = [name for name in table if name != child]
    features = ps.fit(table, **options)
    position = features.schema.position
    step = ps.families.Step((position[child],), tuple(position[name] for name in others))
    return features.along([step])


def samples(features, column, rows, draws=64, size=256):
    """A column's samples given the other cells of `rows`: (rows, draws, size)."""
    matrix = features.schema.read(pd.DataFrame(rows)).matrix
    u = qmc.Sobol(len(features.assembly.owners), rng=0).random(size).T
    u = np.repeat(u[:, None], draws, axis=1)
    j = features.schema.position[column]
    return predictive(features, j, matrix, features.draws(draws, 0), u)


def assert_near(draws, truth, margin):
    """The truth lies within four posterior sds, which are below `margin`. Draws lie last."""
    mean, sd = draws.mean(axis=-1), draws.std(axis=-1, ddof=1)
    assert sd.max() < margin
    np.testing.assert_array_less(np.abs(mean - truth), 4 * sd + 1e-6)


def assert_covers(result, truth, margin):
    """As `assert_near`, for the values of a result or an effect."""
    table = result.summary()
    error = np.hypot(table["sd"], table["mc_error"]).to_numpy()
    assert error.max() < margin
    np.testing.assert_array_less(np.abs(table["mean"] - np.ravel(truth)), 4 * error + 1e-9)


def unrelated(rng, rows, count):
    """Columns in curved pairs, which have nothing to do with any others."""
    z = rng.normal(size=(rows, count))
    z[:, 1::2] = z[:, ::2] ** 2 + 0.5 * z[:, 1::2]
    return pd.DataFrame(z, columns=[f"z{i:02}" for i in range(count)])
