"""`probshap demo`: a whole study on the diabetes table of Efron et al. (2004)."""

from argparse import Namespace

import pandas as pd

from probshap.cli.output_folder import REPORT, check_folder, show, study_files, write_study
from probshap.explainer import Explainer
from probshap.graphs import ChainGraph

TITLE = "probshap demo: what drives predicted diabetes progression"

_NAMES = {
    "bp": "blood pressure",
    "s1": "cholesterol",
    "s2": "LDL",
    "s3": "HDL",
    "s4": "cholesterol ratio",
    "s5": "log triglycerides",
    "s6": "glucose",
}
# The lipid measures are largely computed from one another, so they are explained as one.
_GROUPS = {"lipids": ["cholesterol", "LDL", "HDL", "cholesterol ratio", "log triglycerides"]}
_GRAPH = ChainGraph(
    [["age", "sex"], ["bmi"], ["blood pressure"], ["lipids", "glucose"]],
    confounding=[True, False, False, True],
)
_HELD_OUT = 10


def run(options: Namespace) -> None:
    from sklearn.ensemble import GradientBoostingRegressor

    report = options.out / REPORT
    holds_demo = report.is_file() and TITLE.encode() in report.read_bytes()
    check_folder(options.out, study_files(), options.overwrite or holds_demo)

    patients, progression = _patients()
    rows = patients.sample(_HELD_OUT, random_state=0).sort_index()
    train = patients.drop(rows.index)
    print(f"Fitting gradient boosting to a year's disease progression in {len(train)} patients.")
    model = GradientBoostingRegressor(max_depth=2, learning_rate=0.05, random_state=0)
    model.fit(train, progression[train.index])

    print(f"Explaining it for {len(rows)} others. The first run also compiles code.\n", flush=True)
    result = Explainer(model, train, _GRAPH, groups=_GROUPS)(rows, progress=options.progress)
    print(result)
    show("Mean absolute value, with 95% intervals:", result.importance())
    top = result.predictions.argmax()
    show(
        f"Patient {rows.index[top]} has the highest prediction, {result.predictions[top]:.1f}. "
        f"From the base value {result.base_values[top]:.1f}, each feature adds:",
        result.take(top).summary().droplevel("row"),
    )
    write_study(options.out, result, rows=True, title=TITLE)


def _patients() -> tuple[pd.DataFrame, pd.Series]:
    from sklearn.datasets import load_diabetes

    table, progression = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    table = table.rename(columns=_NAMES).rename_axis("patient")
    return table.astype({"age": int, "sex": int}), progression
