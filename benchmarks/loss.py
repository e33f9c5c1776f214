"""Marginal loss-based importance against the sage-importance package, at equal numerical error.

Both get the same model, rows and background of 512 rows. The package's error falls as the square
root of its time, so a short run gives the time that it would need to reach our error.
"""

import time

import numpy as np
import pandas as pd
import xgboost
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import probshap as ps
from benchmarks.common import data_dir, print_table, rms
from models import bike, nhanes

BACKGROUND = 512


def studies():
    """For each: name, model, its function for arrays, loss, background, rows and outcomes."""
    study = bike.load_reference(data_dir() / "bike")
    rentals = pd.read_csv(data_dir() / "bike" / "explain.csv")["rentals"].to_numpy()

    def rent(X):
        return study.model.inplace_predict(X, validate_features=False)

    yield "bike, XGBoost", study.model, rent, "mse", study.train, study.explain, rentals

    train, test = (
        nhanes.read_people(data_dir() / "nhanes" / name) for name in ("train.csv", "explain.csv")
    )
    X, rows = (table.drop(columns=nhanes.OUTCOMES).to_numpy(float) for table in (train, test))
    models = {
        "NHANES, XGBoost": xgboost.XGBClassifier(n_estimators=100, max_depth=3, learning_rate=0.1),
        "NHANES, logistic": make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression()),
    }
    for name, model in models.items():
        model.fit(X, train["died"])
        yield name, model, model.predict_proba, "cross entropy", X, rows, test["died"].to_numpy()


def timed(function, *arguments, **options):
    started = time.process_time()
    return function(*arguments, **options), time.process_time() - started


def main(permutations=2048):
    try:
        import sage
    except ImportError:
        return print("Skipped: install sage-importance.\n")
    lines = []
    for name, model, predict, loss, train, rows, y in studies():
        background = train[:BACKGROUND]
        explainer = ps.Explainer(model, background, kind="marginal")
        explainer.loss_importance(rows[:4], y[:4], orders=2, progress=False)  # Loads the kernels.
        ours, seconds = timed(explainer.loss_importance, rows, y, progress=False)
        ours = ours.loc[getattr(rows, "columns", range(rows.shape[1]))]
        imputer = sage.MarginalImputer(predict, np.asarray(background))
        estimator = sage.PermutationEstimator(imputer, loss, random_state=0)
        options = {"n_permutations": permutations, "detect_convergence": False, "bar": False}
        theirs, spent = timed(estimator, np.asarray(rows), y, **options)
        needed = spent * (rms(theirs.std) / rms(ours["mc_error"])) ** 2
        gap = (ours["mean"] - theirs.values) / np.hypot(ours["mc_error"], theirs.std)
        gap = gap.dropna()  # A feature that the model never reads has no error.
        figures = rms(ours["mc_error"]), seconds, rms(theirs.std), spent, needed / seconds, rms(gap)
        lines.append([name, *(f"{float(f'{figure:.2g}'):,g}" for figure in figures)])
    columns = ["study", "our error", "our CPU s", "sage's error", "sage's CPU s"]
    print_table(lines, [*columns, "times faster at equal error", "RMS gap, in standard errors"])


if __name__ == "__main__":
    main()
