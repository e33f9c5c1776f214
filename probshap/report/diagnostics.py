"""The report's sections on the budget of uncertainty and on diagnostics."""

from collections.abc import Iterator

from probshap.report import elements
from probshap.report.elements import Element
from probshap.results import Explanation, descriptions, words
from probshap.results.sampling import Sampling
from probshap.results.tables import rms

_NOTABLE_EXTRAPOLATION = 0.01
_SOURCES = {
    "features": "the feature distribution",
    "predictor": "the predictor",
    "graph": "the causal graph",
    "rows": "the sampling of rows",
    "numerical error": "numerical error",
}


def uncertainty(result: Explanation, sampling: Sampling) -> Iterator[Element]:
    """The budget of uncertainty."""
    shares = result.budget(**sampling.arguments)
    yield elements.paragraph(
        "Each source's share of the variance, summed over the features. A source that is not "
        "included is missing from the intervals too, and may be larger than those that are."
    )
    lines = []
    for source, (values, importance) in zip(shares.index, shares.to_numpy(), strict=True):
        name = words.capital(" and ".join(_SOURCES[part] for part in source.split(" and ")))
        single = "does not apply" if source == "rows" else descriptions.budget_share(values)
        lines.append([name, descriptions.budget_share(importance), single])
    yield elements.table(["Source", "In the importances", "In single values"], lines)


def diagnostics(result: Explanation) -> Iterator[Element]:
    """Diagnostics over all rows, none of which can be traced to one row."""
    error, size = rms(result.mc_error[result.mask]), rms(result.values[result.mask])
    lines = [("Typical size of a value", size), ("Typical numerical error", error)]
    if result.has_posterior:
        lines.insert(1, ("Typical posterior standard deviation", rms(result.sd[result.mask])))
    shown = [(name, words.number(figure)) for name, figure in lines]
    if result.has_posterior:
        rough = words.share(descriptions.rough_share(result))
        shown.append(("Intervals made rough by numerical noise", rough))
    if result.settings["kind"] == "conditional" and result.has_msev and len(result) > 1:
        shown.append(("MSEv ± standard error", " ± ".join(map(words.number, result.msev()))))
    if result.diagnostics is not None:
        for name, median in result.diagnostics.median().items():
            shown.append((f"Sampler, median of the rows' worst {name}", words.number(median)))
    yield elements.table(["Figure", "Value"], shown)
    yield elements.paragraph("Typical means the root mean square over all rows and features.")
    if (shares := result.extrapolation) is not None and shares.any():
        yield elements.paragraph(
            "An intervention can give a feature causes in a combination that the training data "
            "never held. The feature distribution then extrapolates, and so may the model."
        )
        if shares.max() < _NOTABLE_EXTRAPOLATION:
            yield elements.paragraph("Under 1% of each feature's value rests on such samples.")
            return
        largest = shares[shares >= _NOTABLE_EXTRAPOLATION].nlargest(12).items()
        head = ["Feature", "Share of its value that rests on such samples"]
        yield elements.table(head, ((name, words.share(share)) for name, share in largest))
