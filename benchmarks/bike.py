"""The bike study against the floor: symmetric causal values, Gaussian family, 144 rows."""

import pandas as pd
import shap

import probshap as ps
from benchmarks.common import (
    Counted,
    best_time,
    bike_floor,
    data_dir,
    new_process,
    print_table,
    rms,
)
from models.bike import load_reference

NEW_PROCESS = """
import sys
import probshap as ps
from models.bike import load_reference

study = load_reference(sys.argv[1])
explainer = ps.Explainer(study.model, ps.fit(study.train, "gaussian"), study.graph)
explainer(study.explain, progress=False)
"""


def main():
    folder = data_dir() / "bike"
    study, floor = load_reference(folder), bike_floor()
    model, X, features = study.model, study.explain, ps.fit(study.train, "gaussian")
    truth = pd.read_csv(folder / "gaussian_causal.csv", index_col="date")
    rows = [("floor", f"{floor:.2f}", "", "")]

    def record(name, seconds, note, baseline=floor):
        rows.append((name, f"{seconds:.3f}", f"{baseline / seconds:.1f}", note))

    explainer = ps.Explainer(model, features, study.graph)
    seconds, result = best_time(lambda: explainer(X, posterior=False, progress=False), 10)
    record("plug-in, warm", seconds, f"error {rms(result.values - truth):.1f}")

    hidden = Counted(model.inplace_predict)
    black_box = ps.Explainer(hidden, features, study.graph)
    result = black_box(X, posterior=False, progress=False)
    note = f"error {rms(result.values - truth):.1f}, {hidden.rows:,} rows predicted"
    record("plug-in, plain function", best_time(lambda: black_box(X, posterior=False))[0], note)

    seconds, result = best_time(lambda: explainer(X, progress=False))
    record("posterior, warm", seconds, f"{len(result.draws)} draws, sd {rms(result.sd):.1f}")
    seconds, peak = new_process(NEW_PROCESS, folder)
    record("posterior, new process", seconds, f"{peak / 1e9:.2f} GB")

    masker = shap.maskers.Independent(study.train, max_samples=len(study.train))
    peer, marginal = (
        shap.TreeExplainer(model, masker),
        ps.Explainer(model, study.train, kind="marginal"),
    )
    baseline, theirs = best_time(lambda: peer.shap_values(X))
    seconds, result = best_time(lambda: marginal(X, posterior=False), 5)
    note = f"TreeExplainer {baseline:.2f} s; values differ by {rms(result.values - theirs):.1g}"
    record("exact marginal, against shap", seconds, note, baseline)

    seconds, found = best_time(lambda: explainer.sensitivity(X, progress=False), 1)
    cases = [
        (
            s["kind"],
            s["asymmetric"],
            s["graph"] and study.graph.with_confounding(s["graph"]["confounding"]),
        )
        for s in (result.settings for result in found.results.values())
    ]

    def one_by_one():
        for kind, asymmetric, graph in cases:
            ps.Explainer(model, features, graph, kind=kind, asymmetric=asymmetric)(
                X, progress=False
            )

    baseline, _ = best_time(one_by_one, 1)
    record("sensitivity, against one by one", seconds, f"{len(cases)} cases", baseline)
    print_table(rows, ["run", "seconds", "times faster", "note"])


if __name__ == "__main__":
    main()
