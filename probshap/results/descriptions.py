"""The sentences that describe a result: what was computed, how, and what to beware of."""

import math
import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from probshap.results import preview, words
from probshap.results.budget import variance_shares
from probshap.results.sampling import read_sampling
from probshap.results.tables import cell_mask, rms

if TYPE_CHECKING:
    from probshap.results.base import Result
    from probshap.results.explanation import Explanation

NOTABLE_EXTRAPOLATION = 0.1
NOTABLE_ROUGHNESS = 0.1

KEEPS_NOISE = "keeps its noise when its causes change"
"""The assumption behind every counterfactual quantity, worded for one row."""
MEDIATION = (
    f"The parts assume that a row {KEEPS_NOISE}. Parts through different mediators overlap where a "
    "path crosses both."
)
COUNTERFACTUAL = f"Beyond the causal structure, this assumes that a row {KEEPS_NOISE}."
INTERACTIONS = (
    "As in shap, a pair's entry is half of its Shapley interaction index, and the other half is "
    "across the diagonal."
)

_MOST_GRAPH_LETTERS = 280
_HELD_FIXED = {"predictor": "the predictor", "graph": "the causal assumptions"}


def printed(heading: str, lines: Iterable[str]) -> str:
    """A heading and indented sentences, wrapped for a terminal."""
    wrapped = (
        textwrap.fill(line, 100, initial_indent="  ", subsequent_indent="    ") for line in lines
    )
    return "\n".join([textwrap.fill(heading, 100), *wrapped])


def heading(result: "Explanation") -> str:
    players = words.count(len(result.players), words.nouns(result)[1])
    subject = f"{words.title(result)} for {words.rows(result)} and {players}"
    return f"{subject}, explaining the {words.scale(result)}."


def details(result: "Explanation") -> list[str]:
    """What a printed result says between its heading and its cautions."""
    lines = [*assumptions(result), *method(result), coverage(result), *budget_line(result)]
    extras = ["`.interactions`"] if result.has_interactions else []
    if result.mediators:
        extras.append(f"the parts `.through` {words.series(result.mediators)}")
    return [*lines, f"It also holds {' and '.join(extras)}."] if extras else lines


def assumptions(result: "Result") -> list[str]:
    """What a reference or a mediator means for the values, and assumes beyond the graph."""
    settings, lines = result.settings, []
    if settings.get("reference_rows"):
        is_part = words.has_zero_base(result)
        subject = "The whole values explain the difference from" if is_part else "The base value is"
        lines.append(f"{subject} the {words.reference_prediction(result)}.")
        if settings["kind"] != "marginal":
            lines.append(f"The values assume that a reference row {KEEPS_NOISE}.")
    if settings.get("part") == "through":
        lines.append(MEDIATION)
    return lines


def coverage(result: "Result") -> str:
    """What the intervals of single values cover, and what they do not."""
    covers = result.settings["covers"]
    if result.draw_array is None:
        return "This is a plug-in estimate, without intervals for single values."
    if not covers and result.settings.get("reference_rows"):
        return "Intervals cover only numerical error, and take the reference rows as given."
    if not covers:
        return (
            "Intervals cover only numerical error, since the feature distribution and predictor "
            "are known."
        )
    fixed = [text for name, text in _HELD_FIXED.items() if name not in covers]
    text = (
        f"Intervals cover {words.series(words.UNCERTAINTIES[name] for name in covers)}, over "
        f"{len(result.draw_array)} posterior draws. They allow for numerical error"
    )
    return f"{text}, and take {' and '.join(fixed)} as given." if fixed else f"{text}."


def copies_reference(result: "Result") -> bool:
    """Whether unknown features come straight from reference rows, so that no fit is used."""
    return bool(result.settings.get("reference_rows")) and result.settings["kind"] == "marginal"


def independence(result: "Result") -> str:
    """How the fit treated the training rows; empty if there was no fit."""
    if "clusters" not in result.settings or copies_reference(result):
        return ""
    if clusters := result.settings["clusters"]:
        return f"The training rows are taken as independent only between clusters ({clusters})."
    return "The training rows are taken as independent of one another."


def _graph(result: "Result") -> str:
    """The graph in full, or only its size if it would take more than about three lines."""
    text, graph = result.settings["graph_text"] or "", result.settings["graph"]
    if len(text) <= _MOST_GRAPH_LETTERS or graph is None:
        return f"Graph: {text}."
    features = words.count(sum(map(len, graph["components"])), "feature")
    components = words.count(len(graph["components"]), "component")
    return f"Graph: {features} in {components}; `.settings['graph_text']` has it in full."


def models(result: "Result") -> list[str]:
    """The graph, the feature model and the predictor."""
    settings = result.settings
    posterior = f", {settings['inference']} posterior" if settings["inference"] else ""
    source = f", from {words.count(rows, 'row')}" if (rows := settings["training_rows"]) else ""
    features = f"Feature distribution: {settings['family']}{posterior}{source}."
    if copies_reference(result):
        features = "Unknown features are taken from the reference rows."
    lines = [_graph(result)] if settings["graph_text"] else []
    lines.append(f"{features} {independence(result)}".strip())
    if path := settings.get("predictor_path"):
        lines.append(f"Predictor: {settings['predictor']}, evaluated by {path.rstrip('.')}.")
    return lines


def method(result: "Explanation") -> list[str]:
    """The models and the effort, a sentence or two each."""
    settings, error = result.settings, words.number(rms(result.mc_error[result.mask]))
    if settings.get("coalitions"):
        how = "sampled" if settings["coalitions_sampled"] else "enumerated"
        effort = (
            f"{words.count(settings['coalitions'], 'coalition')} {how}, with "
            f"{words.count(settings['samples'], 'sample')} each on average"
        )
    else:
        rows = words.count(settings["samples"], "background row")
        effort = f"Computed in closed form from the trees and {rows}"
    return [*models(result), f"{effort}; the typical numerical error is {error}."]


def budget_share(part: float) -> str:
    return "not included" if np.isnan(part) else words.share(part)


def budget_line(result: "Explanation") -> list[str]:
    """The budget of uncertainty in a sentence, if anything is uncertain."""
    column, subject = ("importance", "importances") if len(result) > 1 else ("values", "values")
    sampling = read_sampling(result)
    importance = preview.importance(result, sampling)
    shares = variance_shares(preview.some_rows(result), importance)[column]
    parts = ", ".join(f"{source} {budget_share(part)}" for source, part in shares.items())
    return [f"Variance of the {subject}: {parts}."] if shares.sum() else []


def rough_share(result: "Explanation") -> float:
    """The share of the values that are `noisy`."""
    return float(result.noisy[cell_mask(result)].mean())


def cautions(result: "Explanation", for_code: bool = True) -> list[str]:
    """The cautions about the values. With `for_code`, they name the attributes to look at."""
    settings = result.settings
    notes = list(settings.get("cautions", []))
    if settings.get("tolerance") is not None:
        outcome = "was met" if settings["tolerance_met"] else "was NOT met"
        notes.append(f"The tolerance of {settings['tolerance']:g} {outcome}.")
    if for_code and settings.get("clusters") and 1 < len(result) == result.owners.max() + 1:
        notes.append(
            "The training rows were clustered, but these rows' labels show no clusters. If they "
            "have some, pass `clusters` to `importance`, `contrast`, the plots and the report."
        )
    some = preview.some_rows(result)
    if (rough := rough_share(some)) > NOTABLE_ROUGHNESS:
        counted = f"{some.noisy.sum():,} of {cell_mask(some).sum():,}"
        note = (
            f"For {counted if some is result else f'{words.share(rough)} of the'} values the "
            "interval's width is rough, and errs on the wide side, since numerical noise outweighs "
            "it."
        )
        advice = f"See `.noisy`. Try `samples={_samples_needed(some)}`."
        notes.append(f"{note} {advice}" if for_code else note)
    if (shares := result.extrapolation) is not None and (shares > NOTABLE_EXTRAPOLATION).any():
        notable = shares[shares > NOTABLE_EXTRAPOLATION].nlargest(8)
        named = ", ".join(f"{words.label(name)} ({share:.0%})" for name, share in notable.items())
        note = (
            "Interventions leave the region that the data cover. The share of a value that rests "
            f"on this is largest for {named}."
        )
        notes.append(f"{note} See `.extrapolation`." if for_code else note)
    return notes


def _samples_needed(result: "Explanation") -> int:
    """Twice the samples that the median noisy value needs, if its variance falls as 1 / samples."""
    rough = result.noisy
    noise = result.noise[rough]
    excess = np.median(noise / np.maximum(2 * result.sd[rough], noise / 16)) ** 2
    return result.settings["samples"] * 2 ** math.ceil(np.log2(2 * excess))
