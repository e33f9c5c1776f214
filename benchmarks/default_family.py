"""The speed of the default family on bike and Adult, against the floor."""

from functools import partial

import pandas as pd

import probshap as ps
from benchmarks.common import best_time, bike_floor, data_dir, print_table, rms
from models import bike

TARGET_ERROR = 7.5


def plug_in(explainer, rows):
    """The time and error of the fewest samples that reach shapr's numerical error."""
    for samples in (48, 64, 80, 96, 128, 192, 256):
        call = partial(explainer, rows, posterior=False, samples=samples, progress=False)
        if (error := rms(call().mc_error)) <= TARGET_ERROR:
            break
    return f"plug-in, {samples} samples, error {error:.1f}", best_time(call)[0]


def main() -> None:
    study, floor = bike.load_reference(data_dir() / "bike"), bike_floor()
    fitting, features = best_time(lambda: ps.fit(study.train), repeats=2)
    explainer = ps.Explainer(study.model, features, study.graph)
    quick = plug_in(explainer, study.explain)
    explainer(study.explain[:1], progress=False)
    posterior, _ = best_time(lambda: explainer(study.explain, progress=False), repeats=1)
    adult = pd.read_csv(data_dir() / "adult.tsv", sep="\t", na_values="*").drop(columns="Income")
    timings = [
        ("bike: fit", fitting, 0.25),
        (f"bike: {quick[0]}", quick[1], 0.05),
        ("bike: default posterior", posterior, 1),
        ("Adult: fit, 32,561 rows", best_time(lambda: ps.fit(adult), repeats=1)[0], 3),
    ]
    print(f"The floor is {floor:.1f} s. Times leave out compilation.\n")
    rows = [[task, f"{t:.2f}", f"{t / floor:.3f}", target] for task, t, target in timings]
    print_table(rows, ["task", "seconds", "floors", "target"])


if __name__ == "__main__":
    main()
