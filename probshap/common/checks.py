"""Argument checks and the wording that error messages share."""

import math
import os
import warnings
from collections.abc import Hashable, Iterable
from difflib import get_close_matches
from numbers import Integral, Real
from pathlib import Path

import numpy as np


def shown(value: object) -> str:
    """A value as a user would type it: `3233`, where `repr` gives `np.int64(3233)`."""
    with np.printoptions(legacy="1.25"):
        return repr(value)


def listing(names: Iterable[Hashable], most: int = 8) -> str:
    """Quote names for a message. Beyond `most` names, the rest are only counted."""
    quoted = [shown(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggestion(name: Hashable, known: Iterable[Hashable]) -> str:
    """A sentence that suggests the closest known name, or lists the known names."""
    known = list(known)
    by_text = {str(other).lower(): other for other in known}
    if nearest := get_close_matches(str(name).lower(), by_text, n=1):
        return f"Did you mean {shown(by_text[nearest[0]])}?"
    return f"Choose from {listing(known, most=12)}."


def require_choice(argument: str, value: Hashable, choices: Iterable[Hashable]) -> None:
    """Refuse a value that is not one of the choices."""
    choices = list(choices)
    if value not in choices:
        raise ValueError(f"`{argument}` cannot be {shown(value)}. {suggestion(value, choices)}")


def require_count(argument: str, value: object, least: int = 1) -> int:
    """Return `value` as an int, if it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"`{argument}` must be a whole number, not {shown(value)}.")
    if int(value) < least:
        raise ValueError(f"`{argument}` must be at least {least}, not {value}.")
    return int(value)


def require_flag(argument: str, value: object) -> bool:
    """Return `value` as a bool, if it is True or False."""
    if value not in (True, False):
        raise TypeError(f"`{argument}` must be True or False, not {shown(value)}.")
    return bool(value)


def require_positive(argument: str, value: object) -> None:
    """Refuse a value that is not a finite, positive number."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"`{argument}` must be a positive number, not {shown(value)}.")


def require_share(argument: str, value: object) -> float:
    """Return `value` as a float, if it lies strictly between 0 and 1."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"`{argument}` must be a number between 0 and 1, not {shown(value)}.")
    return float(value)


class ReliabilityWarning(UserWarning):
    """A fit or a result may be unreliable; the message says why."""


def warn_of(cautions: Iterable[str]) -> None:
    """Issue each caution as a `ReliabilityWarning` that points to the user's calling line."""
    package = f"{Path(__file__).parents[1]}{os.sep}"
    for caution in cautions:
        warnings.warn(caution, ReliabilityWarning, skip_file_prefixes=(package,))
