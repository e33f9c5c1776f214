"""The methods section: paragraphs that a paper can quote, and their references."""

from collections.abc import Iterator

from probshap.report import elements
from probshap.report.elements import Element
from probshap.results import Explanation, Sensitivity, descriptions, words
from probshap.results.sampling import Sampling
from probshap.results.steps import components
from probshap.results.tables import rms

_MOST_REPEATED = 4
_PAPERS = {"marginal": "Lundberg and Lee 2017", "conditional": "Aas et al. 2021"}
_FAMILIES = {
    "mechanisms": "a Bayesian additive regression for each column given its parents, with linear, "
    "spline, level and pair terms under spike-and-slab priors, a log-linear spread and an "
    "empirical residual shape; discrete columns and missing cells had ordinal and logistic forms",
    "gaussian": "a multivariate normal distribution, under a weak conjugate prior",
    "mixture": "a Bayesian mixture model for columns of mixed types, under hierarchical priors",
    "categorical": "a table of joint probabilities, under a Dirichlet prior",
    "copula": "a Gaussian copula with empirical margins",
    "empirical": "the training rows, weighted by their nearness to the known features",
    "tree": "the training rows, matched to the known features by decision trees",
    "vaeac": "a variational autoencoder with arbitrary conditioning",
    "regression": "regressions of the model's output on the known features",
    "the table's rows": "the rows of a background table",
    "program": "our own model in NumPyro (Phan et al. 2019), under the priors that it declares",
}
_INFERENCE = {
    "Laplace": "Its posterior was a Laplace approximation, widened by a Bayesian bootstrap (Rubin "
    "1981) over {units}, so there were no Markov chains to converge.",
    "Bayesian bootstrap": "Its posterior was a Bayesian bootstrap (Rubin 1981), which puts a "
    "noninformative Dirichlet prior on the weights of the {units} and needs no Markov chain.",
    "exact": "Its posterior was sampled exactly, so there were no Markov chains to converge.",
    "MCMC": "Its posterior was sampled by Markov chain Monte Carlo.",
}
_SCALES = {
    "probability": "Values are differences in probability, so 0.01 is one percentage point.",
    "log_odds": "Values are on the log-odds scale, so a value's exponential is an odds ratio.",
    "log": "Values are on the log scale, so a value's exponential is a ratio.",
}
_CONVERGENCE = {"r_hat": "largest R-hat", "ess_bulk": "smallest bulk effective sample size"}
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
    "Hoffman and Gelman 2014": "Hoffman, M. D. and Gelman, A. (2014). The No-U-Turn Sampler: "
    "adaptively setting path lengths in Hamiltonian Monte Carlo. Journal of Machine Learning "
    "Research 15, 1593\N{EN DASH}1623.",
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


def methods(
    result: Explanation, sampling: Sampling, sensitivity: Sensitivity | None, grouped: bool
) -> Iterator[Element]:
    paragraphs = _paragraphs(result, sampling, sensitivity, grouped)
    yield from map(elements.paragraph, paragraphs)
    yield elements.heading("References")
    yield elements.bullets(_references(paragraphs), "references")


def methods_text(
    result: Explanation, sampling: Sampling, sensitivity: Sensitivity | None, grouped: bool
) -> str:
    paragraphs = _paragraphs(result, sampling, sensitivity, grouped)
    return "\n\n".join([*paragraphs, "\n".join(["References", *_references(paragraphs)])])


def _paragraphs(
    result: Explanation, sampling: Sampling, sensitivity: Sensitivity | None, grouped: bool
) -> list[str]:
    paragraphs = [
        " ".join(_estimand(result)),
        " ".join([*_feature_model(result), *_convergence(result), _missing(result)]),
        " ".join([*_computation(result), *_averages(result, sampling, grouped)]),
    ]
    return paragraphs if sensitivity is None else [*paragraphs, _sensitivity(sensitivity)]


def _references(paragraphs: list[str]) -> list[str]:
    return [full for key, full in _REFERENCES.items() if any(key in text for text in paragraphs)]


def _estimand(result: Explanation) -> Iterator[str]:
    settings, title = result.settings, words.title(result)
    sources = ["Shapley 1953", _PAPERS.get(settings["kind"], "Heskes et al. 2020")]
    if settings["asymmetric"]:
        sources.append("Frye et al. 2020")
    yield (
        f"We computed {title[0].lower()}{title[1:]} ({'; '.join(sources)}) of the "
        f"model's {words.scale(result)} ({settings['predictor']}) for {words.rows(result)}, "
        f"with probshap {result.versions.get('probshap', '')} and seed {settings['seed']}."
    )
    if settings["link"] is None and settings["scale"] in _SCALES:
        yield _SCALES[settings["scale"]]
    else:
        yield f"Values are in the units of the {words.scale(result)}."
    yield from _graph(result)
    if result.direct is not None:
        yield "Each value was split into direct and indirect parts (Heskes et al. 2020)."


def _graph(result: Explanation) -> Iterator[str]:
    settings = result.settings
    graph, parts = settings["graph"], components(settings["graph"])
    if graph is None or "by" in settings:
        if text := settings["graph_text"]:
            yield f"The assumed causal structure was: {text}."
        return
    if ordered := graph["parents"] is None and len(parts) > 1:
        stages = "; then ".join(words.series(part.members, 100) for part in parts)
        yield f"We assumed a causal order, in which each stage may cause all later ones: {stages}."
    elif graph["parents"] is not None:
        links = words.count(sum(len(part.parents) * len(part.members) for part in parts), "arrow")
        yield f"We assumed a causal graph with {links}."
    for stage, (members, flag, _) in enumerate(parts, start=1):
        if len(members) > 1 and flag is not None and settings["kind"] == "causal":
            link = "to share a hidden cause" if flag else "to influence each other"
            if isinstance(flag, float):
                link += f" with probability {flag:g}, and otherwise to influence each other"
            names = words.series(members, 100)
            if ordered and len(members) > _MOST_REPEATED:
                names = f"the {len(members)} features of stage {stage}"
            yield f"We took {names} {link}."


def _feature_model(result: Explanation) -> Iterator[str]:
    settings, inference = result.settings, result.settings["inference"]
    name, transitions, lags = settings["family"].partition(" transitions ")
    family = _FAMILIES.get(name, f"the feature model {words.quoted(name)}")
    if inference is None:
        family = family.partition(", under ")[0] + ", whose parameters were taken as known"
    yield f"Unknown features were drawn from {family}."
    if stated := settings.get("stated_mechanisms"):
        yield (
            f"For {words.series(stated, 100)} we stated the mechanism ourselves, and sampled the "
            "posterior of any parameters in it, under the priors that it declares, by the "
            "No-U-Turn Sampler (Hoffman and Gelman 2014) in NumPyro (Phan et al. 2019)."
        )
    if transitions:
        yield f"It modelled each step's transition from earlier ones, {lags}."
    if rows := settings["training_rows"]:
        text = f"The feature model was learnt from {words.count(rows, 'training row')}"
        if clusters := settings.get("clusters"):
            text += f", which we took as independent only between clusters ({clusters})"
        elif "clusters" in settings:
            text += ", which we took as independent of one another"
        yield f"{text}."
    if inference is not None and result.has_posterior:
        text = _INFERENCE.get(inference, "Its posterior was found by {inference}.")
        if stated:
            text = text.replace("Its posterior", "The posterior of the other mechanisms")
            text = text.replace("there were no", "they had no")
        yield text.format(
            units="clusters" if settings.get("clusters") else "rows", inference=inference
        )


def _convergence(result: Explanation) -> Iterator[str]:
    settings = result.settings
    figures = settings.get("convergence") or {}
    if "converged" in figures:
        named = [
            f"{text} {figures[key]:.4g}" for key, text in _CONVERGENCE.items() if key in figures
        ]
        detail = f" ({', '.join(named)})" if named else ""
        verdict = "passed" if figures["converged"] else "failed"
        yield f"The fit {verdict} its check of convergence{detail}."
    elif settings["inference"] == "MCMC":
        yield "No figures on the convergence of those chains were recorded with this result."
    if result.diagnostics is not None:
        yield "Markov chains drew the unknown features; their figures are under Diagnostics."


def _missing(result: Explanation) -> str:
    rule = (
        "a missing cell counts as a value, which a known feature keeps and an unknown one can be "
        "drawn as"
    )
    if "by" in result.settings:  # The cells past the end of a sequence are empty, not missing.
        return f"Nothing was imputed: {rule}."
    missing = result.table.isna().to_numpy()
    if not missing.any():
        return "The explained rows had no missing cells."
    return (
        f"Of the explained rows' cells, {words.share(missing.mean())} were missing. No row was "
        f"dropped and nothing was imputed: {rule}."
    )


def _computation(result: Explanation) -> Iterator[str]:
    settings, error = result.settings, words.number(rms(result.mc_error[result.mask]))
    per_draw = " in every posterior draw" if result.has_posterior else ""
    per_draw = "" if settings["family"] == "the table's rows" else per_draw
    yield (
        f"We {'sampled' if settings['coalitions_sampled'] else 'enumerated'} "
        f"{words.count(settings['coalitions'], 'coalition')}, with a mean of "
        f"{words.count(settings['samples'], 'sample')} each{per_draw}; the root mean square "
        f"numerical error was {error}."
    )
    if path := settings.get("predictor_path"):
        yield f"The model was evaluated by {path.rstrip('.')}."
    if versions := settings.get("predictor_draws"):
        yield f"The model's own uncertainty was represented by {versions}."
    if not result.has_posterior:
        yield descriptions.coverage(result)
        return
    yield (
        f"Values were computed for each of {settings['draws']} posterior draws. We report their "
        "means and equal-tailed intervals (ArviZ; Kumar et al. 2019), which allow for the finite "
        f"number of draws and cover {words.uncertainties(result)}."
    )
    if "predictor" not in settings["covers"]:
        yield "They take the fitted model as given, so they leave out how a refit would differ."


def _averages(result: Explanation, sampling: Sampling, grouped: bool) -> Iterator[str]:
    weighted = ", weighted by the survey weights" if sampling.is_weighted else ""
    noun = words.nouns(result)[0]
    yield (
        f"A feature's importance is its mean absolute value over the {noun}s{weighted}, corrected "
        "for the upward bias of numerical noise."
    )
    if grouped:
        yield (
            "A contrast is the difference between two groups in a feature's mean value. Its "
            "interval is not adjusted for multiple comparisons."
        )
    if not sampling.population:
        yield f"Intervals of averages take the explained {noun}s as given."
        return
    units = f"{noun}s as independent"
    if sampling.is_clustered:
        units = f"{noun}s as {sampling.cluster_count:,} independent clusters"
    yield (
        f"Intervals of averages also cover the sampling of the {noun}s from their population, by a "
        f"jackknife with Student t quantiles that takes the explained {units}."
    )


def _sensitivity(cases: Sensitivity) -> str:
    rows, alike = words.rows(cases.comparison.reference), len(cases.own_kind().results)
    others = len(cases.results) - alike
    tried = [f"under {words.count(alike, 'set')} of causal assumptions"] if alike > 1 else []
    tried += [f"with {words.count(others, 'other kind')} of Shapley value"] if others else []
    return f"As a sensitivity analysis, we explained {rows} {' and '.join(tried or ['again'])}."
