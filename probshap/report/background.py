"""What the values rest on: assumptions, diagnostics and methods."""

from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from probshap.plots import Plots
from probshap.report import blocks
from probshap.report.blocks import Block
from probshap.results import Explanation, Sensitivity, words
from probshap.results.steps import components
from probshap.results.tables import rms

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
_PAPERS = {"marginal": "Lundberg and Lee 2017", "conditional": "Aas et al. 2021"}
_FAMILIES = {
    "gaussian": "multivariate normal",
    "mixture": "a Bayesian mixture model for columns of mixed types",
    "program": "our own model in NumPyro; Phan et al. 2019",
}
_REFERENCES = {
    "Aas et al. 2021": "Aas, K., Jullum, M. and Løland, A. (2021). Explaining individual "
    "predictions when features are dependent: more accurate approximations to Shapley values. "
    "Artificial Intelligence 298, 103502.",
    "Frye et al. 2020": "Frye, C., Rowat, C. and Feige, I. (2020). Asymmetric Shapley values: "
    "incorporating causal knowledge into model-agnostic explainability. Advances in Neural "
    "Information Processing Systems 33.",
    "Heskes et al. 2020": "Heskes, T., Sijben, E., Bucur, I. G. and Claassen, T. (2020). Causal "
    "Shapley values: exploiting causal knowledge to explain individual predictions of complex "
    "models. Advances in Neural Information Processing Systems 33.",
    "Kumar et al. 2019": "Kumar, R., Carroll, C., Hartikainen, A. and Martin, O. (2019). ArviZ: a "
    "unified library for exploratory analysis of Bayesian models in Python. Journal of Open Source "
    "Software 4(33), 1143.",
    "Lundberg and Lee 2017": "Lundberg, S. M. and Lee, S.-I. (2017). A unified approach to "
    "interpreting model predictions. Advances in Neural Information Processing Systems 30.",
    "Phan et al. 2019": "Phan, D., Pradhan, N. and Jankowiak, M. (2019). Composable effects for "
    "flexible and accelerated probabilistic programming in NumPyro. arXiv:1912.11554.",
    "Rubin 1981": "Rubin, D. B. (1981). The Bayesian bootstrap. The Annals of Statistics 9(1), "
    "130\N{EN DASH}134.",
    "Shapley 1953": "Shapley, L. S. (1953). A value for n-person games. In Contributions to the "
    "Theory of Games II, 307\N{EN DASH}317. Princeton University Press.",
}


def assumptions(result: Explanation) -> Iterator[Block]:
    settings = result.settings
    yield blocks.paragraph(
        "A feature's Shapley value is how much the expected prediction changes when that feature "
        "becomes known, averaged over the orders in which the features could become known. A row's "
        "values add up to its prediction less the base value, which is the expected prediction "
        "when nothing is known. They describe the model, which need not be right about the world."
    )
    only = (
        " Only orders in which causes come before their effects are counted, which favours causes."
    )
    yield blocks.paragraph(_KINDS.get(settings["kind"], "") + only * settings["asymmetric"])
    if settings.get("graph"):
        yield blocks.picture(f"The causal graph: {settings['graph_text']}", Plots(result).graph)
        yield blocks.bullets(_graph_sentences(result))
        yield blocks.paragraph("This graph is an assumption: the data alone cannot confirm it.")
    else:
        yield blocks.paragraph(f"The features are {_series(result.players)}.")
    yield blocks.bullets(
        f"{words.quoted(name)} stands for {_series(columns)}, which are explained together."
        for name, columns in result.players.items()
        if len(columns) > 1
    )
    yield blocks.paragraph(words.coverage(result))


def diagnostics(result: Explanation) -> Iterator[Block]:
    """Figures over all rows, of which none can be traced to one row."""
    error, size = rms(result.mc_error[result.mask]), rms(result.values[result.mask])
    lines = [("Typical size of a value", size), ("Typical numerical error", error)]
    if result.has_posterior:
        lines.insert(1, ("Typical posterior standard deviation", rms(result.sd[result.mask])))
    shown = [(name, words.number(figure)) for name, figure in lines]
    if result.has_posterior:
        rough = words.share(result.noisy[result.mask].mean())
        shown.append(("Intervals made rough by numerical noise", rough))
    if result.predictor_share is not None:
        share = np.average(result.predictor_share, weights=result.sd**2 + np.finfo(float).tiny)
        shown.append(("Posterior variance that is due to the predictor", words.share(share)))
    if result.settings["kind"] == "conditional" and result.has_msev and len(result) > 1:
        shown.append(("MSEv ± standard error", " ± ".join(map(words.number, result.msev()))))
    for name, cells in () if result.diagnostics is None else result.diagnostics.items():
        shown.append((f"Sampler, median of the rows' worst {name}", words.number(cells.median())))
    yield blocks.table(["Figure", "Value"], shown)
    yield blocks.paragraph("Typical means the root mean square over all rows and features.")
    if (shares := result.extrapolation) is not None and shares.any():
        yield blocks.paragraph(
            "An intervention can give a feature causes in a combination that the training data "
            "never held. The feature distribution then extrapolates, and so may the model."
        )
        largest = shares[shares > 0].nlargest(12).items()
        head = ["Feature", "Share of its value that rests on such samples"]
        yield blocks.table(head, ((name, words.share(share)) for name, share in largest))


def methods(result: Explanation, sensitivity: Sensitivity | None) -> Iterator[Block]:
    text = " ".join(_method_sentences(result))
    if sensitivity is not None:
        rows = words.rows(sensitivity.comparison.reference)
        cases = words.count(len(sensitivity.results), "set")
        text += f" As a sensitivity analysis, we explained {rows} under {cases} of assumptions."
    yield blocks.paragraph(text)
    yield blocks.heading("References")
    yield blocks.bullets((full for key, full in _REFERENCES.items() if key in text), "references")


def _graph_sentences(result: Explanation) -> Iterator[str]:
    graph = result.settings["graph"]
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


def _method_sentences(result: Explanation) -> Iterator[str]:
    settings, title = result.settings, words.title(result)
    sources = ["Shapley 1953", _PAPERS.get(settings["kind"], "Heskes et al. 2020")]
    sources += ["Frye et al. 2020"] * settings["asymmetric"]
    yield (
        f"We computed {title[0].lower()}{title[1:]} ({'; '.join(sources)}) of the "
        f"{words.scale(result)} of the model ({settings['predictor']}) for {words.rows(result)}, "
        f"with probshap {result.versions.get('probshap', '')} and seed {settings['seed']}."
    )
    if graph := settings.get("graph_text"):
        key = ", where features may cause all that follow a > sign" * (" > {" in graph)
        yield f"The assumed causal structure was {graph}{key}."
    rows = f", learnt from {settings['training_rows']:,} rows" if settings["training_rows"] else ""
    family = _FAMILIES.get(settings["family"], settings["family"])
    yield f"Unknown features came from the feature distribution ({family}{rows})."
    error = words.number(rms(result.mc_error[result.mask]))
    yield (
        f"We {'sampled' if settings['coalitions_sampled'] else 'enumerated'} "
        f"{words.count(settings['coalitions'], 'coalition')}, with a mean of "
        f"{words.count(settings['samples'], 'sample')} each{' per draw' * result.has_posterior}; "
        f"the root mean square numerical error was {error}."
    )
    if result.direct is not None:
        yield "Each value was split into direct and indirect parts (Heskes et al. 2020)."
    if not result.has_posterior:
        yield words.coverage(result)
        return
    inference = (settings["inference"] or "").replace("bootstrap", "bootstrap; Rubin 1981")
    yield (
        f"Values were computed for each of {settings['draws']} posterior draws"
        f"{f' (inference: {inference})' * bool(inference)}. We report their means and equal-tailed "
        "intervals (ArviZ; Kumar et al. 2019), which allow for the finite number of draws and "
        f"cover {words.uncertainties(result)}. Intervals of averages take the explained rows as "
        "given."
    )


def _series(names: Iterable[Hashable]) -> str:
    return words.series(map(words.quoted, names), most=100)
