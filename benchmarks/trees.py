"""The tree kernel against each library's own predict, on one core."""

from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import shap
import xgboost
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestRegressor
from threadpoolctl import threadpool_limits

from benchmarks.common import best_time, data_dir, print_table
from probshap.predictors import wrap
from probshap.tables import Training


def stored(name):
    booster = xgboost.Booster({"nthread": 1}, model_file=data_dir() / name / "model.json")
    return booster, pd.read_csv(data_dir() / name / "train.csv")[booster.feature_names]


def fitted(model, rows, columns, classes=None):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    y = np.sin(2 * X @ rng.normal(size=columns) / columns**0.5) + X[:, 0] * X[:, 1]
    y += 0.3 * rng.normal(size=rows)
    return model.fit(X, y if classes is None else pd.qcut(y, classes, labels=False)), X


def models():
    yield "bike: XGBoost, 100 trees, 7 columns", *stored("bike")
    yield "wide: XGBoost, 200 trees, 20 columns", *stored("wide")
    yield "XGBoost, 100 columns", *fitted(xgboost.XGBRegressor(n_jobs=1), 2000, 100)
    yield "XGBoost, 2 classes", *fitted(xgboost.XGBClassifier(n_jobs=1), 2000, 10, 2)
    yield "XGBoost, 3 classes", *fitted(xgboost.XGBClassifier(n_jobs=1), 2000, 10, 3)
    yield "LightGBM, 2 classes", *fitted(lightgbm.LGBMClassifier(n_jobs=1, verbose=-1), 2000, 10, 2)
    yield "HistGradientBoosting, 2 classes", *fitted(HistGradientBoostingClassifier(), 2000, 10, 2)
    forest = partial(RandomForestRegressor, 30, max_features=3, random_state=0)
    yield "random forest, 1,000 rows", *fitted(forest(), 1000, 10)
    yield "random forest, 20,000 rows", *fitted(forest(), 20_000, 10)


def wrapped(model, table):
    training = Training.read(table)
    return wrap(model, training.schema, training.matrix[::8][:256]), training.matrix


def in_runs(matrix, run):
    """Gaussian samples for one row, with a new coalition of random size after each run."""
    count = 2**15 if matrix.shape[1] <= 20 else 2**13  # about what the explainer sends at once
    rng, runs = np.random.default_rng(0), count // run
    samples = rng.multivariate_normal(matrix.mean(axis=0), np.cov(matrix.T), count).T
    present = (rng.random((len(samples), runs)) < rng.random(runs)).repeat(run, axis=1)
    return np.ascontiguousarray(np.where(present, matrix[len(matrix) // 2, :, None], samples))[None]


def sample_row(name, model, table):
    predictor, matrix = wrapped(model, table)
    short, long = in_runs(matrix, 64), in_runs(matrix, 4096)
    array = np.ascontiguousarray(short[0, predictor.schema.table_order].T)
    methods = ("inplace_predict", "predict_proba", "predict")
    predict = next(getattr(model, method) for method in methods if hasattr(model, method))
    own, expected = best_time(lambda: predict(array))
    ours = [best_time(partial(predictor.means, runs, 8), 10)[0] for runs in (short, long)]
    found = predictor.means(short, 1)[0]
    error = np.abs(found - expected.reshape(len(array), -1)[:, -found.shape[1] :]).max()
    times = (f"{seconds / len(array) * 1e9:,.0f}" for seconds in (own, *ours))
    return [name, *times, f"{own / ours[0]:.1f}", f"{error / np.ptp(expected):.0e}"]


def background_rows():
    booster, train = stored("bike")
    explain = pd.read_csv(data_dir() / "bike" / "explain.csv")[train.columns]
    predictor, matrix = wrapped(booster, train)
    present = (np.arange(127)[:, None] >> np.arange(7) & 1).astype(bool)
    ours = partial(predictor.over_background, predictor.schema.encode(explain), present, matrix.T)
    peer = shap.TreeExplainer(booster, shap.maskers.Independent(train, max_samples=len(train)))
    runs = {
        "shap.TreeExplainer, interventional": lambda: peer.shap_values(explain),
        "kernel, mean for each coalition": partial(ours, True),
        "kernel, output for each background row": partial(ours, False),
    }
    return [[name, f"{best_time(run, 2)[0]:.3f}"] for name, run in runs.items()]


def main() -> None:
    with threadpool_limits(1):
        rows = [sample_row(*case) for case in models()]
        times = ["library, ns a sample", "kernel, runs of 64", "kernel, runs of 4,096"]
        print_table(rows, ["model", *times, "speed-up at 64", "largest error / range"])
        print_table(background_rows(), ["bike: 144 rows over 587 background rows", "seconds"])


if __name__ == "__main__":
    main()
