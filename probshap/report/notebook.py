"""What results look like in a notebook."""

import pandas as pd

from probshap.report import elements
from probshap.results import Explanation, descriptions, words
from probshap.results.sampling import read_sampling


def explanation_html(result: Explanation) -> str:
    """The heading, the values of one row or else the importances, the method and the cautions."""
    sampling, whole = read_sampling(result), len(result) > 1
    if whole:
        lead = f"Mean absolute values. {words.averaged_over(result, sampling)}"
        frame = result.importance()
    else:
        lead = f"Values for row {words.label(result.table.index[0])}:"
        frame = result.summary().droplevel("row").sort_values("mean", key=abs, ascending=False)
    shown = [
        elements.paragraph(lead),
        elements.frame_table(_as_text(frame.dropna(axis=1, how="all")), 12),
        elements.bullets(
            [
                *descriptions.method(result),
                descriptions.coverage(result),
                *descriptions.budget_line(result),
            ]
        ),
        elements.bullets(descriptions.cautions(result), "cautions"),
    ]
    return elements.render("notebook.html", title=descriptions.heading(result), elements=shown)


def _as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """A summary whose means and bounds have the digits that suit each interval."""
    if "lower" not in frame:
        return frame
    columns, size = ["mean", "lower", "upper"], frame["mean"].abs().max()
    texts = (words.estimate(a, b, c, size) for a, b, c in frame[columns].to_numpy())
    lines = [(mean, *(ends or ("", ""))) for mean, ends in texts]
    return frame.assign(**dict(zip(columns, zip(*lines, strict=True), strict=True)))


def table_html(title: str, frame: pd.DataFrame) -> str:
    return elements.render("notebook.html", title=title, elements=[elements.frame_table(frame, 60)])
