"""Coverage of the intervals of interaction values, on random worlds whose truth is known.

    python -m benchmarks.interaction_coverage --forms held-out --seeds 2 --columns 8 14

The explainer is the default one, given a table and the true graph.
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
from benchmarks.common import print_table
from models.worlds import FORMS, TYPES, make_world, score

REPLICATES = 8


def predictions(world, row, present, noise):
    """The model under Heskes' formula, for a mask (columns, samples) of the columns to set."""
    x = np.where(present, row[:, None], 0.0)
    for equation, z in zip(world.equations, noise, strict=True):
        members = list(equation.members)
        free = np.flatnonzero(~present[members].all(axis=0))
        given = {j: x[j, free] for j in [*equation.parents, *members]}
        cells, held = np.ix_(members, free), present[np.ix_(members, free)]
        x[cells] = np.where(held, x[cells], equation.draw(z[:, free], given, held))
    return world.model(dict(enumerate(x)))


def sampled_matrix(world, row, samples, rng):
    """One estimate in shap's layout, by differences around a random coalition for each sample."""
    players = np.array(list(world.positions.values()))
    count, ends = len(players), np.cumsum([equation.noises for equation in world.equations])
    u = qmc.Sobol(1 + count + ends[-1], bits=40, rng=rng).random(samples).T
    inside, noise = u[1 : 1 + count] < u[0], np.split(ndtri(u[1 + count :]), ends[:-1])
    first, second = np.triu_indices(count, 1)
    single = np.eye(count, dtype=bool)
    flips = np.vstack([np.zeros(count, bool), single, single[first] | single[second]])
    present = np.zeros((len(world.columns), len(flips) * samples), bool)
    present[players] = (flips.T[:, :, None] ^ inside[:, None]).reshape(count, -1)
    outputs = predictions(world, row, present, [np.tile(z, len(flips)) for z in noise])
    plain, one, both = np.split(outputs.reshape(len(flips), samples), [1, 1 + count])
    signs, matrix = np.where(inside, -1, 1), np.zeros((count, count))
    differences = signs[first] * signs[second] * (both - one[first] - one[second] + plain)
    matrix[first, second] = matrix[second, first] = differences.mean(axis=1) / 2
    return matrix + np.diag((signs * (one - plain)).mean(axis=1) - matrix.sum(axis=1))


def true_matrices(world, rows, samples):
    """(rows, features, features), and their standard errors. No part of probshap is used."""
    cells = np.zeros((len(rows), len(world.columns)))
    for name, j in world.positions.items():
        cells[:, j] = world.columns[j].encode(rows[name])
    rng, each = np.random.default_rng(0), samples // REPLICATES
    found = [[sampled_matrix(world, row, each, rng) for _ in range(REPLICATES)] for row in cells]
    return np.mean(found, axis=1), np.std(found, axis=1, ddof=1) / np.sqrt(REPLICATES)


def scores(world, train, rows, samples):
    """A score for the pairs and one for the diagonal, without the cells that are zero in both."""
    truth, errors = true_matrices(world, rows, samples)
    explainer = ps.Explainer(world.predict, train, world.graph)
    summary = explainer(rows, interactions=True, progress=False).interactions.summary()
    found = [summary[name].to_numpy().reshape(truth.shape) for name in ("mean", "lower", "upper")]
    upper = np.triu(np.ones(truth.shape, bool), 1)
    diagonal = np.broadcast_to(np.eye(truth.shape[1], dtype=bool), truth.shape)
    kinds = {"pairs": upper, "diagonal": diagonal}
    for name, kept in kinds.items():
        tables = (pd.DataFrame(array[kept]) for array in (*found, truth, errors))
        yield {"cells of": name, **score(*tables)._asdict()}


def read_options(argv):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--types", nargs="+", default=TYPES[:3], choices=TYPES)
    add("--columns", nargs="+", type=int, default=[10])
    add("--rows", nargs="+", type=int, default=[2000], help="of the training table")
    add("--graph", default="sparse", choices=["sparse", "ordering"])
    add("--seeds", type=int, default=2, help="worlds of each type and width")
    add("--first-seed", type=int, default=0)
    add("--forms", default="smooth", choices=FORMS, help="held-out ones are for final figures")
    add("--explained", type=int, default=4, help="rows to explain in each world")
    add("--samples", type=int, default=2**12, help="for the truth: a power of two")
    return parser.parse_args(argv)


def main(argv=()):
    options, found = read_options(argv), []
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for types, columns, count, seed in product(options.types, options.columns, options.rows, seeds):
        world = make_world(seed, columns, types, options.graph, options.forms)
        train, rows = world.sample(count, 2 * seed), world.sample(options.explained, 2 * seed + 1)
        with warnings.catch_warnings(action="ignore"):
            case = {"worlds": types, "columns": f"{columns} columns", "all": "all"}
            found += [case | one for one in scores(world, train, rows, options.samples)]
    lines = []
    for key in ("all", "worlds", "columns"):
        for names, group in pd.DataFrame(found).groupby([key, "cells of"], sort=False):
            coverage = np.average(group["coverage"], weights=group["cells"])
            means = [f"{group[name].mean():.3f}" for name in ("error", "width", "truth_error")]
            lines.append([*names, len(group), group["cells"].sum(), f"{coverage:.1%}", *means])
    figures = ["fits", "cells", "coverage", "error", "width", "truth's error"]
    print_table(lines, ["worlds", "cells of", *figures])


if __name__ == "__main__":
    main(sys.argv[1:])
