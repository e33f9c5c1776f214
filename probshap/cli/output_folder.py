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

VALUES, RESULT, REPORT = "values.csv", "result.nc", "report.html"
THROUGH, INTERACTIONS = "through.csv", "interactions.csv"

# The optional tables, and the first line by which they are told from a user's file of that name.
_HEADERS = {
    THROUGH: re.compile(rb"mediator,row,feature,(output,)?mean,sd,lower,upper,mc_error\s"),
    INTERACTIONS: re.compile(rb"row,feature,other,(output,)?mean,sd,lower,upper,mc_error\s"),
}

# Where a spreadsheet could start a formula: at the start, or after a possible cell separator.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=\s*[=+\-@])")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def study_files(through: bool = False, interactions: bool = False) -> list[str]:
    """The names of the files that a study with these optional tables consists of."""
    optional = {THROUGH: through, INTERACTIONS: interactions}
    return [VALUES, *(name for name, wanted in optional.items() if wanted), RESULT, REPORT]


def check_folder(folder: Path, files: list[str], overwrite: bool) -> None:
    """Refuse a folder that already holds one of the `files`, unless asked to `overwrite` it."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"--out {folder} is a file; name a folder.")
    existing = [name for name in files if (folder / name).exists()]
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
    """Write all of a study's files. None replaces an earlier one until all are complete."""
    folder.mkdir(parents=True, exist_ok=True)
    files = study_files(bool(result.mediators), result.has_interactions)
    with ExitStack() as stack:
        drafts = {name: stack.enter_context(replacing(folder / name)) for name in files}
        _write_csv(_values(result, prob, sensitivity), drafts[VALUES])
        if THROUGH in drafts:
            parts = {mediator: part.summary(prob) for mediator, part in result.through.items()}
            _write_csv(pd.concat(parts, names=["mediator"]), drafts[THROUGH])
        if INTERACTIONS in drafts:
            _write_csv(result.interactions.summary(prob), drafts[INTERACTIONS])
        result.save(drafts[RESULT])
        result.report(drafts[REPORT], prob=prob, sensitivity=sensitivity, **report)
    for name in _HEADERS.keys() - files:
        _remove_earlier_table(folder / name)
    print(f"\nWrote {words.series(str(folder / name) for name in files)}.")


def _remove_earlier_table(path: Path) -> None:
    """Delete an earlier study's optional table, which would be taken for part of the new study."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        start = file.read(100)
    if _HEADERS[path.name].match(start):
        path.unlink()


def show(heading: str, table: pd.DataFrame) -> None:
    """Print a table of estimates, each rounded to the precision that its interval supports."""
    size = table["mean"].abs().max() / 10

    def line(row: pd.Series) -> pd.Series:
        mean, bounds = words.estimate(row["mean"], row["lower"], row["upper"], size)
        lower, upper = bounds or (None, None)
        error = words.number(row["mc_error"], size)
        return pd.Series({"mean": mean, "lower": lower, "upper": upper, "mc_error": error})

    lines = table.apply(line, axis=1).dropna(axis=1, how="all").fillna("")
    # In a ranking of pairs, a first feature that repeats is written again.
    text = lines.to_string(index_names=False, sparsify="other" not in table.index.names)
    text = text.replace("\N{MINUS SIGN}", "-")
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
    return table


def _write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table whose index becomes its first columns."""
    labels = table.index.names
    table = table.reset_index()
    for name in labels:
        table[name] = table[name].map({label: _as_text(label) for label in table[name].unique()})
    table.to_csv(path, index=False)


def _as_text(label: Hashable) -> str:
    """A label, escaped so that no spreadsheet runs it as a formula."""
    text = words.label(label)
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub(r"\1'", text)
