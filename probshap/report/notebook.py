"""What results look like in a notebook."""

import pandas as pd

from probshap.report import blocks
from probshap.results import Explanation, words


def explanation_html(result: Explanation) -> str:
    """The heading, the values of one row or else the importances, the method and the cautions."""
    if len(result) == 1:
        lead = f"Values for row {words.label(result.table.index[0])}:"
        frame = result.summary().droplevel("row").sort_values("mean", key=abs, ascending=False)
    else:
        lead, frame = f"Mean absolute values over these {words.rows(result)}:", result.importance()
    shown = [
        blocks.paragraph(lead),
        blocks.frame_table(frame if result.has_posterior else frame[["mean", "mc_error"]], 12),
        blocks.bullets([*words.method(result), words.coverage(result)]),
        blocks.bullets(words.cautions(result), "cautions"),
    ]
    return blocks.render("notebook.html", title=words.heading(result), blocks=shown)


def table_html(title: str, frame: pd.DataFrame) -> str:
    return blocks.render("notebook.html", title=title, blocks=[blocks.frame_table(frame, 60)])
