"""Write a study's output folder, and print its tables."""

import re
from collections.abc import Hashable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probshap.common.files import replacing
from probshap.results import Explanation, Sensitivity, words

VALUES, RESULT, REPORT = FILES = ("values.csv", "result.nc", "report.html")

# Where a spreadsheet could start a formula: at the start, or after a possible cell separator.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=\s*[=+\-@])")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def check_folder(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that holds an earlier study, unless asked to `overwrite` it."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"--out {folder} is a file; name a folder.")
    existing = [name for name in FILES if (folder / name).exists()]
    if existing and not overwrite:
        raise ValueError(
            f"{folder} already holds {words.series(existing)}. Choose another --out, or pass "
            "--overwrite."
        )


def write_study(
    folder: Path,
    result: Explanation,
    prob: float = 0.95,
    sensitivity: Sensitivity | None = None,
    **report: Any,
) -> None:
    """No file takes its place until all three are complete."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        drafts = {name: stack.enter_context(replacing(folder / name)) for name in FILES}
        _values(result, prob, sensitivity).to_csv(drafts[VALUES], index=False)
        result.save(drafts[RESULT])
        result.report(drafts[REPORT], prob=prob, sensitivity=sensitivity, **report)
    print(f"\nWrote {words.series(str(folder / name) for name in FILES)}.")


def show(heading: str, table: pd.DataFrame) -> None:
    """Print a table of estimates, each rounded to the precision that its interval supports."""
    size = table["mean"].abs().max() / 10

    def line(row: pd.Series) -> pd.Series:
        mean, bounds = words.estimate(row["mean"], row["lower"], row["upper"], size)
        lower, upper = bounds or (None, None)
        error = words.number(row["mc_error"], size)
        return pd.Series({"mean": mean, "lower": lower, "upper": upper, "mc_error": error})

    lines = table.apply(line, axis=1).dropna(axis=1, how="all").fillna("")
    text = lines.to_string(index_names=False).replace("\N{MINUS SIGN}", "-")
    print(f"\n{heading}\n{text}")


def _values(result: Explanation, prob: float, sensitivity: Sensitivity | None) -> pd.DataFrame:
    table = result.summary(prob)
    if result.direct is not None and result.indirect is not None:
        table["direct"] = result.direct.values.ravel()
        table["indirect"] = result.indirect.values.ravel()
    if sensitivity is not None:
        ranges = sensitivity.ranges(prob)
        for name in ("lowest", "highest", "sign_holds"):
            table[name] = ranges[name].to_numpy()
    for name, per_row in (("prediction", result.predictions), ("base_value", result.base_values)):
        table[name] = np.broadcast_to(np.expand_dims(per_row, 1), result.values.shape).ravel()
    labels = table.index.names
    table = table.reset_index()
    for name in labels:
        table[name] = table[name].map({label: _as_text(label) for label in table[name].unique()})
    return table


def _as_text(label: Hashable) -> str:
    """A label, escaped so that no spreadsheet runs it as a formula."""
    text = words.label(label)
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub(r"\1'", text)
