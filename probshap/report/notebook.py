"""What results look like in a notebook."""

from collections.abc import Sequence

import pandas as pd

from probshap.report import elements
from probshap.results import Explanation, averages, descriptions, preview, words
from probshap.results.sampling import read_sampling


def explanation_html(result: Explanation) -> str:
    """The heading, the values of one row or else the importances, the method and the cautions."""
    sampling, averaged = read_sampling(result), len(result) > 1
    if averaged:
        lead = (
            f"Mean absolute values. {words.averaged_over(result, sampling)} {preview.note(result)}"
        )
        frame = averages.ranked(result, preview.importance(result, sampling), 0.95)
    else:
        lead = f"Values for row {words.label(result.table.index[0])}:"
        frame = result.summary().droplevel("row").sort_values("mean", key=abs, ascending=False)
    shown = [
        elements.paragraph(lead.strip()),
        elements.frame_table(_as_text(frame.dropna(axis=1, how="all")), 12),
        elements.bullets(descriptions.details(result)),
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


def table_html(title: str, frame: pd.DataFrame, notes: Sequence[str] = (), most: int = 60) -> str:
    shown = [elements.bullets(notes), elements.frame_table(frame, most)]
    return elements.render("notebook.html", title=title, elements=shown)
