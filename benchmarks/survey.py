"""Every feature, family, type of predictor and interface, on data not used for tuning.

    python -m benchmarks.survey [sections]

Each case is a default call. "Cold" fits, builds the explainer and calls it; "warm" calls it again
with other rows. "Own time" is what the model's own `predict` needs for as many samples.
"""

import sys
import tempfile
import time
import tracemalloc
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
ps.Explainer(lambda X: X.prod(axis=1), X, graph)(X[0], progress=False)
"""

compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: compilations.append(event) if "backend_compile" in event else None
)


def run(name, model, predict, table, graph, family=None, rows=10, **options):
    started = time.perf_counter()
    features = ps.fit(table, family) if isinstance(family, str) else family or table
    explainer = ps.Explainer(model, features, graph, **options)
    explainer(table[-min(rows, 10) :], progress=False)
    cold, before = time.perf_counter() - started, len(compilations)
    call = partial(explainer, table[2 : 2 + rows], progress=False)
    warm, result = best_time(call, 5 if rows == 1 else 1)
    repr(result)
    again, samples = len(compilations) > before, result.settings["predictions"]
    many = table.sample(20_000, replace=True, random_state=0)
    own_time = best_time(lambda: np.asarray(predict(many)), 2)[0] / len(many) * samples
    figures = f"{cold:.1f}", f"{warm:.3f}", f"{warm / samples * 1e9:.0f}", f"{warm / own_time:.2f}"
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
    for kind in ("marginal", "conditional", "causal"):
        yield case(f"default, {kind}", kind=kind)
    for family in ("gaussian", "mixture", "copula", "empirical", "tree", "vaeac"):
        yield case(f"{family}, causal", family=family)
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
        name = f"one-hot Pipeline, {type(last).__name__}"
        yield run(name, model, model.predict_proba, X, simulated.graph(X, 3))


def mixed(features, rows, trees=100):
    """A table of text, amounts, counts, zeros and missing cells, its outcome, and a booster."""
    X, y = simulated.applicants(features, rows, seed=2)
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
    return X, y, simulated.booster(X, y, trees)


def sizes():
    usual = {"features": 7, "train": 1000, "rows": 10, "trees": 100}
    cases = {"tiny": usual | {"features": 3, "rows": 1}, "usual": usual}
    cases |= {f"ten times the {what}": usual | {what: 10 * usual[what]} for what in usual}
    cases["30 features, one row"] = usual | {"features": 30, "rows": 1}
    for kind, (name, size) in product(("causal", "marginal"), cases.items()):
        X, _, model = mixed(size["features"], size["train"], size["trees"])
        options = {"rows": size["rows"], "kind": kind}
        graph = simulated.graph(X, 3)
        yield run(f"{kind}, {name}", model, model.inplace_predict, X, graph, **options)


def features():
    """Seconds for successive calls. The first on few rows compiles, and so does that on many."""
    X, y, model = mixed(10, 2000)
    graph = simulated.graph(X, 3).with_confounding(True)
    explainer = ps.Explainer(model, X, graph)
    call, fitted = partial(explainer, progress=False), explainer.features
    against = ps.Explainer(model, fitted, graph, reference=X[-100:])
    asymmetric = ps.Explainer(model, fitted, graph, asymmetric=True)
    with tempfile.TemporaryDirectory() as folder:
        cases = {
            "posterior": call,
            "`posterior=False`": partial(call, posterior=False),
            "`asymmetric=True`": partial(asymmetric, progress=False),
            "`decompose=True`": partial(call, decompose=True),
            "`through`, two mediators": partial(call, through=["x4", "x8"]),
            "`interactions=True`": partial(call, interactions=True),
            "`reference`, 100 rows": partial(against, progress=False),
            "`tolerance=0.01`": partial(call, tolerance=0.01),
            "`checkpoint`": lambda rows: call(rows, checkpoint=Path(folder, str(rows.index[0]))),
            "`counterfactual`": lambda rows: explainer.counterfactual(rows, {"x0": 1.0}),
            "`effect`": lambda rows: explainer.effect("x0", 0.5, 2.0, rows),
            "`loss_importance`": lambda rows: explainer.loss_importance(
                rows, 1.0 * y[rows.index], progress=False
            ),
            "`cost`": explainer.cost,
        }
        for name, case in cases.items():
            parts = X[:4], X[4:8], X[8:24], X[24:72]
            yield name, *(f"{best_time(partial(case, rows), 1)[0]:.2f}" for rows in parts)


def refusals():
    """The seconds and the megabytes that it takes to refuse a job past a limit."""
    X, y, model = mixed(10, 2000)
    explainer = ps.Explainer(model, X, simulated.graph(X, 3).with_confounding(True))
    rng, total = np.random.default_rng(0), partial(np.sum, axis=1)
    wide = {width: rng.normal(size=(50, width)) for width in (300, 5000)}
    marginal = {width: ps.Explainer(total, table, kind="marginal") for width, table in wide.items()}
    many, levels = (
        X.sample(200_000, replace=True),
        pd.Categorical(rng.integers(20_000, size=99_999)),
    )
    cases = {
        "a million draws": lambda: explainer(X, draws=10**6),
        "a billion samples": lambda: explainer(X, samples=10**9),
        "100,000 draws of 200,000 rows": lambda: explainer(many, draws=10**5),
        "4 million samples of 2,000 rows": lambda: explainer(X, samples=4 * 10**6),
        "5,000 features": lambda: marginal[5000](wide[5000]),
        "interactions of 300 features": lambda: marginal[300](wide[300], interactions=True),
        "mediators among 300 features": lambda: marginal[300](wide[300], through=[0]),
        "a million orders": lambda: explainer.loss_importance(X, 1.0 * y, orders=10**6),
        "a category of 20,000 levels": lambda: ps.fit(pd.DataFrame({"code": levels})).sample(1),
    }
    for name, case in cases.items():
        seconds, refused = best_time(partial(is_refused, case), 1)
        tracemalloc.start()
        is_refused(case)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield name, f"{seconds:.2f}" if refused else "not refused", f"{peak / 1e6:.0f}"


def is_refused(case):
    try:
        case()
    except ValueError:
        return True
    return False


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


SECTIONS = {
    "features": (
        features,
        ["10 mixed columns", "first 4 rows, s", "4 more", "first 16", "48 more"],
    ),
    "sizes": (sizes, COLUMNS),
    "families": (families, COLUMNS),
    "predictors": (predictors, COLUMNS),
    "refusals": (refusals, ["refused", "seconds", "MB"]),
    "processes": (processes, ["new process", "seconds", "peak GB"]),
}


def main(names=()):
    with warnings.catch_warnings(action="ignore"):
        for name in names or SECTIONS:
            section, columns = SECTIONS[name]
            print_table(list(section()), columns)


if __name__ == "__main__":
    main(sys.argv[1:])
