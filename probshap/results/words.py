"""Labels, numbers and short phrases as readers see them."""

from collections.abc import Hashable, Iterable
from datetime import datetime, time
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from probshap.common.checks import listing, require_share, shown
from probshap.results.sampling import Sampling

if TYPE_CHECKING:
    from probshap.results.base import Result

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
    """A row's, feature's or category's label as text. A time of midnight is left out."""
    if isinstance(name, tuple):
        return ", ".join(map(label, name))
    if isinstance(name, datetime) and name is not pd.NaT and name.time() == time():
        return str(name.date())
    return str(name)


def capital(text: str) -> str:
    """With a capital first letter. Unlike `str.capitalize`, it leaves the others as they are."""
    return text[0].upper() + text[1:]


def uncapitalised(text: str) -> str:
    """With a small first letter, for use within a sentence."""
    return text[0].lower() + text[1:]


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
    """`value`, rounded at the third significant digit of `size` (by default, of itself)."""
    if np.isnan(value):
        return "n/a"
    first = _first_digit(abs(value) if size is None else size)
    return _to_place(value, first - 2, first, signed)


def feature_value(value: Hashable) -> str:
    """A feature's value, in short."""
    if pd.isna(value) is True:
        return "missing"
    if isinstance(value, float | np.floating):
        size = abs(float(value))
        text = f"{size:,.0f}" if 1e3 <= size < 1e9 else f"{size:.4g}"
        return f"\N{MINUS SIGN}{text}" if value < 0 else text
    return label(value)


def estimate(
    mean: float, lower: float, upper: float, size: float, signed: bool = False
) -> tuple[str, tuple[str, str] | None]:
    """An estimate and its bounds, rounded to suit the interval. Equal bounds become None.

    The interval's width gets two significant digits, or one where the figure already has three.
    Without an interval, the rounding follows `size`, which is that of the largest figure nearby.
    """
    if not upper - lower > 1e-6 * size or not np.isfinite(upper - lower):
        return number(mean, size, signed), None
    first, width = _first_digit(max(abs(lower), abs(upper))), _first_digit(upper - lower)
    place = max(width - 1, min(first - 2, width))
    if lower * upper > 0 and min(abs(lower), abs(upper)) < 10.0**place / 2:
        place -= 1  # Otherwise an interval that excludes zero would seem to reach it.
    ends = _to_place(lower, place, first, False), _to_place(upper, place, first, False)
    return _to_place(mean, place, first, signed), ends


def _first_digit(size: float) -> int:
    return int(np.floor(np.log10(size) + 1e-9)) if 0 < size < np.inf else 2


def _to_place(value: float, place: int, first: int, signed: bool) -> str:
    """Round to a power of ten. `first` is the power of the leading digit of similar numbers."""
    decimals = max(-place, 0)
    value = round(float(value), decimals) + 0.0
    sign = "+" if signed and value else ""
    fixed = -5 < first < 9
    text = f"{value:{sign},.{decimals}f}" if fixed else f"{value:{sign}.{first - place + 1}g}"
    return text.replace("-", "\N{MINUS SIGN}")


def chance(probability: float, draws: int) -> str:
    """A probability that was estimated from draws, and so is never shown as 0% or 100%."""
    least = max(1 / draws, 0.01)
    if probability < least:
        return f"under {least:.0%}"
    return f"over {1 - least:.0%}" if probability > 1 - least else f"{probability:.0%}"


def uncertainties(result: "Result", sampling: Sampling | None = None) -> str:
    """What an interval covers: that of one value, or with `sampling` that of an average."""
    covered = [UNCERTAINTIES[name] for name in result.settings["covers"]]
    if sampling is not None and sampling.population:
        covered.append(f"the sampling of {'sequences' if 'by' in result.settings else 'rows'}")
    return series([*covered, "numerical error"])


def title(result: "Result") -> str:
    """Such as "Symmetric causal Shapley values"."""
    settings, part = result.settings, result.settings["part"]
    order = "asymmetric" if settings["asymmetric"] else "symmetric"
    noun = "interaction values" if part == "interaction" else "values"
    text = f"{order} {_KINDS.get(settings['kind'], settings['kind'])} Shapley {noun}"
    if part == "through":
        text = f"parts through {series(settings['mediators'])} of {text}"
    elif part in ("direct", "indirect"):
        text = f"{part} parts of {text}"
    if references := settings.get("reference_rows"):
        text += f" against {count(references, 'reference row')}"
    return capital(text)


def has_zero_base(result: "Result") -> bool:
    """Whether these are parts that do not lead from the base value to the prediction."""
    return result.settings.get("part") in ("indirect", "through", "interaction")


def reference_prediction(result: "Result") -> str:
    """Such as "mean prediction of the 30 reference rows"."""
    references = result.settings["reference_rows"]
    if references == 1:
        return "prediction for the reference row"
    return f"mean prediction of the {references:,} reference rows"


def base_name(result: "Result") -> str:
    """A plot's label for the base value."""
    references = result.settings.get("reference_rows")
    if not references or has_zero_base(result):
        return "Base value"
    return "Reference row" if references == 1 else "Reference rows' mean"


def sum_name(result: "Result") -> str:
    """A plot's label for the base value plus all values."""
    return "Sum of these parts" if has_zero_base(result) else capital(quantity(result))


def output_noun(result: "Result") -> str:
    """What the outputs are, such as "class" or "time". Files of format 1 do not record it."""
    by_scale = "output" if result.settings["scale"] == "prediction" else "class"
    return result.settings.get("output_noun", by_scale)


def quantity(result: "Result") -> str:
    """A short name for what the predictor gives."""
    return result.settings.get("label") or "prediction"


def scale(result: "Result") -> str:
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


def nouns(result: "Result") -> list[str]:
    """What this result calls a row and a player."""
    return result.settings.get("nouns", ["row", "feature"])


def rows(result: "Result") -> str:
    """Such as "144 rows"."""
    return count(len(result), nouns(result)[0])


def averaged_over(result: "Result", sampling: Sampling) -> str:
    """A sentence on which rows an average describes."""
    subject = "Weighted averages" if sampling.is_weighted else "Averages"
    if not sampling.population:
        return f"{subject} are for the {rows(result)} explained; others would give other figures."
    units = f" in {count(sampling.cluster_count, 'cluster')}" if sampling.is_clustered else ""
    return f"{subject} take the {rows(result)}{units} as a random sample of their population."
