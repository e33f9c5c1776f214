"""The report's section on pairwise interactions."""

from collections.abc import Iterator

import numpy as np

from probshap.report import elements, findings
from probshap.report.elements import Element
from probshap.results import Explanation, averages, datatree, descriptions, tables, words
from probshap.results.sampling import Sampling

_LISTED_PAIRS = 10

INTRODUCTION = elements.paragraph(
    "Two features interact if what one of them contributes depends on whether the other is known. "
    f"{descriptions.INTERACTIONS} What remains of a feature's value is its main effect."
)


def of_output(
    one: Explanation, prob: float, sampling: Sampling, with_rows: bool
) -> Iterator[Element]:
    """The strongest pairs in words, as a heatmap and as a table. `with_rows` adds a scatter."""
    found = one.interactions
    sizes = averages.average(found.pairs, sampling)
    order = found.off_diagonal[np.argsort(-sizes.mean[found.off_diagonal], kind="stable")]
    if not len(order) or sizes.mean[order[0]] <= tables.rounding(one).mean():
        yield elements.paragraph("No two features interact in these rows.")
        return
    listed = order[:_LISTED_PAIRS]
    names = datatree.pair_labels(one.feature_names)
    pairs, figures = [names[k] for k in listed], findings.figures(sizes[listed], prob)
    a, b = pairs[0]
    share = 2 * sizes.mean[order].sum() / sizes.mean[found.positions].sum()
    yield elements.bullets(
        [
            f"{words.quoted(a)} and {words.quoted(b)} interact most: their mean absolute entry is "
            f"{findings.with_interval(figures[0], prob)}.",
            f"Pairs hold {words.share(share)} of the matrix's mean absolute entries, and main "
            "effects hold the rest.",
        ]
    )
    label = "The strongest pairs, as colours"
    yield elements.picture(label, found.plot.heatmap, prob=prob, **sampling.arguments)
    head = ["Feature", "Other feature", "Mean absolute entry"]
    if sizes.has_interval:
        head.append(f"{words.level(prob)} interval")
    lines = ([*pair, *figure][: len(head)] for pair, figure in zip(pairs, figures, strict=True))
    yield elements.table(head, lines, texts=2)
    if with_rows and len(one) > 1 and len(one.players[a]) == 1:
        label = f"Every row's interaction of {words.label(a)} and {words.label(b)}"
        yield elements.picture(label, found.plot.scatter, a, b, prob=prob)
