"""The arrays from which the sampler reads a fitted graph.

Structure is data, and not code, so that one compiled sampler serves every fit of about the same
size. Whatever varies between posterior draws lies in one vector of parameters, at the `offset`s.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from probshap.families.mechanisms.declared import Formula

CELL_INPUTS = 4
KINDS = ("lines", "table", "tables by level", "product", "cells")


class TermRow(NamedTuple):
    """A product of two lines, or tables that the first register, and then the others, index."""

    offset: Any
    second_offset: Any
    registers: Any
    strides: Any


class PredictorRow(NamedTuple):
    """A sum of terms. `starts` and `counts` locate those of each kind."""

    intercept_offset: Any
    starts: Any
    counts: Any


class ChoiceRow(NamedTuple):
    """`following` locates a table of states by outcomes in `Layout.following`."""

    predictor: Any
    cutpoint_offset: Any
    cutpoints: Any
    noise_offset: Any
    following: Any


class MechanismRow(NamedTuple):
    """`values` locates the final states' values. The rest describes the drawn number, if any."""

    first_choice: Any
    choices: Any
    values: Any
    has_number: Any
    mean: Any
    log_scale: Any
    noise_offset: Any
    covariance_offset: Any
    link: Any
    transform: Any  # origin, unit, centre, spread
    support: Any  # low, high, step, per
    ranges: Any  # of the log scale, and of the transformed value


class MemberRow(NamedTuple):
    """One column's turn.

    Attributes
    ----------
    uniform, depth
        Its first uniform number, and the most choices of any variant. The number takes the next.
    first_variant, watched
        Where its variants start in `Layout.variants`, and the columns that choose among them.
    formula
        One more than the place of the user's formula, or zero.
    encoded, overwritten
        Spans of `Layout.updates`: the registers that take the sample, and then those that take the
        row's own value where it is set.
    """

    column: Any
    uniform: Any
    depth: Any
    first_variant: Any
    watched: Any
    formula: Any
    formula_offset: Any
    encoded: Any
    overwritten: Any


class RegisterRow(NamedTuple):
    """How a value finds its entry. `bounds` are the standardised knots, padded with infinity."""

    column: Any
    period: Any
    centre: Any
    inverse_spread: Any
    is_category: Any
    missing_entry: Any
    bounds: Any
    knots: Any
    slopes: Any
    line: Any
    scores: Any


class Correction(NamedTuple):
    """An interacting component whose members heed set ones linearly, beyond those they watch.

    `columns` are its parents and then its members. `residuals` (members, all columns) maps a
    row's scores to the members' residuals on the parents, and `covariance` is that of those.
    """

    members: Any
    columns: Any
    covariance: Any
    residuals: Any


class Layout(NamedTuple):
    """Each row type here holds whole arrays. Row zero of terms, predictors and choices is empty."""

    terms: TermRow
    predictors: PredictorRow
    choices: ChoiceRow
    mechanisms: MechanismRow
    members: MemberRow
    registers: RegisterRow
    following: Any
    values: Any
    variants: Any
    updates: Any
    corrections: tuple[Correction, ...]


@dataclass(frozen=True)
class Abilities:
    """What a compiled sampler must be able to do.

    `formulas` pairs each of the user's formulas with the columns whose natural values it reads.
    """

    variants: bool
    formulas: tuple[tuple[Formula, frozenset[int]], ...]
