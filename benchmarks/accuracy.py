"""How accurate and how honest each family is.

python -m benchmarks.accuracy [--repeats N] [FAMILY ...]
"""

import argparse
import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import xgboost

import probshap as ps
from benchmarks.common import data_dir, print_table, rms
from models import bike, simulated
from models.study import Study

GRAPH = ps.ChainGraph(simulated.ORDERING, confounding=simulated.CONFOUNDING)
TRAINING_ROWS, EXPLAINED_ROWS = 1000, 10
SHOWN = ["gaussian", "nonlinear", "multimodal", "mixed", "deterministic"]


@dataclass(frozen=True)
class Honesty:
    """Errors of posterior means, and 95% intervals less the truth: (repeats, rows, features)."""

    error: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @property
    def covered(self):
        return (self.lower <= 0) & (self.upper >= 0)

    @property
    def width(self):
        return self.upper - self.lower

    @property
    def interval_score(self):
        """Gneiting and Raftery's: the width, plus 40 times the distance to a missed truth."""
        return np.mean(self.width + 40 * (self.lower.clip(min=0) - self.upper.clip(max=0)))


@cache
def _case(name, repeat):
    simulation = simulated.SIMULATIONS[name]
    rows = simulation.table(EXPLAINED_ROWS, seed=2 * repeat + 1)
    truth = simulation.true_values(rows, samples=2**14)
    return simulation.table(TRAINING_ROWS, seed=2 * repeat), rows, truth


@cache
def honesty(name, family, repeats):
    """Explain new rows from a new training table in each repeat, with default settings."""
    results = []
    for repeat in range(repeats):
        train, rows, truth = _case(name, repeat)
        features = ps.fit(train, family, seed=repeat)
        explainer = ps.Explainer(simulated.SIMULATIONS[name].predict, features, GRAPH, seed=repeat)
        with warnings.catch_warnings(action="ignore", category=ps.ReliabilityWarning):
            summary = explainer(rows, progress=False).summary()
        columns = summary[["mean", "lower", "upper"]].to_numpy().T
        results.append(columns.reshape(3, *truth.shape) - truth)
    return Honesty(*np.stack(results, axis=1))


def abalone(folder):
    """The stored abalone model, with `Sex` as a category that the predictor codes."""
    sexes = {"Sex": pd.CategoricalDtype(["F", "I", "M"])}
    train, explain = (
        pd.read_csv(folder / name, dtype=sexes).drop(columns="Rings")
        for name in ("train.csv", "explain.csv")
    )
    booster = xgboost.Booster(model_file=folder / "model.json")

    def predict(table):
        coded = table.assign(Sex=table["Sex"].cat.codes).to_numpy(np.float32)
        return booster.inplace_predict(coded, validate_features=False)

    return Study(predict, train, explain, None)


def msev(study, family, **effort):
    """The conditional criterion over all coalitions."""
    explainer = ps.Explainer(study.model, ps.fit(study.train, family), kind="conditional")
    return explainer(study.explain, progress=False, **effort).msev()[0]


def _or_refusal(measure, *args, **kwargs):
    try:
        return measure(*args, **kwargs)
    except ValueError as error:
        if "family" not in str(error):
            raise
        return None


def print_honesty(families, repeats):
    rows = []
    for name in SHOWN:
        for family in families:
            if found := _or_refusal(honesty, name, family, repeats):
                figures = rms(found.error), found.width.mean(), found.interval_score
                coverage = f"{found.covered.mean():.0%}"
                rows.append([name, family, coverage, *(f"{x:.3f}" for x in figures)])
    print_table(rows, ["simulation", "family", "coverage", "error", "width", "interval score"])


def print_msev(families):
    studies = bike.load_reference(data_dir() / "bike"), abalone(data_dir() / "abalone")
    rows = []
    for family in families:
        found = [_or_refusal(msev, study, family, posterior=False) for study in studies]
        cells = zip(found, [",.0f", ".3f"], strict=True)
        rows.append([family, *("refused" if x is None else format(x, spec) for x, spec in cells)])
    print_table(rows, ["family", "bike MSEv", "abalone MSEv"])


def main(families=("auto", "gaussian"), repeats=1) -> None:
    print_honesty(families, repeats)
    print_msev(families)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=["auto", "gaussian"])
    parser.add_argument("--repeats", type=int, default=1)
    main(**vars(parser.parse_args()))
