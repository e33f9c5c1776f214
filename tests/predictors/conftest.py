import numpy as np
import pandas as pd
import pytest

from probshap.predictors import wrap
from probshap.tables import Training


@pytest.fixture(scope="session")
def table():
    """Columns of each type, not in sorted order, and a target that depends on them all."""
    rng, n = np.random.default_rng(0), 400
    X = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "w": rng.lognormal(0, 3, size=n),
            "count": rng.poisson(2, size=n),
            "flag": rng.random(n) < 0.4,
            "single": rng.normal(size=n).round(1).astype(np.float32),
            "gappy": np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n)),
            "kind": pd.Categorical(rng.choice([*"tuvpqrs", None], n), categories=[*"tuvpqrs"]),
            "grade": pd.Categorical(rng.choice([30, 10, 20], n), categories=[30, 10, 20]),
        }
    )
    y = X.x * (X["count"] - 1) + np.log(X.w) / 3 + X.flag + X.single + X.gappy.fillna(3)
    y += 2 * X.kind.isin([*"uqs"]) + X.grade.astype(int) % 20 / 10
    return X, y.to_numpy()


@pytest.fixture(scope="session")
def wrapped():
    """Wrap a model as an explainer would; also return the table's encoded rows, in its order."""

    def wrapped(model, X, **options):
        schema = Training.read(X).schema
        rows = schema.read(X).matrix
        return wrap(model, schema, rows[:128], **options), rows

    return wrapped
