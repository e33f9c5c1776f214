"""Torch, Bayesian, survival, count and anomaly models, beside their own time to predict.

It needs the dependency group `models`, and passes over a library that is not installed. Each case
is a default call with the Gaussian family, timed as in `benchmarks.survey`. The last column leaves
out the sampling: it is probshap's time to predict a batch, over the model's own. An argument sets
the number of posterior draws, for a quick run.
"""

import sys
import warnings
from functools import partial
from importlib.util import find_spec

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import statsmodels.api as sm
import xgboost
from numpyro.infer import MCMC, NUTS, Predictive
from sklearn.ensemble import IsolationForest

import probshap as ps
from benchmarks.common import best_time, print_table
from benchmarks.survey import CARS, COLUMNS, cars, run
from probshap.predictors import wrap

TIMES = [0.5, 1.0]


def study():
    """The cars, with a lifetime and a count of repairs that depend on them."""
    X, mpg = cars()
    rng, risk = np.random.default_rng(0), np.exp((mpg.mean() - mpg) / mpg.std())
    outcomes = {"mpg": mpg, "life": rng.exponential(1 / risk), "failed": rng.random(len(X)) < 0.8}
    return X, X.assign(**outcomes, repairs=rng.poisson(risk * X.weight / 1000))


def torch_cases(X, table):
    import torch
    from torch import nn

    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Linear(7, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1)
    )

    @torch.no_grad()
    def predict(rows):
        return network(torch.tensor(rows.to_numpy(np.float32)))

    yield "torch network", network, predict, {}


def bambi_cases(X, table):
    import bambi

    model = bambi.Model("mpg ~ " + " + ".join(f"scale({name})" for name in X), table)
    idata = model.fit(200, 200, chains=2, cores=1, random_seed=0, progressbar=False)
    one = idata.isel(chain=[0], draw=[0])

    def predict(rows):
        return model.predict(one, data=rows, inplace=False)["posterior"]["mu"]

    yield "bambi posterior", ps.PredictorDraws(model, idata), predict, {}


def numpyro_cases(X, table):
    centre, spread = X.mean().to_numpy(), X.std().to_numpy()

    def model(rows, y=None):
        beta = numpyro.sample("beta", dist.Normal().expand([7]))
        rate = numpyro.deterministic("rate", jax.numpy.exp((rows - centre) / spread @ beta))
        numpyro.sample("y", dist.Poisson(rate), obs=y)

    mcmc = MCMC(NUTS(model), num_warmup=200, num_samples=400, progress_bar=False)
    mcmc.run(jax.random.key(0), X.to_numpy(), table.repairs.to_numpy())
    one = Predictive(model, {"beta": mcmc.get_samples()["beta"][:1]}, return_sites=["rate"])
    yield (
        "numpyro posterior",
        mcmc,
        lambda rows: one(jax.random.key(0), rows.to_numpy())["rate"],
        {},
    )


def lifelines_cases(X, table):
    from lifelines import CoxPHFitter

    cox = CoxPHFitter().fit(table[[*X, "life", "failed"]], "life", "failed")
    yield "lifelines Cox", cox, cox.predict_partial_hazard, {}
    survival = partial(cox.predict_survival_function, times=TIMES)
    yield "lifelines Cox at two times", cox, survival, {"times": TIMES}


def sksurv_cases(X, table):
    from sksurv.ensemble import RandomSurvivalForest
    from sksurv.linear_model import CoxPHSurvivalAnalysis

    outcome = table[["failed", "life"]].to_records(index=False)
    models = {"Cox": CoxPHSurvivalAnalysis(), "forest": RandomSurvivalForest(30, random_state=0)}
    for name, model in models.items():
        survival = partial(model.fit(X, outcome).predict_survival_function, return_array=True)
        yield f"scikit-survival {name}", model, model.predict, {}
        yield f"scikit-survival {name} at two times", model, survival, {"times": TIMES}


def statsmodels_cases(X, table):
    cox = sm.PHReg(table.life, X, table.failed).fit()
    yield "statsmodels Cox", cox, lambda t: cox.predict(exog=t, pred_type="hr").predicted_values, {}

    def design(rows):
        return sm.add_constant(rows.drop(columns="weight"))

    glm = sm.GLM(table.repairs, design(X), sm.families.Poisson(), exposure=X.modelyear).fit()
    yield (
        "statsmodels Poisson with an exposure",
        glm,
        lambda rows: glm.predict(design(rows), exposure=rows.modelyear),
        {"exposure": "modelyear"},
    )


def xgboost_cases(X, table):
    cox = xgboost.XGBRegressor(objective="survival:cox", max_depth=3)
    cox.fit(X, table.life.where(table.failed, -table.life))
    yield "boosted Cox", cox, cox.predict, {}
    yield "boosted Cox, log scale", cox, cox.predict, {"scale": "log"}
    counts = xgboost.XGBRegressor(objective="count:poisson", max_depth=3)
    counts.fit(X, table.repairs, base_margin=np.log(X.modelyear))
    yield (
        "boosted Poisson with an exposure",
        counts,
        lambda rows: counts.predict(rows, base_margin=np.log(rows.modelyear)),
        {"exposure": "modelyear"},
    )


def sklearn_cases(X, table):
    forest = IsolationForest(random_state=0).fit(X)
    yield "isolation forest", forest, forest.decision_function, {}


CASES = {
    "torch": torch_cases,
    "bambi": bambi_cases,
    "numpyro": numpyro_cases,
    "lifelines": lifelines_cases,
    "sksurv": sksurv_cases,
    "statsmodels": statsmodels_cases,
    "xgboost": xgboost_cases,
    "sklearn": sklearn_cases,
}


def predicting_alone(model, predict, X, schema, options):
    many = X.sample(2**14, replace=True, random_state=0, ignore_index=True)
    predictor = wrap(model, schema, schema.encode(X[:256]), **options)
    samples = np.ascontiguousarray(schema.encode(many).T[None])
    ours, _ = best_time(lambda: predictor.means(samples, 1), 5)
    own, _ = best_time(lambda: np.asarray(predict(many)), 3)
    return f"{ours / own:.2f}"


def main(draws=None):
    X, table = study()
    rows = []
    with warnings.catch_warnings(action="ignore"):
        features = ps.fit(X, "gaussian")
        for library, cases in CASES.items():
            if find_spec(library) is None:
                print(f"Skipped: {library} is not installed.")
                continue
            for name, model, predict, options in cases(X, table):
                whole = run(name, model, predict, X, CARS, features, draws=draws, **options)
                rows.append((*whole, predicting_alone(model, predict, X, features.schema, options)))
    print_table(rows, [*COLUMNS, "predicting / own time"])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
