"""Labels, numbers and short phrases as readers see them."""

from collections.abc import Hashable, Iterable
from datetime import datetime, time
from typing import TYPE_CHECKING

import numpy as np

from probshap.common.checks import listing, require_share, shown
from probshap.results.sampling import Sampling

if TYPE_CHECKING:
    from probshap.results.explanation import Explanation

_KINDS = {"do": "interventional (do)"}
UNCERTAINTIES = {
    "features": "uncertainty in the feature distribution",
    "predictor": "uncertainty in the predictor",
    "graph": "the stated doubt about the causal graph",
}


def count(number: int | np.integer, noun: str) -> str:
    """Such as "1 row" or "2,000 rows"."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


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
    first = _first_digit(abs(value) if size is None else size)
    return _to_place(value, first - 2, first, signed)


def estimate(
    mean: float, lower: float, upper: float, size: float, signed: bool = False
) -> tuple[str, tuple[str, str] | None]:
    """A figure and its bounds, to a place that suits the interval. None if it has no width.

    The width gets two digits, or one where the figure already has three. `size`, that of the
    largest figure beside it, serves only where there is no interval.
    """
    if not upper - lower > 1e-6 * size or not np.isfinite(upper - lower):
        return number(mean, size, signed), None
    first, width = _first_digit(max(abs(lower), abs(upper))), _first_digit(upper - lower)
    place = max(width - 1, min(first - 2, width))
    if lower * upper > 0 and min(abs(lower), abs(upper)) < 10.0**place / 2:
        place -= 1  # Or an interval that excludes zero would seem to reach it.
    ends = _to_place(lower, place, first, False), _to_place(upper, place, first, False)
    return _to_place(mean, place, first, signed), ends


def _first_digit(size: float) -> int:
    return int(np.floor(np.log10(size) + 1e-9)) if 0 < size < np.inf else 2


def _to_place(value: float, place: int, first: int, signed: bool) -> str:
    """Round to a power of ten. `first` is the power of the leading digit of figures like this."""
    decimals = max(-place, 0)
    value = round(float(value), decimals) + 0.0
    sign = "+" if signed and value else ""
    fixed = -5 < first < 9
    text = f"{value:{sign},.{decimals}f}" if fixed else f"{value:{sign}.{first - place + 1}g}"
    return text.replace("-", "\N{MINUS SIGN}")


def chance(probability: float, draws: int) -> str:
    """A share of the draws, which can never show that something is certain."""
    least = max(1 / draws, 0.01)
    if probability < least:
        return f"under {least:.0%}"
    return f"over {1 - least:.0%}" if probability > 1 - least else f"{probability:.0%}"


def uncertainties(result: "Explanation", sampling: Sampling | None = None) -> str:
    """What an interval covers: that of one value, or with `sampling` that of an average."""
    covered = [UNCERTAINTIES[name] for name in result.settings["covers"]]
    if sampling is not None and sampling.population:
        covered.append(f"the sampling of {'sequences' if 'by' in result.settings else 'rows'}")
    return series([*covered, "numerical error"])


def title(result: "Explanation") -> str:
    """Such as "Symmetric causal Shapley values"."""
    settings = result.settings
    order = "asymmetric" if settings["asymmetric"] else "symmetric"
    text = f"{order} {_KINDS.get(settings['kind'], settings['kind'])} Shapley values"
    return capital(text if settings["part"] == "total" else f"{settings['part']} parts of {text}")


def output_noun(result: "Explanation") -> str:
    """What the outputs are, such as "class" or "time". Files of format 1 do not record it."""
    by_scale = "output" if result.settings["scale"] == "prediction" else "class"
    return result.settings.get("output_noun", by_scale)


def quantity(result: "Explanation") -> str:
    """A short name for what the predictor gives."""
    return result.settings.get("label") or "prediction"


def scale(result: "Explanation") -> str:
    """Such as "probability of class 'yes'"."""
    settings, outputs, noun = result.settings, result.outputs, output_noun(result)
    which = ""
    if len(outputs) > 1:
        which = f"each {noun} ({listing(outputs)})"
    elif outputs[0] is not None:
        which = f"{noun} {shown(outputs[0])}"
    plain = settings["scale"].replace("_", "-")
    text = settings.get("label") or plain
    if which:
        joint = "at" if noun == "time" else "of" if text.endswith((plain, "probability")) else "for"
        text = f"{text} {joint} {which}"
    return f"{settings['link']} of the mean {text}" if settings["link"] else text


def nouns(result: "Explanation") -> list[str]:
    """What this result calls a row and a player."""
    return result.settings.get("nouns", ["row", "feature"])


def rows(result: "Explanation") -> str:
    """Such as "144 rows"."""
    return count(len(result), nouns(result)[0])


def averaged_over(result: "Explanation", sampling: Sampling) -> str:
    """What an average over the rows speaks of."""
    subject = "Weighted averages" if sampling.is_weighted else "Averages"
    if not sampling.population:
        return f"{subject} are for the {rows(result)} explained; others would give other figures."
    units = f" in {count(sampling.cluster_count, 'cluster')}" if sampling.is_clustered else ""
    return f"{subject} take the {rows(result)}{units} as a random sample of their population."
