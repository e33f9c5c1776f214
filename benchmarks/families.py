"""Time and accuracy of the feature families on bike: `python -m benchmarks.families`."""

from functools import partial

import probshap as ps
from benchmarks.common import best_time, bike_floor, data_dir, print_table, rms
from models.bike import load_reference

FAMILIES = ["copula", "categorical", "empirical", "tree", "vaeac", "regression"]
# The posterior is timed on this many rows, and scaled to all of them.
POSTERIOR_ROWS = 12


def thirds(table, train):
    """Each cell as the median of its third of the column, since a joint table needs few values."""
    edges, middles = train.quantile([1 / 3, 2 / 3]), train.quantile([1 / 6, 1 / 2, 5 / 6])
    return table.apply(lambda x: middles[x.name].to_numpy()[edges[x.name].searchsorted(x)])


def measure(study, family):
    train, rows = study.train, study.explain
    if family == "categorical":
        train, rows = thirds(train, train), thirds(rows, train)
    fitting, features = best_time(partial(ps.fit, train, family), repeats=1)
    conditional = ps.Explainer(study.model, features, kind="conditional")
    msev, _ = conditional(rows, posterior=False, progress=False).msev()

    kind = "conditional" if family == "regression" else "causal"
    explainer = ps.Explainer(study.model, features, study.graph, kind=kind)
    plug_in, result = best_time(partial(explainer, rows, posterior=False, progress=False), 2)
    some = rows if family == "regression" else rows[:POSTERIOR_ROWS]
    explainer(some[:1], progress=False)
    posterior, _ = best_time(partial(explainer, some, progress=False), repeats=1)
    times = [fitting, plug_in, posterior * len(rows) / len(some)]
    return [
        family + " (thirds)" * (family == "categorical"),
        kind,
        *(f"{seconds:.2f} ({seconds / bike_floor():.3f})" for seconds in times),
        f"{rms(result.mc_error):.1f}",
        "not comparable" if family == "categorical" else f"{msev:,.0f}",
    ]


def main() -> None:
    study = load_reference(data_dir() / "bike")
    print("Seconds (floors) for 144 rows, once compiled and with trees and regressions fitted.\n")
    print_table(
        [measure(study, family) for family in FAMILIES],
        ["family", "kind", "fit", "plug-in", "posterior", "plug-in mc_error", "conditional MSEv"],
    )


if __name__ == "__main__":
    main()
