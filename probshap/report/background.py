"""What the values rest on: assumptions and diagnostics."""

from collections.abc import Hashable, Iterable, Iterator

from probshap.plots import Plots
from probshap.report import elements
from probshap.report.elements import Element
from probshap.results import Explanation, descriptions, words
from probshap.results.sampling import Sampling
from probshap.results.steps import components
from probshap.results.tables import rms

_NOTABLE = 0.01
_KINDS = {
    "marginal": "The unknown features are drawn without regard to the known ones. A feature gets "
    "credit only for the model's own use of it, and the model is also asked about combinations "
    "that may never occur.",
    "conditional": "The unknown features are drawn given the known ones. A feature gets credit for "
    "whatever it tells about the others, whether it is their cause, their effect or neither.",
    "causal": "The unknown features are drawn as if the known ones had been set by intervention. A "
    "feature gets credit for the model's own use of it, and for the features that it causes.",
    "do": "The unknown features are drawn from the analyst's own generative model, in which the "
    "known ones are set by intervention. The values are as right as that model's causal structure.",
}
_SOURCES = {
    "features": "the feature distribution",
    "predictor": "the predictor",
    "graph": "the causal graph",
    "rows": "the sampling of rows",
    "numerical error": "numerical error",
}


def assumptions(result: Explanation) -> Iterator[Element]:
    settings = result.settings
    yield elements.paragraph(
        "A feature's Shapley value is how much the expected prediction changes when that feature "
        "becomes known, averaged over the orders in which the features could become known. A row's "
        "values add up to its prediction less the base value, which is the expected prediction "
        "when nothing is known. They describe the model, which need not be right about the world."
    )
    only = (
        " Only orders in which causes come before their effects are counted, which favours causes."
    )
    yield elements.paragraph(
        _KINDS.get(settings["kind"], "") + (only if settings["asymmetric"] else "")
    )
    if settings.get("graph"):
        yield elements.picture(f"The causal graph: {settings['graph_text']}", Plots(result).graph)
        yield elements.bullets(_graph_sentences(result))
        yield elements.paragraph("This graph is an assumption: the data alone cannot confirm it.")
    else:
        yield elements.paragraph(f"The features are {_series(result.players)}.")
    yield elements.bullets(
        f"{words.quoted(name)} stands for {_series(columns)}, which are explained together."
        for name, columns in result.players.items()
        if len(columns) > 1
    )
    yield elements.paragraph(
        f"{descriptions.coverage(result)} {descriptions.independence(result)}".strip()
    )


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
    """Figures over all rows, of which none can be traced to one row."""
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
    for name, cells in () if result.diagnostics is None else result.diagnostics.items():
        shown.append((f"Sampler, median of the rows' worst {name}", words.number(cells.median())))
    yield elements.table(["Figure", "Value"], shown)
    yield elements.paragraph("Typical means the root mean square over all rows and features.")
    if (shares := result.extrapolation) is not None and shares.any():
        yield elements.paragraph(
            "An intervention can give a feature causes in a combination that the training data "
            "never held. The feature distribution then extrapolates, and so may the model."
        )
        if shares.max() < _NOTABLE:
            yield elements.paragraph("Under 1% of each feature's value rests on such samples.")
            return
        largest = shares[shares >= _NOTABLE].nlargest(12).items()
        head = ["Feature", "Share of its value that rests on such samples"]
        yield elements.table(head, ((name, words.share(share)) for name, share in largest))


def _graph_sentences(result: Explanation) -> Iterator[str]:
    graph = result.settings["graph"]
    assert graph is not None
    for members, flag, parents in components(graph):
        names = _series(members)
        if not parents:
            text = f"No other feature causes {names}."
        elif graph["parents"] is None and len(parents) > 3:
            text = f"All features above may cause {names}."
        else:
            text = f"{_series(parents)} may cause {names}."
        yield text + (
            _link(flag) if len(members) > 1 and result.settings["kind"] == "causal" else ""
        )


def _link(flag: bool | float | None) -> str:
    if flag is None:
        return ""
    if isinstance(flag, float):
        return f" With probability {flag:g} these share a hidden cause; otherwise they interact."
    if flag:
        return " These share a hidden cause, so setting one of them does not move the rest."
    return " These influence each other, so setting one of them moves the rest."


def _series(names: Iterable[Hashable]) -> str:
    return words.series(map(words.quoted, names), most=100)
