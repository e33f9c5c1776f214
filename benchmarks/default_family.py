"""The default family: the time of its fit and of its samples, refits, and conditional MSEv."""

import gc
import time
import warnings

import jax
import numpy as np

import probshap as ps
from benchmarks.accuracy import abalone, msev
from benchmarks.common import best_time, data_dir, peak_memory, print_table
from benchmarks.simulated import applicants, graph
from models import adult, bike, nhanes
from probshap.programs.sampling import Block


def cpu_time(function):
    started = time.process_time()
    result = function()
    return time.process_time() - started, result


def fit(table, graph):
    """The CPU seconds of a fit along a graph, and its program."""
    return cpu_time(lambda: ps.Explainer(lambda X: np.zeros(len(X)), table, graph).program)


def sample_time(program, slots=256, rows=16, samples=4):
    """The nanoseconds of one causal sample, under random masks and 8 posterior draws."""
    rng, matrix = np.random.default_rng(0), program.features.training.matrix
    present = rng.random((slots, matrix.shape[1])) < 0.5
    u, keys = rng.random((slots, samples, program.uniforms)), np.zeros((slots, 2), np.uint32)
    block = Block(present, np.arange(slots) // 32, u, keys, 0, run=8)
    with jax.enable_x64(True):
        state = program.prepare(block)
        draw = lambda: program.draw_block(state, matrix[:rows])[0].block_until_ready()  # noqa: E731
        draw()
        return (
            1e9 * cpu_time(lambda: [draw() for _ in range(10)])[0] / (10 * slots * rows * samples)
        )


def refits(count=40):
    """Compilations after the first fit, and the growth of peak memory after the tenth, in MB."""
    compilations, rng, marks = [], np.random.default_rng(0), []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compilations.append(event) if "backend_compile" in event else None
    )
    for _ in range(count):
        table = np.exp(rng.normal(size=(200, 3)).cumsum(axis=1))
        explainer = ps.Explainer(lambda X: X.sum(axis=1), table, ps.ChainGraph([[0], [1], [2]]))
        explainer(table[:2], progress=False)
        gc.collect()
        marks.append((len(compilations), peak_memory()))
    return marks[-1][0] - marks[0][0], (marks[-1][1] - marks[9][1]) / 2**20


def main() -> None:
    warnings.simplefilter("ignore", ps.ReliabilityWarning)
    print("Forty refits: {} more compilations, {:.0f} MB more memory.\n".format(*refits()))
    study = nhanes.load_reference(data_dir() / "nhanes")
    study.model.set_param({"nthread": 1})
    many = np.tile(study.train.to_numpy(np.float32), (25, 1))
    unit = best_time(lambda: study.model.inplace_predict(many))[0] * 1e6 / len(many)
    people = adult.read_people(data_dir() / "adult.tsv").drop(columns="income")
    short, long, wide = (applicants(*size)[0] for size in [(10, 10**4), (10, 10**5), (70, 2000)])
    cases = {
        "NHANES, last component confounded": (study.train, nhanes.ordering()),
        "NHANES, last component interacting": (study.train, nhanes.ordering(confounded=False)),
        "NHANES, sparse graph": (study.train, nhanes.sparse_graph()),
        "Adult": (people, adult.GRAPH),
        "10 mixed columns": (short, graph(short)),
        "10 mixed columns, ten times the rows": (long, graph(long)),
        "70 mixed columns, all confounded": (wide, graph(wide).with_confounding(True)),
        "70 mixed columns, half interacting": (wide, graph(wide)),
    }
    rows = []
    for name, (table, own) in cases.items():
        seconds, program = fit(table, own)
        figures = f"{seconds:.1f}", f"{seconds / unit:.1f}", f"{sample_time(program):,.0f}"
        rows.append([name, f"{len(table):,}", *figures])
    print(f"The unit is {unit:.2f} s.\n")
    print_table(rows, ["table", "rows", "fit, CPU s", "fit, units", "ns a sample"])
    studies = bike.load_reference(data_dir() / "bike"), abalone(data_dir() / "abalone")
    scores = [f"{msev(own, 'auto', posterior=False):,.7g}" for own in studies]
    print_table([scores], ["conditional MSEv: bike", "abalone"])


if __name__ == "__main__":
    main()
