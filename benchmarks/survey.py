"""Every family, kind and type of predictor, and growth with size, on data not used for tuning.

Each case is a default call. "Cold" builds the explainer and calls it; "warm" calls it again with
other rows. "Own time" is what the model's own `predict` needs for as many samples.
"""

import tempfile
import time
import warnings
from functools import partial
from itertools import pairwise, product
from pathlib import Path

import catboost
import jax
import lightgbm
import numpy as np
import pandas as pd
import statsmodels.api as sm
from pgmpy.models import LinearGaussianBayesianNetwork
from sklearn import ensemble, linear_model, pipeline, preprocessing

import probshap as ps
from benchmarks import simulated
from benchmarks.common import best_time, data_dir, new_process, print_table
from models import adult

COLUMNS = ["case", "cold, s", "warm, s", "ns a sample", "warm / own time", "compiles again"]
CARS = ps.ChainGraph(
    [
        ["modelyear", "origin"],
        ["cylinders", "displacement", "weight"],
        ["horsepower", "acceleration"],
    ],
    [True, False, False],
)
TINY = """
import numpy as np, probshap as ps
X = np.random.default_rng(0).normal(size=(100, 3))
graph = ps.ChainGraph([[0], [1, 2]], False)
ps.Explainer(lambda X: X.prod(axis=1), ps.fit(X, "gaussian"), graph)(X[0], progress=False)
"""

compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: compilations.append(event) if "backend_compile" in event else None
)


def run(name, model, predict, table, graph, family="gaussian", rows=10, draws=None, **options):
    started = time.perf_counter()
    features = ps.fit(table, family) if isinstance(family, str) else family or table
    explainer = ps.Explainer(model, features, graph, **options)
    explainer(table[:2], draws=draws, progress=False)
    cold, before = time.perf_counter() - started, len(compilations)
    call = partial(explainer, table[2 : 2 + rows], draws=draws, progress=False)
    warm, result = best_time(call, 5 if rows == 1 else 1)
    repr(result)
    again, samples = len(compilations) > before, result.settings["predictions"]
    many = table.sample(20_000, replace=True, random_state=0)
    own = best_time(lambda: np.asarray(predict(many)), 2)[0] / len(many) * samples
    figures = f"{cold:.1f}", f"{warm:.3f}", f"{warm / samples * 1e9:.0f}", f"{warm / own:.2f}"
    return name, *figures, "yes" if again else "no"


def cars():
    table = pd.read_csv(data_dir() / "auto_mpg.tsv", sep="\t").astype(float)
    return table.drop(columns="mpg"), table["mpg"]


def linear_network(X):
    edges = [(a, b) for pair in pairwise(CARS.components) for a, b in product(*pair)]
    network = LinearGaussianBayesianNetwork(edges)
    network.fit(X)
    return network


def families():
    X, y = cars()
    model = simulated.booster(X, y)
    case = partial(run, model=model, predict=model.inplace_predict, table=X, graph=CARS)
    yield case("the table's rows, marginal", family=None, kind="marginal")
    for family in ("gaussian", "mixture", "copula", "empirical", "tree", "vaeac"):
        for kind in ("marginal", "conditional", "causal"):
            yield case(f"{family}, {kind}", family=family, kind=kind)
    yield case("gaussian, asymmetric causal", asymmetric=True)
    yield case("regression, conditional", family="regression", kind="conditional")
    yield case("categorical, causal", family="categorical", table=(X.median() < X) * 1.0)
    program = ps.Program.from_pgmpy(linear_network(X))
    yield case("a Bayesian network, do", family=program, kind="do")
    study = adult.load(data_dir() / "adult.tsv")
    yield run(
        "Adult, default", study.model, study.model.predict_proba, study.train, study.graph, None, 4
    )


def predictors():
    X, y = cars()
    scaled = pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.Ridge())
    fitted = {
        "LightGBM": lightgbm.LGBMRegressor(verbose=-1).fit(X, y),
        "CatBoost": catboost.CatBoostRegressor(100, verbose=0, allow_writing_files=False).fit(X, y),
        "random forest": ensemble.RandomForestRegressor(n_jobs=-1, random_state=0).fit(X, y),
        "linear Pipeline": scaled.fit(X, y),
        "statsmodels": sm.OLS(y, X).fit(),
    }
    for name, model in fitted.items():
        yield run(name, model, model.predict, X, CARS)
    classifier = ensemble.HistGradientBoostingClassifier().fit(X, y > y.median())
    yield run("boosted classifier", classifier, classifier.predict_proba, X, CARS)
    boosters = [simulated.booster(X[i::2], y[i::2]) for i in range(2)]
    predict = boosters[0].inplace_predict
    yield run("PredictorDraws", ps.PredictorDraws(boosters), predict, X, CARS)
    yield run("XGBoost in a plain function", lambda X: predict(X), predict, X, CARS)
    hidden = np.random.default_rng(0).normal(size=(7, 64)) / X.std().to_numpy()[:, None]
    network = jax.jit(lambda X: jax.numpy.tanh(X @ hidden).sum(axis=1))
    yield run("JAX network", network, lambda X: network(X.to_numpy()), X, CARS)
    X, y = simulated.applicants(7, 3000)
    for last in (linear_model.LogisticRegression(), ensemble.HistGradientBoostingClassifier()):
        model = simulated.pipeline(X, y, last)
        name = f"one-hot Pipeline, {type(last).__name__}, default family"
        yield run(name, model, model.predict_proba, X, simulated.graph(X, 3), None)


def overheads():
    """All of the time is ours, since the predictor is a black box that does next to nothing."""
    for features in (3, 7, 20, 70):
        X, _ = simulated.simulate(features, 1000, seed=2)
        graph, fit = simulated.graph(X, 3), ps.fit(X, "gaussian")
        explainer = ps.Explainer(lambda X: X["x0"], fit, graph)
        draws = 20 if features > 7 else None  # As many as show the cost of one.
        explainer(X[:1], draws=draws, progress=False)
        each = []
        for rows in (1, 10, 100):
            call = partial(explainer, X[:rows], draws=draws, progress=False)
            seconds, result = best_time(call, 1)
            each.append(f"{seconds / result.settings['predictions'] * 1e9:.0f}")
        yield features, *each


def sizes():
    usual = {"features": 7, "train": 1000, "rows": 10, "trees": 100}
    cases = {"tiny": usual | {"features": 3, "rows": 1}, "usual": usual}
    cases |= {f"ten times the {what}": usual | {what: 10 * usual[what]} for what in usual}
    for family in ("gaussian", "marginal", "mixture"):
        for name, size in cases.items():
            if family == "mixture":
                X, y = simulated.applicants(size["features"], size["train"], seed=2)
                X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
            else:
                X, y = simulated.simulate(size["features"], size["train"], seed=2)
            model, graph = simulated.booster(X, y, size["trees"]), simulated.graph(X, 3)
            options = (
                {"family": None, "kind": family} if family == "marginal" else {"family": family}
            )
            label, options["rows"] = f"{family}, {name}", size["rows"]
            if family == "mixture" and size["features"] > 7:
                label, options["draws"] = f"{label} (4 draws)", 4
            yield run(label, model, model.inplace_predict, X, graph, **options)


def processes():
    X, y = cars()
    with tempfile.TemporaryDirectory() as folder:
        simulated.booster(X, y).save_model(Path(folder, "model.json"))
        X.to_csv(Path(folder, "train.csv"), index=False)
        X[:10].to_csv(Path(folder, "rows.csv"), index=False)
        ordering = " > ".join(", ".join(names) for names in CARS.components)
        explain = ["explain", "--ordering", ordering, "--confounding", "yes,no,no"]
        for option, name in [("model", "model.json"), ("train", "train.csv"), ("rows", "rows.csv")]:
            explain += [f"--{option}", str(Path(folder, name))]
        command = "from probshap.cli import main; assert main({!r}) == 0"
        scripts = {
            "import numpyro, pandas": "import numpyro, pandas",
            "tiny case": TINY,
            "probshap explain, 10 cars": command.format([*explain, "--out", f"{folder}/cars"]),
            "probshap demo": command.format(["demo", "--out", f"{folder}/demo"]),
        }
        for name, script in scripts.items():
            seconds, peak = new_process(script)
            yield name, f"{seconds:.1f}", f"{peak / 1e9:.2f}"


def main():
    with warnings.catch_warnings(action="ignore"):
        for section in (families, predictors):
            print_table(sorted(section(), key=lambda row: -float(row[4])), COLUMNS)
        print_table(list(sizes()), COLUMNS)
        print_table(list(overheads()), ["features", "ns a sample, 1 row", "10 rows", "100 rows"])
    print_table(list(processes()), ["new process", "seconds", "peak GB"])


if __name__ == "__main__":
    main()
