"""Random tables of awkward columns: every fit must finish, and give samples that are valid."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probshap as ps
from probshap.families import Step
from probshap.families.mechanisms import predictive
from tests.mechanisms.helpers import along

KINDS = {
    "normal": lambda rng, x: x + rng.normal(size=len(x)),
    "copy": lambda rng, x: x,
    "huge": lambda rng, x: 1e12 + 1e9 * x,
    "tiny": lambda rng, x: 1e-9 * np.exp(3 * x),
    "heavy": lambda rng, x: x + rng.standard_cauchy(len(x)),
    "negative": lambda rng, x: -np.exp(x + rng.normal(size=len(x))),
    "single precision": lambda rng, x: (x + rng.normal(size=len(x))).round(1).astype(np.float32),
    "constant": lambda rng, x: np.full(len(x), 3.0),
    "constant or blank": lambda rng, x: np.where(x > 0, 3.0, np.nan),
    "one odd row": lambda rng, x: 1.0 * (x == x.max()),
    "nearly all blank": lambda rng, x: np.where(x >= np.sort(x)[-3], x, np.nan),
    "nearly all zero": lambda rng, x: np.where(x >= np.quantile(x, 0.9), x, 0),
    "censored": lambda rng, x: np.clip(x + rng.normal(size=len(x)), -0.5, 0.5),
    "separated flag": lambda rng, x: x > 0.3,
    "separated rating": lambda rng, x: np.digitize(x, [-1, 0, 0.5, 1]),
    "count": lambda rng, x: rng.poisson(np.exp(1.5 * x)),
    "nullable": lambda rng, x: (
        pd.Series((9 * x).round()).mask(rng.random(len(x)) < 0.3).astype("Int16")
    ),
    "many levels": lambda rng, x: pd.Categorical((40 * x + rng.normal(size=len(x))).round()),
    "unused levels": lambda rng, x: pd.Categorical(np.where(x > 0, "b", "d"), list("abcde")),
    "long scale": lambda rng, x: pd.Categorical((12 * x).round(), ordered=True),
    "time": lambda rng, x: pd.Timestamp("2021-01-01") + pd.to_timedelta((2000 * x).round(), "h"),
}


def awkward(seed):
    rng = np.random.default_rng(seed)
    rows, columns = rng.choice([12, 40, 400]), {}
    x = rng.normal(size=rows)
    for kind in rng.choice(list(KINDS), 5, replace=False):
        columns[str(kind)] = KINDS[kind](rng, x)
        x = x if rng.random() < 0.5 else 0.7 * x + 0.7 * rng.normal(size=rows)
    return pd.DataFrame(columns), rng


@pytest.mark.filterwarnings("ignore::probshap.ReliabilityWarning")
@pytest.mark.parametrize(
    "seed",
    [pytest.param(s, marks=pytest.mark.long if s < 40 else pytest.mark.slow) for s in range(300)],
)
def test_samples_are_valid_under_any_intervention(seed):
    table, rng = awkward(seed)
    features = ps.fit(table, weights=rng.uniform(1, 3, len(table)) if seed % 3 == 0 else None)
    steps = Step((0, 1), confounded=True), Step((2, 3, 4), (0, 1))
    features = features.along([step.without(features.constants) for step in steps])
    matrix, parameters = features.training.matrix, features.draws(8, 0)
    assert np.isfinite(parameters).all()
    rows = np.column_stack([rng.choice(cells, 16) for cells in matrix.T])
    u = rng.random((64, 8, 16))
    for j in set(range(5)) - set(features.constants):
        drawn, cells = predictive(features, j, rows, parameters, u).ravel(), matrix[:, j]
        assert not np.isinf(drawn).any()
        assert np.isnan(cells).any() or not np.isnan(drawn).any()
        if features.schema.columns[j].kind == "categorical":
            assert np.isin(drawn[~np.isnan(drawn)], cells).all()
        features.schema.columns[j].decode(drawn)


@pytest.mark.parametrize("kind", ["causal", "conditional"])
def test_a_table_of_constant_columns_is_explained(kind, tmp_path):
    table = pd.DataFrame({"a": np.full(200, 2.0), "b": 3, "c": "x"})
    features = ps.fit(table)
    assert features.check()["ok"].all()
    features.save(tmp_path / "model.nc")
    pd.testing.assert_frame_equal(ps.load(tmp_path / "model.nc").sample(3), table.head(3))
    graph = ps.ChainGraph([["a"], ["b", "c"]], confounding=False)
    explainer = ps.Explainer(lambda X: X["a"] * X["b"], features, graph, kind=kind)
    result = explainer(table.head(2).assign(a=[2.0, 4.0], b=[3, 5]))
    np.testing.assert_allclose(result.values, [[0, 0, 0], [8, 6, 0]])


def test_a_check_survives_a_fold_in_which_nothing_varies():
    table = pd.DataFrame({"a": 1.0 * (np.arange(100) == 0), "b": 3})
    assert ps.fit(table).check()["rows"].tolist() == [100, 100]


def recodings(y):
    """One column of about unit spread, in the types, signs and units that users' tables have."""
    found = {name: (15 * y).round().astype(name) for name in ("int8", "int16", "int32", "int64")}
    found |= {name: (15 * y + 100).round().astype(name) for name in ("uint8", "uint32", "uint64")}
    found |= {name: y.astype(name) for name in ("float16", "float32", "Float64")}
    return found | {
        "Int64": (150 * y).round().astype("Int64"),
        "clipped int8": (90 * y).round().clip(-128, 127).astype("int8"),
        "negative integers": (15 * y - 500).round().astype(int),
        "cents": (1e9 * y).round().astype(int),
        "hundreds": 100 * (8 * y).round().astype(int),
        "years": (2000 + 8 * y).round().astype(int),
        "far from zero": 1e9 + y,
        "tiny": 1e-12 * y,
        "share": 1 / (1 + np.exp(-2 * y)),
        "percentage": (100 / (1 + np.exp(-2 * y))).round().astype(int),
        "debt": -np.exp(8 + y).round(2),
        "signed with zeros": y.where(y.abs() > 0.4, 0),
        "with a code for unknown": (15 * y + 80).round().mask(y > 1.2, -999).astype(int),
        "days": pd.Timestamp("1969-12-01") + pd.to_timedelta((90 * y).round(), "D"),
        "seconds": pd.Timestamp("2024-03-01", tz="UTC") + pd.to_timedelta((1e6 * y).round(), "s"),
    }


@pytest.mark.long
@pytest.mark.parametrize("rows", [150, 2000])
def test_a_column_follows_its_parent_however_it_is_coded(rows):
    rng = np.random.default_rng(0)
    x = pd.Series(rng.normal(size=rows))
    table = pd.DataFrame({"x": x, **recodings(0.8 * x + 0.6 * rng.normal(size=rows))})
    graph = ps.ChainGraph.from_graph(nx.DiGraph(("x", name) for name in table.columns[1:]))
    features = along(table, graph)
    real, drawn = features.training.matrix, features.schema.read(features.sample(20_000)).matrix
    parent, failed = features.schema.position["x"], []
    for name, j in features.schema.position.items():
        distance = stats.ks_2samp(real[:, j], drawn[:, j]).statistic
        link, fitted = (stats.spearmanr(m[:, parent], m[:, j]).statistic for m in (real, drawn))
        # Sampling error alone would pass either bound about once in a thousand times.
        margin = 3.3 * (1 - link**2) / rows**0.5 + 1e-9
        if not (distance < 2 / rows**0.5 and abs(fitted - link) < margin):
            failed.append((name, distance, link, fitted))
    assert not failed
