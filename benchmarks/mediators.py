"""Parts through mediators: their cost on NHANES, and their coverage on random worlds.

python -m benchmarks.mediators [time] [coverage] [--forms held-out]
"""

import argparse
import sys
import warnings
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import qmc

import probshap as ps
from benchmarks.common import best_time, data_dir, print_table, rms
from models import nhanes
from models.worlds import FORMS, TYPES, make_world, score

REPLICATES, POWER = 8, 11
MEDIATORS = {
    "one with children": ["BMI", "Systolic BP", "Serum Cholesterol"],
    "two with children": ["Poverty index", "BMI", "Systolic BP"],
}


def timing(people):
    study = nhanes.load_reference(data_dir() / "nhanes")
    explainer, rows = ps.Explainer(study.model, study.train, study.graph), study.explain[:people]
    lines = []
    for name, through in {"none": None, **MEDIATORS}.items():
        explainer(rows[:16], through=through, progress=False)
        seconds, result = best_time(lambda t=through: explainer(rows, through=t, progress=False), 1)
        parts = [result.through[m] for m in through] if through else [result]
        moved = np.array([part.mc_error for part in parts]) > 0
        error, sd = (np.array([getattr(p, a) for p in parts])[moved] for a in ("mc_error", "sd"))
        lines.append([name, seconds, rms(result.mc_error), rms(error), rms(sd)])
    print_table(
        [
            [name, f"{1e3 * s / people:.0f}", f"{s / lines[0][1]:.2f}", *(f"{x:.4f}" for x in rest)]
            for name, s, *rest in lines
        ],
        ["mediators", "ms a person", "ratio", "values' mc_error", "parts' mc_error", "parts' sd"],
    )


def run_equations(world, noise, cells, held):
    """All columns by samples, with the `held` cells set."""
    x = np.where(held, cells, 0.0)
    for equation, z in zip(world.equations, noise, strict=True):
        members = list(equation.members)
        drawn = equation.draw(z, dict(enumerate(x)), held[members])
        x[members] = np.where(held[members], x[members], drawn)
    return x


def true_parts(world, rows, mediators):
    """Brute force on the world's own equations: the means and errors, mediators by rows by columns.

    The other members of a held mediator's interacting component get new noise.
    """
    width, visible = len(world.columns), list(world.positions.values())
    cells = np.zeros((width, len(rows)))
    for name, j in world.positions.items():
        cells[j] = world.columns[j].encode(rows[name])
    cells = cells.repeat(2**POWER, axis=1)
    ends = np.cumsum([equation.noises for equation in world.equations])
    parts = np.zeros((REPLICATES, len(mediators), len(rows), width))
    for replicate, rng in enumerate(np.random.default_rng(0).spawn(REPLICATES)):
        u = qmc.Sobol(ends[-1] + width, bits=40, rng=rng).random_base2(POWER).T
        *noise, rank = np.split(np.tile(ndtri(u), len(rows)), ends)
        is_visible = np.isin(np.arange(width), visible)[:, None]
        for i in set(visible) & set().union(*(ancestors(world, m) for m in mediators)):
            before, after = (rank < rank[i]) & is_visible, (rank <= rank[i]) & is_visible
            earlier, later = (run_equations(world, noise, cells, on) for on in (before, after))
            for k, m in enumerate(mediators):
                if i == m or i not in ancestors(world, m):
                    continue
                renewed = [
                    np.where(after[m], z, rng.standard_normal(z.shape)) if m in eq.members else z
                    for eq, z in zip(world.equations, noise, strict=True)
                ]
                held, values = after.copy(), cells.copy()
                held[m], values[m] = True, np.where(after[m], cells[m], earlier[m])
                holding = run_equations(world, renewed, values, held)
                gains = world.model(dict(enumerate(later))) - world.model(dict(enumerate(holding)))
                parts[replicate, k, :, i] = gains.reshape(len(rows), -1).mean(axis=1)
    parts = parts[..., visible]
    return parts.mean(axis=0), parts.std(axis=0, ddof=1) / np.sqrt(REPLICATES)


def ancestors(world, column):
    found = {column}
    for equation in reversed(world.equations):
        if found.intersection(equation.members):
            found.update(equation.parents, equation.members)
    return found


def choose_mediators(world):
    """The three columns with the most ancestors, among those that can affect the model."""
    upstream = set().union(*(ancestors(world, j) for j in world.inputs))
    candidates = [j for j in world.positions.values() if j in upstream]
    return sorted(candidates, key=lambda j: -len(ancestors(world, j)))[:3]


def coverage(forms, seeds, sizes):
    scores = []
    for types, (columns, size), seed in product(TYPES, sizes, range(seeds)):
        world = make_world(seed, columns, types, "sparse", forms)
        train, rows = world.sample(size, 2 * seed), world.sample(4, 2 * seed + 1)
        mediators = choose_mediators(world)
        names = [world.columns[j].name for j in mediators]
        with warnings.catch_warnings(action="ignore"):
            explainer = ps.Explainer(world.predict, train, world.graph)
            result = explainer(rows, through=names, progress=False)
        tables = [result.through[name].summary() for name in names]
        estimates = (
            pd.concat([table[name].unstack()[train.columns] for table in tables])
            for name in ("mean", "lower", "upper")
        )
        truth = (
            pd.DataFrame(np.vstack(array), columns=train.columns)
            for array in true_parts(world, rows, mediators)
        )
        found = score(*estimates, *truth)._asdict()
        scores.append({"all": "all", "types": types, "columns": columns, **found})
    scores, lines = pd.DataFrame(scores), []
    for key in ("all", "types", "columns"):
        for name, part in scores.groupby(key):
            covered = np.average(part["coverage"], weights=part["cells"])
            figures = f"{covered:.1%}", f"{part['error'].mean():.3f}"
            lines.append([name, len(part), part["cells"].sum(), *figures])
    print_table(lines, ["worlds", "fits", "cells", "coverage", "error"])


def main(argv=()):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=["time"], help="time or coverage")
    parser.add_argument("--people", type=int, default=64)
    parser.add_argument("--forms", default="held-out", choices=FORMS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--small", action="store_true", help="only worlds of 8 columns")
    options = parser.parse_args(argv)
    if "time" in options.names:
        timing(options.people)
    if "coverage" in options.names:
        coverage(options.forms, options.seeds, [(8, 1000), (20, 3000)][: 2 - options.small])


if __name__ == "__main__":
    main(sys.argv[1:])
