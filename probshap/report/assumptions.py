"""The report's section on what the values mean and assume."""

from collections.abc import Hashable, Iterable, Iterator

from probshap.plots import Plots
from probshap.report import elements
from probshap.report.elements import Element
from probshap.results import Explanation, descriptions, words
from probshap.results.steps import components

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
_REFERENCE_MARGINAL = (
    "The unknown features keep the values that they have in a reference row. A feature gets credit "
    "only for the model's own use of it."
)
_REFERENCE_CAUSAL = (
    "The unknown features take the values that they would have in a reference row, had the known "
    "ones been set by intervention. A feature gets credit for the model's own use of it, and for "
    f"the features that it causes. This assumes that a reference row {descriptions.KEEPS_NOISE}."
)
_ASYMMETRIC = (
    "Only orders in which causes come before their effects are counted, which favours causes."
)


def assumptions(result: Explanation) -> Iterator[Element]:
    settings = result.settings
    base, kind = "the expected prediction when nothing is known", _KINDS.get(settings["kind"], "")
    if settings.get("reference_rows"):
        base = f"the {words.reference_prediction(result)}"
        kind = _REFERENCE_MARGINAL if settings["kind"] == "marginal" else _REFERENCE_CAUSAL
    yield elements.paragraph(
        "A feature's Shapley value is how much the expected prediction changes when that feature "
        "becomes known, averaged over the orders in which the features could become known. A row's "
        f"values add up to its prediction less the base value, which is {base}. They describe the "
        "model, which need not be right about the world."
    )
    yield elements.paragraph(f"{kind} {_ASYMMETRIC}" if settings["asymmetric"] else kind)
    if settings["part"] == "through":
        yield elements.paragraph(descriptions.MEDIATION)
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
