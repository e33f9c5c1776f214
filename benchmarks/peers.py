"""Sampled coalitions beside shap's KernelExplainer and shapiq's regression estimators.

The predictor is a booster hidden in a plain function, and the truth is shap's TreeExplainer.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import shap
import shapiq

import probshap as ps
from benchmarks import simulated
from benchmarks.common import Counted, best_time, data_dir, print_table, rms
from models.bike import load_reference

BACKGROUND, ROWS = 50, 10
SHAPIQ = {
    "KernelSHAP": partial(shapiq.approximator.KernelSHAP, pairing_trick=True),
    "LeverageSHAP": shapiq.approximator.LeverageSHAP,
    "OddSHAP": shapiq.approximator.OddSHAP,
    "RegressionMSR": partial(shapiq.approximator.RegressionMSR, index="SV"),
}


def ours(predict, background, X, budget):
    explainer = ps.Explainer(predict, background, kind="marginal")
    return explainer(X, posterior=False, max_coalitions=budget, progress=False).values


def kernel(predict, background, X, budget):
    explainer = shap.KernelExplainer(predict, background)
    return explainer.shap_values(X, nsamples=budget, l1_reg=0, silent=True)


def with_shapiq(estimator, predict, background, X, budget):
    def game(row, masks):
        samples = np.where(masks[:, None], row, background).reshape(-1, len(row))
        return predict(samples).reshape(len(masks), -1).mean(axis=1)

    found = (
        estimator(n=len(row), random_state=i).approximate(budget, partial(game, row))
        for i, row in enumerate(X)
    )
    return np.array([values.get_n_order_values(1) for values in found])


def marginal(features, budget):
    table, target = simulated.simulate(features, 2000, seed=1)
    table = table.to_numpy()
    model, background, X = simulated.booster(table, target), table[:BACKGROUND], table[-ROWS:]
    truth = shap.TreeExplainer(model, background).shap_values(X, check_additivity=False)

    def run(method, budget):
        predict = Counted(model.inplace_predict)
        seconds, values = best_time(lambda: method(predict, background, X, budget), 1)
        return seconds, rms(values - truth) ** 2, predict.rows

    budgets = np.geomspace(max(budget / 8, 4 * features), budget, 10).astype(int)
    ladder = [run(ours, int(b)) for b in budgets]
    _, our_error, our_rows = ladder[-1]
    peers = {"shap KernelExplainer": kernel}
    peers |= {f"shapiq {name}": partial(with_shapiq, one) for name, one in SHAPIQ.items()}
    for name, method in peers.items():
        seconds, error, rows = run(method, budget)
        # The cheapest of our runs from which on all are at least as accurate.
        worse = [i for i, (_, own, _) in enumerate(ladder) if own > error]
        speeds = ["not reached"] * 2
        if (level := max(worse, default=-1) + 1) < len(ladder):
            kernel_seconds, _ = best_time(partial(ours, model, background, X, int(budgets[level])))
            speeds = [f"{seconds / own:.1f}" for own in (ladder[level][0], kernel_seconds)]
        yield features, budget, name, f"{our_rows / rows:.2f}", f"{our_error / error:.2f}", *speeds


def conditional():
    """Both estimate the same values from every coalition; ours get more samples until they win."""
    study = load_reference(data_dir() / "bike")
    truth = pd.read_csv(data_dir() / "bike" / "gaussian_conditional.csv", index_col="date")
    predict, some = partial(study.model.inplace_predict, validate_features=False), slice(0, None, 8)
    imputer = shapiq.GaussianImputer(
        predict, study.train.to_numpy(), sample_size=1000, random_state=0
    )

    def theirs(row):
        imputer.fit(row)
        return shapiq.ExactComputer(imputer, n_players=7)("SV").get_n_order_values(1)

    seconds, values = best_time(lambda: [theirs(row) for row in study.explain[some].to_numpy()], 1)
    seconds, error = seconds * len(study.explain) / len(values), rms(np.array(values) - truth[some])
    explainer = ps.Explainer(study.model, ps.fit(study.train, "gaussian"), kind="conditional")
    for samples in (16, 24, 32, 48, 64, 128):
        own, result = best_time(partial(explainer, study.explain, posterior=False, samples=samples))
        if (own_error := rms(result.values - truth)) <= error:
            break
    rows = [
        ("shapiq, 1,000 samples (18 rows, scaled)", f"{seconds:.2f}", f"{error:.1f}", ""),
        (f"probshap, {samples} samples", f"{own:.3f}", f"{own_error:.1f}", f"{seconds / own:.0f}"),
    ]
    print_table(rows, ["conditional Gaussian values on bike", "seconds", "error", "times faster"])


def main():
    with warnings.catch_warnings(action="ignore"):
        rows = [row for game in [(15, 1024), (30, 2048), (100, 2048)] for row in marginal(*game)]
        columns = ["features", "coalitions", "peer", "our predictions / theirs"]
        columns += ["our squared error / theirs", "times faster at equal error"]
        print_table(rows, [*columns, "the same, given the booster itself"])
        conditional()


if __name__ == "__main__":
    main()
