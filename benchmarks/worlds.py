"""Error, coverage and interval score on random worlds whose true values are known.

    python -m benchmarks.worlds --forms held-out --seeds 3 --columns 12 30 --rows 300 3000
    python -m benchmarks.worlds --dag --release PATH/TO/0.2.0 --dowhy PATH/TO/python

Each method runs in a process of its own. This module imports probshap only there, so that an
earlier release, or dowhy in another environment, can take its place.
"""

import argparse
import hashlib
import json
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from benchmarks.common import print_table
from models.worlds import FORMS, NETWORKS, TYPES, make_world, network_world, score

ROOT = Path(__file__).parents[1]
SLICES = {
    "all": [],
    "types": ["types"],
    "columns": ["columns"],
    "rows": ["rows"],
    "graph": ["graph"],
}


class Case(NamedTuple):
    """`types` may also name a network. A `dag` has no components and no missing cells."""

    types: str
    columns: int
    seed: int
    forms: str
    dag: bool
    explained: int
    rows: int
    graph: str

    def world(self):
        if self.types in NETWORKS:
            return network_world(self.types, self.seed, self.graph)
        plain = {"components": not self.dag, "missing": not self.dag}
        return make_world(self.seed, self.columns, self.types, self.graph, self.forms, **plain)

    def tables(self, world):
        """The training table, and other rows to explain."""
        return world.sample(self.rows, 2 * self.seed), world.sample(
            self.explained, 2 * self.seed + 1
        )


def truth_of(case, walks, cache):
    """The true values and their errors, kept until the generator's source changes."""
    source = b"".join(path.read_bytes() for path in sorted(ROOT.glob("models/worlds/*.py")))
    key = repr((case._replace(rows=0, graph=""), walks)).encode()
    path = cache / f"{hashlib.sha256(key + source).hexdigest()[:20]}.npz"
    if not path.exists():
        world = case.world()
        values, errors = world.truth(case.tables(world)[1], walks)
        cache.mkdir(parents=True, exist_ok=True)
        np.savez(path, values=values, errors=errors, names=list(values))
    with np.load(path) as stored:
        return [
            pd.DataFrame(stored[name], columns=stored["names"]) for name in ("values", "errors")
        ]


def by_probshap(world, train, rows, family=None):
    import probshap as ps

    data = train if family is None else ps.fit(train, family)
    summary = ps.Explainer(world.predict, data, world.graph)(rows, progress=False).summary()
    return [summary[name].unstack()[train.columns] for name in ("mean", "lower", "upper")]


class DowhyMechanism:
    """One of dowhy's fitted mechanisms as a world's. It knows a category as its code in text."""

    noises = 1

    def __init__(self, mechanism, parents):
        self.mechanism, self.parents = mechanism, parents
        draw = mechanism.draw_noise_samples if parents else mechanism.draw_samples
        self.noise = np.sort(draw(2**17).ravel())

    def draw(self, z, x):
        cells = self.noise[(ndtr(z[0]) * len(self.noise)).astype(int).clip(max=len(self.noise) - 1)]
        if self.parents:
            given = pd.DataFrame({j: for_dowhy(column, x[j]) for j, column in self.parents})
            cells = self.mechanism.evaluate(given.to_numpy(), cells[:, None])
        return np.ravel(cells).astype(float)


def for_dowhy(column, cells):
    categorical = isinstance(column.dtype, pd.CategoricalDtype) or column.dtype is bool
    return pd.Series(cells.astype(int).astype(str), dtype=object) if categorical else cells


def by_dowhy(world, train, rows, walks):
    """dowhy's automatic mechanisms on the true graph, evaluated by the truth's own walks."""
    import networkx as nx
    from dowhy import gcm

    gcm.config.disable_progress_bars()
    gcm.config.set_default_n_jobs(1)
    gcm.util.general.set_random_seed(0)
    columns, positions = world.columns, world.positions
    graph = nx.empty_graph(positions.values(), nx.DiGraph)
    graph.add_edges_from((j, own.members[0]) for own in world.equations for j in own.parents)
    data = pd.DataFrame(
        {j: for_dowhy(columns[j], columns[j].encode(train[name])) for name, j in positions.items()}
    )
    model = gcm.StructuralCausalModel(graph)
    gcm.auto.assign_causal_mechanisms(model, data)
    gcm.fit(model, data)

    def fitted(equation):
        (j,), parents = equation.members, [(p, columns[p]) for p in sorted(equation.parents)]
        return replace(equation, mechanism=DowhyMechanism(model.causal_mechanism(j), parents))

    return replace(world, equations=list(map(fitted, world.equations))).truth(rows, walks, 1)[:1]


def work(job_file):
    """Run one method on its cases, and write a line of JSON for each."""
    job = json.loads(Path(job_file).read_text())
    sys.path[:0] = [job["tree"]] if "tree" in job else []
    method = partial(by_probshap, family=job.get("family"))
    if "walks" in job:
        method = partial(by_dowhy, walks=job["walks"])
    with open(job_file, "w") as out, warnings.catch_warnings(action="ignore"):
        for case in map(Case._make, job["cases"]):
            world, started = case.world(), time.process_time()
            try:
                tables = [table.to_numpy().tolist() for table in method(world, *case.tables(world))]
            except (ValueError, TypeError) as error:
                print(f"{job['name']} refused {case}: {error}", file=sys.stderr)
                tables = None
            print(json.dumps([tables, time.process_time() - started]), file=out, flush=True)


def run(job, cases, python=sys.executable):
    """Each case's values and bounds, or None if the method refused it, with its CPU seconds."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "job.json"
        path.write_text(json.dumps(job | {"cases": cases}))
        subprocess.run([python, "-m", "benchmarks.worlds", "--job", path], cwd=ROOT, check=True)
        return zip(cases, map(json.loads, path.read_text().splitlines()), strict=True)


def report(scores):
    """Errors and scores are averaged over worlds, and coverage over cells."""
    for title, keys in SLICES.items():
        rows = []
        for (*group, method), own in scores.groupby([*keys, "method"], sort=bool(keys)):
            means = own[["error", "interval_score", "width", "truth_error"]].mean()
            coverage = np.average(own["coverage"], weights=own["cells"])
            figures = [f"{coverage:.1%}", *(f"{x:.3f}" for x in means), f"{own['cpu'].mean():.1f}"]
            cells = [text.replace("nan%", "").replace("nan", "") for text in figures]
            rows.append([*(group or ["all"]), method, len(own), *cells])
        names = ["coverage", "error", "interval score", "width", "truth's error", "CPU s"]
        print_table(rows, [title, "method", "fits", *names])


def read_options(argv):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--types", nargs="+", default=TYPES, choices=TYPES + NETWORKS)
    add("--columns", nargs="+", type=int, default=[12])
    add("--rows", nargs="+", type=int, default=[3000], help="of the training table")
    add("--graphs", nargs="+", default=["sparse"], choices=["sparse", "ordering"])
    add("--seeds", type=int, default=2, help="worlds of each type and width")
    add("--first-seed", type=int, default=0)
    add("--forms", default="smooth", choices=FORMS, help="held-out ones are for final figures")
    add("--dag", action="store_true", help="no components or missing cells, as dowhy needs")
    add("--explained", type=int, default=5, help="rows to explain in each world")
    add("--walks", type=int, default=2**15, help="for the truth, and for dowhy's values")
    add("--family", nargs="+", default=[], help="other families to run beside the default")
    add("--release", type=Path, help="the source tree of an earlier release to run too")
    add("--dowhy", help="a Python interpreter that has dowhy")
    add("--cache", type=Path, default=Path.home() / ".cache/probshap/worlds")
    add("--csv", type=Path, help="where to write each fit's scores")
    add("--job", help=argparse.SUPPRESS)
    options = parser.parse_args(argv)
    if options.dowhy and not options.dag:
        parser.error("--dowhy needs --dag")
    if options.release and not (options.release / "probshap").is_dir():
        parser.error("--release must hold the folder probshap")
    return options


def main(argv=()):
    options = read_options(argv)
    if options.job:
        return work(options.job)
    widths = {t: [len(network_world(t).positions)] for t in options.types if t in NETWORKS}
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    cases = [
        Case(types, columns, seed, options.forms, options.dag, options.explained, rows, graph)
        for types in options.types
        for columns in widths.get(types, options.columns)
        for seed, rows, graph in product(seeds, options.rows, options.graphs)
    ]
    runs = [({"name": "default"}, cases)]
    runs += [({"name": name, "family": name}, cases) for name in options.family]
    if options.release:
        runs.append(({"name": "release", "tree": str(options.release.resolve())}, cases))
    if options.dowhy:
        dags = [case for case in cases if case.graph == "sparse" and case.types in TYPES]
        runs.append(({"name": "dowhy", "walks": options.walks}, dags, options.dowhy))
    scores = []
    for job, *arguments in runs:
        for case, (tables, cpu) in run(job, *arguments):
            if tables:
                truth = truth_of(case, options.walks, options.cache)
                found = score(*[*tables, None, None][:3], *truth)._asdict()
                scores.append({"method": job["name"], **case._asdict(), **found, "cpu": cpu})
        if options.csv:
            pd.DataFrame(scores).to_csv(options.csv, index=False)
    report(pd.DataFrame(scores))


if __name__ == "__main__":
    main(sys.argv[1:])
