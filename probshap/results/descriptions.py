"""The sentences that describe a result: what was computed, how, and what to beware of."""

import textwrap
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from probshap.results import words
from probshap.results.tables import cell_mask, rms

if TYPE_CHECKING:
    from probshap.results.explanation import Explanation

NOTABLE_EXTRAPOLATION = 0.1
NOTABLE_ROUGHNESS = 0.1

_HELD_FIXED = {"predictor": "the predictor", "graph": "the causal assumptions"}


def coverage(result: "Explanation") -> str:
    """What the intervals of single values cover, and what they do not."""
    covers = result.settings["covers"]
    if result.draw_array is None:
        return "This is a plug-in estimate, without intervals for single values."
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


def independence(result: "Explanation") -> str:
    """How the fit treated the training rows; empty if there was no fit."""
    if "clusters" not in result.settings:
        return ""
    if clusters := result.settings["clusters"]:
        return f"The training rows are taken as independent only between clusters ({clusters})."
    return "The training rows are taken as independent of one another."


def method(result: "Explanation") -> list[str]:
    """The assumptions and the effort, a sentence or two each."""
    settings = result.settings
    posterior = f", {settings['inference']} posterior" if settings["inference"] else ""
    source = f", from {settings['training_rows']:,} rows" if settings["training_rows"] else ""
    features = f"Feature distribution: {settings['family']}{posterior}{source}."
    error = rms(result.mc_error[result.mask])
    how = "sampled" if settings["coalitions_sampled"] else "enumerated"
    lines = [f"Graph: {settings['graph_text']}."] if settings["graph_text"] else []
    lines.append(f"{features} {independence(result)}".strip())
    if path := settings.get("predictor_path"):
        lines.append(f"Predictor: {settings['predictor']}, evaluated by {path.rstrip('.')}.")
    lines.append(
        f"{settings['coalitions']:,} coalitions {how}, with {settings['samples']:,} samples each "
        f"on average; the typical numerical error is {words.number(error)}."
    )
    return lines


def budget_share(part: float) -> str:
    return "not included" if np.isnan(part) else words.share(part)


def budget_line(result: "Explanation") -> list[str]:
    """The budget of uncertainty in a sentence, if anything is uncertain."""
    column = "importance" if len(result) > 1 else "values"
    shares: pd.Series = result.budget()[column]
    parts = ", ".join(f"{source} {budget_share(part)}" for source, part in shares.items())
    subject = "importances" if len(result) > 1 else "values"
    return [f"Variance of the {subject}: {parts}."] if shares.sum() else []


def rough_share(result: "Explanation") -> float:
    """The share of the values that are `noisy`."""
    return float(result.noisy[cell_mask(result)].mean())


def cautions(result: "Explanation", for_code: bool = True) -> list[str]:
    """Whatever the reader should know before trusting the values. `for_code` adds where to look."""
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
    if rough_share(result) > NOTABLE_ROUGHNESS:
        note = (
            f"For {result.noisy.sum():,} of {cell_mask(result).sum():,} values the interval's "
            "width is rough, and errs on the wide side, since numerical noise outweighs it."
        )
        notes.append(f"{note} See `.noisy`. Try `samples={_enough(result)}`." if for_code else note)
    if (shares := result.extrapolation) is not None and (shares > NOTABLE_EXTRAPOLATION).any():
        notable = shares[shares > NOTABLE_EXTRAPOLATION].nlargest(8)
        named = ", ".join(f"{words.label(name)} ({share:.0%})" for name, share in notable.items())
        note = (
            "Interventions leave the region that the data cover. The share of a value that rests "
            f"on this is largest for {named}."
        )
        notes.append(f"{note} See `.extrapolation`." if for_code else note)
    return notes


def _enough(result: "Explanation") -> int:
    """Twice the samples that the median noisy cell needs, if its variance falls as they grow."""
    rough = result.noisy
    noise = result.noise[rough]
    excess = np.median(noise / np.maximum(2 * result.sd[rough], noise / 16)) ** 2
    return result.settings["samples"] * 2 ** int(np.ceil(np.log2(2 * excess)))


def heading(result: "Explanation") -> str:
    players = words.count(len(result.players), words.nouns(result)[1])
    subject = f"{words.title(result)} for {words.rows(result)} and {players}"
    return f"{subject}, explaining the {words.scale(result)}."


def describe(result: "Explanation") -> str:
    lines = [*method(result), coverage(result), *budget_line(result), *cautions(result)]
    filled = (
        textwrap.fill(line, 100, initial_indent="  ", subsequent_indent="    ") for line in lines
    )
    return "\n".join([textwrap.fill(heading(result), 100), *filled])
