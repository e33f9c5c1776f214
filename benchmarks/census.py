"""Error and coverage on a real table, against true values that need no model of the features.

In the census, age, sex, race and country come before all other columns. As one group, their
asymmetric causal value is the mean prediction among people who share them, less the overall mean.
Most of the table measures that directly, and small, disjoint parts of the rest are used for fits.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd

import probshap as ps
from benchmarks.common import data_dir, print_table
from models import adult
from models.worlds import score

FITS, TRAINING_ROWS, FEWEST_ALIKE = 8, 1000, 100
FAMILIES = "auto", "tree", "mixture"


def true_values(people, predictions, birth):
    """A person from each large cell of people with the same `birth`, their value, and its error."""
    cells = people.assign(prediction=predictions).groupby(birth, observed=True)["prediction"]
    found = pd.DataFrame({name: cells.transform(name) for name in ("mean", "sem", "size")})
    chosen = ~people.duplicated(birth) & (found["size"] >= FEWEST_ALIKE) & (people["age"] % 4 == 0)
    return people[chosen], found["mean"][chosen] - predictions.mean(), found["sem"][chosen]


def main(families=()):
    study = adult.load(data_dir() / "adult.tsv")
    people, birth = study.train.sample(frac=1, random_state=0), list(adult.GRAPH.components[0])
    groups = {"birth": birth, "later": [name for name in people if name not in birth]}
    held_out = people[FITS * TRAINING_ROWS :]
    rows, *truth = true_values(held_out, study.model.predict_proba(held_out)[:, 1], birth)
    truth = [pd.concat([column.to_frame("birth")] * FITS) for column in truth]
    lines = []
    for family in families or FAMILIES:
        tables, started = [], time.process_time()
        for start in np.arange(FITS) * TRAINING_ROWS:
            with warnings.catch_warnings(action="ignore"):
                fitted = ps.fit(people[start : start + TRAINING_ROWS], family)
                explainer = ps.Explainer(
                    study.model, fitted, adult.GRAPH, asymmetric=True, groups=groups
                )
                tables.append(explainer(rows, progress=False).summary().xs("birth", level=1))
        table, seconds = pd.concat(tables), (time.process_time() - started) / FITS
        found = score(*(table[[name]].to_numpy() for name in ("mean", "lower", "upper")), *truth)
        figures = found.error, found.truth_error, found.width, found.interval_score
        lines.append(
            [family, f"{found.coverage:.1%}", *(f"{x:.3f}" for x in figures), f"{seconds:.0f}"]
        )
    names = ["coverage", "error", "truth's error", "width", "interval score", "CPU s a fit"]
    print_table(lines, [f"{len(rows)} people, {FITS} fits", *names])


if __name__ == "__main__":
    main(sys.argv[1:])
