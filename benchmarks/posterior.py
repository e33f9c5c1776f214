"""The default posterior, beside that of an earlier release.

    python -m benchmarks.posterior --baseline path/to/0.2.0 [--small] [names]

Every run is a process of its own, which imports probshap from this tree or from the baseline's.
Without `--baseline`, PROBSHAP_BASELINE names it, and without either only this tree is measured.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost

import probshap as ps

HERE = Path(__file__).parents[1]
NHANES = ["confounded", "interacting", "function", "decompose", "refits"]
NAMES = [*NHANES, "widths", "cores", "bike", "portfolio"]
REFITS = 40


def data(name):
    return Path(os.environ["PROBSHAP_DATA"], name)


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def timed(function):
    started = time.perf_counter()
    result = function()
    return time.perf_counter() - started, result


def nhanes(confounded=True):
    """The booster, the training table with its signed years, the people and the graph."""
    train, people = (pd.read_csv(data("nhanes") / f"{n}.csv") for n in ("train", "explain"))
    years = np.where(train["died"], train["years"], -train["years"])
    train, people = (t.drop(columns=["person", "years", "died"]) for t in (train, people))
    first = [["Age", "Sex", "Race"], ["Poverty index"], ["BMI"]]
    rest = [name for name in train if not any(name in component for component in first)]
    graph = ps.ChainGraph([*first, rest], [True, False, False, confounded])
    return xgboost.Booster(model_file=data("nhanes") / "model.json"), train, years, people, graph


def refit(train, years, seed):
    rows = np.random.default_rng(seed).integers(len(train), size=len(train))
    options = {"objective": "survival:cox", "max_depth": 3, "eta": 0.03}
    return xgboost.train(options, xgboost.DMatrix(train.iloc[rows], years[rows]), 300)


def mixed(rows, seed=0):
    """Ten columns of numbers, counts, flags and categories, a booster and a graph."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"age": rng.normal(45, 12, rows), "owner": rng.random(rows) < 0.6})
    table["region"] = pd.Categorical(rng.choice(list("NESW"), rows))
    table["income"] = np.exp(10 + table["age"] / 80 + rng.normal(0, 0.4, rows))
    table["loans"] = rng.poisson(1 + table["owner"])
    for k in range(5):
        table[f"score {k}"] = np.log(table["income"]) + table["loans"] / 3 + rng.normal(size=rows)
    target = np.tanh(table["score 0"] - 11) * table["loans"] + table["age"] / 30 + table["owner"]
    some = xgboost.DMatrix(table[:5000], target[:5000], enable_categorical=True)
    names = list(table)
    graph = ps.ChainGraph([names[:3], names[3:5], names[5:]], confounding=True)
    return table, xgboost.train({"max_depth": 4}, some, 100), graph


def figures(call, rows):
    """Those of a warm call. Calls on few rows are compiled separately."""
    call(rows[:9])
    seconds, result = timed(lambda: call(rows))
    return {
        "ms a row": 1e3 * seconds / len(rows),
        "predictions a row": result.settings["predictions"] // len(rows),
        "mc_error": rms(result.mc_error),
        "sd": rms(result.sd),
        "noisy": float(result.noisy.mean()),
    }


def on_nhanes(name, rows):
    booster, train, years, people, graph = nhanes(confounded=name != "interacting")
    model = booster
    if name == "function":
        model = partial(booster.inplace_predict)
    if name == "refits":
        model = ps.PredictorDraws([refit(train, years, seed) for seed in range(REFITS)])
    explainer = ps.Explainer(model, train, graph)
    return figures(partial(explainer, decompose=name == "decompose", progress=False), people[:rows])


def widths(training_rows, rows):
    """The share of cells whose sd is within 25% of that from 30 times the samples."""
    if training_rows:
        table, model, graph = mixed(training_rows)
        people = table
    else:
        model, table, _, people, graph = nhanes()
    call = partial(ps.Explainer(model, table, graph), people[:rows], progress=False)
    usual = call()
    precise = call(samples=30 * usual.settings["samples"])
    ratio = usual.sd / precise.sd
    return {"within 25%": float(np.mean(np.abs(ratio - 1) < 0.25)), "median": np.median(ratio)}


def bike(warm):
    train, rows = (
        pd.read_csv(data("bike") / f"{name}.csv").drop(columns=["date", "rentals"])
        for name in ("train", "explain")
    )
    names = list(train)
    graph = ps.ChainGraph([names[:1], names[1:3], names[3:]], [False, True, False])
    model = xgboost.Booster(model_file=data("bike") / "model.json")
    with warnings.catch_warnings(action="ignore"):  # Successive days are alike.
        call = partial(ps.Explainer(model, train, graph), progress=False)
    return figures(call, rows) if warm else {"mc_error": rms(call(rows).mc_error)}


def portfolio(rows):
    """With the options that docs/scale.md advises."""
    table, model, graph = mixed(100_000)
    explainer = ps.Explainer(model, table, graph)
    options = {"draws": 40, "samples": 2, "progress": False}
    found = figures(partial(explainer, **options), table[:rows])
    return found | {"GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}


def measure(tree, function, *arguments, cores=None):
    """One of the functions above, in a new process. Returns its figures and the process's time."""
    command = [sys.executable, __file__, "--call", json.dumps([function, *arguments])]
    if cores:
        allowed = sorted(os.sched_getaffinity(0))[:cores]
        command = ["taskset", "--cpu-list", ",".join(map(str, allowed)), *command]
    environment = os.environ | {"PYTHONPATH": str(tree)}
    seconds, output = timed(lambda: subprocess.check_output(command, env=environment))
    return json.loads(output) | {"process, s": seconds}


def report(title, found):
    from benchmarks.common import print_table

    table = pd.DataFrame(found).T.map(lambda x: f"{x:,.0f}" if x > 999 else f"{x:.3g}")
    print_table(table.replace("nan", "").reset_index().to_numpy(), [title, *table.columns])


def run(names, baseline, small):
    from benchmarks.common import bike_floor

    people, few = (4, 1) if small else (200, 8)
    trees = {"now": HERE} | ({"baseline": baseline} if baseline else {})
    found = {}
    for name in (name for name in NHANES if name in names):
        for label, tree in trees.items():
            # The baseline takes over half a second a person, so its slowest runs get fewer.
            rows = people if name in NHANES[:2] and label == "now" else min(people, 32)
            found[f"{name}, {label}, {rows} people"] = measure(tree, "on_nhanes", name, rows)
    if "cores" in names:
        for cores in (1, 2):
            arguments = HERE, "on_nhanes", "confounded", min(people, 64)
            found[f"confounded, now, {cores} cores"] = measure(*arguments, cores=cores)
    if found:
        report("NHANES", found)
    if "widths" in names:
        tables = {"NHANES": 0, "mixed, 2,000 rows": 2000, "mixed, 200,000 rows": 200_000}
        report("sd", {name: measure(HERE, "widths", size, few) for name, size in tables.items()})
    if "bike" in names:
        found = {}
        for label, tree in trees.items():
            warm, cold = (measure(tree, "bike", flag) for flag in (True, False))
            warm["times the floor's speed"] = bike_floor() / (0.144 * warm["ms a row"])
            found[label] = warm | {"in a new process": bike_floor() / cold["process, s"]}
        report("bike", found)
    if "portfolio" in names:
        found = measure(HERE, "portfolio", rows := 100 if small else 1024)
        found["minutes for 100,000"] = found["ms a row"] * 100 / 60
        report("10 mixed columns", {f"{rows:,} of 100,000 rows": found})


def main(argv=()):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(NAMES)}")
    parser.add_argument("--baseline", default=os.environ.get("PROBSHAP_BASELINE"))
    parser.add_argument("--small", action="store_true", help="only try the script")
    parser.add_argument("--call", help=argparse.SUPPRESS)
    options = parser.parse_args(argv)
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no run is called {unknown.pop()!r}")
    if options.call:
        function, *arguments = json.loads(options.call)
        print(json.dumps(globals()[function](*arguments)))
    else:
        run(options.names or NAMES, options.baseline, options.small)


if __name__ == "__main__":
    main(sys.argv[1:])
