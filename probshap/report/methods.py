"""The methods section: paragraphs that a paper can quote, and their references."""

from collections.abc import Iterator

from probshap.report import elements
from probshap.report.analysis import Analysis
from probshap.report.elements import Element
from probshap.report.references import cited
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


def methods(analysis: Analysis, grouped: bool) -> Iterator[Element]:
    paragraphs = _paragraphs(analysis, grouped)
    yield from map(elements.paragraph, paragraphs)
    yield elements.heading("References")
    yield elements.bullets(cited(paragraphs), "references")


def methods_text(analysis: Analysis, grouped: bool) -> str:
    paragraphs = _paragraphs(analysis, grouped)
    return "\n\n".join([*paragraphs, "\n".join(["References", *cited(paragraphs)])])


def _paragraphs(analysis: Analysis, grouped: bool) -> list[str]:
    result = analysis.result
    paragraphs = [
        [*_estimand(result)],
        [*_mediators(result), *_interactions(result), *_counterfactuals(analysis)],
        [*_feature_model(result), *_convergence(result), _missing(result)],
        [*_computation(result), *_averages(result, analysis.sampling, grouped)],
        [] if analysis.sensitivity is None else [_sensitivity(analysis.sensitivity)],
    ]
    return [" ".join(sentences) for sentences in paragraphs if sentences]


def _estimand(result: Explanation) -> Iterator[str]:
    settings, title = result.settings, words.title(result)
    sources = ["Shapley 1953", _PAPERS.get(settings["kind"], "Heskes et al. 2020")]
    if settings["asymmetric"]:
        sources.append("Frye et al. 2020")
    yield (
        f"We computed {words.uncapitalised(title)} ({'; '.join(sources)}) of the "
        f"model's {words.scale(result)} ({settings['predictor']}) for {words.rows(result)}, "
        f"with probshap {result.versions.get('probshap', '')} and seed {settings['seed']}."
    )
    if settings["link"] is None and settings["scale"] in _SCALES:
        yield _SCALES[settings["scale"]]
    else:
        yield f"Values are in the units of the {words.scale(result)}."
    if settings.get("reference_rows"):
        yield f"The base value was the {words.reference_prediction(result)}."
        if settings["kind"] != "marginal":
            yield (
                "Unknown features took the values that they would have had in a reference row, had "
                f"the known ones been set. This assumes that a row {descriptions.KEEPS_NOISE}."
            )
    yield from _graph(result)
    if result.direct is not None:
        yield "Each value was split into direct and indirect parts (Heskes et al. 2020)."


def _mediators(result: Explanation) -> Iterator[str]:
    mediators = result.settings.get("mediators")
    if not mediators or result.settings["part"] not in ("total", "through"):
        return
    names = (
        words.label(name) if columns == [name] else f"{words.label(name)} ({words.series(columns)})"
        for name, columns in mediators.items()
    )
    each = "each of " if len(mediators) > 1 else ""
    yield (
        f"We computed the part of each value that passes through {each}{words.series(names, 100)}: "
        "what a feature's contribution loses when the mediator is held at the value that it had "
        f"before the feature became known. {descriptions.MEDIATION}"
    )


def _interactions(result: Explanation) -> Iterator[str]:
    if result.has_interactions:
        yield (
            "For each pair of features we computed the Shapley interaction index (Grabisch and "
            "Roubens 1999) of the same game. We report half of it, which is the share of each of "
            "the two features, and call the rest of a feature's value its main effect."
        )


def _counterfactuals(analysis: Analysis) -> Iterator[str]:
    for each in analysis.counterfactuals:
        yield f"We computed counterfactuals for {words.rows(each)}, with {each.condition}."
    if analysis.counterfactuals:
        yield descriptions.COUNTERFACTUAL


def _graph(result: Explanation) -> Iterator[str]:
    settings = result.settings
    graph, parts = settings["graph"], components(settings["graph"])
    if graph is None or "by" in settings:
        if text := settings["graph_text"]:
            yield f"The assumed causal structure was: {text}."
        return
    ordered = graph["parents"] is None and len(parts) > 1
    if ordered:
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
    if descriptions.copies_reference(result):
        yield "Unknown features were taken from the reference rows."
        return
    if settings.get("reference_rows"):
        yield f"The features were modelled by {family}."
    else:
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
    if settings.get("coalitions"):
        effort = (
            f"We {'sampled' if settings['coalitions_sampled'] else 'enumerated'} "
            f"{words.count(settings['coalitions'], 'coalition')}, with a mean of "
            f"{words.count(settings['samples'], 'sample')} each{per_draw}"
        )
    else:
        rows = words.count(settings["samples"], "background row")
        effort = f"We computed the values in closed form from the trees and {rows}"
    yield f"{effort}; the root mean square numerical error was {error}."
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
