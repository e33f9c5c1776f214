"""Many features, many rows and many cores. It takes several minutes."""

import json
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import xgboost

import probshap as ps
from benchmarks import simulated
from benchmarks.common import (
    Counted,
    best_time,
    bike_floor,
    data_dir,
    floor,
    peak_memory,
    print_table,
    rms,
)

SHAPR_WIDE_SAMPLES = 10_000_000


def wide():
    folder = data_dir() / "wide"
    train, X, truth = (
        pd.read_csv(folder / f"{n}.csv") for n in ("train", "explain", "gaussian_causal")
    )
    model, features = xgboost.Booster(model_file=folder / "model.json"), ps.fit(train, "gaussian")
    baseline, hidden = floor(model, train, SHAPR_WIDE_SAMPLES), Counted(model.inplace_predict)
    rows = [("floor", f"{baseline:.2f}", "", "", "")]
    for name, predictor in [
        ("default effort", model),
        ("default effort, plain function", hidden),
    ]:
        explainer = ps.Explainer(predictor, features, simulated.graph(train))
        seconds, result = best_time(partial(explainer, X, posterior=False, progress=False), 4)
        error, predicted = rms(result.values - truth), result.settings["predictions"]
        rows.append(
            (name, f"{seconds:.3f}", f"{baseline / seconds:.0f}", f"{error:.3f}", f"{predicted:,}")
        )
    print_table(
        rows, ["20 features, plug-in", "seconds", "times faster", "error", "rows predicted"]
    )


def measure(features, rows, posterior):
    """One call in this process, after a first one on a single row has compiled the program."""
    table, target = simulated.simulate(features, 100_000 if features < 100 else 2000)
    model = simulated.booster(table[:2000], target[:2000])
    explainer = ps.Explainer(model, ps.fit(table[:2000], "gaussian"), simulated.graph(table))
    first, _ = best_time(lambda: explainer(table[:1], posterior=posterior, progress=False), 1)
    seconds, result = best_time(
        lambda: explainer(table[:rows], posterior=posterior, progress=False), 1
    )
    error = np.median(result.mc_error / np.ptp(result.values, axis=1, keepdims=True))
    return first, seconds, peak_memory(), error


def in_new_process(features, rows, posterior, cores):
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    command = [sys.executable, "-m", "benchmarks.scale", json.dumps([features, rows, posterior])]
    pinned = ["taskset", "--cpu-list", ",".join(map(str, allowed))]
    return json.loads(subprocess.check_output(pinned + command))


def main():
    wide()
    baseline, table = bike_floor(), []
    for features, rows, posterior, cores in [
        (100, 100, True, 2),
        (12, 100_000, False, 2),
        (12, 10_000, False, 2),
        (12, 10_000, False, 1),
    ]:
        first, seconds, peak, error = in_new_process(features, rows, posterior, cores)
        kind = "posterior" if posterior else "plug-in"
        times = f"{first:.1f}", f"{seconds:.1f}", f"{seconds / baseline:.1f}"
        table.append(
            (features, f"{rows:,}", kind, cores, *times, f"{peak / 1e9:.2f}", f"{error:.2%}")
        )
    columns = ["features", "rows", "result", "cores", "first row, s", "all rows, s", "bike floors"]
    print_table(table, [*columns, "peak GB", "median error / spread"])


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(measure(*json.loads(sys.argv[1]))))
    else:
        main()
