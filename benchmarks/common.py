"""What the benchmarks share: reference data, timing, the floor and tables."""

import compileall
import os
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

SHAPR_BIKE_SAMPLES = 18_144_000


def data_dir():
    if not (folder := os.environ.get("PROBSHAP_DATA")):
        raise SystemExit("Skipped: set PROBSHAP_DATA to the folder of reference data.")
    return Path(folder)


def best_time(function, repeats=3):
    """The shortest wall time of several calls, and the last result."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - started)
    return min(times), result


def new_process(script, *arguments):
    """The wall time and the peak resident bytes of a Python script."""
    for folder in ("probshap", "models"):  # As an installation would have done.
        compileall.compile_dir(Path(__file__).parents[1] / folder, quiet=1)
    report = "\nfrom benchmarks.common import peak_memory\nprint(peak_memory())"
    command = [sys.executable, "-c", script + report, *map(str, arguments)]
    seconds, output = best_time(lambda: subprocess.check_output(command, text=True), 1)
    return seconds, int(output.split()[-1])


def peak_memory():
    """This process's peak resident bytes, on Linux. `ru_maxrss` would count its parent's too."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * int(next(line for line in lines if line.startswith("VmHWM")).split()[1])


class Counted:
    """A predictor hidden in a plain function, which counts the rows that it is given."""

    def __init__(self, predict):
        self.predict_rows, self.rows = predict, 0

    def __call__(self, table):
        self.rows += len(table)
        return self.predict_rows(table)


def rms(errors):
    return float(np.sqrt(np.mean(np.square(np.asarray(errors)))))


def floor(booster, table, samples):
    """The time that xgboost's `inplace_predict` needs for this many samples like the table's.

    It is given float32 arrays of a million samples, which is its fastest input.
    """
    size = 1_008_000
    batch = np.random.default_rng(0).multivariate_normal(table.mean(), table.cov(), size)
    batch = batch.astype(np.float32)
    seconds, _ = best_time(lambda: booster.inplace_predict(batch, validate_features=False))
    return seconds * samples / size


@cache
def bike_floor():
    from models.bike import load_reference

    study = load_reference(data_dir() / "bike")
    return floor(study.model, study.train, SHAPR_BIKE_SAMPLES)


def print_table(rows, columns):
    """Print rows as a Markdown table."""
    table = pd.DataFrame(rows, columns=columns).astype(str)
    for cells in [columns, ["---"] * len(columns), *table.to_numpy().tolist()]:
        print("| " + " | ".join(cells) + " |", flush=True)
    print()
