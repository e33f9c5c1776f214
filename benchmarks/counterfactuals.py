"""The time of counterfactuals, and of values against a reference, on NHANES.

Each is timed after a first call has compiled it. The floor is the time that XGBoost itself needs
for as many predictions.
"""

import time

import numpy as np

import probshap as ps
from benchmarks.common import data_dir, floor, print_table, rms
from models import nhanes

EXPLAINED, COUNTERFACTUALS = 16, 10_000


def timed(function, *arguments):
    wall, cpu = time.perf_counter(), time.process_time()
    result = function(*arguments, progress=False)
    return result, time.perf_counter() - wall, time.process_time() - cpu


def line(name, rows, per_prediction, result, wall, cpu):
    predictions, uncertain = result.settings["predictions"], result.sd > 1e-9
    error = np.median(result.mc_error[uncertain] / result.sd[uncertain]) if uncertain.any() else 0
    figures = wall, cpu, per_prediction * predictions, rms(result.mc_error), error
    return [name, f"{rows:,}", f"{predictions:,}", *(f"{figure:.2g}" for figure in figures)]


def main(explained=EXPLAINED, counterfactuals=COUNTERFACTUALS):
    study = nhanes.load_reference(data_dir() / "nhanes")
    per_prediction = floor(study.model, study.train.dropna(), 1)
    plain = ps.Explainer(study.model, study.train, study.graph, scale="log")
    people = study.train.sample(counterfactuals, replace=True, random_state=0)
    lines = []
    for name, changes in {
        "counterfactual, BMI less 2": lambda rows: {"BMI": rows["BMI"] - 2},
        "counterfactual, systolic pressure of 120": lambda rows: {"Systolic BP": 120},
    }.items():
        plain.counterfactual(people[:1], changes(people[:1]))
        found = timed(plain.counterfactual, people, changes(people))
        lines.append(line(name, counterfactuals, per_prediction, *found))
    rows = study.explain[:explained]
    for count in (0, 1, 1000):
        reference = study.train[:count] if count else None
        explainer = ps.Explainer(
            study.model, plain.features, study.graph, scale="log", reference=reference
        )
        explainer(study.explain[-explained:], progress=False)
        name = f"values, reference of {count:,}" if count else "values, no reference"
        lines.append(line(name, explained, per_prediction, *timed(explainer, rows)))
    columns = ["call", "rows", "predictions", "s", "CPU s", "floor s", "RMS `mc_error`"]
    print_table(lines, [*columns, "median `mc_error` / `sd`"])


if __name__ == "__main__":
    main()
