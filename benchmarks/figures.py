"""The time to draw each plot, to write the report and to save, on bike and on 100,000 rows."""

import io
import pickle
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import probshap as ps
from benchmarks.common import best_time, data_dir, print_table
from probshap.results import datatree

MANY = 100_000
PLOTS = {
    "waterfall": {"row": 0},
    "force": {"row": 0},
    "forest": {"row": 0},
    "bar": {},
    "beeswarm": {},
    "stacked_force": {"order": "similarity"},
    "heatmap": {},
    "scatter": {"feature": "temp", "color": "cosyear"},
    "profile": {"feature": "temp"},
    "direct_indirect": {},
    "graph": {},
    "steps": {"coalition": ["cosyear", "temp"]},
}


def bike():
    """All rows and draws, with few samples: their number does not matter to what is timed."""
    from models.bike import load_reference

    study = load_reference(data_dir() / "bike")
    explainer = ps.Explainer(study.model, ps.fit(study.train, "gaussian"), study.graph)
    return explainer(study.explain, samples=8, decompose=True, progress=False)


def enlarged(result):
    """The same rows many times over, without the parts and the coalitions' values."""
    kept = {
        name: array
        for name, array in datatree.arrays(result.tree).items()
        if "coalition" not in name
    }
    total = replace(result, tree=datatree.make_tree(datatree.lay_out(kept)))
    many = total.take(np.random.default_rng(0).integers(len(result), size=MANY))
    return replace(many, table=many.table.reset_index(drop=True))


def draw(result, name):
    from probshap.plots import style

    ax = getattr(result.plot, name)(**PLOTS[name], ax=style.offscreen_axes())
    ax.figure.savefig(io.BytesIO(), format="png", dpi=150)


def tasks(result, folder):
    plots = [name for name in PLOTS if name != "direct_indirect" or result.direct is not None]
    return {f"`plot.{name}`, saved as PNG": partial(draw, result, name) for name in plots} | {
        "`summary`": lambda: replace(result).summary(),
        "`importance`": result.importance,
        "`top_reasons`": result.top_reasons,
        "`save`": partial(result.save, folder / "result.nc"),
        "`load`": partial(ps.load, folder / "result.nc"),
        "`report`": lambda: replace(result).report(folder / "report.html"),
    }


def times(result, repeats):
    with tempfile.TemporaryDirectory() as folder:
        jobs = tasks(result, Path(folder))
        return {name: f"{best_time(job, repeats)[0]:.2f}" for name, job in jobs.items()}


def first_time(name, folder):
    """Run as a script: the time of one task in a new process, with the imports that it needs."""
    with Path(folder, "result.pickle").open("rb") as file:
        result = pickle.load(file)
    print(best_time(tasks(result, Path(folder))[name], 1)[0])


def cold_times(result):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "result.pickle").write_bytes(pickle.dumps(result))
        result.save(Path(folder, "result.nc"))
        for name in tasks(result, Path(folder)):
            command = [sys.executable, "-m", "benchmarks.figures", name, folder]
            yield f"{float(subprocess.check_output(command)):.2f}"


def main() -> None:
    result = bike()
    small, large = times(result, repeats=2), times(enlarged(result), repeats=1)
    each = zip(small, cold_times(result), small.values(), strict=True)
    rows = [(name, cold, warm, large.get(name, "")) for name, cold, warm in each]
    print_table(
        rows, ["7 features, 100 draws", "144 rows, first, s", "again, s", f"{MANY:,} rows, s"]
    )


if __name__ == "__main__":
    first_time(*sys.argv[1:]) if sys.argv[1:] else main()
