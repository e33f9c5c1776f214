"""Say in words what an explanation is."""

import textwrap
from collections.abc import Hashable, Iterable
from datetime import datetime, time
from typing import TYPE_CHECKING

import numpy as np

from probshap.common.checks import listing, require_share
from probshap.results.tables import rms

if TYPE_CHECKING:
    from probshap.results.explanation import Explanation

NOTABLE_EXTRAPOLATION = 0.1

_VISIBLE_WIDTH = 0.05
_KINDS = {"do": "interventional (do)"}
_UNCERTAINTIES = {
    "features": "uncertainty in the feature distribution",
    "predictor": "uncertainty in the predictor",
    "graph": "the stated doubt about the causal graph",
}
_HELD_FIXED = {"predictor": "the predictor", "graph": "the causal assumptions"}


def count(number: int, noun: str) -> str:
    """Such as "1 row" or "2,000 rows"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def label(name: Hashable) -> str:
    """A row's, feature's or category's label as text. A date is shown without its midnight."""
    if isinstance(name, tuple):
        return ", ".join(map(label, name))
    if isinstance(name, datetime) and name == name and name.time() == time():
        return str(name.date())
    return str(name)


def capital(text: str) -> str:
    """With a capital first letter. Unlike `str.capitalize`, it leaves the others as they are."""
    return text[0].upper() + text[1:]


def quoted(name: Hashable) -> str:
    """A label for use in a sentence."""
    return f"\N{LEFT DOUBLE QUOTATION MARK}{label(name)}\N{RIGHT DOUBLE QUOTATION MARK}"


def share(part: float) -> str:
    """A percentage that is 0% only for none, and 100% only for all."""
    part = round(part, 9)
    if 0 < part < 0.01:
        return "under 1%"
    return "over 99%" if 0.99 < part < 1 else f"{part:.0%}"


def level(prob: float) -> str:
    """An interval's probability, such as "95%"."""
    return f"{100 * require_share('prob', prob):.4g}%"


def series(names: Iterable[Hashable], most: int = 12) -> str:
    """Such as "a, b and c", cutting a long list short."""
    texts = [label(name) for name in names]
    if len(texts) > most:
        texts[most - 1 :] = [f"{len(texts) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def number(value: float, size: float | None = None, signed: bool = False) -> str:
    """`value` to the place of the third digit of `size`, which by default is its own."""
    if np.isnan(value):
        return "n/a"
    size = abs(value) if size is None else size
    first = int(np.floor(np.log10(size))) if 0 < size < np.inf else 2
    value = round(float(value), max(2 - first, 0)) + 0.0
    sign = "+" if signed and value else ""
    text = f"{value:{sign},.{max(2 - first, 0)}f}" if -5 < first < 9 else f"{value:{sign}.3g}"
    return text.replace("-", "\N{MINUS SIGN}")


def chance(probability: float, draws: int) -> str:
    """A share of the draws, which can never show that something is certain."""
    least = max(1 / draws, 0.01)
    if probability < least:
        return f"under {least:.0%}"
    return f"over {1 - least:.0%}" if probability > 1 - least else f"{probability:.0%}"


def uncertainties(result: "Explanation") -> str:
    """What the posterior covers."""
    return series(_UNCERTAINTIES[name] for name in result.settings["covers"])


def title(result: "Explanation") -> str:
    """Such as "Symmetric causal Shapley values"."""
    settings = result.settings
    order = "asymmetric" if settings["asymmetric"] else "symmetric"
    text = f"{order} {_KINDS.get(settings['kind'], settings['kind'])} Shapley values"
    return capital(text if settings["part"] == "total" else f"{settings['part']} parts of {text}")


def output_noun(result: "Explanation") -> str:
    return "output" if result.settings["scale"] == "prediction" else "class"


def scale(result: "Explanation") -> str:
    """Such as "probability of class 'yes'"."""
    settings, outputs = result.settings, result.outputs
    text = settings["scale"].replace("_", "-")
    noun = output_noun(result)
    if len(outputs) > 1:
        text += f" of each {noun} ({listing(outputs)})"
    elif outputs[0] is not None:
        text += f" of {noun} {outputs[0]!r}"
    return f"{settings['link']} of the mean {text}" if settings["link"] else text


def coverage(result: "Explanation") -> str:
    """What the intervals cover, and what they do not."""
    covers = result.settings["covers"]
    if result.draw_array is None:
        return "This is a plug-in estimate, without intervals."
    if not covers:
        return "Intervals have no width, since the feature distribution and predictor are known."
    fixed = [text for name, text in _HELD_FIXED.items() if name not in covers]
    return (
        f"Intervals cover {uncertainties(result)}, over "
        f"{len(result.draw_array)} posterior draws. They leave out numerical error"
        + (f", and take {' and '.join(fixed)} as given." if fixed else ".")
    )


def method(result: "Explanation") -> list[str]:
    """The assumptions and the effort, a sentence each."""
    settings = result.settings
    posterior = f", {settings['inference']} posterior" if settings["inference"] else ""
    source = f", from {settings['training_rows']:,} rows" if settings["training_rows"] else ""
    error = rms(result.mc_error[result.mask])
    how = "sampled" if settings["coalitions_sampled"] else "enumerated"
    return [
        *([f"Graph: {settings['graph_text']}."] if settings["graph_text"] else []),
        f"Feature distribution: {settings['family']}{posterior}{source}.",
        f"{settings['coalitions']:,} coalitions {how}, with {settings['samples']:,} samples each "
        f"on average; the typical numerical error is {error:.2g}.",
    ]


def cautions(result: "Explanation", for_code: bool = True) -> list[str]:
    """Whatever the reader should know before trusting the values. `for_code` adds where to look."""
    settings = result.settings
    notes = list(settings.get("cautions", []))
    if settings.get("tolerance") is not None:
        outcome = "was met" if settings["tolerance_met"] else "was NOT met"
        notes.append(f"The tolerance of {settings['tolerance']:g} {outcome}.")
    if (rough := _visibly_rough(result)).any():
        # The noise's variance falls at least as fast as the samples grow. Aim at twice enough.
        excess = np.max(result.noise[rough] / (2 * result.sd[rough])) ** 2
        samples = settings["samples"] * 2 ** int(np.ceil(np.log2(2 * excess)))
        remedy = f" See `.noisy`. Try `samples={samples}`."
        notes.append(
            f"For {rough.sum():,} of {rough.size:,} values the interval's width is rough, and errs "
            f"on the wide side, since numerical noise outweighs it.{remedy * for_code}"
        )
    if (shares := result.extrapolation) is not None and (shares > NOTABLE_EXTRAPOLATION).any():
        notable = shares[shares > NOTABLE_EXTRAPOLATION].nlargest(8)
        named = ", ".join(f"{name} ({share:.0%})" for name, share in notable.items())
        notes.append(
            f"Interventions leave the region that the data cover. The share of a value that "
            f"rests on this is largest for {named}.{' See `.extrapolation`.' * for_code}"
        )
    return notes


def _visibly_rough(result: "Explanation") -> np.ndarray:
    """The noisy intervals that are wide enough to matter beside their row's largest value."""
    largest = np.abs(result.values).max(axis=1, keepdims=True)
    return result.noisy & (2 * result.sd > _VISIBLE_WIDTH * largest)


def nouns(result: "Explanation") -> list[str]:
    """What this result calls a row and a player."""
    return result.settings.get("nouns", ["row", "feature"])


def rows(result: "Explanation") -> str:
    """Such as "144 rows"."""
    return count(len(result), nouns(result)[0])


def these_rows(result: "Explanation") -> str:
    """What an average over the rows does not show."""
    return f"Averages are for the {rows(result)} explained; others would give other figures."


def heading(result: "Explanation") -> str:
    players = count(len(result.players), nouns(result)[1])
    return f"{title(result)} for {rows(result)} and {players}, explaining the {scale(result)}."


def describe(result: "Explanation") -> str:
    lines = [*method(result), coverage(result), *cautions(result)]
    filled = (
        textwrap.fill(line, 100, initial_indent="  ", subsequent_indent="    ") for line in lines
    )
    return "\n".join([textwrap.fill(heading(result), 100), *filled])
